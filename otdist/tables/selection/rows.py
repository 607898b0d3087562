"""The rows of a table that a job works on."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Rows
from ...execution.outputs import collect
from ...files.location import Location
from ...rows.source import Source
from ..table import Table
from ..values import is_missing
from ..where import Condition

ROW = "\0row"
"""A column that every selection can give: each row's number in the table."""


@dataclass(frozen=True)
class RowFilter:
    """Keeps the rows that meet a condition and have a value in every required column."""

    condition: Condition | None = None
    required: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(self.condition.names if self.condition else ()), *self.required]))

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        kept = self._matching(batch)
        for name in self.required:
            kept = kept & ~is_missing(batch.column(name))
        return kept

    def tally(self, batch: pa.RecordBatch) -> list[int]:
        """The rows kept, the rows that meet the condition, and those that lack each required column."""
        matching = self._matching(batch)
        gaps = [matching & is_missing(batch.column(name)) for name in self.required]
        kept = matching & ~np.any(gaps, axis=0)
        return [int(np.count_nonzero(rows)) for rows in (kept, matching, *gaps)]

    def _matching(self, batch: pa.RecordBatch) -> np.ndarray:
        return self.condition.mask(batch) if self.condition else np.ones(batch.num_rows, bool)


@dataclass(frozen=True, eq=False)
class Selection:
    """The kept rows, in the table's order. A *position* counts among them; a *row number* in the table."""

    table: Table
    offsets: np.ndarray
    """The position at which each chunk starts, and lastly the number of rows kept."""
    row_filter: RowFilter = field(default_factory=RowFilter)
    incomplete: int = 0
    """Rows that met the condition, but were left out for a missing value in a required column."""
    missing: Mapping[str, int] = field(default_factory=dict)
    """Those rows by column, for the columns that had any. A row can count under several."""

    @classmethod
    def whole(cls, table: Table) -> "Selection":
        return cls(table, np.minimum(np.arange(table.chunks + 1) * table.chunk_rows, table.rows))

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    def scan(self, chunks: Sequence[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The named columns of each chunk's kept rows."""
        is_whole = list(map(self._is_whole, chunks))
        needed = dict.fromkeys([*names, *(() if all(is_whole) else self.row_filter.names)])
        stored = [name for name in needed if name != ROW]
        batches = self.table.scan(chunks, stored) if stored else [pa.record_batch({})] * len(chunks)
        for chunk, whole, batch in zip(chunks, is_whole, batches, strict=True):
            if ROW in needed:
                numbers = pa.array(np.arange(*self._extent(chunk)))
                batch = pa.record_batch([*batch.columns, numbers], names=[*stored, ROW])
            yield (
                batch.select(list(names))
                if whole
                else batch.select(list(names)).filter(self.row_filter.mask(batch))
            )

    def batches(self, start: int, stop: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The named columns from position `start` to `stop`, a chunk at a time."""
        low = np.searchsorted(self.offsets, start, "right") - 1
        high = min(int(np.searchsorted(self.offsets, stop)), self.table.chunks)
        chunks = (
            (low + np.flatnonzero(np.diff(self.offsets[low : high + 1]))).tolist() if start < stop else []
        )
        for chunk, batch in zip(chunks, self.scan(chunks, names), strict=True):
            offset = int(self.offsets[chunk])
            yield batch[max(0, start - offset) : stop - offset]

    def columns(self, names: Iterable[str]) -> "Columns":
        return Columns(self, names)

    def derived(
        self, function: Callable[[pa.RecordBatch], np.ndarray], names: Iterable[str], dtype: type, *width: int
    ) -> Source:
        """One entry for each kept row, from batches that have at least the named columns."""
        return _FromColumns(self.columns(names), function, dtype, *width)

    def table_rows(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """The row numbers at a few `positions`, which may come in any order."""
        wanted, order = np.unique(np.array(positions, np.int64), return_inverse=True)
        if not wanted.size:
            return wanted
        return rows_at(self, wanted, [])[1][order]

    def _extent(self, chunk: int) -> tuple[int, int]:
        return chunk * self.table.chunk_rows, min((chunk + 1) * self.table.chunk_rows, self.table.rows)

    def _is_whole(self, chunk: int) -> bool:
        start, stop = self._extent(chunk)
        return bool(self.offsets[chunk + 1] - self.offsets[chunk] == stop - start)


class Columns(Source):
    """A selection's rows as record batches. In a shared read they may have more columns than were asked for."""

    dtype = np.dtype("V")
    names: tuple[str, ...]

    def __init__(self, selection: Selection, names: Iterable[str]) -> None:
        self.selection = selection
        self.names = tuple(dict.fromkeys(names))
        self.shape = selection.rows, len(self.names)
        self.chunk_rows = selection.table.chunk_rows

    def pieces(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        return self.selection.batches(start, stop, self.names)

    @property
    def locations(self) -> list[Location]:
        return list(self.selection.table.locations)

    @property
    def stored_rows(self) -> int:
        return self.selection.table.rows

    def cuts(self, length: int) -> np.ndarray:
        return self.selection.offsets[self.selection.table.cuts(length // self.chunk_rows)]

    def widened(self, other: Source) -> Source | None:
        if type(self) is type(other) is Columns and other.selection is self.selection:
            return Columns(self.selection, [*self.names, *other.names])
        return None


class _FromColumns(Source):
    def __init__(self, columns: Columns, function: Callable, dtype: type, *width: int) -> None:
        self.inputs = [columns]
        self.function = function
        self.shape = len(columns), *width
        self.dtype = np.dtype(dtype)
        self.chunk_rows = columns.chunk_rows

    def derive(self, start: int, *inputs: Iterator[pa.RecordBatch]) -> Iterator[np.ndarray]:
        return map(self.function, *inputs)


class _Taken(Columns):
    """The rows at some sorted positions. Chunks that have none of them are not read."""

    def __init__(self, selection: Selection, positions: np.ndarray, names: Iterable[str]) -> None:
        super().__init__(selection, names)
        if positions[0] < 0 or positions[-1] >= selection.rows or (np.diff(positions) < 0).any():
            raise InputError(f"Positions must be sorted, and from 0 to {selection.rows - 1:,}.")
        self.positions = positions
        self.shape = len(positions), len(self.names)

    def pieces(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        offsets = self.selection.offsets
        positions = self.positions[start:stop]
        chunks, firsts = np.unique(np.searchsorted(offsets, positions, "right") - 1, return_index=True)
        batches = self.selection.scan(chunks.tolist(), self.names)
        for chunk, batch, some in zip(chunks, batches, np.split(positions, firsts[1:]), strict=True):
            yield batch.take(some - offsets[chunk])

    def cuts(self, length: int) -> np.ndarray:
        return np.searchsorted(self.positions, super().cuts(length))


def glimpse(selection: Selection, rows: int, names: Sequence[str]) -> Columns:
    """Whole chunks from all over the table, with about that many rows in all."""
    if selection.rows <= rows:
        return selection.columns(names)
    places = max(2, rows // selection.table.chunk_rows)
    return _Taken(selection, glimpsed_positions(selection, selection.rows, places), names)


def glimpsed_positions(selection: Selection, rows: int, places: int) -> np.ndarray:
    """About `rows` rows, spread over up to `places` chunks, so that a sorted table shows its whole range."""
    offsets = selection.offsets
    filled = np.flatnonzero(np.diff(offsets))
    chunks = filled[np.unique(np.linspace(0, len(filled) - 1, places).astype(int))]
    step = max(1, int(np.sum(offsets[chunks + 1] - offsets[chunks])) // rows)
    return np.concatenate([np.arange(offsets[chunk], offsets[chunk + 1], step) for chunk in chunks])


def take_rows(
    selection: Selection, positions: np.ndarray, executor: Executor, names: Sequence[str] = ()
) -> tuple[pa.Table, np.ndarray]:
    """The original values of the rows at these sorted positions, and their row numbers."""
    names = names or [column.name for column in selection.table.columns if not column.unread]
    taken = _Taken(selection, np.asarray(positions, np.int64), [*names, ROW])
    return as_written(collect("collecting rows", Rows(executor, taken)), names)


def rows_at(selection: Selection, positions: np.ndarray, names: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    """As `take_rows`, but within a task. There may be no `names`."""
    return as_written(_Taken(selection, positions, [*names, ROW]).read(), names)


def load_rows(rows: Selection | Table) -> pa.Table:
    """All the rows of a table that is known to be small."""
    selection = rows if isinstance(rows, Selection) else Selection.whole(rows)
    return take_rows(selection, np.arange(selection.rows), Executor())[0]


def as_written(rows: pa.RecordBatch, names: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    """The named columns of some rows, with categories as plain strings; and their row numbers."""
    return pa.table([_plain(rows[name]) for name in names], list(names)), rows[ROW].to_numpy()


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_fixed_size_list(array.type):
        # Arrow cannot write one to Parquet if any is missing.
        present = pa.array(np.arange(len(array)), mask=is_missing(array))
        return array.cast(pa.list_(array.type.value_type)).take(present)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


class InTableRows(Source):
    """Values for a selection's rows, with `absent` in the table's other rows: by default NaN, or -1."""

    def __init__(self, values: Source, selection: Selection, absent: float | None = None) -> None:
        self.values = values
        self.selection = selection
        self.absent = absent if absent is not None else np.nan if values.dtype.kind == "f" else -1
        self.chunk_rows = selection.table.chunk_rows
        self.shape = selection.table.rows, *values.shape[1:]
        self.dtype = values.dtype
        self.on_driver = values.on_driver

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        chunks = range(start // self.chunk_rows, -(-stop // self.chunk_rows))
        offsets = self.selection.offsets[chunks.start : chunks.stop + 1].tolist()
        rest = self.values.pieces(offsets[0], offsets[-1]) if offsets[0] < offsets[-1] else iter(())
        values = np.empty((0, *self.shape[1:]), self.dtype)
        for chunk, batch in zip(chunks, self.selection.scan(chunks, [ROW]), strict=True):
            first, last = self.selection._extent(chunk)
            gathered = [values]
            while sum(map(len, gathered)) < len(batch):
                gathered.append(next(rest))
            own, values = np.split(np.concatenate(gathered), [len(batch)])
            piece = np.full((last - first, *self.shape[1:]), self.absent, self.dtype)
            piece[batch[ROW].to_numpy() - first] = own
            yield piece[max(0, start - first) : stop - first]

    def cuts(self, length: int) -> np.ndarray:
        return self.selection.table.cuts(length // self.chunk_rows) * self.chunk_rows
