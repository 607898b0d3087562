"""One input whose columns carry their own types."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from threading import Lock
from typing import Any

import pyarrow as pa
from cachetools import LRUCache, cached

from ...errors import InputError
from ...files.compression import DAMAGE
from ...files.location import Location, reading
from ...files.versions import stamp_and_size, write_stamp
from ..schema import Field
from ..table import Table
from .arrow_columns import BATCH_ROWS, CATEGORY, INDEX, UNREAD, flat_arrays, flat_schema, marked

_SMALL_FILE = 2**20
_SMALL_TABLE = 2**24
_KEPT_BYTES = 3 * _SMALL_TABLE


class TypedFile(ABC):
    columns: list[pa.Field]
    """With structs flattened."""

    def __init__(self, location: Location, files: int = 1, logged: tuple[str, int] | None = None) -> None:
        """It is one of so many `files` of a table. `logged` is a stamp and a size, for a file that never changes."""
        self.location = location
        self.stamp, size = logged or stamp_and_size(location)
        self._may_change = logged is None
        self._is_fetched_whole = not location.is_local and 0 < size <= max(_SMALL_FILE, _SMALL_TABLE // files)
        self.segment_rows: list[int] = []

    @abstractmethod
    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these places, some rows at a time."""

    @contextmanager
    def reading(self) -> Iterator[Any]:
        with reading(self.location, pa.ArrowException, UnicodeError, *DAMAGE):
            if self._is_fetched_whole:
                yield pa.BufferReader(_content(self.location, self.stamp, self._may_change))
                return
            # Arrow reads its own files without holding the GIL.
            path = self.location.path
            with pa.OSFile(path) if self.location.is_local else self.location.fs.open(path) as file:
                if self._may_change:
                    _check_unchanged(self.location, self.stamp)
                yield file


def _check_unchanged(location: Location, stamp: str) -> None:
    if write_stamp(location) != stamp:
        raise InputError(f"{location} changed while it was being read. Run the job again.")


@cached(LRUCache(_KEPT_BYTES, len), lock=Lock())
def _content(location: Location, stamp: str, may_change: bool) -> bytes:
    """Each request to an object store takes about as long as a few megabytes do."""
    content = location.fs.cat_file(location.path)
    if may_change:
        _check_unchanged(location, stamp)
    return content


def chosen(batch: pa.RecordBatch, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
    arrays = [leaf for each in batch.columns for leaf in flat_arrays(each)]
    for start in range(0, len(batch), BATCH_ROWS):
        yield [arrays[column].slice(start, BATCH_ROWS) for column in columns]


class ArrowFile(TypedFile):
    """Arrow IPC, or Feather. A file's segments are its batches; a stream is one segment."""

    def __init__(self, location: Location, files: int = 1) -> None:
        super().__init__(location, files)
        with self.reading() as file:
            self._is_stream = file.read(6) != b"ARROW1"
            self.columns = flat_schema(self._reader(file).schema)
            # A batch's length is known only once it is read, so as little as possible is.
            reader = self._reader(file, options=pa.ipc.IpcReadOptions(included_fields=[0]))
            if self._is_stream:
                self.segment_rows = [sum(map(len, reader))]
            else:
                self.segment_rows = [len(reader.get_batch(at)) for at in range(reader.num_record_batches)]

    def _reader(self, file: Any, **options: Any) -> Any:
        file.seek(0)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file, **options)

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with self.reading() as file:
            reader = self._reader(file)
            for batch in reader if self._is_stream else [reader.get_batch(segment)]:
                # The format is Arrow's memory, so damage would otherwise be read out of bounds.
                batch.validate(full=True)
                yield from chosen(batch, columns)


class StoredFile(TypedFile):
    """A store or an array among the inputs. Its segments are its chunks."""

    def __init__(self, location: Location, table: Table) -> None:
        self.location = location
        self.stamp = ""
        self._table = table
        self.columns = list(map(_declared, table.fields))
        starts = [*range(0, table.rows, table.chunk_rows), table.rows]
        self.segment_rows = [stop - start for start, stop in pairwise(starts)]

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        yield self._table.read(segment, [self.columns[column].name for column in columns]).columns


def _declared(field: Field) -> pa.Field:
    column = pa.field(field.name, field.type)
    for mark, value in (
        (INDEX, "1" * field.is_index),
        (CATEGORY, "1" * bool(field.levels)),
        (UNREAD, field.unread),
    ):
        column = marked(column, mark, value)
    return column
