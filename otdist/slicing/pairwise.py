"""Sliced distances between every two of many clouds, each of which is read once."""

import warnings
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arguments import number, one_of, whole
from ..errors import ConvergenceWarning, InputError
from ..execution.budget import values_in_memory
from ..execution.devices import without_gpu
from ..execution.executor import Executor, one_blas_thread, stop_if_abandoned
from ..execution.fold import run_each
from ..points.cloud import Cloud, as_many_clouds, precision
from ..randomness import stream
from .binning import fine_histogram
from .directions import check_slices, choose_directions
from .distances import MAX_LOADED_VALUES, MAX_SLICES, SLICES_A_PASS
from .fine import FineCells
from .line import Line, power_mean
from .projections import Frame, representable
from .quantiles import FINEST, all_pairs, between_even, between_lines, between_quantiles, norm, quantile_means
from .result import PairwiseDistances
from .sorting import SORTED_ROWS

if TYPE_CHECKING:
    from distributed import Client

_TASK_VALUES = 2**23
_SLICES_A_TASK = 16
_COARSEST = 128
# Up to here, walking every pair's plan costs little more than finding the quantiles.
_FEW_CLOUDS = 16
_FEW_ROWS = 256
_CLOUDS_A_PASS = 32


def pairwise(
    clouds: Iterable[Any],
    *,
    weights: Iterable[Any] | None = None,
    method: str = "sliced",
    p: float = 2,
    slices: int = 128,
    directions: Any = "orthogonal",
    tolerance: float = 0.01,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> PairwiseDistances:
    """`sliced_wasserstein` between every two clouds, on shared directions, reading and sorting each cloud once.

    On a slice, W_p is a norm between quantile functions, so each cloud's quantiles embed it (Kolouri et al.,
    CVPR 2016). Clouds that fit in memory together always meet `tolerance`. Of larger ones only the quantiles are
    kept, and a warning says if those fall short.

    Args:
        clouds: Points (n_i, d) of any sizes and kinds. They are not rescaled. Named columns are matched by name.
        weights: For each cloud, the weights of its rows, which are normalised, or None for equal ones.
        method: "sliced", the only one.
        p: Any power from 1. Powers other than 1 and 2 take many times as long.
        slices, directions, seed: As for `sliced_wasserstein`, whose directions they give.
        tolerance: The share of its value by which a distance may be off. 0 asks for exact ones.
        client: A Dask client. Without one, the work runs on threads.
        device: "cpu" or "auto".

    Returns:
        The `values` (k, k), and guaranteed `error_bounds` (k, k), which are 0 where a value is exact.

    Examples:
        >>> x = np.array([[0.0], [1.0]])
        >>> pairwise([x, x + 1, x + 3]).values
        array([[0., 1., 3.],
               [1., 0., 2.],
               [3., 2., 0.]])
    """
    from scipy.spatial.distance import squareform

    one_of("method", method, ["sliced"])
    p = number("p", p, 1)
    tolerance = number("tolerance", tolerance)
    slices = whole("slices", slices, most=MAX_SLICES)
    check_slices(directions, slices)
    given = as_many_clouds(clouds, weights)
    executor = Executor(client, without_gpu(device, "pairwise"))
    width = given[0].points.width
    axes = choose_directions(directions, 1 if width == 1 else slices, width, stream(seed, "sliced distance"))
    with one_blas_thread():
        if _size(cloud for cloud in given if not cloud.in_memory) <= values_in_memory():
            values, bounds = _in_memory(executor, given, axes, p, tolerance)
        else:
            values, bounds = _one_by_one(executor, given, axes, p)
    # The norms that add up the slices round a bound that is exactly at the tolerance either way.
    if loose := np.count_nonzero(bounds > tolerance * values * (1 + 1e-9)):
        warnings.warn(
            f"{loose:,} of {len(values):,} distances may be off by more than tolerance={tolerance:g} of their "
            "value; see error_bounds, or measure those pairs with sliced_wasserstein",
            ConvergenceWarning,
            stacklevel=2,
        )
    return PairwiseDistances(squareform(values), squareform(bounds), axes, not loose)


def _size(clouds: Iterable[Cloud]) -> int:
    return sum(len(cloud) * cloud.points.width for cloud in clouds)


class _Loaded(NamedTuple):
    """A cloud in a frame of its own, so that no other cloud's place or scale costs it any digits."""

    rows: np.ndarray
    weights: np.ndarray | None
    frame: Frame
    dtype: type

    @classmethod
    def of(cls, cloud: Cloud) -> "_Loaded":
        rows, weights = cloud.load()
        dtype = np.float64 if cloud.points.width == 1 else precision(cloud)
        return cls(rows, weights, Frame.around(Cloud.of(rows, weights).glimpse(256)), dtype)

    def project(self, axes: np.ndarray) -> np.ndarray:
        return self.frame.project(self.rows, axes.astype(self.dtype))

    def line(self, z: np.ndarray, out: np.ndarray | None = None, offset: float = 0.0) -> Line:
        """One slice of `project`, sorted, in the cloud's units and with its centre at `offset`."""
        line = Line.sorting(z, self.weights)
        representable(line.values[[0, -1]])
        values = np.multiply(line.values, self.frame.unit, out, dtype=np.float64)
        values += offset
        return line._replace(values=values)


def _placed(frames: list[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """Each cloud's centre from a common origin, and how far rounding may move it, where that is more than usual."""
    centres = np.array([frame.centre for frame in frames])
    centres -= np.median(centres, axis=0)
    rounding = (centres.shape[1] + 2) * np.finfo(np.float64).eps * norm(centres, 2, axis=1)
    usual = np.finfo(np.float32).eps * np.array([frame.unit for frame in frames])
    return centres, np.where(rounding > usual, rounding, 0)


def _added(p: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two groups of slices as one. Each is (2, pairs): the p-norms over its slices of the values and the bounds."""
    return (
        first + second
        if p == 1
        else np.hypot(first, second)
        if p == 2
        else norm(np.array([first, second]), p)
    )


def _averaged(total: np.ndarray, slices: int, p: float, moved: np.ndarray) -> np.ndarray:
    """The values and bounds over all slices, for clouds that were also `moved` by up to these distances."""
    total = total / slices ** (1 / p)
    total[1] += moved[all_pairs(len(moved))].sum(axis=0)
    return total


def _in_memory(
    executor: Executor, clouds: list[Cloud], axes: np.ndarray, p: float, tolerance: float
) -> np.ndarray:
    """Each task sorts all the clouds on a few slices, and compares them there."""
    loaded = list(map(_Loaded.of, clouds))
    centres, rounding = _placed([each.frame for each in loaded])
    size = max(1, min(_SLICES_A_TASK, _TASK_VALUES // sum(map(len, clouds))))
    total = run_each(
        # They fit this process, but they need not fit a worker.
        executor if _size(clouds) <= values_in_memory() else executor.local(),
        "compare clouds",
        partial(_on_slices, loaded, centres, p, tolerance),
        [axes[first : first + size] for first in range(0, len(axes), size)],
        merge=partial(_added, p),
    )
    return _averaged(total, len(axes), p, rounding)


def _on_slices(
    clouds: list[_Loaded], centres: np.ndarray, p: float, tolerance: float, axes: np.ndarray
) -> np.ndarray:
    projections = [cloud.project(axes) for cloud in clouds]
    ends = np.cumsum([len(cloud.rows) for cloud in clouds])
    values = np.empty(ends[-1])

    def on_slice(s: int) -> np.ndarray:
        stop_if_abandoned()
        places = zip(clouds, projections, np.split(values, ends[:-1]), centres @ axes[s], strict=True)
        return _compared(
            [cloud.line(z[s], out, offset) for cloud, z, out, offset in places], values, p, tolerance
        )

    return reduce(partial(_added, p), map(on_slice, range(len(axes))))


def _compared(lines: list[Line], end_to_end: np.ndarray, p: float, tolerance: float) -> np.ndarray:
    """(2, pairs): W_p within `tolerance`, and its bound. `end_to_end` holds the lines' values."""
    pairs = all_pairs(len(lines))
    sizes = [len(line.values) for line in lines]
    values, bounds = found = np.zeros((2, pairs.shape[1]))
    if len(set(sizes)) == 1 and all(line.shares is None for line in lines):
        values[:] = between_even(end_to_end.reshape(len(lines), -1), p)
    elif not tolerance or len(lines) <= _FEW_CLOUDS or np.mean(sizes) <= _FEW_ROWS:
        values[:] = between_lines(lines, pairs, p)
    else:
        means, residuals = zip(*(quantile_means(line, FINEST, p) for line in lines), strict=True)
        found[:] = between_quantiles(np.array(means), np.array(residuals), p)
        loose = bounds > tolerance * values
        values[loose] = between_lines(lines, pairs[:, loose], p)
        bounds[loose] = 0
    return found


class _Embedding(NamedTuple):
    means: np.ndarray
    """(slices, quantiles), measured from the centre of `frame`."""
    residuals: np.ndarray
    frame: Frame
    moved: float
    """The most by which cells moved the cloud before its quantiles were taken, as a sliced distance."""


def _one_by_one(executor: Executor, clouds: list[Cloud], axes: np.ndarray, p: float) -> np.ndarray:
    """Each cloud is reduced to as many quantiles as let all of them fit in memory."""
    lines = len(clouds) * len(axes)
    if lines * _COARSEST > MAX_LOADED_VALUES:
        raise InputError(
            f"clouds that do not fit in memory can have {MAX_LOADED_VALUES // _COARSEST:,} slices between them, "
            f"not {len(clouds):,} x {len(axes):,}; lower slices"
        )
    count = int(np.clip(2 * values_in_memory() // lines, _COARSEST, FINEST))
    embedded = dict(_embeddings(executor, clouds, axes, count, p))
    means, residuals, frames, moved = zip(*(embedded[i] for i in range(len(clouds))), strict=True)
    centres, rounding = _placed(list(frames))

    def on_slice(s: int) -> np.ndarray:
        placed = np.array([each[s] for each in means]) + (centres @ axes[s])[:, None]
        return np.array(between_quantiles(placed, np.array([each[s] for each in residuals]), p))

    total = run_each(executor.local(), "compare clouds", on_slice, range(len(axes)), merge=partial(_added, p))
    return _averaged(total, len(axes), p, rounding + moved)


def _embeddings(
    executor: Executor, clouds: list[Cloud], axes: np.ndarray, count: int, p: float
) -> Iterator[tuple[int, _Embedding]]:
    """Each cloud's quantiles, with its number. A cloud that fits a task is sorted, and a larger one is binned."""
    here: list[int] = []
    anywhere: list[int] = []
    for i, cloud in enumerate(clouds):
        if cloud.in_memory or (len(cloud) <= SORTED_ROWS and _size([cloud]) <= values_in_memory()):
            (here if any(source.on_driver for source in cloud.sources) else anywhere).append(i)
        else:
            yield i, _by_cells(executor, cloud, axes, count, p)
    for where, numbers in (executor.local(), here), (executor, anywhere):
        # A pass gathers its results on one worker.
        for first in range(0, len(numbers), _CLOUDS_A_PASS):
            some = numbers[first : first + _CLOUDS_A_PASS]
            embed = partial(_by_sorting, axes, count, p)
            yield from zip(
                some, run_each(where, "embed clouds", embed, [clouds[i] for i in some]), strict=True
            )


def _by_sorting(axes: np.ndarray, count: int, p: float, cloud: Cloud) -> _Embedding:
    loaded = _Loaded.of(cloud)
    size = max(1, _TASK_VALUES // len(cloud))
    means = np.empty((len(axes), count))
    residuals = np.empty(len(axes))
    for first in range(0, len(axes), size):
        stop_if_abandoned()
        for s, z in enumerate(loaded.project(axes[first : first + size]), first):
            means[s], residuals[s] = quantile_means(loaded.line(z), count, p)
    return _Embedding(means, residuals, loaded.frame, 0.0)


def _by_cells(executor: Executor, cloud: Cloud, axes: np.ndarray, count: int, p: float) -> _Embedding:
    sample = cloud.glimpse(4096)
    means = np.empty((len(axes), count))
    residuals, moved = np.empty((2, len(axes)))
    for first in range(0, len(axes), SLICES_A_PASS):
        cells = FineCells.around(sample, axes[first : first + SLICES_A_PASS])
        for s, [(line, distance)] in enumerate(cells.lines(p, fine_histogram(executor, cloud, cells)), first):
            means[s], residuals[s] = quantile_means(line, count, p)
            moved[s] = distance
    return _Embedding(means, residuals, cells.frame, power_mean(moved, None, p))
