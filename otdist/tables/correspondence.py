"""Find a reference's columns, and their values, in another table."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .names import listed, look_alikes, resolve, simplified
from .profile import ColumnProfile
from .readers.csv.cell_statistics import MISSING
from .schema import Column, Field, index_columns
from .table import Table
from .values import as_number, codes_of, holds


def own_names(needed: Iterable[Column], available: Sequence[str]) -> dict[str, str]:
    """Each needed column as another table spells it."""
    wanted = [column.name for column in needed]
    present = set(map(simplified, available))
    expected = set(map(simplified, wanted))
    if lacking := [name for name in wanted if simplified(name) not in present]:
        spare = [name for name in available if simplified(name) not in expected]
        raise InputError(
            f"The current table lacks the reference's {listed(lacking)}"
            + (f", and has {listed(spare)}" if spare else "")
            + ". Rename the columns, or leave them out with `exclude`"
        )
    return {name: resolve(name, available, "The table does not match the reference") for name in wanted}


def added_columns(known: Iterable[str], columns: Sequence[Column]) -> list[str]:
    """Those that could have been compared, had the reference had them."""
    skipped = {*map(simplified, known), *map(simplified, index_columns(columns))}
    return [each.name for each in columns if simplified(each.name) not in skipped and not each.unread]


def can_compare(reference: Column, current: Column) -> bool:
    """A category of numbers is plain numbers in a file that cannot declare it, such as CSV."""
    kinds = reference.kind, current.kind
    if kinds == ("category", "number"):
        return reference.is_coded
    if kinds == ("number", "category"):
        return current.is_coded
    # Of text, only the gaps are compared, and 01/02/2024 is text until a later day shows its order.
    return "empty" in kinds or kinds == ("text", "time") or holds(kinds[0]) == holds(kinds[1])


def are_numerals(levels: Iterable[str]) -> bool:
    return all(math.isfinite(as_number(level)) for level in levels)


def check_kinds(needed: Sequence[Column], columns: Sequence[Column]) -> None:
    by_name = {column.name: column for column in columns}
    own = own_names(needed, list(by_name))
    pairs = [(wanted, by_name[own[wanted.name]]) for wanted in needed]
    clashes = [
        f"{wanted.name!r} holds {holds(wanted.kind)} in the reference, but {found.unread or holds(found.kind)} in the "
        "current table"
        for wanted, found in pairs
        if found.unread or not can_compare(wanted, found)
    ]
    if clashes:
        dates = ", `date_order`" * any({"time", "text"} == {each.kind for each in pair} for pair in pairs)
        raise InputError(
            f"{'; '.join(clashes[:5])}. Read both alike (see `text`{dates} and `na`), or use `exclude`"
        )


class Change(NamedTuple):
    """A column that only one table has, or that holds different things in the two."""

    name: str
    before: Column | None
    now: Column | None


def broken_columns(needed: Sequence[Column], columns: Sequence[Column]) -> list[Change]:
    """Those of a reference's that another table lacks, or that cannot be compared with its own."""
    by_name = {simplified(column.name): column for column in columns}
    exact = {column.name: column for column in columns}
    pairs = ((each, exact.get(each.name) or by_name.get(simplified(each.name))) for each in needed)
    return [
        Change(before.name, before, now)
        for before, now in pairs
        if now is None
        or now.unread
        or not can_compare(before, now)
        or (now.width and before.width not in (0, now.width))
    ]


def counterparts(wanted: Sequence[Column], columns: Sequence[Column]) -> dict[str, str]:
    """Those wanted columns whose values another table's can be pooled with, as that table spells them."""
    broken = {each.name for each in broken_columns(wanted, columns)}
    kinds = {each.name: each.kind for each in columns}
    own = own_names([each for each in wanted if each.name not in broken], list(kinds))
    return {
        each.name: own[each.name]
        for each in wanted
        if each.name in own and (each.kind, kinds[own[each.name]]) != ("text", "time")
    }


class Blanked(Table):
    """A table in which some columns, whether it has them or not, are empty."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self._table = table
        self._blank = set(names)
        hidden = set(map(simplified, names))
        kept = [each for each in table.fields if simplified(each.name) not in hidden]
        self.fields = (*kept, *(Field(name, pa.null()) for name in names))
        self.rows = table.rows
        self.chunk_rows = table.chunk_rows

    @property
    def fingerprint(self) -> str:
        return self._table.fingerprint

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        return next(self.scan([chunk], names))

    def scan(self, chunks: Iterable[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        stored = [name for name in names if name not in self._blank] or self._table.names[:1]
        for batch in self._table.scan(chunks, stored):
            arrays = [pa.nulls(len(batch)) if name in self._blank else batch[name] for name in names]
            yield pa.record_batch(arrays, names=list(names))

    def cuts(self, length: int) -> np.ndarray:
        return self._table.cuts(length)


def codes_in(name: str, known: tuple, batch: pa.RecordBatch) -> np.ndarray:
    return codes_of(batch[name], known)


def counts_as(values: Iterable, column: ColumnProfile) -> Counter:
    """A profile's counts under the reference's values, where they are those but for rounding or their type."""
    counts = column.counts or {}
    known = list(values)
    if not known or not counts or (column.kind == "category" and not column.column.is_coded):
        return Counter(counts)
    places = codes_of(pa.array(map(as_number, counts), pa.float64()), known)
    found: Counter = Counter()
    for (value, count), place in zip(counts.items(), places, strict=True):
        found[known[place] if place < len(known) else value] += count
    return found


def spelling_cautions(
    name: str, only_before: Collection[str], only_now: Collection[str], gaps: float
) -> list[str]:
    """Why a level may be in one table alone. `gaps` is the rise in the share of missing values."""
    found = []
    if markers := [
        level for level in (only_before if gaps > 0 else only_now if gaps else ()) if level in MISSING
    ]:
        found.append(
            f"{name!r} has the value {listed(markers)} in only one table. In CSV that text is read as missing: "
            f"if it is a real value, pass `text={name!r}`."
        )
    across = [
        each
        for each in look_alikes([*only_before, *only_now])
        if each[0] in only_before and each[-1] in only_now
    ]
    if across:
        found.append(
            f"{name!r} has {across[0][0]!r} in one table and {across[0][-1]!r} in the other. They differ only in "
            "case, spaces or the spelling of accents, and count as different."
        )
    return found
