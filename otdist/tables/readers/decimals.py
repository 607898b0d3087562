"""Decimals as their nearest float64. Arrow's own cast misses it for one price in seven, such as 0.35."""

import numpy as np
import pyarrow as pa

_EXACT_INTEGERS = 2**53
_EXACT_POWERS_OF_TEN = range(23)
# More than the roundings of a quotient in long doubles can add up to.
_MARGIN = 4 * np.finfo(np.longdouble).eps


def nearest_floats(decimals: pa.Array) -> pa.Array:
    arrow = decimals.type
    if arrow.precision > 38 or arrow.scale not in _EXACT_POWERS_OF_TEN:
        return _through_text(decimals)
    decimals = decimals.cast(pa.decimal128(38, arrow.scale))
    missing = decimals.is_null().to_numpy(zero_copy_only=False)
    halves = np.frombuffer(decimals.buffers()[1], "<i8", 2 * len(decimals), 16 * decimals.offset)
    low = halves[::2]
    high = halves[1::2] + (low < 0)
    divisor = float(10**arrow.scale)
    # One division of two exact floats is rounded correctly.
    values = low / divisor
    long = np.flatnonzero(((high != 0) | (low > _EXACT_INTEGERS) | (low < -_EXACT_INTEGERS)) & ~missing)
    quotients = (high[long].astype(np.longdouble) * 2.0**64 + low[long]) / divisor
    values[long] = quotients * (1 - _MARGIN)
    # The few that lie about halfway between two floats are settled by their digits.
    unsure = long[values[long] != (quotients * (1 + _MARGIN)).astype(np.float64)]
    values[unsure] = _through_text(decimals.take(unsure)).to_numpy()
    return pa.array(values, mask=missing if decimals.null_count else None)


def _through_text(decimals: pa.Array) -> pa.Array:
    return decimals.cast(pa.string()).cast(pa.float64())
