"""Bounds on the costs between two tiles of points, by which whole tiles are ruled out."""

from typing import NamedTuple

import numpy as np

from .compiled import inline, kernel, summing
from .softmin import DOT, EUCLIDEAN, MANHATTAN

TILE = 192
"""Points in a tile: whole strips on any processor."""
_ROUNDING = 1e-13


class Boxes(NamedTuple):
    """Of each tile of one side."""

    low: np.ndarray
    high: np.ndarray
    targets: np.ndarray
    """About where its mass goes. Any point would do, but this one gives the closest bounds."""
    floors: np.ndarray
    """The least of its points' `floor_term` plus their price."""


@summing
def pair_cost(x: np.ndarray, i: int, y: np.ndarray, j: int, kind: int) -> float:
    """From differences, so that no digits are lost. `DOT` is the squared distance."""
    total = 0.0
    if kind == MANHATTAN:
        for k in range(x.shape[1]):
            total += abs(x[i, k] - y[j, k])
        return total
    for k in range(x.shape[1]):
        total += (x[i, k] - y[j, k]) ** 2
    return np.sqrt(total) if kind == EUCLIDEAN else total


@inline
def floor_term(points: np.ndarray, i: int, targets: np.ndarray, tile: int, kind: int) -> float:
    """The part of a pair's cost that `least_between` leaves to one of its points."""
    return (1 - _ROUNDING) * pair_cost(points, i, targets, tile, kind) if kind == DOT else 0.0


@kernel
def boxes_of(
    points: np.ndarray, starts: np.ndarray, prices: np.ndarray, targets: np.ndarray, kind: int
) -> Boxes:
    """`starts` has each tile's first point, and lastly their number."""
    low, high = np.full(targets.shape, np.inf), np.full(targets.shape, -np.inf)
    floors = np.full(len(targets), np.inf)
    tile = 0
    for i in range(len(points)):
        tile += i == starts[tile + 1]
        for k in range(points.shape[1]):
            low[tile, k] = min(low[tile, k], points[i, k])
            high[tile, k] = max(high[tile, k], points[i, k])
        own = floor_term(points, i, targets, tile, kind) + prices[i] - _ROUNDING * abs(prices[i])
        floors[tile] = min(floors[tile], own)
    return Boxes(low, high, targets, floors)


@inline
def least_between(rows: Boxes, own: int, columns: Boxes, other: int, kind: int) -> float:
    """No pair of the two tiles costs less than this plus its two points' `floor_term`.

    For the squared distance and any s and t, C(x, y) = C(x, t) + C(s, y) - C(s, t) - 2 (x - s) . (y - t). With the
    tiles' targets as t and s, the first two terms nearly cancel the potentials, however far the mass moves.
    """
    total = size = 0.0
    for k in range(rows.low.shape[1]):
        if kind == DOT:
            s, t = columns.targets[other, k], rows.targets[own, k]
            a, b = rows.low[own, k] - s, rows.high[own, k] - s
            c, d = columns.low[other, k] - t, columns.high[other, k] - t
            product = 2 * max(max(a * c, a * d), max(b * c, b * d))
            total -= (s - t) ** 2 + product
            size += (s - t) ** 2 + abs(product)
        else:
            gap = max(
                0.0, rows.low[own, k] - columns.high[other, k], columns.low[other, k] - rows.high[own, k]
            )
            total += gap if kind == MANHATTAN else gap * gap
    if kind == DOT:
        return total - _ROUNDING * size
    return (1 - _ROUNDING) * (np.sqrt(total) if kind == EUCLIDEAN else total)


@kernel
def cell_starts(points: np.ndarray, kind: int, reach: float) -> np.ndarray:
    """Cut the points into runs, in which each is within a cost of `reach` from the first."""
    starts = np.zeros(len(points), np.int64)
    count = 1
    for i in range(len(points)):
        if pair_cost(points, i, points, starts[count - 1], kind) > reach:
            starts[count] = i
            count += 1
    return starts[:count]
