"""The moments and histogram of some numbers. Its bins follow from the values, so nothing is chosen beforehand."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...kernels.cpu.sketching import MAGNITUDE, SLOTS, count_bins, moments

MOST_BINS = 1024


@dataclass(frozen=True, eq=False)
class NumberSketch:
    """A float's *key* is the integer that has its order. Values are counted by `key >> shift`.

    The shift is the least that leaves at most `MOST_BINS` bins occupied. So a few values stay exact, a narrow column
    gets fine bins, and a heavy tail gets logarithmic ones. All figures but `infinite` are of the finite values.
    """

    finite: int = 0
    infinite: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared differences from the mean."""
    logs: float = 0.0
    """The sum of log |value| over the values other than 0."""
    whole: int = 0
    shift: int = 0
    bins: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The occupied ones, in order."""
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, values: np.ndarray) -> "NumberSketch":
        """NaN is a missing value."""
        values = np.ascontiguousarray(values, np.float64)
        infinite = 0
        if not math.isfinite(values.sum()):
            infinite = int(np.count_nonzero(np.isinf(values)))
            values = values[np.isfinite(values)]
        if not len(values):
            return cls(infinite=infinite)
        # Arrow's arrays are read-only, for which numba would compile each kernel a second time.
        values = read_only(values)
        low, high, whole, mean, squares, logs = moments(values)
        ends = values_of(np.array([low, high])).tolist()
        return cls(len(values), infinite, ends[0], ends[1], mean, squares, logs, whole, *_histogram(values))

    @classmethod
    def of_counts(cls, values: np.ndarray, counts: np.ndarray) -> "NumberSketch":
        """Of finite values, each of which stands for a number of rows."""
        if not (finite := int(counts.sum())):
            return cls()
        mean = float((values * counts).sum() / finite)
        return cls(
            finite,
            0,
            float(values.min()),
            float(values.max()),
            mean,
            float(((values - mean) ** 2 * counts).sum()),
            float((np.log(np.abs(values) + (values == 0)) * counts).sum()),
            int(counts[values == np.floor(values)].sum()),
            *_coarsened(0, keys_of(values), counts),
        )

    def __add__(self, other: "NumberSketch") -> "NumberSketch":
        if not (self.finite and other.finite):
            return replace(self if self.finite else other, infinite=self.infinite + other.infinite)
        finite, mean, squares = pooled(*((each.finite, each.mean, each.squares) for each in (self, other)))
        shift = max(self.shift, other.shift)
        bins = np.concatenate([each.bins >> (shift - each.shift) for each in (self, other)])
        return NumberSketch(
            finite,
            self.infinite + other.infinite,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            float(mean),
            float(squares),
            self.logs + other.logs,
            self.whole + other.whole,
            *_coarsened(shift, bins, np.concatenate([self.counts, other.counts]), are_runs=True),
        )

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.finite) if self.finite else 0.0

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value that each bin can hold."""
        low = values_of(np.maximum(self.bins << self.shift, keys_of(np.array([self.minimum]))))
        if not self.shift:
            return low, low
        high = values_of(np.minimum(((self.bins + 1) << self.shift) - 1, keys_of(np.array([self.maximum]))))
        return (np.ceil(low), np.floor(high)) if self.whole == self.finite else (low, high)

    def value_counts(self, most: int) -> dict[float, int] | None:
        """The rows at each value; None if there are over `most` values."""
        if self.shift or len(self.bins) > most:
            return None
        return dict(zip(values_of(self.bins).tolist(), self.counts.tolist(), strict=True))


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def keys_of(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.int64)
    return np.where(bits < 0, -(bits & MAGNITUDE), bits)


def values_of(keys: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(keys).view(np.float64), keys)


@np.errstate(over="ignore", invalid="ignore")
def pooled(first: Any, second: Any) -> tuple:
    """Of two counts, means and sums of squares, following Chan, Golub and LeVeque."""
    share = second[0] / np.maximum(1, first[0] + second[0])
    step = second[1] - first[1]
    return (
        first[0] + second[0],
        first[1] + step * share,
        first[2] + second[2] + (step * first[0]) * (step * share),
    )


def totals_by(
    keys: np.ndarray, counts: np.ndarray | None, are_runs: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, and the sum of each one's counts, which are 1 by default.

    If the keys `are_runs` that are each in order, another sort is far quicker.
    """
    if counts is None:
        keys, counts = np.sort(keys), np.ones(len(keys), np.int64)
    else:
        order = keys.argsort(kind="stable" if are_runs else None)
        keys, counts = keys[order], counts[order]
    starts = np.flatnonzero(np.concatenate([keys[:1] == keys[:1], keys[1:] != keys[:-1]]))
    return keys[starts], np.add.reduceat(counts, starts)


def _histogram(values: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    # Some of the values need no larger a shift than all of them do, so they give a safe start.
    some = values[:: -(-len(values) // (2 * MOST_BINS))]
    found = _coarsened(0, keys_of(some), None)
    is_complete = len(some) == len(values)
    while not is_complete:
        table = np.zeros((SLOTS, 2), np.int64)
        is_complete = count_bins(values, found[0], table)
        occupied = np.flatnonzero(table[:, 1])
        found = _coarsened(found[0], table[occupied, 0], table[occupied, 1])
    return found


def _coarsened(
    shift: int, bins: np.ndarray, counts: np.ndarray | None, are_runs: bool = False
) -> tuple[int, np.ndarray, np.ndarray]:
    bins, counts = totals_by(bins, counts, are_runs)
    if len(bins) <= MOST_BINS:
        return shift, bins, counts
    # Two neighbours stay apart until the shift has passed the highest bit in which they differ.
    differences = (bins[1:] ^ bins[:-1]).view(np.uint64)
    more = int(np.partition(differences, -MOST_BINS)[-MOST_BINS]).bit_length()
    return shift + more, *totals_by(bins >> more, counts, are_runs=True)
