"""Values of numeric columns that never go together, such as no hours with some pay, or 31 February."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .domains import Columns
from .rules import Domains, Rule

_COMMON_SHARE = 0.05
_TIMES_RARER = 20
_ROWS_TO_NOTICE = 15
_FEW_VALUES = 31
_MOST_COLUMNS = 64
_MOST_IN_A_SET = 5
_MOST_COMBINATIONS = 1024
_SEEN_ONCE = 0.1
_ROWS_AT_ONCE = 1024


class CommonValue(NamedTuple):
    """A value that stands apart in its column, as 0 hours do."""

    value: float
    neighbour: float
    """The nearest other value that was seen."""


@dataclass(frozen=True)
class NeverBoth(Rule):
    """Each of two columns is at its common value or is not, and no row is in both of these `states`."""

    columns: tuple[str, str]
    common: tuple[CommonValue, CommonValue]
    states: tuple[bool, bool]
    """True for being at the value."""

    def fails(self, rows: Columns) -> np.ndarray:
        first, second = (
            ((rows[name] == common.value) == is_at) & ~np.isnan(rows[name])
            for name, common, is_at in zip(self.columns, self.common, self.states, strict=True)
        )
        return first & second

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        """The second column follows the first, whose share at its value is then the same in every group."""
        k = int(self.columns[1] in domains)
        new = self.common[k].neighbour if self.states[k] else self.common[k].value
        return {self.columns[k]: np.full_like(after[self.columns[k]], new)}

    def describe(self) -> tuple[str, str]:
        first, second = (
            f"{name} {'=' if is_at else 'is not'} {common.value:g}"
            for name, common, is_at in zip(
                self.columns, self.common, (self.states[0], not self.states[1]), strict=True
            )
        )
        return "implication", f"if {first}, then {second}"


def common_value_rules(
    sample: Columns, names: Sequence[str], moved: Collection[str], tied: Sequence[Rule]
) -> Iterator[NeverBoth]:
    """Among columns that are not flags, and that no rule in `tied` makes functions of each other."""
    common = {name: found for name in names if (found := _common_value(sample[name]))}
    if len(names := list(common)) < 2:
        return
    lines = [(sample[name] == common[name].value, ~np.isnan(sample[name])) for name in names]
    states = np.array([state for is_at, present in lines for state in (present & ~is_at, is_at)], np.float32)
    counts = (states @ states.T).reshape(len(names), 2, len(names), 2).transpose(0, 2, 1, 3)
    expected = _expected(counts)
    pairs = {frozenset(rule.columns) for rule in tied}
    for a, b, first, second in np.argwhere(expected >= _TIMES_RARER * counts + _ROWS_TO_NOTICE).tolist():
        columns = names[a], names[b]
        if a < b and frozenset(columns) not in pairs and any(name in moved for name in columns):
            yield NeverBoth(columns, (common[names[a]], common[names[b]]), (bool(first), bool(second)))


def _common_value(column: np.ndarray) -> CommonValue | None:
    """Zero, or else an end of the range, if many rows have it."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(values) < 2:
        return None
    ends = [0, len(values) - 1]
    for k in [*np.flatnonzero(values == 0), ends[counts[ends].argmax()]]:
        if counts[k] >= _COMMON_SHARE * counts.sum():
            return CommonValue(float(values[k]), float(values[k + 1 if k < ends[1] else k - 1]))
    return None


def _expected(counts: np.ndarray) -> np.ndarray:
    """The counts in the last two axes, were those independent."""
    rows, columns = counts.sum(axis=-1, keepdims=True), counts.sum(axis=-2, keepdims=True)
    return rows * columns / rows.sum(axis=-2, keepdims=True).clip(1)


