"""Cheap signs that a text file has rows of totals. Only a file that shows one is read again, to be summed."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...values import numbers
from ..notations import dressed_numbers, plain_numbers
from .cell_statistics import DRESSED_NUMBER, NUMBER, CellStatistics

_TOTAL = "totals?|totale|totaux|totaal|totalt|sum|suma|summe|somme|gesamt|insgesamt|итого|всего|合計|合计|总计|總計"
_SUBTOTAL = "sub[- ]?totals?|sous-total|zwischensumme|小計|小计"
LABELS = {
    "total": _TOTAL,
    "grand": "(grand|overall) ?totals?|total g[eé]n[eé]ral|gesamt(summe|ergebnis)",
    "subtotal": _SUBTOTAL,
    "all": "all|overall|world|worldwide",
    "mean": "mean|average|avg",
    "ends in total": f".+ ({_TOTAL}|{_SUBTOTAL}|ergebnis)",
    "starts with total": rf"({_TOTAL}|{_SUBTOTAL}|all|grand total)[ :_(-].+",
}
"""The kinds of label, each with its pattern. A cell has the first that it matches."""

_DECORATED = r"(?i)^[(*_\[]*({})[ )*_\]:.]*$"
_PATTERNS = [_DECORATED.format(pattern) for pattern in LABELS.values()]
_ANY_LABEL = "|".join(_PATTERNS)
_STATISTIC = re.compile(
    _DECORATED.format(
        r"mean|average|avg|median|mode|min(imum)?|max(imum)?|lowest|highest|range|count|n|var(iance)?|sd|std"
        r"|(std?|standard)[. ]*(dev(iation)?|err(or)?)|q[13]|p\d\d|\d\d%|mittelwert|durchschnitt|anzahl|moyenne"
    )
)
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[^\W\d]{2}")
_NEIGHBOURS = 256
_MOST_FOOTNOTES = 10
_MOST_KEY_COLUMNS = 6
# The share of a column's sum that is in totals at one to three levels, or in a grand total above subtotals.
_SHARES_OF_TOTALS = np.array([1 / 2, 2 / 3, 3 / 4, 1 / 3, 1 / 4])
_LEAST_SHARE_OF_A_BLOCK = 0.1
_SHARE_TOLERANCE = 0.002
# Where values of both signs cancel, any group may hold any share of what is left, so only a closer match is a sign.
_SHARE_TOLERANCE_IF_CANCELLING = 0.0001
_LEFT_IF_CANCELLING = 0.05


def label_kinds(cells: pa.Array) -> np.ndarray:
    """Each cell's place in `LABELS`, counted from 1, or 0 if it is no label."""
    kinds = np.zeros(len(cells), np.int64)
    rows = np.flatnonzero(pc.match_substring_regex(cells, _ANY_LABEL).fill_null(False))
    labels = cells.take(rows)
    matches = [pc.match_substring_regex(labels, each).to_numpy(zero_copy_only=False) for each in _PATTERNS]
    kinds[rows] = 1 + np.argmax(matches, axis=0)
    return kinds


def names_a_total(text: str) -> bool:
    """Whether the text is such as Total, Summe or North total. Average and All others are too often real values."""
    kind = next((kind for kind, each in zip(LABELS, _PATTERNS, strict=True) if re.match(each, text)), "mean")
    return kind != "mean" and not re.match(r"(?i)all\W+\w", text)


def names_a_statistic(text: str) -> bool:
    return bool(_STATISTIC.match(text))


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
        values = np.nan_to_num(amounts(near, marks), posinf=0, neginf=0)
        own, others = (values[-1], values[:-1]) if is_last else (values[0], values[1:])
        # Subtotals among the neighbours multiply their sum.
        is_large = abs(own) > np.abs(others).max(initial=0) and 5 * abs(own) >= abs(others.sum())
        if own and (is_large or np.isclose(own, others.sum(), 1e-3, 0)):
            return True
    return False


def amounts(cells: pa.Array, marks: Sequence[str]) -> np.ndarray:
    """NaN for a cell that is no number."""
    if (values := plain_numbers(cells, marks[0])) is None:
        cells = pc.if_else(pc.match_substring_regex(cells, f"{DRESSED_NUMBER}|{NUMBER}"), cells, None)
        readings = (dressed_numbers(mark, cells) for mark in marks if cells.null_count < len(cells))
        values = next((each for each in readings if each is not None), pa.nulls(len(cells)))
    return numbers(values).astype(np.float64)


