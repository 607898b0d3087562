"""The Wasserstein distance along the direction in which two clouds differ most."""

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arguments import number
from ..execution.budget import values_in_memory
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import by_weight, subsampling
from ..points.cloud import Cloud, Validator, as_clouds
from ..randomness import row_key, stream
from .directions import choose_directions
from .distances import measuring
from .projections import Frame
from .result import MaxSlicedDistance
from .search import Search, signed, unit

if TYPE_CHECKING:
    from distributed import Client

_MOST_ROWS = 2**16
_SLICES = 128
_STARTS = 4


def max_sliced_wasserstein(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> MaxSlicedDistance:
    """The largest W_p(x . u, y . u), with the root, that a search over unit directions u finds.

    The distance is that of Deshpande et al. (CVPR 2019). The search climbs from several starts, on about 65,536
    rows of each cloud at most, and may miss the true maximum. What it finds is then measured on all the rows.

    Args:
        x, y: Points (n, d) and (m, d). They are not rescaled. Named columns are matched by name.
        a, b: Their weights, which are normalised; by default equal.
        p: Any power from 1.
        seed: Decides the starts, and which rows are searched or held out.
        client: A Dask client. Without one, the work runs on threads.
        device: "cpu", "cuda" or "auto".

    Returns:
        The `value` and its `direction`. The search makes the most of chance differences too, so judge by
        `held_out` whether the clouds differ: it is measured on rows that did not choose its direction.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> found = max_sliced_wasserstein(x, x + [3, 4])
        >>> round(found.value, 3), found.direction.round(3)
        (5.0, array([0.6, 0.8]))
    """
    clouds = as_clouds(x, y, a, b)
    executor = Executor(client, device)
    p = number("p", p, 1)
    width = clouds[0].points.width
    most = min(_MOST_ROWS, values_in_memory() // (2 * width))
    slices = choose_directions("orthogonal", _SLICES, width, stream(seed, "max-sliced starts"))
    first, second = (_sample(executor, cloud, most, row_key(seed, "max-sliced rows")) for cloud in clouds)
    search, scale = _standardised(first, second, p)
    starts, held_out = _trial_on_halves(search, slices, seed)
    candidates = [_found(search, np.array([*starts, *slices]))]
    if any(len(cloud) > most for cloud in clouds):
        # A slight shift, or a few far rows, may show only among all the rows.
        candidates += [v for v in (unit(first.mean - second.mean), *slices) if v.any()]
    values, bounds = measuring(executor, clouds, p, "auto")(np.array(candidates))
    best = values.argmax()
    return MaxSlicedDistance(
        float(values[best]), held_out * scale, float(bounds[best]), signed(candidates[best])
    )


class _Sample(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray | None
    """All positive, or None if they are equal."""
    mean: np.ndarray
    """The mean of the whole cloud."""


def _sample(executor: Executor, cloud: Cloud, most: int, key: np.uint64) -> _Sample:
    if len(cloud) <= most:
        rows, weights = cloud.load()
        mean = np.average(rows.astype(np.float64), 0, weights)
    else:
        (sums, total), kept = run(
            Rows(executor, *cloud.sources),
            Fold("add rows", partial(_weighted_sum, cloud.validator)),
            subsampling(by_weight(key, most / len(cloud))),
        )
        mean = sums / cloud.validator.checked_total(total)
        rows = kept.values[0]
        weights = None if cloud.weights is None else kept.values[1] / total / kept.chances
    if weights is None:
        return _Sample(rows, None, mean)
    return _Sample(rows[weights > 0], weights[weights > 0], mean)


def _weighted_sum(validator: Validator, start: int, *blocks: Any) -> tuple[np.ndarray, float]:
    x, weights = validator.checked(start, *blocks)
    weights = np.ones(len(x)) if weights is None else weights
    return weights @ x, float(weights.sum())


def _standardised(first: _Sample, second: _Sample, p: float) -> tuple[Search, float]:
    """A search of the rows, centred and within 1 of the origin so that no power overflows; and their scale."""
    centre = Frame.around(first.rows).centre
    x = first.rows - centre
    y = second.rows - centre
    scale = float(max(np.abs(x).max(), np.abs(y).max())) or 1.0
    x /= scale
    y /= scale
    return Search(x, y, first.weights, second.weights, p), scale


def _trial_on_halves(search: Search, slices: np.ndarray, seed: int) -> tuple[list[np.ndarray], float]:
    """The direction that half of the rows choose, and the distance along it between the other halves."""
    if min(len(search.x), len(search.y)) < 2:
        return [], np.nan
    # One stream for both, so that a cloud and its copy are cut alike.
    halves = (
        np.array_split(stream(seed, "max-sliced halves").permutation(len(rows)), 2)
        for rows in (search.x, search.y)
    )
    seen, unseen = (search.among(*rows) for rows in zip(*halves, strict=True))
    direction = _found(seen, slices)
    return [direction], unseen.distance(direction)


def _found(search: Search, slices: np.ndarray) -> np.ndarray:
    best = slices[np.argsort([-search.distance(v) for v in slices])[:_STARTS]]
    guesses = search.shift(), search.widest_change(best[0])
    return search.polished(search.steepest([*best, *(v for v in guesses if v.any())]))
