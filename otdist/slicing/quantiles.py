"""W_p between every two of many lines: from their quantiles, with a bound, or exactly.

Results for all pairs are flat, in the order of `all_pairs`.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..kernels.cpu.many_lines import coupled_costs, even_costs
from .line import Line, couple, is_in_range, line_distance

FINEST = 2048
"""The most quantiles of a line."""
_WORTH_PRODUCTS = 16


@lru_cache(maxsize=1)
def all_pairs(count: int) -> np.ndarray:
    """(2, pairs): the upper triangle, row by row."""
    return np.array(np.triu_indices(count, 1))


@lru_cache(maxsize=4)
def _levels(count: int) -> np.ndarray:
    """The running share at the end of each quantile.

    They narrow toward the ends, as the 2/3 power of the share beyond them. That suits a Gaussian best, and gives
    the farthest rows quantiles of their own.
    """
    t = np.arange(1, count + 1) / count
    # On a binary grid, the shares from the top are as exact as those from the bottom.
    return np.ldexp(np.rint(np.ldexp(t**3 * (10 - 15 * t + 6 * t**2), 40)), -40)


def quantile_means(line: Line, count: int, p: float) -> tuple[np.ndarray, float]:
    """The mean of the line over each of `count` quantiles, and W_p between the line and those means."""
    levels = _levels(count)
    line = line._replace(shares=line.running_shares())
    places, mass = couple(line, Line(levels, None, levels))
    sums = np.bincount(places[1], mass * line.values.take(places[0]), count)
    means = sums / np.diff(levels, prepend=0)
    return means, line_distance(line, Line(means, None, levels), p)


def between_quantiles(means: np.ndarray, residuals: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
    """W_p between every two lines, from what `quantile_means` gave for each, and the most that it can be off."""
    widths = np.diff(_levels(means.shape[1]), prepend=0)
    values = between_even(means * (widths * len(widths)) ** (1 / p), p)
    lost = residuals[all_pairs(len(means))].sum(axis=0)
    # What the means leave out is orthogonal to them, so for p = 2 it adds by squares.
    return values, np.hypot(values, lost) - values if p == 2 else lost


def between_even(lines: np.ndarray, p: float) -> np.ndarray:
    """The power mean of the gaps between every two of `lines` (k, n)."""
    pairs = all_pairs(len(lines))
    costs = np.zeros(pairs.shape[1])
    if p == 2 and len(lines) >= _WORTH_PRODUCTS:
        costs = _by_products(lines, pairs)
    elif p in (1, 2):
        even_costs(lines, p == 2, costs)
    values = costs ** (1 / p)
    left = np.flatnonzero(~is_in_range(costs))
    at_once = max(1, 2**16 // lines.shape[1])
    for start in range(0, len(left), at_once):
        some = left[start : start + at_once]
        gaps = lines[pairs[0, some]] - lines[pairs[1, some]]
        values[some] = norm(gaps, p, axis=1) / lines.shape[1] ** (1 / p)
    return values


@np.errstate(over="ignore", invalid="ignore")
def _by_products(lines: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Mean squared gaps, or 0 for a pair so close that the products would lose its digits."""
    centred = lines - lines[:: len(lines) // 4].mean(axis=0)
    products = centred @ centred.T
    squares = np.diag(products)[pairs].sum(axis=0)
    costs = squares - 2 * products[pairs[0], pairs[1]]
    return np.where(costs > 1e-6 * squares, costs, 0) / lines.shape[1]


def between_lines(lines: Sequence[Line], pairs: np.ndarray, p: float) -> np.ndarray:
    """The exact W_p for some `pairs` (2, count) of the lines."""
    costs = np.zeros(pairs.shape[1])
    if p in (1, 2) and len(costs):
        points = np.concatenate([line.values for line in lines])
        shares = np.concatenate([line.running_shares() for line in lines])
        starts = np.cumsum([0, *(len(line.values) for line in lines)])
        coupled_costs(points, shares, starts, np.ascontiguousarray(pairs), p == 2, costs)
    values = costs ** (1 / p)
    is_faint = np.array([line.has_faint_end for line in lines])
    for pair in np.flatnonzero(~is_in_range(costs) | is_faint[pairs].any(axis=0)):
        values[pair] = line_distance(lines[pairs[0, pair]], lines[pairs[1, pair]], p)
    return values


def norm(values: np.ndarray, p: float, axis: int = 0) -> np.ndarray:
    """The p-norm along an axis, free of overflow and underflow."""
    sizes = np.abs(values)
    largest = sizes.max(axis=axis, keepdims=True)
    sizes /= np.where(largest > 0, largest, 1)
    return largest.squeeze(axis) * np.sum(sizes**p, axis=axis) ** (1 / p)
