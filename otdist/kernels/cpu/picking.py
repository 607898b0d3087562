"""Pick rows at random, and order them in space."""

import numpy as np

from .compiled import inline, kernel


@inline
def row_uniform(key: np.uint64, row: int) -> float:
    """A number in [0, 1) that depends on the key and the row number alone (the SplitMix64 generator)."""
    z = np.uint64(key) + np.uint64(row) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@kernel
def keep_at_rates(key: np.uint64, start: int, groups: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The places in a block of the rows that are kept, each with its group's probability."""
    kept, count = np.empty(len(groups), np.int64), 0
    for i in range(len(groups)):
        kept[count] = i
        count += row_uniform(key, start + i) < rates[groups[i]]
    return kept[:count]


@kernel
def pool_mass(
    key: np.uint64, start: int, groups: np.ndarray, group_count: int, mu: np.ndarray, most: float
) -> np.ndarray:
    """Let successive rows of a group pool their mass, up to `most`, and give it all to one of them.

    The winner is chosen in proportion to its mass, so each row's expected mass and each group's total stay the same.
    """
    pooled, holders = np.zeros(len(mu)), np.full(group_count, -1)
    for i in range(len(mu)):
        holder = holders[groups[i]]
        if holder < 0 or pooled[holder] + mu[i] > most:
            pooled[i] = mu[i]
            if mu[i] < most:
                holders[groups[i]] = i
            continue
        together = pooled[holder] + mu[i]
        if row_uniform(key, start + i) * together < mu[i]:
            pooled[holder], holder = 0.0, i
            holders[groups[i]] = i
        pooled[holder] = together
    return pooled


@kernel
def kd_order(key: np.uint64, x: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Order rows along a k-d tree cut where the running mass is whole, so that each unit of mass is a compact cell."""
    order, splits = np.arange(len(x)), 0
    pending = [(0, len(x), 0.0, mass.sum())]
    while pending:
        start, stop, before, after = pending.pop()
        if stop - start < 2 or after - before < 1.5:
            continue
        rows = order[start:stop]
        # A random sense keeps a systematic draw from taking the same end of every cell.
        sense = 1.0 if row_uniform(key, splits) < 0.5 else -1.0
        splits += 1
        rows[:] = rows[np.argsort(sense * x[:, _widest(x, rows)][rows], kind="mergesort")]
        target, running, cut = np.rint((before + after) / 2), before + mass[rows[0]], 1
        while cut < len(rows) - 1 and running + mass[rows[cut]] / 2 < target:
            running += mass[rows[cut]]
            cut += 1
        pending.append((start, start + cut, before, running))
        pending.append((start + cut, stop, running, after))
    return order


@inline
def _widest(x: np.ndarray, rows: np.ndarray) -> int:
    """The column of greatest variance among `rows`."""
    sums, squares = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for row in rows:
        for k in range(x.shape[1]):
            value = x[row, k] - x[rows[0], k]
            sums[k] += value
            squares[k] += value * value
    return int(np.argmax(squares - sums * sums / len(rows)))
