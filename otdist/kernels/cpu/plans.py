"""The marginals of a regularised plan on a cost matrix, over all pairs or over a list of those that can matter.

A list of pairs is laid out as a CSR matrix: `starts`, `columns` and their `costs`.
"""

import numpy as np

from .compiled import inline, kernel
from .exponential import exp2
from .simd import filled, lanes, load, maximum, multiply_add, store, total


@kernel
def dense_sums(
    costs: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    rate: float,
    entropic: bool,
    rows: np.ndarray,
    columns: np.ndarray,
    average: np.ndarray,
    share: float,
) -> float:
    """Fill in the sums of P = 2**z or max(z, 0), for z = f + g - rate costs, and return the sum of its squares.

    `average` moves a `share` of the way to P. The columns are padded to whole vectors.
    """
    columns[:] = 0
    squares = filled(costs, 0.0)
    for i in range(len(costs)):
        row = filled(costs, 0.0)
        for j in range(0, costs.shape[1], lanes(costs)):
            z = multiply_add(load(costs, (i, j)), -rate, load(g, j) + f[i])
            if entropic:
                mass = exp2(z)
            else:
                mass = maximum(z, 0.0)
                squares = multiply_add(mass, mass, squares)
            row += mass
            store(columns, j, load(columns, j) + mass)
            if share:
                store(average, (i, j), multiply_add(mass, share, load(average, (i, j)) * (1 - share)))
        rows[i] = total(row)
    return total(squares)


@kernel
def list_pairs(
    matrix: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    margin: float,
    starts: np.ndarray,
    columns: np.ndarray,
    costs: np.ndarray,
) -> None:
    """List the pairs whose cost is at most `margin` above f + g."""
    count = np.uint64(0)
    for i in range(len(matrix)):
        row = matrix[i]
        limit = f[i] + margin
        for j in range(len(row)):
            # Written at once and kept by counting, since a branch here would often be mispredicted.
            columns[count] = j
            costs[count] = row[j]
            count += np.uint64(row[j] - g[j] <= limit)
        starts[i + 1] = count


@kernel
def largest_rise(now: np.ndarray, before: np.ndarray) -> float:
    rise = -np.inf
    for k in range(len(now)):
        rise = max(rise, now[k] - before[k])
    return rise


@kernel
def listed_sums(
    starts: np.ndarray,
    columns: np.ndarray,
    costs: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
) -> float:
    """Add up max(f + g - cost, 0), and count where it is positive, by rows and then columns. Returns its squares."""
    squares = 0.0
    column_sums = sums[len(f) :]
    column_counts = counts[len(f) :]
    for i in range(len(f)):
        row = 0.0
        count = 0.0
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            excess = max(f[i] - (costs[k] - g[j]), 0.0)
            carries = np.float64(excess > 0)
            row = row + excess
            count = count + carries
            squares = squares + excess * excess
            column_sums[j] += excess
            column_counts[j] += carries
        sums[i] = row
        counts[i] = count
    return squares


@inline
def _below(columns: np.ndarray, costs: np.ndarray, g: np.ndarray, level: float) -> tuple[int, float]:
    count = 0
    excess = 0.0
    for k in range(len(costs)):
        over = level - (costs[k] - g[columns[k]])
        count = count + (over >= 0)
        excess = excess + max(over, 0.0)
    return count, excess


@inline
def _least(columns: np.ndarray, costs: np.ndarray, g: np.ndarray) -> float:
    least = np.inf
    for k in range(len(costs)):
        least = min(least, costs[k] - g[columns[k]])
    return least


@kernel
def fill_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    costs: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    wanted: np.ndarray,
) -> None:
    """Move each f until its row of max(f + g - cost, 0) adds up to what is `wanted`: a projection onto a simplex.

    Newton's steps on that convex sum land above the root, and then drop pairs until none is left to drop.
    """
    for i in range(len(f)):
        own = columns[starts[i] : starts[i + 1]]
        prices = costs[starts[i] : starts[i + 1]]
        count, excess = _below(own, prices, g, f[i])
        if not count:
            f[i] = _least(own, prices, g)
            count, excess = _below(own, prices, g, f[i])
        may_grow = True
        while count:
            step = (wanted[i] - excess) / count
            before = count
            f[i] += step
            count, excess = _below(own, prices, g, f[i])
            lost_digits = abs(step) > 1e3 * (abs(f[i]) + wanted[i])
            if not lost_digits and (count == before or (count > before and not may_grow)):
                break
            may_grow = False
        if not count:
            # What is wanted is lost in rounding. The row must stay on the next list all the same.
            f[i] = _least(own, prices, g)
