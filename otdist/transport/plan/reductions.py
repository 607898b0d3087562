"""What can be read off a plan without forming it."""

from functools import partial

import numpy as np

from ..geometry import unit_vectors
from .sides import Block, PlanReduction


def _weighted(sums: np.ndarray, own: Block) -> np.ndarray:
    return (sums.T * (own.mass * own.shares)).T


def _product(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    return rows @ other.values


def product(width: int | None) -> PlanReduction:
    return PlanReduction(_product, _weighted, width, is_weighted=True)


def _moments(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    """Each row's mass, and its sum of displacements. Offsets from a nearby point keep distant data's digits."""
    mass = rows.sum(axis=1, keepdims=True)
    origin = other.points[0].astype(np.float64)
    return np.hstack([mass, rows @ (other.points - origin) + mass * (origin - own.points)])


def _mean(sums: np.ndarray, own: Block) -> np.ndarray:
    return own.points + sums[:, 1:] / np.maximum(sums[:, :1], 1e-300)


def barycentres(width: int) -> PlanReduction:
    return PlanReduction(_moments, _mean, width)


def _squared_slope(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    return -2 * _moments(rows, own, other)[:, 1:]


def _euclidean_slope(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    from scipy.spatial.distance import cdist

    distances = cdist(own.points, other.points)
    return -_moments(np.divide(rows, distances, out=np.zeros_like(rows), where=distances > 0), own, other)[
        :, 1:
    ]


def _l1_slope(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    pairs = zip(own.points.T.astype(np.float64), other.points.T, strict=True)
    return np.column_stack([np.sum(rows * np.sign(x[:, None] - y), axis=1) for x, y in pairs])


def _cosine_slope(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    x = unit_vectors(own.points)
    pull = rows @ unit_vectors(other.points)
    return (x * np.sum(x * pull, axis=1, keepdims=True) - pull) / np.sum(
        x * own.points, axis=1, keepdims=True
    )


def gradient(cost: str, width: int) -> PlanReduction:
    slopes = {
        "sqeuclidean": _squared_slope,
        "euclidean": _euclidean_slope,
        "l1": _l1_slope,
        "cosine": _cosine_slope,
    }
    return PlanReduction(slopes[cost], _weighted, width, is_weighted=True)


def _top(count: int, shares: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The largest shares of each row, then their numbers, side by side. Ties go to the lower number."""
    if (missing := count - shares.shape[1]) > 0:
        shares, numbers = (
            np.pad(each, [(0, 0), (0, missing)], constant_values=-1) for each in (shares, numbers)
        )
    shares = shares.copy()
    places = np.empty((len(shares), count), np.intp)
    each_row = np.arange(len(shares))
    best = np.empty(places.shape)
    for rank in range(count):
        places[:, rank] = place = shares.argmax(axis=1)
        best[:, rank] = shares[each_row, place]
        shares[each_row, place] = -np.inf
    return np.hstack([best, np.take_along_axis(numbers, places, axis=1)])


def _top_of_block(count: int, rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    return _top(count, rows, np.broadcast_to(other.numbers, rows.shape))


def _top_of_both(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _top(
        count, *(np.hstack([first[:, part], second[:, part]]) for part in (slice(count), slice(count, None)))
    )


def _without_ties_at_zero(top: np.ndarray, own: Block) -> np.ndarray:
    """Shares that have underflowed rank nothing, so their rows would be arbitrary."""
    shares, numbers = np.hsplit(top, 2)
    return np.hstack([shares, np.where(shares > 0, numbers, -1)])


def _last_share(count: int, top: np.ndarray) -> float:
    return float(top[:, count - 1].min())


def best_matches(count: int) -> PlanReduction:
    step, merge = partial(_top_of_block, count), partial(_top_of_both, count)
    return PlanReduction(step, _without_ties_at_zero, 2 * count, merge, partial(_last_share, count))
