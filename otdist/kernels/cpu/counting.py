"""Count chosen rows into cells, compare the counts' statistics, and digest rows so that they can be found again."""

import numpy as np

from .compiled import kernel


@kernel
def count_rows(cells: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """How often each of `size` cells occurs in the lines `rows` of `cells`."""
    counts = np.zeros(size, np.int32)
    for row in rows:
        line = cells[row]
        for k in range(len(line)):
            counts[line[k]] += 1
    return counts


@kernel
def squared_excess(
    shares: np.ndarray, expected: np.ndarray, ordered: np.ndarray, weights: np.ndarray, rounding: float
) -> np.ndarray:
    """For each [column, group], the weighted squares of how far its bins depart from those expected.

    `shares` has a last group for all others, and `expected` and `weights` have a first one for all together. A group
    is expected to have as many rows as it has. The bins of an `ordered` column count together with those below them.
    """
    columns, groups, bins = expected.shape
    sums = np.empty((columns, groups))
    together = np.empty(bins)
    factors = np.empty(groups)
    for column in range(columns):
        for k in range(bins):
            together[k] = 0.0
        for group in range(groups):
            for k in range(bins):
                together[k] += shares[column, group, k]
        for group in range(groups):
            own = shares[column, group - 1] if group else together
            due = expected[column, group]
            if not column:
                found = wanted = 0.0
                for k in range(bins):
                    found += own[k]
                    wanted += due[k]
                factors[group] = found / max(wanted, 1e-300)
            total = excess = 0.0
            for k in range(bins):
                excess = (excess if ordered[column] else 0.0) + (own[k] - factors[group] * due[k])
                total += weights[column, group, k] * excess * excess if abs(excess) >= rounding else 0.0
            sums[column, group] = total
    return sums


@kernel
def sum_by_bin(bins: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` bins, the sum of the rows of small whole numbers that lie in it."""
    sums = np.zeros((size, rows.shape[1]), np.int32)
    for i in range(len(bins)):
        total = sums[bins[i]]
        row = rows[i]
        for k in range(len(row)):
            total[k] += row[k]
    return sums


@kernel
def largest_scaled(values: np.ndarray, scales: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each column, the largest of its values, once each line has been scaled and offset."""
    largest = np.full(values.shape[1], -np.inf)
    for i in range(len(values)):
        line, scale, offset = values[i], scales[i], offsets[i]
        for j in range(len(line)):
            value = line[j] * scale + offset
            largest[j] = value if value > largest[j] else largest[j]
    return largest


@kernel
def hash_words(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """FNV-1a of each stretch of `text` between successive offsets."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in text[offsets[i] : offsets[i + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[i] = value
    return hashes


@kernel
def scramble(values: np.ndarray, column: int) -> np.ndarray:
    """Spread each 64-bit value over all bits, differently for each column (SplitMix64's finaliser)."""
    mixed = np.empty_like(values)
    salt = np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    for i in range(len(values)):
        z = values[i] + salt
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        mixed[i] = z ^ (z >> np.uint64(31))
    return mixed
