"""Small matrices of costs, and the size of the part of a cost that decides the plan."""

import numpy as np

from .compiled import inline, kernel
from .softmin import EUCLIDEAN, MANHATTAN

_SLOTS = 256
_FEWEST_SWAPS = 128
_MOST_SWAPS = 4096
# Multiples of these four, taken modulo 1, cover the unit hypercube evenly.
_STRIDES = tuple(1.1673039782614187**-power for power in range(1, 5))
# A swap's gain is a rounding error below these shares of its reduced costs and of its whole costs.
_SINGLE_ROUNDING = 1e-6
_DOUBLE_ROUNDING = 1e-14
_FEWEST_GAINS = 8
_FIRST_QUANTILE = 0.1
# A gain of more than this many times the upper quartile comes from an outlier, or from another cluster.
_OUTLYING = 8.0


@kernel
def pair_costs(x: np.ndarray, y: np.ndarray, kind: int) -> np.ndarray:
    """The (n, m) matrix, from differences, so that no digits are lost."""
    costs = np.zeros((len(x), len(y)))
    lines = np.ascontiguousarray(y.T)
    for i in range(len(x)):
        row = costs[i]
        for k in range(x.shape[1]):
            value = x[i, k]
            if kind != MANHATTAN:
                for j in range(len(row)):
                    row[j] += (value - lines[k, j]) ** 2
            else:
                for j in range(len(row)):
                    row[j] += abs(value - lines[k, j])
        for j in range(len(row) if kind == EUCLIDEAN else 0):
            row[j] = np.sqrt(row[j])
    return costs


@inline
def _sort(values: np.ndarray, companions: np.ndarray) -> None:
    """Shell's sort. NumPy's would take seconds longer to compile, and these arrays are short."""
    gap = len(values)
    while gap > 1:
        gap = max(1, 4 * gap // 11)
        for end in range(gap, len(values)):
            value, companion = values[end], companions[end]
            at = end
            while at >= gap and values[at - gap] > value:
                values[at], companions[at] = values[at - gap], companions[at - gap]
                at -= gap
            values[at], companions[at] = value, companion


@inline
def _slots(keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Points at even steps of weight, in the order of their keys."""
    order = np.arange(len(keys))
    _sort(keys, order)
    slots = np.empty(_SLOTS, np.int64)
    at = 0
    reached = shares[order[0]]
    for slot in range(_SLOTS):
        # An irrational offset keeps the marks off the borders between points, where rounding would decide.
        while reached < (slot + np.pi / 6) / _SLOTS and at + 1 < len(order):
            at += 1
            reached += shares[order[at]]
        slots[slot] = order[at]
    return slots


@inline
def _interactions(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's and each column's mean square, once the means of rows and columns are taken out of the costs.

    In the order of these, the points are the same however they were shuffled or shifted.
    """
    n, m = costs.shape
    row_means, row_squares = np.zeros(n), np.zeros(n)
    column_means, column_squares = np.zeros(m), np.zeros(m)
    mean = 0.0
    for i in range(n):
        for j in range(m):
            cost = costs[i, j] if costs[i, j] < np.inf else 0.0
            row_means[i] += b[j] * cost
            column_means[j] += a[i] * cost
        mean += a[i] * row_means[i]
    for i in range(n):
        for j in range(m):
            cost = costs[i, j] if costs[i, j] < np.inf else 0.0
            square = (cost - row_means[i] - column_means[j] + mean) ** 2
            row_squares[i] += b[j] * square
            column_squares[j] += a[i] * square
    return row_squares, column_squares


@inline
def _least_costs(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What to take from each row, and then from each column, to leave it a least cost of 0."""
    f, g = np.full(len(costs), np.inf), np.full(costs.shape[1], np.inf)
    for i in range(len(f)):
        for j in range(len(g)):
            f[i] = min(f[i], costs[i, j])
        for j in range(len(g) if f[i] < np.inf else 0):
            g[j] = min(g[j], costs[i, j] - f[i])
    return f, g


@kernel
def swap_gain(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The upper quartile of |C_ij + C_kl - C_il - C_kj|: what two rows gain or lose by swapping their partners.

    Swaps that change nothing are left out, and so are those far above the rest, even if they are most. Where forbidden
    pairs leave too few swaps, the costs above the least of their row and column stand in. If there are none, it is 0.
    `a` and `b` add up to 1.
    """
    row_keys, column_keys = _interactions(costs, a, b)
    rows, columns = _slots(row_keys, a), _slots(column_keys, b)
    f, g = _least_costs(costs)
    swaps = min(max((a > 0).sum() * (b > 0).sum() // 16, _FEWEST_SWAPS), _MOST_SWAPS)
    gains = np.empty(swaps)
    picks = np.empty(4, np.int64)
    count = 0
    for swap in range(swaps):
        # `picks` gets two slots of rows and two of columns. Every second swap takes the last one's marks with the
        # rows' and the columns' exchanged, so the transposed matrix gives the same answer.
        for place in range(4):
            mark = (swap // 2 + 1) * _STRIDES[place]
            picks[(place + 2 * swap) % 4] = int((mark - np.floor(mark)) * _SLOTS)
        gain = noise = 0.0
        for corner in range(4):
            i, j = rows[picks[corner // 2]], columns[picks[2 + corner % 2]]
            gain += costs[i, j] if corner // 2 == corner % 2 else -costs[i, j]
            noise += _SINGLE_ROUNDING * (costs[i, j] - f[i] - g[j]) + _DOUBLE_ROUNDING * abs(costs[i, j])
        if noise < abs(gain) < np.inf:
            gains[count] = abs(gain)
            count += 1
    if count < _FEWEST_GAINS:
        gains = np.empty(costs.size)
        count = 0
        for i in range(len(f)):
            for j in range(len(g)):
                gains[count] = costs[i, j] - f[i] - g[j]
                count += _DOUBLE_ROUNDING * abs(costs[i, j]) < gains[count] < np.inf
    if not count:
        return 0.0
    _sort(gains[:count], np.empty(count, np.int64))
    quartile = gains[int(_FIRST_QUANTILE * count)]
    kept = 0
    while kept < count and gains[kept] <= _OUTLYING * quartile:
        kept += 1
        quartile = max(quartile, gains[3 * kept // 4])
    return quartile


@kernel
def swap_gains(
    x: np.ndarray,
    a: np.ndarray,
    x_starts: np.ndarray,
    y: np.ndarray,
    b: np.ndarray,
    y_starts: np.ndarray,
    kind: int,
    problems: np.ndarray,
) -> np.ndarray:
    """`swap_gain` for some of many problems, whose points lie end to end."""
    gains = np.empty(len(problems))
    for place, k in enumerate(problems):
        here = slice(x_starts[k], x_starts[k + 1])
        there = slice(y_starts[k], y_starts[k + 1])
        costs = pair_costs(x[here], y[there], kind)
        gains[place] = swap_gain(costs, a[here] / a[here].sum(), b[there] / b[there].sum())
    return gains
