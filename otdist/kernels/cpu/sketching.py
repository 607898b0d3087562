"""The loops behind a table's sketch: moments, bins and digests of one column, and sums over two."""

from typing import Any

import numpy as np

from .compiled import inline, kernel, summing
from .simd import lanes, load, store

MAGNITUDE = np.int64(2**63 - 1)
"""The bits of a float64 other than its sign."""
SLOTS = 2**13
SHAPES = "blank", "capitals", "small letters", "digits", "spaces", "marks", "accents", "outer spaces"
"""What a word may have, in the order of the bits that `describe_words` sets."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MANTISSA = np.int64(2**52 - 1)
_ONE = np.int64(1023 << 52)


@inline
def _key(value: float) -> Any:
    """An integer with the order of the float."""
    bits = np.float64(value).view(np.int64)
    return -(bits & MAGNITUDE) if bits < 0 else bits


@inline
def _mixed(z: Any) -> Any:
    """SplitMix64's finaliser."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def _log_size(value: float) -> Any:
    """The logarithm of |value| to nine digits, in a form that vectorises."""
    bits = np.float64(value).view(np.int64) & MAGNITUDE
    mantissa = np.int64(bits & _MANTISSA | _ONE).view(np.float64)
    z = (mantissa - np.sqrt(2.0)) / (mantissa + np.sqrt(2.0))
    w = z * z
    series = 2 * z * (1 + w * (1 / 3 + w * (1 / 5 + w * (1 / 7 + w / 9))))
    return series + (np.int32(bits >> 52) - 1022.5) * np.log(2.0)


@summing
def moments(values: np.ndarray) -> tuple[Any, Any, int, float, float, float]:
    """Of finite values: the least and greatest key, how many are whole, the mean, and sums of squares and logs."""
    low, high, whole = MAGNITUDE, -MAGNITUDE, 0
    total = logs = squares = 0.0
    for i in range(len(values)):
        key = _key(values[i])
        low = min(low, key)
        high = max(high, key)
        whole += np.floor(values[i]) == values[i]
        total += values[i]
        logs += _log_size(values[i]) if key else 0.0
    mean = values[0] if low == high else total / len(values)
    for i in range(len(values)):
        squares += (values[i] - mean) ** 2
    if 0 < squares < len(values) * (1e-9 * mean) ** 2:
        # Among huge values that lie close, rounding in the total would pass for some of their spread.
        excess = 0.0
        for i in range(len(values)):
            excess += values[i] - mean
        mean += excess / len(values)
        squares = max(0.0, squares - excess * (excess / len(values)))
    return low, high, whole, mean, squares, logs


@kernel
def count_bins(values: np.ndarray, shift: int, table: np.ndarray) -> bool:
    """Count `key >> shift` in a hash table of `SLOTS` lines of (bin, count). False if it fills half way, and stops."""
    occupied = 0
    for i in range(len(values)):
        own = _key(values[i]) >> shift
        slot = np.uint64(own) * _GOLDEN >> np.uint64(51)
        while table[slot, 0] != own and table[slot, 1]:
            slot = (slot + np.uint64(1)) & np.uint64(SLOTS - 1)
        if not table[slot, 1]:
            table[slot, 0] = own
            occupied += 1
            if 2 * occupied > SLOTS:
                table[slot, 1] = 1
                return False
        table[slot, 1] += 1
    return True


@kernel
def digest_numbers(values: np.ndarray, salt: np.uint64, rows: np.ndarray) -> np.ndarray:
    """A digest of each value, or 0 for NaN. Each is also added to its row's digest."""
    digests = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        digest = _mixed(np.uint64(_key(values[i])) + salt)
        digests[i] = digest if values[i] == values[i] else np.uint64(0)
        rows[i] += digests[i]
    return digests


@kernel
def describe_words(offsets: np.ndarray, text: np.ndarray, shape_of: np.ndarray, salt: np.uint64) -> tuple:
    """For each stretch of UTF-8 between offsets: a digest, its characters, and the union of its bytes' shapes."""
    count = len(offsets) - 1
    digests, lengths, shapes = np.empty(count, np.uint64), np.empty(count), np.empty(count, np.uint8)
    for i in range(count):
        digest = salt
        length = shape = 0
        for at in range(offsets[i], offsets[i + 1]):
            byte = text[np.uint64(at)]
            digest = (digest ^ np.uint64(byte)) * np.uint64(0x100000001B3)
            length += byte & 0xC0 != 0x80
            shape |= shape_of[byte]
        if not shape & ~16:
            shape = 1
        elif (shape_of[text[offsets[i]]] | shape_of[text[offsets[i + 1] - 1]]) & 16:
            shape |= 128
        digests[i], lengths[i], shapes[i] = _mixed(digest), length, shape
    return digests, lengths, shapes


@summing
def add_pairs(
    lines: np.ndarray, means: np.ndarray, has_gaps: np.ndarray, pairs: np.ndarray, sums: np.ndarray
) -> None:
    """For each pair of lines, the rows with a > b and a < b, and the sum of ab, measured from the `means`.

    If either has gaps, also the number of rows that have both, and their sums of a, b, aa and bb.
    """
    for start in range(0, lines.shape[1], 1024):
        for pair in range(len(pairs)):
            j, k = pairs[pair, 0], pairs[pair, 1]
            first, second = lines[j, start : start + 1024], lines[k, start : start + 1024]
            mean_a, mean_b = means[j], means[k]
            greater = less = ab = n = sum_a = sum_b = aa = bb = 0.0
            if has_gaps[j] or has_gaps[k]:
                for i in range(len(first)):
                    greater += 1.0 if first[i] > second[i] else 0.0
                    less += 1.0 if first[i] < second[i] else 0.0
                    has_both = (first[i] == first[i]) & (second[i] == second[i])
                    a = first[i] - mean_a if has_both else 0.0
                    b = second[i] - mean_b if has_both else 0.0
                    n += 1.0 if has_both else 0.0
                    ab += a * b
                    sum_a += a
                    sum_b += b
                    aa += a * a
                    bb += b * b
            else:
                for i in range(len(first)):
                    greater += 1.0 if first[i] > second[i] else 0.0
                    less += 1.0 if first[i] < second[i] else 0.0
                    ab += (first[i] - mean_a) * (second[i] - mean_b)
            for place, value in enumerate((greater, less, ab, n, sum_a, sum_b, aa, bb)):
                sums[pair, place] += value


@kernel
def add_segments(lines: np.ndarray, segments: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's values, with 0 for NaN, to the `sums` of each segment that it lies in.

    `segments` has a line for each column that makes some. `sums` is (segments, lines), padded to whole vectors, and
    `terms` is room for some rows of that width.
    """
    for start in range(0, lines.shape[1], len(terms)):
        count = min(len(terms), lines.shape[1] - start)
        for k in range(len(lines)):
            own = lines[k, start:]
            for i in range(count):
                terms[i, k] = own[i] if own[i] == own[i] else 0.0
        for i in range(count):
            for column in range(len(segments)):
                segment = segments[column, start + i]
                for k in range(0, sums.shape[1], lanes(sums)):
                    store(sums, (segment, k), load(sums, (segment, k)) + load(terms, (i, k)))
