"""How large a table is, from its metadata and its first rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.files import Location
from otdist.tables import (
    MAX_ONE_HOT_LEVELS,
    Column,
    Draft,
    Field,
    Input,
    Partitions,
    Purpose,
    ReadOptions,
    Words,
    decide,
    examine,
    find_inputs,
    missing_markers,
    rows_per_chunk,
    simplified,
    stored_type,
    text_files,
    typed_files,
    with_nulls,
)

_ROWS_EXAMINED = 1024
_FOOTERS_READ = 64


@dataclass(frozen=True)
class TableSize:
    name: str
    rows: int
    columns: tuple[Column, ...]
    row_bytes: int
    """In a store."""
    ingest_passes: int = 0
    rows_are_guessed: bool = False
    in_place: Location | None = None
    """Where workers read it, if it is a store or an array."""
    is_columnar: bool = False
    is_read_in_place: bool = False

    @property
    def is_guessed(self) -> bool:
        """Whether `disk` rests on the first rows."""
        has_words = any(column.kind in ("text", "category") for column in self.columns)
        return bool(self.disk) and (self.rows_are_guessed or has_words)

    @property
    def disk(self) -> int:
        return 0 if self.in_place or self.is_read_in_place else self.rows * self.row_bytes

    @property
    def chunk_bytes(self) -> int:
        return min(self.rows, rows_per_chunk(self.row_bytes)) * self.row_bytes

    def read_in_place(self) -> "TableSize":
        return replace(self, is_read_in_place=True, ingest_passes=0)

    def dimensions(self, features: Sequence[str] | None, exclude: Sequence[str]) -> int:
        """About how many numbers a row is encoded as."""
        wanted = set(map(simplified, features or ()))
        unwanted = set(map(simplified, exclude))
        used = (
            column
            for column in self.columns
            if column.kind not in ("text", "empty")
            and (name := simplified(column.name)) not in unwanted
            and (name in wanted or not wanted)
        )
        return max(
            1, sum(min(len(column.levels), MAX_ONE_HOT_LEVELS) or column.width or 1 for column in used)
        )

    def describe(self) -> str:
        shape = f"{self.rows:,} x {len(self.columns):,} columns in {self.name}"
        return (
            f"about {shape} (an estimate, from its size and first rows)" if self.rows_are_guessed else shape
        )


def measure(
    tables: Sequence[str], options: ReadOptions, copied: bool = False, where: Sequence[str] = ()
) -> TableSize:
    """The size of these files as one table. If `copied`, even a store is ingested."""
    partitions = Partitions(find_inputs(tables), options, Purpose(where=tuple(where)))
    inputs = partitions.files
    name = str(Location(tables[0])) + f" and {len(tables) - 1:,} more" * (len(tables) > 1)
    if any(each.database for each in inputs):
        raise InputError(f"Only its query would tell the size of {name}. Ingest it, and try the store.")
    first = inputs[0]
    if first.table and len(inputs) == 1 and not copied:
        columns = first.table.columns
        batch = first.table.read(0, [column.name for column in columns])
        row_bytes = max(1, batch.nbytes // len(batch))
        return TableSize(name, first.table.rows, columns, row_bytes, in_place=first.location)
    if first.is_text:
        size = _of_text(name, inputs, options)
    else:
        size = _of_typed(name, [each for each in inputs if not each.is_text])
    by_name = {each.name: each.column for each in partitions.fields} | {
        each.name: each for each in size.columns
    }
    return replace(
        size, columns=tuple(by_name.values()), is_columnar=all(each.is_columnar for each in inputs)
    )


def _of_typed(name: str, inputs: list[Input]) -> TableSize:
    opened = inputs if any(each.table for each in inputs) else inputs[:_FOOTERS_READ]
    files = typed_files(opened, Executor())
    rows = sum(sum(file.segment_rows) for file in files)
    if guessed := len(opened) < len(inputs):
        rows = rows * _bytes(inputs) // _bytes(opened)
    first = max(files, key=lambda file: any(file.segment_rows))
    drafts = [Draft.of(column.name, stored_type(column.type), column) for column in first.columns]
    fields = [draft.field for draft in drafts]
    places = [place for place, draft in enumerate(drafts) if draft.needs_survey]
    for arrays in islice(first.arrays(0, places), 1) if places and first.segment_rows else ():
        for place, values in zip(places, arrays, strict=True):
            fields[place] = drafts[place].settled_by(values[:_ROWS_EXAMINED])
    return _ingested(name, rows, fields, 1 + bool(places), guessed)


def _of_text(name: str, inputs: list[Input], options: ReadOptions) -> TableSize:
    for _, file in text_files(inputs[:_FOOTERS_READ], options):
        if block := next(file.blocks(), None):
            break
    else:
        raise InputError(f"{name} has a header but no rows of data.")
    cells = file.parse(block)
    rows = len(cells[file.header.names[0]]) * _bytes(inputs) // max(1, block.size)
    if inputs[0].format == "workbook":
        rows = sum(len(next(iter(file.parse(each).values()))) for each in file.blocks()) * len(inputs)
    fields = [_text_field(column, values[:_ROWS_EXAMINED], options) for column, values in cells.items()]
    return _ingested(name, rows, fields, 2, True)


def _text_field(column: str, cells: pa.Array, options: ReadOptions) -> Field:
    forced = simplified(column) in map(simplified, options.text)
    values = with_nulls(cells, missing_markers(options, forced))
    try:
        return decide(column, examine(values, options, forced=forced)).field
    except InputError:
        # The rest of the column may settle what its first rows leave in doubt.
        return Words.of(values).field(column)


def _ingested(name: str, rows: int, fields: list[Field], passes: int, guessed: bool) -> TableSize:
    row_bytes = max(1, sum(field.row_bytes for field in fields if field.kind != "empty"))
    return TableSize(name, rows, tuple(field.column for field in fields), row_bytes, passes, guessed)


def _bytes(inputs: list[Input]) -> int:
    return sum(each.size for each in inputs)
