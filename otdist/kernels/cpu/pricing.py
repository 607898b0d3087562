"""Find the pairs of points that a transport plan's duals undercharge."""

import numpy as np

from .compiled import inline, kernel, summing

_RUN = 32
"""Pairs are ruled out this many at a time, by a loop without branches that the compiler vectorises."""


@summing
def pair_cost(x: np.ndarray, y: np.ndarray, squared: bool) -> float:
    total = 0.0
    for k in range(len(x)):
        total += (x[k] - y[k]) ** 2
    return total if squared else np.sqrt(total)


@kernel
def pair_costs(
    x: np.ndarray, y: np.ndarray, squared: bool, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    costs = np.empty(len(rows))
    for arc in range(len(rows)):
        costs[arc] = pair_cost(x[rows[arc]], y[columns[arc]], squared)
    return costs


@inline
def _insert(values: np.ndarray, partners: np.ndarray, line: int, value: float, partner: int) -> float:
    """Put `value` among a line's sorted values in place of the largest, and return the largest now."""
    place = values.shape[1] - 1
    while place and values[line, place - 1] > value:
        values[line, place] = values[line, place - 1]
        partners[line, place] = partners[line, place - 1]
        place -= 1
    values[line, place] = value
    partners[line, place] = partner
    return values[line, -1]


@kernel
def cheapest_pairs(
    x: np.ndarray,
    y: np.ndarray,
    squared: bool,
    floors: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    values: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Keep the least reduced costs `cost - f - g` of each row of x, and then of y, that beat those in `values`.

    `floors` bounds the costs from below, so that few of them have to be worked out.
    """
    n, m = floors.shape
    column_worst = values[n:, -1].copy()
    for i in range(n):
        row_worst = values[i, -1]
        row = floors[i]
        dual = f[i]
        for run in range(0, m, _RUN):
            start = np.uint64(run)
            stop = np.uint64(min(run + _RUN, m))
            hopeful = 0
            for j in range(start, stop):
                least = row[j] - dual - g[j]
                hopeful += (least < row_worst) | (least < column_worst[j])
            if not hopeful:
                continue
            for j in range(start, stop):
                if row[j] - dual - g[j] < max(row_worst, column_worst[j]):
                    value = pair_cost(x[i], y[j], squared) - dual - g[j]
                    if value < row_worst:
                        row_worst = _insert(values, partners, i, value, np.int64(j))
                    if value < column_worst[j]:
                        column_worst[j] = _insert(values, partners, n + np.int64(j), value, i)
