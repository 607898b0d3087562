"""An exact sort for long lines of floats, in a few nanoseconds a value on any processor.

Projections are smooth, so dealing them into even buckets leaves a few in each, and a sorting network finishes the
job. A crowded bucket is dealt again by the bits of its values, which bounds the worst case.
"""

import numpy as np

from .compiled import inline, kernel
from .networks import BLOCK, settle
from .simd import VECTOR_BYTES, aligned, filled, lanes, load, maximum, minimum, prefetch, store, total

FEWEST = 128
"""The values that are dealt together."""
_VALUES_A_BUCKET = 4
# A longer line would miss the cache at every value, so it is first dealt into few buckets.
_MOST_BYTES_AT_ONCE = 2**22
_FEW_BUCKETS = 1024


def sort(values: np.ndarray) -> np.ndarray | None:
    """The values in order, or None if one is not finite. It overwrites `values`, which are `FEWEST` or more."""
    n = len(values)
    width = VECTOR_BYTES // values.itemsize
    # An odd number of blocks keeps the lanes' segments in different places of the cache.
    segment = BLOCK * (max(2, -(-n // (width * BLOCK))) | 1)
    out = np.empty(width * segment + BLOCK, values.dtype)
    out[n:] = np.inf
    counts = np.zeros(min(n, _MOST_BYTES_AT_ONCE // values.itemsize) // _VALUES_A_BUCKET, np.uint32)
    buckets = len(counts) if values.nbytes <= _MOST_BYTES_AT_ONCE else _FEW_BUCKETS
    sample = np.sort(values[:: n // FEWEST])
    low = float(sample[1])
    spread = float(sample[-2]) - low
    scale = (
        (low - spread / 5, buckets / (1.4 * spread), buckets - 1) if 1e-30 < spread < 1e30 else (0.0, 0.0, 0)
    )
    room = counts, np.empty((n // BLOCK + 1, 2), np.int64), aligned(1, FEWEST, np.uint32)[0]
    bits = f"i{values.itemsize}"
    return out[:n] if _sort(values, out, values.view(bits), out.view(bits), scale, segment, *room) else None


@inline
def _find_buckets(values: np.ndarray, start: int, scale: tuple, chunk: np.ndarray) -> bool:
    """Each step keeps the order, whatever it rounds. False if some value is not finite."""
    low, density, last = scale
    nothing = filled(values, 0)
    for i in range(0, FEWEST, lanes(values)):
        some = load(values, start + i)
        store(chunk, i, minimum(maximum((some - low) * density, 0.0), last))
        nothing += some - some
    return total(nothing) == 0


@inline
def _lay_out(counts: np.ndarray, buckets: int, start: int, crowded: np.ndarray, waiting: int) -> int:
    """Turn counts into each bucket's first place, and list the buckets that are too long for the network."""
    for bucket in range(buckets):
        count = int(counts[bucket])
        counts[bucket] = start
        if count > BLOCK + 1:
            crowded[waiting, 0] = start
            crowded[waiting, 1] = count
            waiting += 1
        start += count
    return waiting


@inline
def _ordered(bits: np.ndarray, i: int) -> np.int64:
    """An integer that orders as the float with these bits does."""
    whole = np.int64(bits[i])
    return whole ^ np.int64(np.uint64(whole >> 63) >> np.uint64(65 - 8 * bits.itemsize))


@inline
def _deal_again(
    bits: np.ndarray, spare: np.ndarray, counts: np.ndarray, crowded: np.ndarray, waiting: int
) -> int:
    """Deal the last crowded bucket, unless it is in order, as tied values are."""
    waiting -= 1
    start = crowded[waiting, 0]
    own = bits[start : start + crowded[waiting, 1]]
    later = own[1:]
    descents = 0
    least = most = _ordered(own, 0)
    for i in range(len(later)):
        descents += _ordered(later, i) < _ordered(own, i)
        least = min(least, _ordered(later, i))
        most = max(most, _ordered(later, i))
    if not descents:
        return waiting
    span = np.uint64(most - least)
    shift = np.uint64(0)
    while span >> shift >= np.uint64(min(len(own) // 2, len(counts))):
        shift += np.uint64(1)
    buckets = np.int64(span >> shift) + 1
    for bucket in range(buckets):
        counts[bucket] = 0
    for i in range(len(own)):
        spare[i] = own[i]
        counts[np.uint64(_ordered(own, i) - least) >> shift] += 1
    waiting = _lay_out(counts, buckets, start, crowded, waiting)
    for i in range(len(own)):
        chosen = np.uint64(_ordered(spare, i) - least) >> shift
        place = counts[chosen]
        counts[chosen] = place + 1
        bits[place] = spare[i]
    return waiting


@kernel
def _sort(
    values: np.ndarray,
    out: np.ndarray,
    spare: np.ndarray,
    bits: np.ndarray,
    scale: tuple,
    segment: int,
    counts: np.ndarray,
    crowded: np.ndarray,
    chunk: np.ndarray,
) -> bool:
    """`spare` and `bits` are `values` and `out` as integers. The last chunk overlaps the one before it."""
    n = len(values)
    for start in range(0, n, FEWEST):
        first = min(start, n - FEWEST)
        if not _find_buckets(values, first, scale, chunk):
            return False
        for i in range(np.uint64(start - first), np.uint64(FEWEST)):
            counts[chunk[i]] += 1
    waiting = _lay_out(counts, scale[2] + 1, 0, crowded, 0)
    for start in range(0, n, FEWEST):
        first = min(start, n - FEWEST)
        _find_buckets(values, first, scale, chunk)
        # Apart, these loops keep many misses of the cache in flight.
        for i in range(np.uint64(start - first), np.uint64(FEWEST)):
            bucket = chunk[i]
            chunk[i] = place = counts[bucket]
            counts[bucket] = place + 1
            prefetch(out, place)
        for i in range(np.uint64(start - first), np.uint64(FEWEST)):
            out[chunk[i]] = values[np.uint64(first) + i]
    while waiting:
        waiting = _deal_again(bits, spare, counts, crowded, waiting)
    settle(out, segment)
    return True
