"""Sparse plans in whole units of mass, so that their marginals are exact."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

_ALL_UNITS = 2**60


class Plan(NamedTuple):
    """Its entries are in the order of their rows."""

    rows: np.ndarray
    columns: np.ndarray
    amounts: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, amounts: np.ndarray) -> "Plan":
        """From entries in any order. Those of one pair are joined, and empty ones dropped."""
        shape = rows.max(initial=0) + 1, columns.max(initial=0) + 1
        matrix = coo_array((amounts, (rows, columns)), shape).tocsr()
        matrix.eliminate_zeros()
        rows = np.arange(shape[0]).repeat(np.diff(matrix.indptr))
        return cls(rows, matrix.indices.astype(np.int64), matrix.data)

    def turned(self) -> "Plan":
        return Plan.of(self.columns, self.rows, self.amounts)

    def only(self, kept: np.ndarray) -> "Plan":
        return Plan(self.rows[kept], self.columns[kept], self.amounts[kept])

    def starts(self, rows: int) -> np.ndarray:
        return np.append(0, np.bincount(self.rows, minlength=rows).cumsum())


class Members(NamedTuple):
    """The points that each merged point stands for, in the order in which they get its mass."""

    numbers: np.ndarray
    groups: np.ndarray
    """In order."""
    masses: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, masses: np.ndarray) -> "Members":
        order = np.argsort(groups, kind="stable")
        return cls(order, groups[order], masses[order])

    def totals(self) -> np.ndarray:
        return totals(self.groups, self.masses, self.groups[-1] + 1)


def totals(places: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
    """`np.bincount` would round them to floats."""
    sums = np.zeros(size, np.int64)
    np.add.at(sums, places, amounts)
    return sums


def spread(plan: Plan, rows: Members, columns: Members) -> Plan:
    """From a plan between merged points to one between their members. Whole masses split no more than they must."""
    return _spread_rows(_spread_rows(plan, rows).turned(), columns).turned()


def _spread_rows(plan: Plan, members: Members) -> Plan:
    """The entries of a group and its members are each laid end to end, and cut each other."""
    bounds = np.append(0, members.masses.cumsum())
    ends = plan.amounts.cumsum()
    before = (ends - plan.amounts)[plan.rows.searchsorted(plan.rows)]
    ends += bounds[members.groups.searchsorted(plan.rows)] - before
    starts = ends - plan.amounts
    firsts = bounds.searchsorted(starts, "right") - 1
    counts = bounds.searchsorted(ends) - firsts
    entries = np.arange(len(counts)).repeat(counts)
    places = np.arange(len(entries)) + (firsts - (counts.cumsum() - counts))[entries]
    amounts = np.minimum(ends[entries], bounds[places + 1]) - np.maximum(starts[entries], bounds[places])
    return Plan(members.numbers[places], plan.columns[entries], amounts)


def in_units(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Positive weights as whole masses with one total; and how many of those units may be rounding errors."""
    counts = [_as_counts(each) for each in (a, b)]
    if counts[0] is not None and counts[1] is not None:
        sums = [int(each.sum()) for each in (counts[0], counts[1])]
        if (total := math.lcm(*sums)) <= _ALL_UNITS:
            return counts[0] * (total // sums[0]), counts[1] * (total // sums[1]), 0
    first, second = (
        np.maximum(np.rint(each / each.sum() * _ALL_UNITS), 1).astype(np.int64) for each in (a, b)
    )
    for each in first, second:
        each[each.argmax()] += _ALL_UNITS - each.sum()
    # No point may lose more than a tiny share of its mass, since a light one can be far enough to matter.
    return first, second, int(min(_ALL_UNITS >> 50, first.min() >> 24, second.min() >> 24))


def _as_counts(weights: np.ndarray) -> np.ndarray | None:
    """The least whole numbers in their proportions, if they are equal or have few binary digits."""
    scaled = np.ldexp(weights, 30 - np.frexp(weights.max())[1]) if np.ptp(weights) else np.ones(len(weights))
    if (scaled % 1).any():
        return None
    return (counts := scaled.astype(np.int64)) // np.gcd.reduce(counts)
