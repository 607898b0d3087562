"""The rows of a table that a job works on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ..rows.source import Source
from .table import Table
from .values import is_missing
from .where import Condition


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

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        """The named columns of one chunk's kept rows."""
        if self._is_whole(chunk):
            return self.table.read(chunk, names)
        batch = self.table.read(chunk, list(dict.fromkeys([*names, *self.row_filter.names])))
        return batch.select(list(names)).filter(self.row_filter.mask(batch))

    def batches(self, start: int, stop: int, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The named columns from position `start` to `stop`, a chunk at a time."""
        for chunk, first, last in self.spans(start, stop):
            yield self.read(chunk, names).slice(first, last - first)

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Each chunk that holds positions from `start` to `stop`, with their range among its kept rows."""
        stop = min(stop, self.rows)
        while start < stop:
            chunk = int(np.searchsorted(self.offsets, start, "right")) - 1
            offset, end = int(self.offsets[chunk]), min(stop, int(self.offsets[chunk + 1]))
            yield chunk, start - offset, end - offset
            start = end

    def kept_rows(self, chunk: int) -> np.ndarray:
        """The row numbers of one chunk's kept rows."""
        first = chunk * self.table.chunk_rows
        if self._is_whole(chunk):
            return first + np.arange(self.offsets[chunk + 1] - self.offsets[chunk])
        return first + np.flatnonzero(self.row_filter.mask(self.table.read(chunk, self.row_filter.names)))

    def table_rows(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """The row numbers at `positions`, which may come in any order."""
        wanted = np.array(positions, np.int64)
        if wanted.size and not 0 <= wanted.min() <= wanted.max() < self.rows:
            raise IndexError(f"positions must lie from 0 to {self.rows - 1}")
        if self.rows == self.table.rows:
            return wanted
        order = np.argsort(wanted)
        bounds = np.searchsorted(wanted[order], self.offsets)
        for chunk in np.flatnonzero(np.diff(bounds)).tolist():
            here = order[bounds[chunk] : bounds[chunk + 1]]
            wanted[here] = self.kept_rows(chunk)[wanted[here] - self.offsets[chunk]]
        return wanted

    def row_numbers(self) -> Source:
        """The row number at every position."""
        return _RowNumbers(self)

    def _is_whole(self, chunk: int) -> bool:
        stored = min(self.table.chunk_rows, self.table.rows - chunk * self.table.chunk_rows)
        return bool(self.offsets[chunk + 1] - self.offsets[chunk] == stored)


class SelectionSource(Source):
    """A source with one entry for each row of a selection."""

    def __init__(self, selection: Selection, dtype: type, *width: int) -> None:
        self.selection, self.chunk_rows = selection, selection.table.chunk_rows
        self.shape, self.dtype = (selection.rows, *width), np.dtype(dtype)


class _RowNumbers(SelectionSource):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, np.int64)

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for chunk, first, last in self.selection.spans(start, stop):
            yield self.selection.kept_rows(chunk)[first:last]


class InTableRows(Source):
    """Values for a selection's rows, with NaN or -1 in the table's other rows."""

    def __init__(self, values: Source, selection: Selection) -> None:
        self.values, self.selection, self.chunk_rows = values, selection, selection.table.chunk_rows
        self.shape, self.dtype = (selection.table.rows, *values.shape[1:]), values.dtype
        self.on_driver = values.on_driver

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        size, absent = self.chunk_rows, np.nan if self.dtype.kind == "f" else -1
        for chunk in range(start // size, -(-stop // size)):
            first, last = max(start, chunk * size), min(stop, (chunk + 1) * size)
            kept, offset = self.selection.kept_rows(chunk), int(self.selection.offsets[chunk])
            low, high = np.searchsorted(kept, [first, last]).tolist()
            piece = np.full((last - first, *self.shape[1:]), absent, self.dtype)
            if low < high:
                piece[kept[low:high] - first] = self.values.read(offset + low, offset + high)
            yield piece
