"""Rules that rows keep, and how rows that a repair has moved are made to keep them again.

A rule binds only the rows that kept it before the repair.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .domains import Columns, Domain
from .flags import Exclusions, Flag

_MOST_ROUNDS = 16
_NEARLY_ALL = 1 - 1e-6

Domains = Mapping[str, Domain]
"""Of the columns that may be changed."""


class Rule:
    columns: tuple[str, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns in which a row must have values, to count for or against the rule."""
        return self.columns

    def fails(self, rows: Columns) -> np.ndarray:
        """False for a row that lacks one of the values."""
        raise NotImplementedError

    def is_lost(self, before: Columns, after: Columns) -> np.ndarray:
        return self.fails(after) & ~self.fails(before)

    def is_strained(self, before: Columns, after: Columns) -> np.ndarray:
        """The rows that are worth mending."""
        return self.is_lost(before, after)

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        """New values for some columns of strained rows, which may fall short of keeping the rule."""
        return {}

    def describe(self) -> tuple[str, str]:
        """Its kind, and the rule as a person would write it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Order(Rule):
    """The first column is at most the second."""

    columns: tuple[str, str]
    margin: float = 0.0
    """Above 0 for a strict order: the least difference that was seen."""

    def fails(self, rows: Columns) -> np.ndarray:
        return self._difference(rows) <= 0 if self.margin else self._difference(rows) < 0

    def is_lost(self, before: Columns, after: Columns) -> np.ndarray:
        # A tie breaks a strict order, but must not become an inversion.
        is_inverted = (self._difference(after) < 0) & (self._difference(before) >= 0)
        return is_inverted | super().is_lost(before, after) if self.margin else is_inverted

    def is_strained(self, before: Columns, after: Columns) -> np.ndarray:
        if not (is_close := self._difference(after) < self.margin).any():
            return is_close
        # Half will do, or rounding would leave a mended row strained for ever.
        return (self._difference(before) >= 0) & (self._difference(after) < self._wanted(before) / 2)

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        first, second = self.columns
        low, high = after[first], after[second]
        if first in domains and second in domains:
            # Meeting halfway would make a heap of ties that the table never had.
            low, high = domains[first].around(np.minimum(low, high))[0], np.maximum(low, high)
        if second in domains:
            high = domains[second].around(np.maximum(high, low + self._wanted(before)))[1]
        if first in domains:
            low = domains[first].around(np.minimum(low, high - self._wanted(before)))[0]
        return {first: low, second: high}

    def describe(self) -> tuple[str, str]:
        return "order", (" < " if self.margin else " <= ").join(self.columns)

    def _difference(self, rows: Columns) -> np.ndarray:
        return rows[self.columns[1]] - rows[self.columns[0]]

    def _wanted(self, before: Columns) -> np.ndarray:
        return _NEARLY_ALL * np.minimum(self.margin, self._difference(before))


@dataclass(frozen=True)
class Sum(Rule):
    """The first column is a constant plus multiples of the others. Two equal columns are the simplest case."""

    columns: tuple[str, ...]
    multiples: tuple[float, ...] = (1.0,)
    constant: float = 0.0
    tolerance: float = 0.0
    """For the rounding of floats, as a share of the terms' sizes."""
    slack: float = 0.0
    """For figures that were each rounded to a grid: how far that can leave the sum out."""
    step: float = 0.0
    """Of the first column's grid, if there is slack."""
    counts_blanks: bool = False
    """Whether rows with blanks are evidence too. Either way, one that adds up with its blanks as 0 still will."""

    @property
    def needs(self) -> tuple[str, ...]:
        return () if self.counts_blanks else self.columns

    def fails(self, rows: Columns) -> np.ndarray:
        return self._error(self._filled(rows) if self.counts_blanks else rows) > self.slack

    def is_lost(self, before: Columns, after: Columns) -> np.ndarray:
        old, new = (self._error(self._filled(rows)) for rows in (before, after))
        return (old <= self.slack) & (new > self.slack)

    def is_strained(self, before: Columns, after: Columns) -> np.ndarray:
        old, new = (self._error(self._filled(rows)) for rows in (before, after))
        return (old <= self.slack) & (new > self._allowed(old))

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        """Each column in turn makes up as much of the difference as its domain allows."""
        rows = self._filled(after)
        allowed = self._allowed(self._error(self._filled(before)))
        for name in filter(domains.__contains__, self.columns):
            others = sum(weight * rows[other] for other, weight in self._weights.items() if other != name)
            solved = self._possible(name, np.divide(others + self.constant, -self._weights[name]), domains)
            rows[name] = np.where((self._error(rows) > allowed) & ~np.isnan(after[name]), solved, rows[name])
        return {name: np.where(np.isnan(after[name]), np.nan, values) for name, values in rows.items()}

    def describe(self) -> tuple[str, str]:
        terms = [
            f"{'-' if multiple < 0 else '+'} {f'{abs(multiple):g} * ' * (abs(multiple) != 1)}{name}"
            for name, multiple in zip(self.columns[1:], self.multiples, strict=True)
        ]
        terms += [f"{'-' if self.constant < 0 else '+'} {abs(self.constant):.12g}"] * bool(self.constant)
        if self.constant > 0 > self.multiples[0]:
            terms.insert(0, terms.pop())
        kind = "equal" if (self.multiples, self.constant, self.slack) == ((1,), 0, 0) else "sum"
        return (
            kind,
            f"{self.columns[0]} = {' '.join(terms).removeprefix('+ ')}{', but for rounding' * bool(self.slack)}",
        )

    @property
    def _weights(self) -> dict[str, float]:
        return dict(zip(self.columns, (-1.0, *self.multiples), strict=True))

    def _filled(self, rows: Columns) -> dict[str, np.ndarray]:
        """With 0 for blanks, in the rows that have at least two figures to compare."""
        gaps = np.array([np.isnan(rows[name]) for name in self.columns])
        if not gaps.any():
            return {name: rows[name] for name in self.columns}
        gaps &= np.count_nonzero(~gaps, axis=0) >= 2
        return {name: np.where(gap, 0, rows[name]) for name, gap in zip(self.columns, gaps, strict=True)}

    def _error(self, rows: Columns) -> np.ndarray:
        """How far each row is from keeping the rule, beyond the rounding of floats."""
        terms = [weight * rows[name] for name, weight in self._weights.items()]
        error = self._size(np.add(sum(terms), self.constant))
        return error - self.tolerance * sum(map(np.abs, terms)) if self.tolerance else error

    def _size(self, excess: np.ndarray) -> np.ndarray:
        return np.abs(excess)

    def _allowed(self, error_before: np.ndarray) -> np.ndarray:
        """A row may be as far out as it was, or as the nearest value on the grid leaves it."""
        return np.maximum(error_before * (1 + 1e-6), self.step / 2)

    def _possible(self, name: str, solved: np.ndarray, domains: Domains) -> np.ndarray:
        return domains[name].nearest(solved)


