"""Wasserstein distances on a line, and averaged over random projections."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import number, one_of, refuse_unused, whole
from ..errors import ConvergenceWarning, InputError
from ..execution.devices import without_gpu
from ..execution.executor import Executor
from ..kernels.cpu.line import walk_potentials
from ..points.cloud import Cloud, as_clouds
from ..points.conversion import as_line
from ..randomness import stream
from ..rows.arrays import CupySource
from ..rows.row_array import RowArray
from ..rows.source import MemorySource
from .binning import fine_histogram
from .directions import block_size, check_slices, choose_directions
from .fine import RESOLUTION, FineCells
from .line import Line, couple, line_distance
from .result import BoundedFloat, Potentials, SlicedDistance
from .sorting import SORTED_ROWS, over_slices, prepared_for_sorting, projected_task, sliced_task

if TYPE_CHECKING:
    from distributed import Client
    from scipy.sparse import csr_array

MAX_SLICES = 2**20
MAX_LOADED_VALUES = 2**28
SLICES_A_PASS = 512
_FINEST = 2**13
_MOST_ADDED = 16_384

Measure = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From directions to the distance on each, and a bound on its error."""


def sliced_wasserstein(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    slices: int = 128,
    directions: Any = "orthogonal",
    standard_error: float | None = None,
    max_slices: int = _MOST_ADDED,
    method: str = "auto",
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SlicedDistance:
    """The p-th root of the mean over directions u of `W_p(x . u, y . u)**p` (Rabin et al., SSVM 2011).

    Args:
        x, y: Points (n, d) and (m, d). They are not rescaled. Named columns are matched by name.
        a, b: Their weights, which are normalised; by default equal.
        p: Any power from 1.
        slices: How many random directions.
        directions: "orthogonal", "independent" or "hadamard" (Rowland et al., AISTATS 2019), or an array
            (slices, d), whose rows are normalised.
        standard_error: If given, slices are added until the standard error is at most this.
        max_slices: Where that gives up, with a warning.
        method: "exact" sorts each slice. "cells" counts rows into fine cells in one pass, and bounds its error.
            "auto" sorts arrays in this process's memory, and other input of up to 4,194,304 rows in all.
        seed: Decides the directions.
        client: A Dask client. Without one, the work runs on threads.
        device: "cpu", "cuda" or "auto".

    Returns:
        The `value`; its `standard_error`, from the choice of directions; and an `error_bound`, from the cells.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> round(sliced_wasserstein(x, x + [1, 1]).value, 3)  # the shift's length over the root of d
        1.0
    """
    if standard_error is None:
        refuse_unused("only standard_error adds slices", max_slices=max_slices != _MOST_ADDED)
    clouds = as_clouds(x, y, a, b)
    executor = Executor(client, device)
    p = number("p", p, 1)
    measure = measuring(executor, clouds, p, method)
    return _over_directions(
        measure, clouds[0].points.width, p, slices, directions, standard_error, max_slices, seed
    )


def projected_wasserstein(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    slices: int = 128,
    directions: Any = "orthogonal",
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SlicedDistance:
    """Like `sliced_wasserstein`, but each slice's plan is priced at the Euclidean distance in the full space.

    The true W_p lies between the sliced distance and this one (Rowland et al., AISTATS 2019). Both clouds are
    held in memory.

    Args:
        x, y, a, b, p, slices, directions, seed, client: As for `sliced_wasserstein`.
        device: "cpu" or "auto".

    Returns:
        The `value`, with the root, and its `standard_error`.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> round(projected_wasserstein(x, x + [3, 4]).value, 3)
        5.0
    """
    clouds = as_clouds(x, y, a, b)
    p = number("p", p, 1)
    executor = Executor(client, without_gpu(device, "projected_wasserstein"))
    _require_loadable("projected_wasserstein", *clouds)
    measure = partial(
        _by_sorting, executor, prepared_for_sorting(executor, *clouds, for_plans=True), projected_task, p
    )
    return _over_directions(measure, clouds[0].points.width, p, slices, directions, None, MAX_SLICES, seed)


def wasserstein_1d(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 1,
    method: str = "auto",
    client: "Client | None" = None,
    device: str = "cpu",
) -> BoundedFloat:
    """W_p on a line, with the root (Peyré and Cuturi, Computational Optimal Transport, 2019, section 2.6).

    Args:
        x, y: Values (n,) and (m,), in any order.
        a, b: Their weights, which are normalised; by default equal.
        p, method, client, device: As for `sliced_wasserstein`.

    Returns:
        A float with an `error_bound`, which is 0 unless cells were used.

    Examples:
        >>> float(wasserstein_1d([0, 1], [2, 4]))
        2.5
    """
    clouds = as_clouds(as_line(x, "x"), as_line(y, "y"), a, b)
    executor = Executor(client, device)
    p = number("p", p, 1)
    if sorts(clouds, method) and executor.device == "cpu" and all(cloud.in_memory for cloud in clouds):
        return BoundedFloat(line_distance(_line(clouds[0]), _line(clouds[1]), p))
    (value,), (bound,) = measuring(executor, clouds, p, method)(np.ones((1, 1)))
    result = BoundedFloat(value)
    result.error_bound = float(bound)
    return result


def potentials_1d(x: Any, y: Any, a: Any = None, b: Any = None, *, p: float = 1) -> Potentials:
    """Both dual potentials of transport on a line at the cost `|x - y|**p`, in memory.

    This is Algorithm 2 of Yamamoto and Hara (ACML 2024).

    Args:
        x, y, a, b, p: As for `wasserstein_1d`.

    Returns:
        The `cost`, which has no root; `f`, a subgradient of it in the normalised `a`; and `g`, one in `b`.

    Examples:
        >>> duals = potentials_1d([0, 1], [2, 4], p=2)
        >>> duals.cost, float(duals.f[:].mean() + duals.g[:].mean())
        (6.5, 6.5)
    """
    p = number("p", p, 1)
    lines = _loaded_lines("potentials_1d", x, y, a, b)
    places, mass = couple(*lines)
    with np.errstate(over="ignore"):
        costs = np.abs(lines[0].values[places[0]] - lines[1].values[places[1]]) ** p
    if not np.isfinite(costs.sum()):
        raise InputError(f"|x - y|**{p:g} overflows; rescale the values or lower p")
    in_order = [np.empty(len(line.values)) for line in lines]
    potentials = [np.empty(len(line.values)) for line in lines]
    walk_potentials(places, costs, int(mass.argmax()), *in_order)
    for line, values, potential in zip(lines, in_order, potentials, strict=True):
        potential[line.order] = values
    return Potentials(float(np.sum(costs * mass)), *(RowArray(MemorySource(each)) for each in potentials))


def plan_1d(x: Any, y: Any, a: Any = None, b: Any = None) -> "csr_array":
    """The optimal plan on a line, which moves mass in sorted order. It works in memory.

    One plan serves every cost that is convex in x - y, such as `|x - y|**p` from p = 1 (Peyré and Cuturi,
    Computational Optimal Transport, 2019, section 2.6). Equal values are taken in the order of their rows.

    Args:
        x, y: Values (n,) and (m,), in any order.
        a, b: Their weights, which are normalised; by default equal.

    Returns:
        A SciPy sparse array (n, m) that adds up to 1, with fewer than n + m entries.

    Examples:
        >>> plan_1d([3, 1], [0, 5], b=[1, 3]).toarray()
        array([[0.  , 0.5 ],
               [0.25, 0.25]])
    """
    from scipy.sparse import csr_array

    first, second = _loaded_lines("plan_1d", x, y, a, b)
    places, mass = couple(first, second)
    rows, columns = places[:, mass > 0]
    shape = len(first.values), len(second.values)
    return csr_array((mass[mass > 0], (first.rows(rows), second.rows(columns))), shape)


def sorts(clouds: tuple[Cloud, ...], method: str) -> bool:
    """Whether `method` comes to sorting, rather than to cells."""
    if one_of("method", method, ["auto", "exact", "cells"]) != "auto":
        return method == "exact"
    here = all(cloud.in_memory or isinstance(cloud.points, CupySource) for cloud in clouds)
    return here or sum(map(len, clouds)) <= SORTED_ROWS


def _line(cloud: Cloud, with_order: bool = False) -> Line:
    values, weights = cloud.load()
    return Line.sorting(values[:, 0].astype(np.float64 if with_order else values.dtype), weights, with_order)


def _loaded_lines(name: str, x: Any, y: Any, a: Any, b: Any) -> list[Line]:
    clouds = as_clouds(as_line(x, "x"), as_line(y, "y"), a, b)
    _require_loadable(name, *clouds)
    return [_line(cloud, with_order=True) for cloud in clouds]


def _require_loadable(name: str, *clouds: Cloud) -> None:
    values = sum(len(cloud) * cloud.points.width for cloud in clouds if not cloud.in_memory)
    if values > MAX_LOADED_VALUES:
        raise InputError(
            f"{name} works in memory, and loads at most {MAX_LOADED_VALUES:,} values, not {values:,}"
        )


def measuring(executor: Executor, clouds: tuple[Cloud, Cloud], p: float, method: str) -> Measure:
    if sorts(clouds, method):
        prepared = prepared_for_sorting(executor, *clouds)
        return partial(_by_sorting, executor, prepared, sliced_task, p, uses_threads=True)
    return partial(_by_cells, executor, clouds, np.concatenate([cloud.glimpse(2048) for cloud in clouds]), p)


def _by_sorting(*arguments: Any, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    values = np.array(over_slices(*arguments, **options))
    return values, np.zeros(len(values))


def _by_cells(
    executor: Executor, clouds: tuple[Cloud, Cloud], sample: np.ndarray, p: float, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Few slices can afford finer cells.
    resolution = int(np.clip(2 ** (16 - len(axes).bit_length()), RESOLUTION, _FINEST))
    parts = []
    for first in range(0, len(axes), SLICES_A_PASS):
        cells = FineCells.around(sample, axes[first : first + SLICES_A_PASS], resolution)
        x, y = (fine_histogram(executor, cloud, cells) for cloud in clouds)
        parts.append(cells.distances(x, y, p))
    values, bounds = np.concatenate(parts, axis=1)
    return values, bounds


def _over_directions(
    measure: Measure,
    width: int,
    p: float,
    slices: int,
    directions: Any,
    wanted: float | None,
    most: int,
    seed: int,
) -> SlicedDistance:
    slices = whole("slices", slices, most=MAX_SLICES)
    check_slices(directions, slices)
    most = whole("max_slices", most, most=MAX_SLICES)
    rng = stream(seed, "sliced distance")
    drawn = isinstance(directions, str)
    block = block_size(directions, width)
    if wanted is not None:
        wanted = number("standard_error", wanted, strictly=True)
        if not drawn:
            raise InputError("standard_error adds random slices, so directions must be a kind, not an array")
        # Whole blocks, so that those added later start where a block does.
        slices = min(block * -(-slices // block), max(slices, most))
    # A line has only one direction.
    axes = choose_directions(directions, 1 if width == 1 else slices, width, rng)
    values, bounds = measure(axes)
    while True:
        result = replace(SlicedDistance.over(values, p, block, bounds), directions=axes)
        if width == 1:
            return replace(result, standard_error=0.0)
        if wanted is None or result.standard_error <= wanted:
            return result
        if len(values) >= most:
            message = (
                f"standard error {result.standard_error:.3g} after {len(values):,} slices; raise max_slices"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
            return replace(result, converged=False)
        needed = len(values) * min(1.2 * (result.standard_error / wanted) ** 2, 16)
        added = min(block * int(np.ceil((needed - len(values)) / block)), most - len(values))
        axes = np.concatenate([axes, choose_directions(directions, added, width, rng)])
        values, bounds = np.concatenate([(values, bounds), measure(axes[-added:])], axis=1)