class RowGroup(NamedTuple):
    """The rows that have `word` in `column`, or a gap if it is None. With a `twin`, those whose two cells agree."""

    column: str
    word: str | None = None
    twin: str | None = None

    def mask(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        cells = columns[self.column]
        other = columns[self.twin] if self.twin else self.word
        found = cells.is_null() if other is None else pc.equal(cells, other).fill_null(False)
        return found.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class LargeGroups:
    """Sums over the groups of rows that hold a block's largest values. Those of several blocks add up.

    Totals under a name of their own, such as a country above its provinces, are larger than the rows that they
    cover, and hold exactly half of a column's sum.
    """

    sums: dict[tuple[RowGroup | None, str], np.ndarray] = field(default_factory=dict)
    """By group and column of numbers, the count of rows and their sum. The group None has all the rows."""
    magnitudes: Counter[str] = field(default_factory=Counter)
    """By column of numbers, the sum of the absolute values."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, words: Mapping[str, pa.Array], values: Mapping[str, np.ndarray]) -> "LargeGroups":
        if not (words and values):
            return cls()
        names = list(values)
        table = np.array(list(values.values()), np.float64)
        table[~np.isfinite(table)] = 0
        totals = table.sum(axis=1)
        sums: dict[tuple[RowGroup | None, str], np.ndarray] = {
            (None, name): np.array([table.shape[1], total]) for name, total in zip(names, totals, strict=True)
        }
        for group in _groups_of_peaks(dict(list(words.items())[:_MOST_KEY_COLUMNS]), table, totals):
            mask = group.mask(words)
            own = table @ mask
            for at in np.flatnonzero(own / totals >= _LEAST_SHARE_OF_A_BLOCK):
                sums[group, names[at]] = np.array([np.count_nonzero(mask), own[at]])
        return cls(sums, Counter(dict(zip(names, np.abs(table).sum(axis=1), strict=True))))

    def __add__(self, other: "LargeGroups") -> "LargeGroups":
        shared = {key: self.sums[key] + each for key, each in other.sums.items() if key in self.sums}
        return LargeGroups(self.sums | other.sums | shared, self.magnitudes + other.magnitudes)

    @np.errstate(all="ignore")
    def suspects(self) -> list[RowGroup]:
        """The groups that hold the share of a column's sum that totals would. The likeliest comes first."""
        columns: dict[RowGroup, int] = {}
        for (group, name), own in self.sums.items():
            of_rows, of_sum = own / self.sums[None, name]
            is_large = of_sum / of_rows > 1.4 * (1 - of_sum) / (1 - of_rows)
            cancels = abs(self.sums[None, name][1]) < _LEFT_IF_CANCELLING * self.magnitudes[name]
            tolerance = _SHARE_TOLERANCE_IF_CANCELLING if cancels else _SHARE_TOLERANCE
            if group and is_large and np.abs(of_sum - _SHARES_OF_TOTALS).min() < tolerance:
                columns[group] = columns.get(group, 0) + 1
        return sorted(columns, key=lambda group: -columns[group])


def _groups_of_peaks(words: Mapping[str, pa.Array], table: np.ndarray, totals: np.ndarray) -> list[RowGroup]:
    """The groups of the row that is largest in the most columns, and of the two with the largest shares of one."""
    peaks = table.argmax(axis=1)
    shares = np.nan_to_num(table[np.arange(len(table)), peaks] / totals, posinf=0, neginf=0)
    # Columns that are all alike peak in the first row, which says nothing.
    votes = np.where(shares * table.shape[1] > 1.2, (peaks[:, None] == peaks).sum(axis=1), 0)
    groups = []
    column = shares.argmax()
    # Below a grand total, the next largest row is a subtotal.
    runner_up = np.where(np.arange(table.shape[1]) == peaks[column], 0, table[column]).argmax()
    for row in peaks[np.lexsort((shares, votes))[-1]], peaks[column], runner_up:
        cells = {name: own[row].as_py() for name, own in words.items()}
        groups += [RowGroup(name, word) for name, word in cells.items()]
        groups += [RowGroup(a, twin=b) for a, b in combinations(cells, 2) if cells[a] == cells[b] is not None]
    return list(dict.fromkeys(groups))
