"""Files read in place. They are cut into segments, each of which can only be read from its start."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...rows.source import joined
from ..schema import Field, rows_per_chunk
from ..store.chunks import ChunkCodec
from ..table import Table


class SegmentedTable(Table):
    """It has the chunks that its store would have."""

    def __init__(self, fields: Sequence[Field], segment_rows: Sequence[int], version: str) -> None:
        self.fields = tuple(fields)
        self._starts = np.cumsum([0, *segment_rows])
        self._version = version
        self.rows = int(self._starts[-1])
        self.chunk_rows = rows_per_chunk(sum(field.row_bytes for field in fields))

    @abstractmethod
    def _arrays(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        """These columns of one segment, some rows at a time."""

    @property
    def fingerprint(self) -> str:
        """Of the files' names, sizes and times of writing, since one of their values would read every column."""
        return self._version

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        return next(self.scan([chunk], names))

    def scan(self, chunks: Iterable[int], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        by_name = {field.name: field for field in self.fields}
        codecs = [ChunkCodec(by_name[name]) for name in names]
        batches: Iterator[pa.RecordBatch] | None = None
        position = 0
        for chunk in chunks:
            start = chunk * self.chunk_rows
            stop = min(start + self.chunk_rows, self.rows)
            segment = int(np.searchsorted(self._starts, start, "right")) - 1
            if batches is None or position < self._starts[segment]:
                batches = self._batches_from(segment, codecs)
                position = int(self._starts[segment])
                batch = None
            pieces = []
            while position < stop:
                batch = batch or next(batches)
                piece = batch[: stop - position]
                batch = batch[len(piece) :]
                if position + len(piece) > start:
                    pieces.append(piece[max(0, start - position) :])
                position += len(piece)
            yield joined(pieces)

    def _batches_from(self, first: int, codecs: list[ChunkCodec]) -> Iterator[pa.RecordBatch]:
        fields = [codec.field for codec in codecs]
        for segment in range(first, len(self._starts) - 1):
            left = self._starts[segment + 1] - self._starts[segment]
            try:
                for arrays in self._arrays(segment, fields):
                    if (left := left - len(arrays[0])) < 0:
                        break
                    conformed = [codec.conform(array) for codec, array in zip(codecs, arrays, strict=True)]
                    yield pa.record_batch(conformed, names=[field.name for field in fields])
            except pa.ArrowInvalid as error:
                raise InputError(f"The table changed while it was being read: {error}") from None
            if left:
                raise InputError("The table changed while it was being read. Run the job again.")

    def cuts(self, length: int) -> np.ndarray:
        """The first chunk that starts in a segment, since an earlier one would read all of the segment before."""
        possible = np.unique(-(-self._starts[:-1] // self.chunk_rows))
        return possible[np.unique(possible // length, return_index=True)[1]]
