"""Count chosen rows into cells, and digest rows so that they can be found again."""

import numpy as np

from .compiled import kernel


@kernel
def count_rows(cells: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """How often each of `size` cells occurs in the lines `rows` of `cells`."""
    counts = np.zeros(size)
    for row in rows:
        for cell in cells[row]:
            counts[cell] += 1
    return counts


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
