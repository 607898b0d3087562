"""Files read in place. They are cut into segments, each of which can only be read from its start."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import xxhash

from ...errors import InputError
from ...rows.source import joined
from ..names import listed, simplified
from ..schema import Field, check_column_count, rows_per_chunk
from ..store.chunks import ChunkCodec
from ..table import Table
from .arrow_columns import BATCH_ROWS
from .partitions import Partitions
from .read_options import Purpose


class SegmentedTable(Table):
    """It has the chunks that its store would have."""

    def __init__(
        self,
        fields: Sequence[Field],
        segments: Sequence[tuple[int, int]],
        partitions: Partitions,
        cautions: Mapping[str, str],
        purpose: Purpose,
        version: object,
    ) -> None:
        """Each of `segments` is the number of its file, and its rows. A file's own column hides a folder's key."""
        self._keys = {each.name for each in partitions.fields} - {each.name for each in fields}
        self.fields = (*fields, *(each for each in partitions.fields if each.name in self._keys))
        check_column_count(len(self.fields), partitions.files[0].location)
        self._key_values = partitions.values
        self._file_numbers = [file for file, _ in segments]
        self._starts = np.cumsum([0, *(rows for _, rows in segments)])
        self._version = xxhash.xxh3_128_hexdigest(ascii(version).encode())
        self.rows = int(self._starts[-1])
        self.chunk_rows = rows_per_chunk(sum(field.row_bytes for field in self.fields))
        self.locations = [each.location for each in partitions.files]
        self.where = partitions.where
        self.reading = purpose.reading
        self.cautions = dict(cautions)
        if partitions.blank:
            self._caution(
                f"Skipped for having no bytes, though they may be cut short: {listed(partitions.blank)}."
            )
        if (note := purpose.conversions.mismatch_note) and any(each.is_picked for each in partitions.files):
            self._caution(
                f"Only live rows are read, though this path once gave a Delta table's deleted rows too. {note}"
            )

    def _caution(self, text: str) -> None:
        self.cautions = {**self.cautions, "": f"{self.cautions.get('', '')} {text}".lstrip()}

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
        names = [codec.field.name for codec in codecs]
        own = {name: codec for name, codec in zip(names, codecs, strict=True) if name not in self._keys}
        for segment in range(first, len(self._starts) - 1):
            left = int(self._starts[segment + 1] - self._starts[segment])
            try:
                for rows, arrays in self._conformed(segment, left, own):
                    if (left := left - rows) < 0:
                        break
                    for key in self._keys.intersection(names):
                        arrays[key] = _repeated(self._key_values[key], self._file_numbers[segment], rows)
                    yield pa.record_batch([arrays[name] for name in names], names=names)
            except pa.ArrowInvalid as error:
                raise InputError(f"The table changed while it was being read: {error}") from None
            if left:
                raise InputError("The table changed while it was being read. Run the job again.")

    def _conformed(
        self, segment: int, rows: int, codecs: Mapping[str, ChunkCodec]
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """Keys alone need no file."""
        if not codecs:
            yield from ((size, {}) for size in batch_sizes(rows))
            return
        for arrays in self._arrays(segment, [codec.field for codec in codecs.values()]):
            pairs = zip(codecs.items(), arrays, strict=True)
            yield len(arrays[0]), {name: codec.conform(array) for (name, codec), array in pairs}

    def cuts(self, length: int) -> np.ndarray:
        """The first chunk that starts in a segment, since an earlier one would read all of the segment before."""
        possible = np.unique(-(-self._starts[:-1] // self.chunk_rows))
        return possible[np.unique(possible // length, return_index=True)[1]]


def batch_sizes(rows: int) -> Iterator[int]:
    return (min(BATCH_ROWS, rows - start) for start in range(0, rows, BATCH_ROWS))


def _repeated(values: pa.Array, place: int, rows: int) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(pa.repeat(values.indices[place], rows), values.dictionary)
    return pa.repeat(values[place], rows)


def shared_columns(
    headers: Sequence[Sequence[str]], files: Sequence[object]
) -> tuple[list[dict[str, int]], list[str], dict[str, str]]:
    """For each file, the place in it of each column that it has; every column's name; and what some files lack."""
    names: dict[str, None] = {}
    places: dict[tuple[str, ...], dict[str, int]] = {}
    for header, file in zip(map(tuple, headers), files, strict=True):
        if header in places:
            continue
        spare = Counter(simplified(name) for name in (*names, *header))
        spelling = {simplified(name): name for name in names if spare[simplified(name)] == 2}
        own = [name if name in names else spelling.get(simplified(name), name) for name in header]
        if names and names.keys().isdisjoint(own):
            raise InputError(
                f"{file} has none of the columns of {files[0]}, so they are not parts of one table."
            )
        places[header] = {name: place for place, name in enumerate(own)}
        names |= dict.fromkeys(own)
    found = [places[tuple(header)] for header in headers]
    cautions = {}
    for name in (name for name in names if any(name not in own for own in places.values())):
        lacking = [file for file, own in zip(files, found, strict=True) if name not in own]
        cautions[name] = (
            f"Column {name!r} is not in {len(lacking):,} of {len(files):,} files, such as {lacking[0]}. "
            "It counts as missing there."
        )
    return found, list(names), cautions
