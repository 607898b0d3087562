"""Sorts a text file's rows into classes by their signs of being totals, and sums each class.

Totals at one level add up to the whole table, wherever they stand and however the rows are grouped. So a few sums
for each class are enough to judge them, in a file of any size.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .cell_statistics import Cell, CellStatistics
from .total_signs import LABELS, RowGroup, amounts, label_kinds

MARGIN_ROWS = 10
"""So many rows at each end of a file have a class each, since a total may have statistics beside it."""

_FRACTIONS = 10.0 ** np.arange(-6, 1)
_MOST_LABEL_COLUMNS = 4
_MOST_GROUPS = 3
_ONE_SIDED = 0.8


class RowClass(NamedTuple):
    labels: frozenset[tuple[str, str]]
    """Each column in which the rows have a label, with its kind."""
    has_gaps: bool
    """Whether they lack a word that most rows have."""
    place: str
    """"first" or "last" for that one row of the file, and otherwise "middle"."""
    groups: frozenset[RowGroup] = frozenset()
    """Those of the layout's groups that the rows are in."""
    position: int | None = None
    """The number of the class's one row, if it is near an end of the file."""


@dataclass(frozen=True, eq=False)
class Sums:
    """Of some rows. Each array has an entry for each column of numbers."""

    rows: int
    example: Cell
    total: np.ndarray
    magnitude: np.ndarray
    """The sum of the absolute values."""
    squares: np.ndarray
    present: np.ndarray
    nonzero: np.ndarray
    unit: np.ndarray
    """The common divisor of whole numbers, or the last decimal place of fractions; 0 if they have all their digits."""

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, values: np.ndarray, example: Cell) -> "Sums":
        """`values` has a line for each column."""
        present = np.isfinite(values)
        values = np.where(present, values, 0)
        return cls(
            values.shape[1],
            example,
            values.sum(axis=1),
            np.abs(values).sum(axis=1),
            np.square(values).sum(axis=1),
            present.sum(axis=1),
            np.count_nonzero(values, axis=1),
            _units(values),
        )

    @property
    def is_one_sided(self) -> np.ndarray:
        """Values of both signs often sum to one of their own size, so their sum proves less."""
        return (self.nonzero > 1) & (np.abs(self.total) >= _ONE_SIDED * self.magnitude)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.rows + other.rows,
            min(self.example, other.example),
            self.total + other.total,
            self.magnitude + other.magnitude,
            self.squares + other.squares,
            self.present + other.present,
            self.nonzero + other.nonzero,
            _common_unit(self.unit, other.unit),
        )


def _units(values: np.ndarray) -> np.ndarray:
    """For each line of values. That of zeros is infinite, so that it changes no other."""
    units = np.zeros(len(values))
    lines = np.arange(len(values))
    for unit in _FRACTIONS:
        steps = values[lines] / unit
        lines = lines[(np.abs(np.round(steps) - steps) <= 1e-13 * np.abs(steps)).all(axis=1)]
        units[lines] = unit
    divisors = np.gcd.reduce(_whole(values[lines]), axis=1)
    units[lines] = np.where(divisors, divisors, np.inf)
    return units


def _common_unit(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    are_whole = (np.minimum(first, second) >= 1) & np.isfinite(first + second)
    return np.where(are_whole, np.gcd(_whole(first), _whole(second)), np.minimum(first, second))


def _whole(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < 2**62, np.round(values), 1).astype(np.int64)


@dataclass(frozen=True)
class Layout:
    """The parts that a file's columns play."""

    numbers: tuple[str, ...]
    words: tuple[str, ...]
    """Those that are not numbers, and that most rows fill."""
    two_sided: tuple[str, ...]
    """The columns that hold two words at most, such as debit and credit. Their sides may balance, and be no totals."""
    labelled: tuple[str, ...] = ()
    rows: int = 0
    """Above any footnotes."""
    marks: tuple[str, ...] = ()
    """The decimal marks to try."""
    groups: tuple[RowGroup, ...] = ()
    """Rows without a label that are large enough to be totals."""

    @classmethod
    def of(cls, evidence: Mapping[str, CellStatistics], rows: int) -> "Layout":
        """For a whole table."""
        numbers = [
            name
            for name, each in evidence.items()
            if 2 * (each.counts.get("number", 0) + each.counts.get("dressed", 0)) > each.words.count
        ]
        words = [
            name for name, each in evidence.items() if name not in numbers and 2 * each.words.count >= rows
        ]
        two_sided = [name for name, each in evidence.items() if 0 < len(each.words.levels or ()) <= 2]
        return cls(tuple(numbers), tuple(words), tuple(two_sided))

    def in_file(
        self,
        names: Container[str],
        labelled: Sequence[str],
        rows: int,
        marks: Sequence[str],
        groups: Sequence[RowGroup],
    ) -> "Layout":
        numbers, words = (
            tuple(name for name in each if name in names) for each in (self.numbers, self.words)
        )
        labelled = labelled[:_MOST_LABEL_COLUMNS]
        groups = [each for each in groups if not (each.word and each.column in self.two_sided)][:_MOST_GROUPS]
        return Layout(numbers, words, self.two_sided, tuple(labelled), rows, tuple(marks), tuple(groups))

    @property
    def signs(self) -> tuple[str, ...]:
        """The columns that decide a row's class."""
        grouping = (name for each in self.groups for name in (each.column, each.twin) if name)
        return *self.labelled, *grouping, *(self.words or self.numbers)

    def classes(self, columns: Mapping[str, pa.Array], start: int) -> Iterator[tuple[RowClass, np.ndarray]]:
        """Each class among some rows, with their places. `start` rows of the file come before them."""
        gaps = [columns[name].is_null().to_numpy(zero_copy_only=False) for name in self.words or self.numbers]
        has_gaps = np.any(gaps, axis=0)
        kinds = {name: label_kinds(columns[name]) for name in self.labelled}
        groups = {each: each.mask(columns) for each in self.groups}
        digits = [*kinds.values(), *groups.values(), has_gaps]
        codes = np.ravel_multi_index(digits, [len(LABELS) + 1] * len(digits))
        positions = start + np.arange(len(codes))
        is_alone = (np.minimum(positions, self.rows - 1 - positions) < MARGIN_ROWS) & (positions < self.rows)
        codes = np.where(is_alone, -1 - positions, codes)
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            at = rows[0]
            position = int(positions[at]) if is_alone[at] else None
            row_class = RowClass(
                frozenset((name, list(LABELS)[own[at] - 1]) for name, own in kinds.items() if own[at]),
                bool(has_gaps[at]),
                {0: "first", self.rows - 1: "last"}.get(positions[at], "middle"),
                frozenset(each for each, mask in groups.items() if mask[at]),
                position,
            )
            yield row_class, rows

    def sums(self, columns: Mapping[str, pa.Array], start: int, source: str) -> dict[RowClass, Sums]:
        values = np.array([amounts(columns[name], self.marks) for name in self.numbers])
        found = {}
        for row_class, rows in self.classes(columns, start):
            first = int(rows[0])
            shown = [*sorted(name for name, _ in row_class.labels), *self.signs, *self.numbers]
            label = next(filter(None, (columns[name][first].as_py() for name in shown)), "")
            found[row_class] = Sums.of(values[:, rows], Cell(source, start + first, label))
        return found


def add_sums(first: dict[RowClass, Sums], second: dict[RowClass, Sums]) -> dict[RowClass, Sums]:
    return first | second | {key: first[key] + second[key] for key in first.keys() & second.keys()}
