"""Turn numbers into normal scores, and add up their products. Lines are gauges, and NaN is a missing value."""

import numpy as np

from .compiled import kernel, summing
from .simd import COMPARED, count_below, lanes, load, store


@kernel
def score_values(
    values: np.ndarray, edges: np.ndarray, scores: np.ndarray, z: np.ndarray, bins: np.ndarray
) -> None:
    """Count each value in its line's bin, and write that bin's score.

    A line has `COMPARED` runs of as many `edges`, which end in infinity. One comparison finds the run, and one the bin.
    """
    ends = np.empty(COMPARED)
    # Successive values count apart, since adding to one bin again would wait for the last store.
    counts = np.empty((4, COMPARED**2), np.int32)
    for line in range(len(values)):
        own, some, own_scores, own_z = edges[line], values[line], scores[line], z[line]
        for run in range(COMPARED):
            ends[run] = own[COMPARED * (run + 1) - 1]
        counts.fill(0)
        for i in range(len(some)):
            value = some[np.uint64(i)]
            first = np.uint64(COMPARED) * count_below(ends, 0, value)
            place = first + count_below(own, first, value)
            is_present = value == value
            counts[np.uint64(i & 3), place] += is_present
            own_z[np.uint64(i)] = own_scores[place] if is_present else np.float32(np.nan)
        for copy in range(len(counts)):
            for k in range(counts.shape[1]):
                bins[line, k] += counts[copy, k]


@summing
def centre_values(values: np.ndarray, centres: np.ndarray, totals: np.ndarray) -> None:
    """Take each line's centre from it, and add the number of finite values and their sum to `totals`."""
    for line in range(len(values)):
        some, centre = values[line], centres[line]
        count = total = 0.0
        for i in range(len(some)):
            some[i] = offset = some[i] - centre
            is_finite = abs(offset) < 1e290
            count += 1.0 if is_finite else 0.0
            total += offset if is_finite else 0.0
        totals[line, 0] += count
        totals[line, 1] += total


@summing
def add_pairs(z: np.ndarray, pairs: np.ndarray, sums: np.ndarray) -> None:
    """Over the rows that have both of a pair: their number, and the sums of a, b, aa, bb, ab and aabb."""
    for start in range(0, z.shape[1], 2048):
        for pair in range(len(pairs)):
            first = z[pairs[pair, 0], start : start + 2048]
            second = z[pairs[pair, 1], start : start + 2048]
            n = sum_a = sum_b = aa = bb = ab = aabb = zero = np.float32(0)
            for i in range(len(first)):
                product = first[i] * second[i]
                has_both = product == product
                a = first[i] if has_both else zero
                b = second[i] if has_both else zero
                n += np.float32(has_both)
                sum_a += a
                sum_b += b
                aa += a * a
                bb += b * b
                ab += a * b
                aabb += (a * b) * (a * b)
            for place, value in enumerate((n, sum_a, sum_b, aa, bb, ab, aabb)):
                sums[pair, place] += value


@kernel
def add_segments(
    values: np.ndarray,
    z: np.ndarray,
    lines: np.ndarray,
    segments: np.ndarray,
    terms: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For each segment and each of `lines`: the rows with a value, and the sums of z, zz and the finite values.

    `segments` has a line for each column that makes some. `sums` is (segments, 4 x lines), padded to whole vectors,
    and `terms` is room for some rows of that width.
    """
    for start in range(0, z.shape[1], len(terms)):
        count = min(len(terms), z.shape[1] - start)
        for k in range(len(lines)):
            own_z, own_values = z[lines[k], start:], values[lines[k], start:]
            for i in range(count):
                score, value = own_z[i], own_values[i]
                terms[i, 4 * k] = score == score
                terms[i, 4 * k + 1] = score = score if score == score else 0
                terms[i, 4 * k + 2] = score * score
                terms[i, 4 * k + 3] = value if abs(value) < 1e30 else 0
        for i in range(count):
            for column in range(len(segments)):
                segment = segments[column, start + i]
                if segment >= 0:
                    for k in range(0, sums.shape[1], lanes(sums)):
                        store(sums, (segment, k), load(sums, (segment, k)) + load(terms, (i, k)))
