"""Flags, which are columns of two values: the states that never go together, and the sets that make a category."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .domains import Columns

_EXCEPTIONS = 0.01
_FEW_EXCEPTIONS = 3
_ROWS_TO_NOTICE = 5
_TIMES_RARER = 20
_MOST_COMBINATIONS = 64


def most_exceptions(share: float, rows: np.ndarray | int) -> np.ndarray:
    """To a rule that holds in nearly every row. A small table may have a few, whatever their share."""
    return np.maximum(_FEW_EXCEPTIONS, share * rows)


class Flag(NamedTuple):
    name: str
    off: float = 0.0
    on: float = 1.0
    marks_gaps: bool = False
    """Whether it is on where the column is missing, whatever its values. Gaps never move."""

    def states(self, rows: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Where it is off, and where it is on."""
        values = rows[self.name]
        if self.marks_gaps:
            return ~np.isnan(values), np.isnan(values)
        return values == self.off, values == self.on

    def describe(self, is_on: bool) -> str:
        if self.marks_gaps:
            return f"{self.name} is {'missing' if is_on else 'present'}"
        return f"{self.name} = {self.on if is_on else self.off:g}"


def states_of(flags: Sequence[Flag], rows: Columns) -> np.ndarray:
    """Two lines for each flag: 1 where it is off, and then 1 where it is on."""
    return np.array([state for flag in flags for state in flag.states(rows)], np.float32)


