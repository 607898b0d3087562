"""One column's values as ranks within a group, and ranks as values again."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ...kernels.cpu.step_functions import step_heights

_KNOTS = 2048


class RisingFunction(NamedTuple):
    """Straight between its knots, with a jump at each. A value at a knot lands at random from its low to its high."""

    knots: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def through(cls, places: np.ndarray, heights: np.ndarray) -> "RisingFunction":
        """Both rise. Equal places make a jump."""
        knots, first = np.unique(places, return_index=True)
        return cls(knots, heights[first], heights[np.append(first[1:], len(places)) - 1])

    def __call__(self, values: np.ndarray, rows: np.ndarray, key: np.uint64) -> np.ndarray:
        out = np.empty(len(values))
        step_heights(np.ascontiguousarray(values, np.float64), rows, key, *self, out)
        return out


@cache
def levels() -> np.ndarray:
    """Shares from 0 to 1 that crowd toward the ends, where a quantile function is steepest."""
    return np.unique(np.r_[np.linspace(0, 1, _KNOTS // 2), ndtr(np.linspace(-4.5, 4.5, _KNOTS // 2))])


def quantiles(values: np.ndarray) -> np.ndarray:
    """At `levels`, of the values that are not missing. Each is one of them, so common values stay as they are."""
    ordered = np.sort(values[~np.isnan(values)])
    return ordered[np.minimum((levels() * len(ordered)).astype(int), len(ordered) - 1)]


def ranking(values: np.ndarray) -> RisingFunction:
    """The share of `values` below a value. Equal ones spread at random over the shares that they cover."""
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return RisingFunction(np.zeros(1), np.zeros(1), np.ones(1))
    knots = np.unique(quantiles(ordered))
    return RisingFunction(
        knots, *(np.searchsorted(ordered, knots, side) / len(ordered) for side in ("left", "right"))
    )
