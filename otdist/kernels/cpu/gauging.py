"""Turn numbers into normal scores, and add up their products. Lines are gauges, and NaN is a missing value."""

import numpy as np

from .compiled import inline, kernel, summing


@inline
def _halve(edges: np.ndarray, place: np.uint64, step: np.uint64, value: float) -> np.uint64:
    """By the sign's bit, since the compiler would turn a comparison into a branch that cannot be predicted."""
    gap = edges[place + step - np.uint64(1)] - min(value, 1e308)
    is_beyond = np.float64(gap).view(np.int64) >> 63
    return place + (step & np.uint64(is_beyond))


@kernel
def score_values(
    values: np.ndarray,
    edges: np.ndarray,
    steps: np.ndarray,
    scores: np.ndarray,
    centres: np.ndarray,
    z: np.ndarray,
    bins: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Count each value in its line's bin, and write that bin's score. Then centre it, and add it to `totals`.

    A line's `edges` are padded with infinity, and `steps` holds half a power of two above their number.
    """
    for line in range(len(values)):
        own = edges[line]
        some = values[line]
        count = total = 0.0
        for start in range(0, len(some), 4):
            # Four bisections at once, since each step waits for its load. The last value repeats past the end.
            a = some[start]
            b = some[min(start + 1, len(some) - 1)]
            c = some[min(start + 2, len(some) - 1)]
            d = some[min(start + 3, len(some) - 1)]
            places = (np.uint64(0), np.uint64(0), np.uint64(0), np.uint64(0))
            step = np.uint64(steps[line])
            while step:
                places = (
                    _halve(own, places[0], step, a),
                    _halve(own, places[1], step, b),
                    _halve(own, places[2], step, c),
                    _halve(own, places[3], step, d),
                )
                step >>= np.uint64(1)
            for k in range(4):
                i = np.uint64(start + k)
                if start + k < len(some):
                    is_present = not np.isnan(some[i])
                    bins[line, places[k]] += is_present
                    z[line, i] = scores[line, places[k]] if is_present else np.nan
                    offset = some[i] - centres[line]
                    some[i] = offset
                    is_finite = abs(offset) < 1e290
                    count += is_finite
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
    values: np.ndarray, z: np.ndarray, lines: np.ndarray, segments: np.ndarray, sums: np.ndarray
) -> None:
    """For each segment and each of `lines`: the rows with a value, and the sums of z, zz and the finite values.

    `segments` has a line for each column that makes some, and `sums` is (segments, 4 x lines).
    """
    terms = np.empty((64, sums.shape[1]))
    for start in range(0, z.shape[1], len(terms)):
        count = min(len(terms), z.shape[1] - start)
        for k in range(len(lines)):
            for i in range(count):
                score = z[lines[k], start + i]
                value = values[lines[k], start + i]
                terms[i, 4 * k] = score == score
                terms[i, 4 * k + 1] = score = score if score == score else 0
                terms[i, 4 * k + 2] = score * score
                terms[i, 4 * k + 3] = value if abs(value) < 1e30 else 0
        for column in range(len(segments)):
            for i in range(count):
                segment = segments[column, start + i]
                if segment >= 0:
                    for k in range(sums.shape[1]):
                        sums[np.uint64(segment), k] += terms[i, k]