def count_pairs(flags: Sequence[Flag], rows: Columns) -> np.ndarray:
    """The rows with each pair of states. Float32 counts fewer than 2**24 of them exactly."""
    states = states_of(flags, rows)
    return (states @ states.T).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Exclusions:
    """Pairs of states that no row has. That one flag implies another is such a pair too."""

    flags: tuple[Flag, ...]
    is_barred: np.ndarray
    """Indexed as the lines of `states_of` are."""

    def clashes(self, before: Columns, after: Columns) -> Iterator[tuple[str, np.ndarray]]:
        """Each flag that has changed to a state that another flag bars, with the rows in which it has."""
        if self.flags:
            old, new = (states_of(self.flags, rows) for rows in (before, after))
            clashing = (self.is_barred.astype(np.float32) @ new > 0) & (new > old)
            for state in np.flatnonzero(clashing.any(axis=1)):
                yield self.flags[int(state) // 2].name, clashing[state]


class Pairs:
    """What the counts of pairs of states, over all rows, say of some flags."""

    def __init__(self, flags: Sequence[Flag], counts: np.ndarray) -> None:
        self.flags = flags
        self.counts = counts
        blocks = counts.reshape(len(flags), 2, len(flags), 2)
        own = blocks.sum(axis=3).repeat(2, axis=2).reshape(counts.shape)
        self.rows = blocks.sum(axis=(1, 3)).repeat(2, axis=0).repeat(2, axis=1)
        """That have both flags."""
        self.expected = own * (own.T / self.rows.clip(1))
        """The counts, were the flags independent."""
        names = np.repeat([flag.name for flag in flags], 2)
        self.is_barred = (
            (names[:, None] != names)
            & (self.expected > 0)
            & (_TIMES_RARER * counts <= self.expected)
            & (counts <= most_exceptions(_EXCEPTIONS, self.rows))
        )

    def exclusions(self, moved: Sequence[str], ignored: Sequence[str]) -> Exclusions:
        """Those that moving these columns could break, among the flags that are not `ignored`."""
        is_barred = self._binding(moved, ignored)
        is_used = is_barred.any(axis=1).reshape(-1, 2).any(axis=1)
        flags = tuple(self.flags[k] for k in np.flatnonzero(is_used).tolist())
        return Exclusions(flags, is_barred[np.ix_(is_used.repeat(2), is_used.repeat(2))])

    def barred(self, moved: Sequence[str], ignored: Sequence[str]) -> list[list[int]]:
        """The same as pairs of states, from the pair that chance would make commonest."""
        pairs = np.argwhere(np.triu(self._binding(moved, ignored)))
        return pairs[np.argsort(-self.expected[tuple(pairs.T)], kind="stable")].tolist()

    def _binding(self, moved: Sequence[str], ignored: Sequence[str]) -> np.ndarray:
        moves = np.array([flag.name in moved and not flag.marks_gaps for flag in self.flags], bool).repeat(2)
        counts = np.array([flag.name not in ignored for flag in self.flags], bool).repeat(2)
        return self.is_barred & (moves[:, None] | moves) & counts[:, None] & counts

    def one_hot_sets(self, sample: Columns) -> list[list[Flag]]:
        """Sets of flags that exclude each other, and of which one is set in all or nearly all of `sample`."""
        if not self.flags:
            return []
        may_be_on = states_of(self.flags, sample)[::2] == 0
        is_real = np.array([not flag.marks_gaps for flag in self.flags])
        apart = self.is_barred[1::2, 1::2] & is_real & is_real[:, None]
        by_count = np.argsort(-self.counts.diagonal()[1::2], kind="stable")
        found: list[list[int]] = []
        few = _EXCEPTIONS * may_be_on.shape[1]
        for excludes, allowed in (apart & (self.counts[1::2, 1::2] == 0), 0.0), (apart, few):
            is_free = ~np.isin(np.arange(len(apart)), [k for members in found for k in members])
            for first in np.flatnonzero(is_free & excludes.any(axis=1)).tolist():
                # A category's flags usually follow each other. If not, its common levels are the surest start.
                for order in np.roll(np.arange(len(apart)), -first), by_count:
                    others = order[(excludes[first] & is_free)[order]]
                    if is_free[first] and (members := _cover(first, others, excludes, may_be_on, allowed)):
                        found.append(members)
                        is_free[members] = False
        return [[self.flags[k] for k in members] for members in found]

    def categories(
        self, sets: Sequence[Sequence[Flag]], moved: Sequence[str], ignored: Sequence[str], sample: Columns
    ) -> list[list[Flag]]:
        """Every moved flag that is in a rule, in sets that have few combinations. They grow from the one-hot `sets`."""
        pairs = self.barred(moved, ignored)
        linked = {self.flags[state // 2] for pair in pairs for state in pair}
        homes = {flag: (flag,) for flag in self.flags if flag in linked}
        homes = {flag: home for flag, home in homes.items() if flag.name in moved and not flag.marks_gaps}
        category_of: dict[Flag, tuple[Flag, ...]] = dict(homes)
        for flags in sets:
            members = tuple(filter(homes.__contains__, flags))
            category_of |= dict.fromkeys(members, members)
        tried = set()
        for first, second in pairs:
            one, other = (category_of.get(self.flags[state // 2]) for state in (first, second))
            if not one or not other or one == other or (one[0], other[0]) in tried:
                continue
            tried |= {(one[0], other[0]), (other[0], one[0])}
            states = states_of(members := one + other, sample)
            is_whole = states.sum(axis=0) == len(members)
            count = len(np.unique(combination_keys(states[1::2, is_whole].T)))
            is_noticed = self.expected[first, second] >= _ROWS_TO_NOTICE
            if count <= max(len(members) + 1, _MOST_COMBINATIONS * is_noticed):
                category_of |= dict.fromkeys(members, members)
        return [sorted(each, key=self.flags.index) for each in dict.fromkeys(category_of.values())]


def _cover(
    first: int, others: np.ndarray, excludes: np.ndarray, may_be_on: np.ndarray, allowed: float
) -> list[int]:
    """`first` and some `others` that exclude each other, and leave at most `allowed` rows with none on; or nothing."""

    def suffices(flags: np.ndarray, open_rows: np.ndarray) -> bool:
        return bool(np.count_nonzero(open_rows & ~may_be_on[flags].any(axis=0)) <= allowed)

    members, open_rows = [first], ~may_be_on[first]
    while len(others) and suffices(others, open_rows):
        flag, others = others[0], others[1:]
        if suffices(compatible := others[excludes[flag, others]], left := open_rows & ~may_be_on[flag]):
            members.append(int(flag))
            others, open_rows = compatible, left
    return sorted(members) if len(members) > 1 and np.count_nonzero(open_rows) <= allowed else []


def combination_keys(x: np.ndarray) -> np.ndarray:
    """For rows of flags that are 0 or 1: keys that can be sorted, and are equal where the rows are."""
    packed = np.ascontiguousarray(np.packbits(x > 0, axis=1))
    return packed.view(f"S{packed.shape[1]}")[:, 0]
