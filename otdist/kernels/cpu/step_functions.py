"""A rising function that may jump, such as a distribution function or its inverse."""

import numpy as np

from .compiled import kernel
from .picking import row_uniform

_AT_ONCE = 64


@kernel
def step_heights(
    values: np.ndarray,
    rows: np.ndarray,
    key: np.uint64,
    knots: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    out: np.ndarray,
) -> None:
    """A value at a knot gets a height between its low and its high, drawn by its row's number.

    Between knots the height is linear, and beyond the ends it is the end's. NaN gets any height from 0 to 1.
    """
    places = np.empty(_AT_ONCE, np.uint64)
    for start in range(0, len(values), _AT_ONCE):
        some = values[start : start + _AT_ONCE]
        places[:] = 0
        # Many binary searches take each step together, so that none waits for its own last load.
        span = len(knots)
        while span > 1:
            half = np.uint64(span // 2)
            for i in range(len(some)):
                places[i] += half * np.uint64(knots[places[i] + half] <= some[i])
            span -= span // 2
        for i in range(len(some)):
            value, at = some[i], np.int64(places[i])
            if value == knots[at]:
                height = lows[at] + (highs[at] - lows[at]) * row_uniform(key, rows[start + i])
            elif value != value:
                height = row_uniform(key, rows[start + i])
            elif value < knots[at]:
                height = lows[at]
            elif at == len(knots) - 1:
                height = highs[at]
            else:
                along = (value - knots[at]) / (knots[at + 1] - knots[at])
                height = highs[at] + (lows[at + 1] - highs[at]) * along
            out[start + i] = height
