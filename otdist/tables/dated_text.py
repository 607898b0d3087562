"""ISO dates that a Parquet file or a frame keeps as strings. They are words, until a job needs them as times."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import add, run_each
from .names import simplified
from .readers.csv.cell_statistics import (
    MISSING,
    CellStatistics,
    examine_times,
    first_bad_time,
    iso_times,
    with_nulls,
)
from .readers.csv.types import time_type
from .schema import Field, Words
from .table import Table
from .values import holds

_CHUNKS_A_TASK = 8
_ROWS_GLIMPSED = 256


def as_cells(strings: pa.Array) -> pa.Array:
    """Plain strings, of which the empty ones are missing."""
    return with_nulls(strings.cast(pa.string()), [""])


def as_times(strings: pa.Array, column: str) -> pa.Array:
    """As timestamps. `column` begins the message if a string is no time."""
    cells = as_cells(strings)
    for zone in None, "UTC":
        if (times := iso_times(cells, pa.timestamp("us", zone))) is not None:
            return times
    bad = first_bad_time(cells)
    if any(iso_times(pa.array([bad]), pa.timestamp("us", zone)) is not None for zone in (None, "UTC")):
        raise InputError(f"{column} has times both with and without a zone, such as {bad.as_py()!r}")
    raise InputError(
        f"{column} holds {bad.as_py()[:60]!r}, which is no date or time such as 2025-01-31 14:30"
    )


def begins_with_times(cells: pa.Array) -> bool:
    """Whether a column of CSV seems to hold times, even beside a table that has it as words."""
    present = with_nulls(cells[:_ROWS_GLIMPSED], ["", *MISSING]).drop_null()
    found = examine_times(present, with_levels=False) if len(present) else None
    return found is not None and not found.counts.get("spaced offset")


def with_times(table: Table, names: Sequence[str], executor: Executor) -> Table:
    """The table, in which those of the named columns are times whose strings all spell one."""
    wanted = set(map(simplified, names))
    types = {}
    for each in table.columns:
        if simplified(each.name) in wanted and holds(each.kind) == "text" and not each.is_coded:
            examine = partial(_examine, table, each.name)
            chunks = range(table.chunks)
            (found,) = run_each(executor, "checking dates", examine, chunks, _CHUNKS_A_TASK, merge=add)
            if found.words.count and found.time_types:
                types[each.name] = time_type(found)
    return _WithTimes(table, types) if types else table


def _examine(table: Table, name: str, chunk: int) -> tuple[CellStatistics]:
    cells = as_cells(table.read(chunk, [name])[0])
    if cells.null_count == len(cells):
        return (CellStatistics(),)
    found = examine_times(cells, with_levels=False)
    return (found or CellStatistics(Words(None, len(cells)), time_types=set()),)


class _WithTimes(Table):
    def __init__(self, table: Table, types: Mapping[str, pa.DataType]) -> None:
        self._table = table
        self._times = types
        self.fields = tuple(
            Field(each.name, types[each.name]) if each.name in types else each for each in table.fields
        )
        self.rows, self.chunk_rows = table.rows, table.chunk_rows
        self.cautions, self.where, self.reading = dict(table.cautions), table.where, table.reading
        self.locations = table.locations

    @property
    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest(ascii((self._table.fingerprint, sorted(self._times))).encode())

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        return next(self.scan([chunk], names))

    def scan(self, chunks: Iterable[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self._table.scan(chunks, names):
            arrays = [
                iso_times(as_cells(array), self._times[name]) if name in self._times else array
                for name, array in zip(names, batch.columns, strict=True)
            ]
            yield pa.record_batch(arrays, names=list(names))

    def cuts(self, length: int) -> np.ndarray:
        return self._table.cuts(length)
