"""The values that a column can take: a short list, a grid such as whole numbers or cents, or any in its range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...tables.profile import ColumnProfile

EXACT_INTEGERS = 2**53
_MOST_DECIMALS = 6
_EXACT_DIGITS = 1e15
_FIRST_VALUES = 64
_ALWAYS_LISTED = 12
_ROWS_A_LISTED_VALUE = 8
_MOST_OF_A_HUNDRED = 0.8

Columns = Mapping[str, np.ndarray]
"""Some rows, as float64 by column name, with NaN where missing."""
Step = tuple[int, int] | None
"""A grid's step, as a numerator and a power of ten to divide it by. None where there is no grid."""


@dataclass(frozen=True, eq=False)
class Domain:
    low: float
    high: float
    dtype: str = "float64"
    """The float type that holds its values exactly."""
    step: int = 0
    """The values are `low` and whole steps above it, each of `step / denominator`. 0 if they are on no grid."""
    denominator: int = 1
    listed: np.ndarray | None = None
    """All the values in order, if they are few."""
    endings: tuple[int, int] | None = None
    """For numbers such as clock times, which skip part of every hundred: their least and greatest last two digits."""

    @property
    def is_whole(self) -> bool:
        """Whether all its values are whole numbers."""
        if self.listed is not None:
            return not np.any(self.listed % 1)
        return bool(self.step and self.denominator == 1)

    def closed_up(self, x: np.ndarray) -> np.ndarray:
        """Values on a scale that skips nothing, on which 1400 is one step after 1359."""
        return x if self.endings is None else x // 100 * self._used + x % 100 - self.endings[0]

    def opened_out(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `closed_up`."""
        return x if self.endings is None else x // self._used * 100 + x % self._used + self.endings[0]

    @property
    def _used(self) -> int:
        return self.endings[1] - self.endings[0] + self.step if self.endings else 100

    def around(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest possible values below and above each of `x`. Both are the end of the range beyond it."""
        x = x.clip(self.low, self.high)
        if self.listed is not None:
            places = np.searchsorted(self.listed, x).clip(max=len(self.listed) - 1)
            above = self.listed[places]
            return np.where(above > x, self.listed[places - 1], above), above
        if not self.step:
            if self.dtype == "float64":
                return x, x
            nearest = x.astype(self.dtype)
            ends = (np.nextafter(nearest, np.array(end, self.dtype)) for end in (-np.inf, np.inf))
        else:
            steps = np.rint((x - self.low) * (self.denominator / self.step))
            nearest = self._on_grid(steps)
            ends = (self._on_grid(steps + way) for way in (-1, 1))
        below, above = (end.astype(np.float64) for end in ends)
        below, above = np.where(nearest > x, below, nearest), np.where(nearest < x, above, nearest)
        if self.endings:
            first, last = self.endings
            below = np.minimum(below, (below - first) // 100 * 100 + last).clip(self.low)
            above = np.maximum(above, first - (last - above) // 100 * 100).clip(max=self.high)
        return below, above

    def nearest(self, x: np.ndarray) -> np.ndarray:
        below, above = self.around(x)
        return np.where(x - below > above - x, above, below)

    def rounded(self, x: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Up or down at random, so that the mean is `x`. The nearest value would undo every small move."""
        if self.listed is None and not self.step:
            return x.clip(self.low, self.high).astype(self.dtype).astype(np.float64, copy=False)
        below, above = self.around(x)
        return np.where(uniforms * (above - below) < x - below, above, below)

    def rounded_beyond(self, x: np.ndarray) -> np.ndarray:
        """The nearest value on the grid, were it to go on beyond the range."""
        if not self.step:
            return x.round() if self.is_whole else x
        steps = np.rint((x - self.low) * (self.denominator / self.step))
        return self._on_grid(steps).astype(np.float64)

    def _on_grid(self, steps: np.ndarray) -> np.ndarray:
        # One division of whole numbers gives the very float that a decimal is read as.
        units = round(self.low * self.denominator) + steps * self.step
        return (units / self.denominator).astype(self.dtype)


def grid_step(values: np.ndarray, low: float, dtype: str) -> Step:
    """The widest decimal step that leads from `low` to all the `values`."""
    # The first values settle it for a continuous column, which saves trying them all.
    if _decimals(np.append(np.nan_to_num(values[:_FIRST_VALUES]), low), dtype) is None:
        return None
    part = np.append(values[~np.isnan(values)], low)
    if (decimals := _decimals(part, dtype)) is None:
        return None
    units = np.rint(part * 10**decimals).astype(np.int64)
    units -= units[-1]
    step = np.gcd.reduce(units[:_FIRST_VALUES])
    return int(step if step == 1 else np.gcd.reduce(units)), 10**decimals


def _decimals(values: np.ndarray, dtype: str) -> int | None:
    largest = np.abs(values).max()
    for decimals in range(_MOST_DECIMALS + 1):
        if decimals and largest >= _EXACT_DIGITS / 10**decimals:
            break
        if np.array_equal(values.round(decimals).astype(dtype), values):
            return decimals
    return None


def common_step(first: Step, second: Step) -> Step:
    if first is None or second is None:
        return None
    denominator = max(first[1], second[1])
    return math.gcd(*(step * denominator // own for step, own in (first, second))), denominator


def domain_of(
    column: ColumnProfile, dtype: str, step: Step, sample: np.ndarray, groups: np.ndarray
) -> Domain:
    """`step` is the column's `grid_step` over all rows. `sample` holds some of its values, from these `groups`."""
    domain = Domain(column.minimum, column.maximum, dtype)
    counts = column.value_counts or {}
    # Between groups that share few values, a list would leave nothing for them to meet at.
    if 0 < len(counts) <= _ALWAYS_LISTED or (
        0 < len(counts) <= column.count / _ROWS_A_LISTED_VALUE and _are_shared(sample, groups)
    ):
        return replace(domain, listed=np.array(sorted(counts)))
    if not step:
        return domain
    endings = _endings(sample, step[0]) if step[1] == 1 and step[0] and not 100 % step[0] else None
    return replace(domain, step=step[0], denominator=step[1], endings=endings)


def _endings(sample: np.ndarray, step: int) -> tuple[int, int] | None:
    """The least and greatest last two digits of whole numbers, if chance cannot explain that they use no others."""
    values = np.unique(sample[~np.isnan(sample)])
    if not len(values):
        return None
    first, last = int(np.min(values % 100)), int(np.max(values % 100))
    used = (last - first + step) / 100
    # Small counts fill only the start of their first hundred, so the fullest hundred is no evidence.
    others = len(values) - np.unique(values // 100, return_counts=True)[1].max()
    return (first, last) if used <= _MOST_OF_A_HUNDRED and used**others < 1e-6 else None


def _are_shared(values: np.ndarray, groups: np.ndarray) -> bool:
    """Whether most of the other groups' rows have a value that the largest group has too."""
    values, groups = (each[~np.isnan(values)] for each in (values, groups))
    is_largest = groups == np.bincount(groups, minlength=1).argmax()
    return bool(2 * np.isin(values[~is_largest], values[is_largest]).sum() >= np.sum(~is_largest))
