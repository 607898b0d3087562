"""One Parquet file of a lake's table: the log's columns, without the rows that the log has deleted."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ....errors import InputError, UnavailableError
from ....files.location import Location
from ...conversions import Conversions
from ..arrow_columns import UNREAD, WORDS, mark_of, stored_type
from ..parquet.file import ParquetFile
from ..segmented import batch_sizes
from ..typed_file import TypedFile
from .snapshot import DeclaredColumn, LiveFile, field_id, field_paths


class LakeFile(TypedFile):
    def __init__(self, location: Location, live: LiveFile, conversions: Conversions, files: int) -> None:
        self.location = location
        self.stamp = f"{live.stamp} {live.schema_stamp}"
        try:
            self._parquet = parquet = _StoredParquet(location, live, conversions, files)
        except UnavailableError as error:
            if not isinstance(error.__context__, FileNotFoundError):
                raise
            raise UnavailableError(
                f"{location} is gone, but this version of its table needs it. "
                "A vacuum or an expiry of snapshots deletes the files of old versions."
            ) from None
        self._deleted = live.deleted
        self._constants = live.constants
        self._starts = np.cumsum([0, *parquet.segment_rows]).tolist()
        if live.rows not in (None, self._starts[-1]):
            raise InputError(
                f"{location} has {self._starts[-1]:,} rows, but its table's log says {live.rows:,}. "
                "The file has been replaced or damaged."
            )
        self.segment_rows = [
            stop - start - (int(self._deleted.among(start, stop).sum()) if self._deleted else 0)
            for start, stop in pairwise(self._starts)
        ]
        self.columns = list(map(self._column, live.columns, parquet.places))

    def _column(self, declared: DeclaredColumn, place: int | None) -> pa.Field:
        """It has the log's type, to which the table converts a file that was written with a narrower one."""
        column = declared.field
        if mark_of(column, UNREAD):
            return column
        if place is None:
            if column.name in self._constants and self._constants[column.name] is None:
                raise InputError(
                    f"Column {column.name!r} is not in {self.location}, and has a default inside a struct, "
                    "which otdist does not read. Rewrite the table's files."
                )
            return column if column.name in self._constants else column.with_type(pa.null())
        stored = self._parquet.columns[place]
        kept_as = stored_type(column.type)
        if kept_as is None or kept_as == WORDS or kept_as.num_fields:
            return stored.with_name(column.name)
        return (
            stored.with_name(column.name) if stored.type == pa.null() or mark_of(stored, UNREAD) else column
        )

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        places = {at: place for at in columns if (place := self._parquet.places[at]) is not None}
        for arrays in self._live(segment, list(places.values())):
            found = dict(zip(places, arrays, strict=False))
            yield [found[at] if at in found else self._absent(at, len(arrays[0])) for at in columns]

    def _live(self, segment: int, places: list[int]) -> Iterator[list[pa.Array]]:
        if not places:
            yield from ([pa.nulls(size)] for size in batch_sizes(self.segment_rows[segment]))
            return
        if not self._deleted:
            yield from self._parquet.arrays(segment, places)
            return
        is_live = ~self._deleted.among(*self._starts[segment : segment + 2])
        for arrays in self._parquet.arrays(segment, places):
            kept, is_live = np.split(is_live, [len(arrays[0])])
            if kept.any():
                mask = pa.array(kept)
                yield arrays if kept.all() else [each.filter(mask) for each in arrays]

    def _absent(self, column: int, rows: int) -> pa.Array:
        value = self._constants.get(self.columns[column].name)
        return pa.nulls(rows) if value is None else pa.repeat(value, rows)


class _StoredParquet(ParquetFile):
    """The file as it was written."""

    places: list[int | None]
    """For each of the log's columns, its place in the file."""

    def __init__(self, location: Location, live: LiveFile, conversions: Conversions, files: int) -> None:
        self._declared = live.columns
        super().__init__(location, conversions, files, (live.stamp, live.size))

    def _note_schema(self, stored: pa.Schema) -> None:
        paths = list(field_paths(stored))
        ids = {id: at for at, path in enumerate(paths) if (id := field_id(path[-1])) is not None}
        names = {tuple(each.name for each in path): at for at, path in enumerate(paths)}
        lower = {tuple(map(str.lower, path)): at for path, at in names.items()}
        if self._declared and not (ids or any(each.stored_names for each in self._declared)):
            raise InputError(
                f"{self.location} has no field ids, and its table does not map its columns by name."
            )

        def place_of(column: DeclaredColumn) -> int | None:
            if ids and column.id is not None:
                return ids.get(column.id)
            found = (names.get(path, lower.get(tuple(map(str.lower, path)))) for path in column.stored_names)
            return next((at for at in found if at is not None), None)

        self.places = list(map(place_of, self._declared))
