"""Sorts a text file's rows into classes by their signs of being totals, and sums each class.

Totals at one level add up to the whole table, wherever they stand and however the rows are grouped. So a few sums
for each class are enough to judge them, in a file of any size.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...values import numbers
from ..notations import dressed_numbers, plain_numbers
from .cell_statistics import DRESSED_NUMBER, NUMBER, Cell, CellStatistics

_TOTAL = "totals?|totale|totaux|totaal|totalt|sum|suma|summe|somme|gesamt|insgesamt|итого|всего|合計|合计|总计|總計"
LABELS = {
    "total": _TOTAL,
    "grand": "(grand|overall) ?totals?|total g[eé]n[eé]ral|gesamt(summe|ergebnis)",
    "subtotal": r"(.* )?(sub[- ]?totals?|sous-total|zwischensumme|小計|小计)(\W.*)?",
    "all": "all|overall",
    "mean": "mean|average|avg",
    "ends in total": f".+ ({_TOTAL}|ergebnis)",
    "starts with total": rf"({_TOTAL}|all|grand total)[ :_(-].+",
}
"""The kinds of label, each with its pattern. A cell has the first that it matches."""

_PATTERNS = [rf"(?i)^[(*_\[]*({pattern})[ )*_\]:.]*$" for pattern in LABELS.values()]
_ANY_LABEL = "|".join(_PATTERNS)
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{2}")
_NEIGHBOURS = 256
_MOST_FOOTNOTES = 10
_UNITS = 10.0 ** np.arange(6, -7, -1)
_MOST_LABEL_COLUMNS = 4
_ONE_SIDED = 0.8


def has_labels(cells: pa.Array, found: CellStatistics) -> bool:
    """`found` is what these cells say of their type, which spares most columns a search."""
    if found.notations or found.counts.get("time") == found.words.count:
        return False
    distinct = pa.array(found.words.levels, pa.string()) if found.words.levels else cells
    return bool(pc.match_substring_regex(distinct, _ANY_LABEL).true_count)


def footnotes(columns: Sequence[pa.Array]) -> int:
    """How many of the last rows have one cell of words and nothing else."""
    rows = zip(*(cells[-_MOST_FOOTNOTES:].to_pylist()[::-1] for cells in columns), strict=True)
    filled = ([cell for cell in row if cell] for row in rows)
    return len(list(takewhile(lambda row: len(row) == 1 < len(columns) and _WORD.search(row[0]), filled)))


def stands_out(columns: Sequence[pa.Array], marks: Sequence[str], is_last: bool) -> bool:
    """Whether the first or last of these rows could be an unlabelled total, to judge by its neighbours."""
    for cells in columns:
        near = cells[-_NEIGHBOURS:] if is_last else cells[:_NEIGHBOURS]
        cell = near[-1 if is_last else 0].as_py() if len(near) else ""
        if cell is None and near.null_count == 1:
            return True
        if not _DIGIT.search(cell or ""):
            continue
        values = np.nan_to_num(_amounts(near, marks), posinf=0, neginf=0)
        own, others = (values[-1], values[:-1]) if is_last else (values[0], values[1:])
        # Subtotals among the neighbours multiply their sum.
        is_large = abs(own) > np.abs(others).max(initial=0) and 5 * abs(own) >= abs(others.sum())
        if own and (is_large or np.isclose(own, others.sum(), 1e-3, 0)):
            return True
    return False


def _amounts(cells: pa.Array, marks: Sequence[str]) -> np.ndarray:
    """NaN for a cell that is no number."""
    if (values := plain_numbers(cells, marks[0])) is None:
        cells = pc.if_else(pc.match_substring_regex(cells, f"{DRESSED_NUMBER}|{NUMBER}"), cells, None)
        readings = (dressed_numbers(mark, cells) for mark in marks if cells.null_count < len(cells))
        values = next((each for each in readings if each is not None), pa.nulls(len(cells)))
    return numbers(values).astype(np.float64)


class RowClass(NamedTuple):
    labels: frozenset[tuple[str, str]]
    """Each column in which the rows have a label, with its kind."""
    has_gaps: bool
    """Whether they lack a word that most rows have."""
    place: str
    """"first" or "last" for that one row of the file, and otherwise "middle"."""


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
    """The largest power of ten that every value is a multiple of; 0 if they have all their digits."""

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
            np.array([_unit(line) for line in values]),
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
            np.minimum(self.unit, other.unit),
        )


def _unit(values: np.ndarray) -> float:
    def divides(unit: float, some: np.ndarray) -> bool:
        return np.allclose(np.round(some / unit), some / unit, 1e-13, 0)

    return next((unit for unit in _UNITS if divides(unit, values[:16]) and divides(unit, values)), 0.0)


@dataclass(frozen=True)
class Layout:
    """The parts that a file's columns play."""

    numbers: tuple[str, ...]
    words: tuple[str, ...]
    """Those that are not numbers, and that most rows fill."""
    labelled: tuple[str, ...] = ()
    rows: int = 0
    """Above any footnotes."""
    marks: tuple[str, ...] = ()
    """The decimal marks to try."""

    @classmethod
    def of(cls, evidence: Mapping[str, CellStatistics], rows: int) -> "Layout":
        """For a whole table."""
        amounts = [
            name
            for name, each in evidence.items()
            if 2 * (each.counts.get("number", 0) + each.counts.get("dressed", 0)) > each.words.count
        ]
        words = [
            name for name, each in evidence.items() if name not in amounts and 2 * each.words.count >= rows
        ]
        return cls(tuple(amounts), tuple(words))

    def in_file(
        self, names: Container[str], labelled: Sequence[str], rows: int, marks: Sequence[str]
    ) -> "Layout":
        amounts, words = (
            tuple(name for name in each if name in names) for each in (self.numbers, self.words)
        )
        return Layout(amounts, words, tuple(labelled[:_MOST_LABEL_COLUMNS]), rows, tuple(marks))

    @property
    def signs(self) -> tuple[str, ...]:
        """The columns that decide a row's class."""
        return *self.labelled, *(self.words or self.numbers)

    def classes(self, columns: Mapping[str, pa.Array], start: int) -> Iterator[tuple[RowClass, np.ndarray]]:
        """Each class among some rows, with their places. `start` rows of the file come before them."""
        gaps = [columns[name].is_null().to_numpy(zero_copy_only=False) for name in self.words or self.numbers]
        position = start + np.arange(len(gaps[0]))
        place = np.where(position == self.rows - 1, 2, position > 0)
        digits = [*(_kinds(columns[name]) for name in self.labelled), np.any(gaps, axis=0), place]
        codes = np.ravel_multi_index(digits, [len(LABELS) + 1] * len(digits))
        for code in np.unique(codes):
            rows = np.flatnonzero(codes == code)
            *kinds, has_gaps, at = (int(each[rows[0]]) for each in digits)
            pairs = zip(self.labelled, kinds, strict=True)
            labels = frozenset((name, list(LABELS)[kind - 1]) for name, kind in pairs if kind)
            yield RowClass(labels, bool(has_gaps), ("first", "middle", "last")[at]), rows

    def sums(self, columns: Mapping[str, pa.Array], start: int, source: str) -> dict[RowClass, Sums]:
        values = np.array([_amounts(columns[name], self.marks) for name in self.numbers])
        found = {}
        for row_class, rows in self.classes(columns, start):
            first = int(rows[0])
            shown = [*sorted(name for name, _ in row_class.labels), *self.words, *self.numbers]
            label = next(filter(None, (columns[name][first].as_py() for name in shown)), "")
            found[row_class] = Sums.of(values[:, rows], Cell(source, start + first, label))
        return found


def _kinds(cells: pa.Array) -> np.ndarray:
    """Each cell's kind of label, counted from 1."""
    kinds = np.zeros(len(cells), np.int64)
    rows = np.flatnonzero(pc.match_substring_regex(cells, _ANY_LABEL).fill_null(False))
    labels = cells.take(rows)
    matches = [pc.match_substring_regex(labels, each).to_numpy(zero_copy_only=False) for each in _PATTERNS]
    kinds[rows] = 1 + np.argmax(matches, axis=0)
    return kinds


def add_sums(first: dict[RowClass, Sums], second: dict[RowClass, Sums]) -> dict[RowClass, Sums]:
    return first | second | {key: first[key] + second[key] for key in first.keys() & second.keys()}