@dataclass(frozen=True)
class Budget(Sum):
    """The first column is at least the sum of the others."""

    def describe(self) -> tuple[str, str]:
        return "order", f"{' + '.join(self.columns[1:])} <= {self.columns[0]}"

    def _size(self, excess: np.ndarray) -> np.ndarray:
        return excess

    def _possible(self, name: str, solved: np.ndarray, domains: Domains) -> np.ndarray:
        below, above = domains[name].around(solved)
        return above if name == self.columns[0] else below


@dataclass(frozen=True)
class Range(Rule):
    """Where the first column, a flag, has one value, the second lies between two limits."""

    columns: tuple[str, str]
    value: float
    low: float
    high: float

    def fails(self, rows: Columns) -> np.ndarray:
        flag, number = (rows[name] for name in self.columns)
        return (flag == self.value) & ((number < self.low) | (number > self.high))

    def mended(self, before: Columns, after: Columns, domains: Domains) -> Columns:
        return {self.columns[1]: after[self.columns[1]].clip(self.low, self.high)}

    def describe(self) -> tuple[str, str]:
        flag, number = self.columns
        limits = f"= {self.low:g}" if self.low == self.high else f"is from {self.low:g} to {self.high:g}"
        return "implication", f"if {flag} = {self.value:g}, then {number} {limits}"


