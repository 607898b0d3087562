"""Loops over one column of a table."""

import numpy as np

from .compiled import kernel


@kernel
def standardise(
    values: np.ndarray, centre: float, factor: float, reach: float, is_rounded: bool, out: np.ndarray
) -> int:
    """Write (values - centre) * factor, with 0 for NaN, growing only logarithmically past +-`reach`.

    Returns the position of the first infinity, or -1.
    """
    far = False
    for i in range(len(values)):
        value = np.float64(values[i])
        score = ((np.float64(np.float32(value)) if is_rounded else value) - centre) * factor
        far |= bool(abs(score) > reach)
        out[i] = score if score == score else 0.0
    # A second loop keeps the first one vectorised.
    if far:
        for i in range(len(values)):
            if abs(out[i]) > reach:
                offset = np.float64(values[i]) - centre
                if np.isinf(offset):
                    return i
                out[i] = np.copysign(reach * (1 + np.log(abs(offset)) + np.log(factor / reach)), offset)
    return -1


@kernel
def standardise_rows(values: np.ndarray, centre: np.ndarray, factor: float, out: np.ndarray) -> int:
    """Write (values - centre) * factor transposed, with 0 for NaN. Returns a row with an infinity, or -1."""
    for start in range(0, len(values), 64):
        for k in range(len(centre)):
            for i in range(start, min(start + 64, len(values))):
                score = np.float32((np.float64(np.float32(values[i, k])) - centre[k]) * factor)
                if np.isinf(score):
                    return i
                out[k, i] = score if score == score else 0.0
    return -1


@kernel
def one_hot(places: np.ndarray, out: np.ndarray) -> None:
    """Set out[k, i] to 1 where places[i] is k, and to 0 elsewhere."""
    for k in range(out.shape[0]):
        row = out[k]
        place = np.int32(k)
        for i in range(len(places)):
            row[i] = np.float32(places[i] == place)


@kernel
def match(values: np.ndarray, known: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each value, places[k] if it is known[k]; otherwise places[-2], or places[-1] if it is NaN."""
    out = np.empty(len(values), np.int32)
    other = places[-2]
    missing = places[-1]
    for i in range(len(values)):
        out[i] = other if values[i] == values[i] else missing
    for k in range(len(known)):
        value = known[k]
        place = places[k]
        for i in range(len(values)):
            out[i] = place if values[i] == value else out[i]
    return out


@kernel
def histogram(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Counts below a few `edges`, from each edge up to the next, from the last one on, and of NaN.

    Comparing every value with every edge runs in vectors, and is quicker than finding each value's bin.
    """
    counts = np.zeros(len(edges) + 2, np.int64)
    tile = np.empty(1024)
    for start in range(0, len(values), len(tile)):
        some = values[start : start + len(tile)]
        reaching = 0
        for i in range(len(some)):
            tile[i] = some[i]
            reaching += tile[i] == tile[i]
        counts[-1] += len(some) - reaching
        for k in range(len(edges)):
            edge = edges[k]
            beyond = 0
            for i in range(len(some)):
                beyond += tile[i] >= edge
            counts[k] += reaching - beyond
            reaching = beyond
        counts[-2] += reaching
    return counts


@kernel
def signs(codes: np.ndarray, size: float, out: np.ndarray) -> None:
    """Set out[k, i] to `size` where bit k of the 64-bit words codes[i] is set, and to -`size` elsewhere."""
    high = np.float32(size)
    for word in range(codes.shape[1]):
        words = codes[:, word].copy()
        for bit in range(64):
            row = out[64 * word + bit]
            mask = np.uint64(1) << np.uint64(bit)
            for i in range(len(words)):
                row[i] = high if words[i] & mask else -high
