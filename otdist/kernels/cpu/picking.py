"""Pick rows at random, and order them in space."""

import numpy as np

from .compiled import inline, kernel

_DEEPEST = 100


@inline
def row_uniform(key: np.uint64, row: int) -> float:
    """A number in [0, 1) that depends on the key and the row number alone (the SplitMix64 generator)."""
    z = np.uint64(key) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def uniforms_of(key: np.uint64, rows: np.ndarray) -> np.ndarray:
    values = np.empty(len(rows))
    for i in range(len(rows)):
        values[i] = row_uniform(key, rows[i])
    return values


@kernel
def keep_at_rates(key: np.uint64, start: int, groups: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The places in a block of the rows that are kept, each with its group's probability."""
    kept = np.empty(len(groups), np.int64)
    count = 0
    for i in range(len(groups)):
        kept[count] = i
        count += row_uniform(key, start + i) < rates[groups[i]]
    return kept[:count]


@kernel
def merge_mass(
    key: np.uint64, start: int, groups: np.ndarray, group_count: int, mu: np.ndarray, most: float
) -> np.ndarray:
    """Let successive rows of a group merge their mass, up to `most`, and give it all to one of them.

    The winner is chosen in proportion to its mass, so each row's expected mass and each group's total stay the same.
    """
    merged = np.zeros(len(mu))
    holders = np.full(group_count, -1)
    for i in range(len(mu)):
        holder = holders[groups[i]]
        if holder < 0 or merged[holder] + mu[i] > most:
            merged[i] = mu[i]
            if mu[i] < most:
                holders[groups[i]] = i
            continue
        together = merged[holder] + mu[i]
        if row_uniform(key, start + i) * together < mu[i]:
            merged[holder] = 0.0
            holder = i
            holders[groups[i]] = i
        merged[holder] = together
    return merged


@kernel
def kd_order(key: np.uint64, x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Order rows along a k-d tree, down to cells that hold less than one unit of mass.

    Cuts are at the mean of the widest column. At the median, they would fall inside runs of tied rows.
    """
    order = np.arange(len(x))
    moments = np.empty((2, x.shape[1]))
    cuts = 0
    pending = [(0, len(x), 0)]
    while pending:
        start, stop, depth = pending.pop()
        rows = order[start:stop]
        column, mean, weight = _widest(x, mass, rows, moments)
        if weight < 0.5 or depth > _DEEPEST:
            continue
        # A random sense keeps a systematic draw from taking the same end of every cell.
        low_first = row_uniform(key, cuts) < 0.5
        cut = 0
        cuts += 1
        for i in range(len(rows)):
            if (x[rows[i], column] <= mean) == low_first:
                rows[cut], rows[i] = rows[i], rows[cut]
                cut += 1
        if 0 < cut < len(rows):
            pending.append((start, start + cut, depth + 1))
            pending.append((start + cut, stop, depth + 1))
    return order


@inline
def _widest(
    x: np.ndarray, mass: np.ndarray, rows: np.ndarray, moments: np.ndarray
) -> tuple[int, float, float]:
    """The column of greatest weighted variance among `rows`, its mean, and their mass."""
    origin = x[rows[0]]
    sums = moments[0]
    squares = moments[1]
    for k in range(len(origin)):
        sums[k] = squares[k] = 0.0
    weight = 0.0
    for row in rows:
        share = mass[row]
        values = x[row]
        weight += share
        for k in range(len(origin)):
            sums[k] += share * (values[k] - origin[k])
            squares[k] += share * (values[k] - origin[k]) ** 2
    column = 0
    for k in range(len(origin)):
        squares[k] -= sums[k] * sums[k] / weight
        column = k if squares[k] > squares[column] else column
    return column, origin[column] + sums[column] / weight, weight