@dataclass(frozen=True, eq=False)
class Combinations(Rule):
    """Some columns of few values take only the combinations that were seen."""

    columns: tuple[str, ...]
    seen: np.ndarray
    """A line for each combination."""

    def fails(self, rows: Columns) -> np.ndarray:
        x = self._matrix(rows)
        own, seen = np.zeros(len(x), np.int64), np.zeros(len(self.seen), np.int64)
        for line, known in zip(x.T, self.seen.T, strict=True):
            values, codes = np.unique(known, return_inverse=True)
            places = np.searchsorted(values, line).clip(max=len(values) - 1)
            own = own * (len(values) + 1) + np.where(values[places] == line, places, len(values))
            seen = seen * (len(values) + 1) + codes
        return ~np.isin(own, seen) & ~np.isnan(x).any(axis=1)

    def is_lost(self, before: Columns, after: Columns) -> np.ndarray:
        # A combination that the subsample missed is possible too, so its rows are bound like the others.
        return self.fails(after) & (self._matrix(before) != self._matrix(after)).any(axis=1)

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        """The nearest combination that differs only in columns that may change."""
        x, places = np.unique(self._matrix(after), axis=0, return_inverse=True)
        may_change, spreads = np.isin(self.columns, list(domains)), np.ptp(self.seen, axis=0).clip(1e-300)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            some = x[start : start + _ROWS_AT_ONCE]
            moves = np.abs(some[:, None] - self.seen) / spreads
            costs = np.where(moves[..., ~may_change].any(axis=2), np.inf, moves.sum(axis=2))
            is_found = np.isfinite(costs.min(axis=1))
            some[is_found] = self.seen[costs.argmin(axis=1)[is_found]]
        return dict(zip(self.columns, x[places.ravel()].T, strict=True))

    def describe(self) -> tuple[str, str]:
        return "combinations", f"only the {len(self.seen):,} known combinations of {', '.join(self.columns)}"

    def _matrix(self, rows: Columns) -> np.ndarray:
        return np.array([rows[name] for name in self.columns]).T


def seen_combinations(
    sample: Columns, names: Sequence[str], moved: Collection[str], tied: Sequence[Rule]
) -> list[Combinations]:
    """For columns of few values that lack many more combinations than chance would leave out.

    Pairs that share a column are joined while their combinations stay few. That is how a working day comes to depend
    on both the weekday and the holiday. Pairs of flags have rules of their own, so they only join other columns.
    """
    coded = {}
    for name in names:
        values = np.unique(sample[name][~np.isnan(sample[name])])
        if 1 < len(values) <= _FEW_VALUES:
            coded[name] = np.searchsorted(values, sample[name]), len(values)  # A gap is last.
    chosen = sorted(coded, key=lambda name: (coded[name][1] == 2, name not in moved))[:_MOST_COLUMNS]
    numbers = {name for name in chosen if coded[name][1] > 2}
    known = {frozenset(rule.columns) for rule in tied}
    links = [
        (rows, pair)
        for pair in itertools.combinations(chosen if numbers else (), 2)
        if frozenset(pair) not in known
        and any(name in moved for name in pair)
        and (rows := _rows_lacking(*(coded[name] for name in pair)))
    ]

    def rule_for(columns: Collection[str]) -> tuple[Combinations, bool]:
        """With it, whether the sample has nearly all the combinations there are: few were then seen only once."""
        columns = tuple(filter(columns.__contains__, names))
        keys = np.ravel_multi_index([coded[name][0] for name in columns], [_FEW_VALUES + 1] * len(columns))
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        seen = np.array([sample[name][first] for name in columns]).T
        is_complete = len(seen) <= _MOST_COMBINATIONS and np.mean(counts == 1) <= _SEEN_ONCE
        return Combinations(columns, seen[~np.isnan(seen).any(axis=1)]), bool(is_complete)

    found: list[Combinations] = []
    for _, pair in sorted(links, key=lambda link: (numbers.isdisjoint(link[1]), -link[0])):
        if any(set(pair) <= set(rule.columns) for rule in found):
            continue
        for k, rule in enumerate(found):
            columns = {*pair, *rule.columns}
            # A row with a gap escapes the rule, so a column with gaps would weaken it for the others.
            if len(columns) == len(rule.columns) + 1 <= _MOST_IN_A_SET and not any(
                np.isnan(sample[name]).any() for name in columns
            ):
                wider, is_complete = rule_for(columns)
                if is_complete:
                    found[k] = wider
                    break
        else:
            found += [] if numbers.isdisjoint(pair) else [rule_for(pair)[0]]
    return found


def _rows_lacking(first: tuple[np.ndarray, int], second: tuple[np.ndarray, int]) -> float:
    """The rows that independent columns would have in the combinations that none has; 0 if that may be chance."""
    shape = first[1] + 1, second[1] + 1
    counts = np.bincount(first[0] * shape[1] + second[0], minlength=shape[0] * shape[1])
    counts = counts.reshape(shape)[:-1, :-1]
    expected = _expected(counts)
    lacking = expected[counts == 0].sum()
    # A combination that is expected in e rows is in none with the chance exp(-e).
    by_chance = expected * np.exp(-expected)
    noise = np.sqrt(np.sum(by_chance * expected))
    return float(lacking) if lacking >= by_chance.sum() + 4 * noise + _ROWS_TO_NOTICE else 0.0