@dataclass(frozen=True)
class OneOf(Rule):
    """One of some flags is set. `Exclusions` see to it that no second one is."""

    columns: tuple[str, ...]
    off: tuple[float, ...]

    @classmethod
    def among(cls, flags: Sequence[Flag]) -> "OneOf":
        return cls(tuple(flag.name for flag in flags), tuple(flag.off for flag in flags))

    def fails(self, rows: Columns) -> np.ndarray:
        return np.all([rows[name] == off for name, off in zip(self.columns, self.off, strict=True)], axis=0)

    def describe(self) -> tuple[str, str]:
        return "exactly one", f"exactly one of {', '.join(self.columns)}"


@dataclass(frozen=True, eq=False)
class Rules:
    rules: tuple[Rule, ...]
    """In the order in which they are mended."""
    exclusions: Exclusions
    categories: tuple[tuple[str, ...], ...]
    """Sets of flags that move as one category does."""

    @property
    def columns(self) -> list[str]:
        named = [name for rule in self.rules for name in rule.columns]
        return list(dict.fromkeys([*named, *(flag.name for flag in self.exclusions.flags)]))

    def among(self, names: Collection[str]) -> "Rules":
        """Those that name no other columns."""
        flags = self.exclusions.flags
        states = np.array([flag.name in names for flag in flags], bool).repeat(2)
        exclusions = Exclusions(
            tuple(flag for flag in flags if flag.name in names),
            self.exclusions.is_barred[np.ix_(states, states)],
        )
        rules = tuple(rule for rule in self.rules if all(name in names for name in rule.columns))
        return Rules(rules, exclusions, self.categories)

    def restore(self, before: Columns, after: dict[str, np.ndarray], domains: Domains) -> None:
        """Change `after` in place, until each row keeps every rule that it kept `before`.

        Numbers are mended first, in a way that does not depend on the group. What is still broken then goes back to its
        old values, which always ends in a possible row.
        """
        self._undo(before, after, domains, [rule for rule in self.rules if isinstance(rule, OneOf)])
        numbers = {
            name: each for name, each in domains.items() if each.listed is None or len(each.listed) > 2
        }
        places = np.arange(len(next(iter(after.values()))))
        old, new, changed = before, after, set(after)
        for _ in range(_MOST_ROUNDS):
            is_touched, changed = self._mend(old, new, numbers, changed)
            if new is not after:
                for name in changed:
                    after[name][places] = new[name]
            if not len(places := places[is_touched]):
                return
            old, new = (_among(rows, self.columns, places) for rows in (before, after))
        self._undo(before, after, domains, self.rules)

    def _mend(
        self, before: Columns, after: Columns, domains: Domains, changed: set[str]
    ) -> tuple[np.ndarray, set[str]]:
        """Mend once each rule that names a `changed` column. Returns the rows and the columns that needed it."""
        is_touched = np.zeros(len(next(iter(after.values()))), bool)
        touched: set[str] = set()
        for rule in self.rules:
            if changed.isdisjoint(rule.columns) or not len(
                places := np.flatnonzero(rule.is_strained(before, after))
            ):
                continue
            is_touched[places] = True
            touched.update(rule.columns)
            old, new = (_among(rows, rule.columns, places) for rows in (before, after))
            for name, values in rule.mended(old, new, domains).items():
                after[name][places] = values
        return is_touched, touched

    def _undo(self, before: Columns, after: Columns, domains: Domains, rules: Sequence[Rule]) -> None:
        together = {name: names for names in self.categories for name in names}
        while True:
            broken = list(self.exclusions.clashes(before, after))
            for rule in rules:
                if (is_lost := rule.is_lost(before, after)).any():
                    broken += [(name, is_lost) for name in rule.columns if name in domains]
            if not broken:
                return
            for name, rows in broken:
                for each in together.get(name, [name]):
                    np.copyto(after[each], before[each], where=rows)


def _among(rows: Columns, names: Sequence[str], places: np.ndarray) -> dict[str, np.ndarray]:
    return {name: rows[name][places] for name in names}
