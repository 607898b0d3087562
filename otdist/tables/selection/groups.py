"""Cells: rows classed by sensitive group, true label (if there is one) and outcome."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...rows.source import Source
from ..correspondence import are_numerals
from ..names import listed, resolve, simplified
from ..profile import FEW_VALUES, ColumnProfile, Profile
from ..schema import Kind
from ..values import column_of, look_up, spelt
from .rows import Selection

MAX_GROUPS = 64
_LONGEST_CODE = 1e15
_MISSING = "(missing value)"

# Each pair is a positive value and its negative, as `_plain` writes them.
_USUAL_PAIRS = (
    ("1", "0"),
    ("1", "-1"),
    ("yes", "no"),
    ("y", "n"),
    ("true", "false"),
    ("t", "f"),
    ("positive", "negative"),
    (">50k", "<=50k"),
)


@dataclass(frozen=True)
class Classes:
    """One column's values, each given a class from 0."""

    name: str
    kind: Kind
    values: tuple
    classes: tuple[int, ...]

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(spelt(value, self.kind) for value in self.values)

    @property
    def size(self) -> int:
        return max(self.classes) + 1

    def members(self, number: int) -> tuple[str, ...]:
        """The values in one class; in class 1 of an outcome or label, the positive ones."""
        return tuple(text for text, each in zip(self.texts, self.classes, strict=True) if each == number)

    def describe(self, number: int) -> str:
        members = self.members(number)
        return f"{self.name}{': ' if members[0][:1] in '<>=' else '='}" + " or ".join(
            members if len(members) <= 4 else [*members[:3], "others"]
        )

    def find(self, text: str, flag: str) -> int:
        """The class of a value as a person wrote it."""
        return self.classes[self.texts.index(_resolve_value(text, self.name, self.kind, self.texts, flag))]

    def of(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        array = column_of(table, self.name, self.kind)
        found = look_up(array, self.values, [*self.classes, -1, -1])
        if found.min(initial=0) < 0:
            value = array[int(found.argmin())].as_py()
            what = "a missing value" if value is None else f"the value {str(value)!r}"
            raise InputError(f"Column {self.name!r} has {what}, which is not one of {listed(self.texts)}")
        return found


@dataclass(frozen=True)
class Cells:
    """A row's cell is its flat index in an array of `shape`: [group, outcome] or [group, label, outcome]."""

    sensitive: tuple[Classes, ...]
    outcome: Classes
    label: Classes | None = None

    @property
    def parts(self) -> tuple[Classes, ...]:
        return (*self.sensitive, *([self.label] if self.label else []), self.outcome)

    @property
    def columns(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def shape(self) -> tuple[int, ...]:
        groups = math.prod(part.size for part in self.sensitive)
        return (groups, 2, 2) if self.label else (groups, 2)

    @property
    def group_names(self) -> tuple[str, ...]:
        """Such as `race=Asian, sex=Male`. A combination that no row has is still a group."""
        return _combinations(self.sensitive)

    @property
    def names(self) -> tuple[str, ...]:
        """One for each cell, such as `race=Asian, two_year_recid=1`."""
        return _combinations(self.parts)

    def of(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        """Each row's cell, as int32."""
        cells = self.parts[0].of(table)
        for part in self.parts[1:]:
            cells *= part.size
            cells += part.of(table)
        return cells

    def count(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        """The rows in each cell, in an array of `shape`."""
        return np.bincount(self.of(table), minlength=math.prod(self.shape)).reshape(self.shape)

    def source(self, selection: Selection, counts: np.ndarray | None = None) -> Source:
        """The cell of every row in the selection. Its `counts`, where they are known, save a solver a pass."""
        source = selection.derived(self.of, self.columns, np.int32)
        source.value_counts = None if counts is None else counts.ravel()
        return source

    def counts(self, selection: Selection, executor: Executor) -> np.ndarray:
        """`count` of all the selection's rows."""
        return run(Rows(executor, selection.columns(self.columns)), Fold("counting cells", self._count))[0]

    def _count(self, start: int, batch: pa.RecordBatch) -> np.ndarray:
        return self.count(batch)


@dataclass(frozen=True)
class Groups:
    """Rows classed by some columns, with no outcome. A missing value is a value of its own."""

    parts: tuple[Classes, ...]

    @property
    def columns(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def names(self) -> tuple[str, ...]:
        return _combinations(self.parts)

    def of(self, batch: pa.Table | pa.RecordBatch) -> np.ndarray:
        groups = np.zeros(len(batch), np.int32)
        for part in self.parts:
            known = [value for value in part.values if value != _MISSING]
            groups = groups * part.size + look_up(
                column_of(batch, part.name, part.kind), known, [*range(len(known) + 1), len(known)]
            )
        return groups


def choose_groups(
    profile: Profile, names: Sequence[str], flag: str = "`sensitive`", most: int = MAX_GROUPS
) -> Groups:
    parts = []
    for name in dict.fromkeys(resolve(each, profile, flag) for each in names):
        values = _groups(profile[name], flag, most).values + (_MISSING,) * bool(profile[name].missing)
        parts.append(Classes(name, profile[name].kind, values, tuple(range(len(values)))))
    _check_groups(parts, flag, most)
    return Groups(tuple(parts))


def _check_groups(parts: Sequence[Classes], flag: str = "`sensitive`", most: int = MAX_GROUPS) -> None:
    if (count := math.prod(part.size for part in parts)) > most:
        sizes = " x ".join(f"{part.size} values of {part.name!r}" for part in parts)
        raise InputError(f"{flag}: {sizes} make {count:,} groups; the limit is {most}")


def _combinations(parts: Sequence[Classes]) -> tuple[str, ...]:
    names = [[part.describe(number) for number in range(part.size)] for part in parts]
    return tuple(", ".join(combination) for combination in itertools.product(*names))


def choose_cells(
    profile: Profile,
    sensitive: Sequence[str],
    outcome: str,
    positive: Sequence[str] = (),
    label: str | None = None,
    label_positive: Sequence[str] = (),
) -> Cells:
    """Cells for a selection that was made with these columns as its required ones."""

    def column(name: str, flag: str) -> ColumnProfile:
        return profile[resolve(name, profile, flag)]

    if not sensitive:
        raise InputError("`sensitive`: name at least one column")
    if label_positive and label is None:
        raise InputError("`label_positive` needs `label`")
    cells = Cells(
        tuple(_groups(column(name, "`sensitive`")) for name in sensitive),
        _binary(column(outcome, "`outcome`"), positive, "`positive`"),
        None if label is None else _binary(column(label, "`label`"), label_positive, "`label_positive`"),
    )
    if repeated := [name for name in cells.columns if cells.columns.count(name) > 1]:
        raise InputError(f"Column {repeated[0]!r} is named twice among `sensitive`, `outcome` and `label`")
    _check_groups(cells.sensitive)
    return cells


def counts_for_classing(column: ColumnProfile) -> dict | None:
    if column.kind == "vector" or column.column.unread:
        raise InputError(
            f"Column {column.name!r} holds {column.column.unread or 'vectors'}, which cannot class rows"
        )
    if column.kind == "text":
        raise InputError(
            f"Column {column.name!r} is free text, or has too many distinct values to class rows by. "
            "(Words in a .npy or Zarr array become categories through otdist ingest.)"
        )
    if column.kind == "number" and max(-column.minimum, column.maximum) >= _LONGEST_CODE:
        raise InputError(
            f"Column {column.name!r} has numbers of over 15 digits, which are easily confused. "
            "Read it as words, with `text`"
        )
    return column.counts


def _groups(column: ColumnProfile, flag: str = "`sensitive`", most: int = MAX_GROUPS) -> Classes:
    counts = counts_for_classing(column)
    if counts is None or len(counts) > most:
        raise InputError(
            f"{flag}: column {column.name!r} has more than {most} distinct values, the limit on "
            "groups. Use a column of bands or categories, or keep fewer values with `where`"
        )
    return Classes(column.name, column.kind, tuple(counts), tuple(range(len(counts))))


def _binary(column: ColumnProfile, positive: Sequence[str], flag: str) -> Classes:
    counts = counts_for_classing(column)
    if counts is None:
        raise InputError(
            f"Column {column.name!r} has more than {FEW_VALUES} distinct values, so it cannot be split into "
            "positive and negative. Use a column of decisions or classes"
        )
    texts = [spelt(value, column.kind) for value in counts]
    if len(texts) == 1:
        raise InputError(f"Column {column.name!r} is {texts[0]!r} in every kept row; it needs two values")
    plain = [_plain(text) for text in texts]
    chosen = {_plain(_resolve_value(text, column.name, column.kind, texts, flag)) for text in positive}
    chosen = chosen or {yes for yes, no in _USUAL_PAIRS if set(plain) == {yes, no}}
    if not chosen:
        raise InputError(f"Say with {flag} which values of {column.name!r} are positive: {listed(texts)}")
    if chosen == set(plain):
        raise InputError(f"{flag} covers every value of {column.name!r}, which leaves no negative rows")
    return Classes(column.name, column.kind, tuple(counts), tuple(int(text in chosen) for text in plain))


def _plain(text: str) -> str:
    """One spelling for the variants of a value, so that `>50K` and `>50K.` do not become opposite outcomes."""
    return simplified(text).removesuffix(".")


def _resolve_value(text: str, name: str, kind: Kind, texts: Sequence[str], flag: str) -> str:
    if kind == "number" or (are_numerals(texts) and text not in texts):
        try:
            text = spelt(float({"true": "1", "false": "0"}.get(text.strip().lower(), text)), "number")
        except ValueError:
            raise InputError(
                f"{flag}: column {name!r} holds the numbers {listed(texts)}, not {text!r}"
            ) from None
    return resolve(text, texts, flag, f"{name} value")
