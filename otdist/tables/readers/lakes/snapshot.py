"""What a log says of one version of its table, in terms that Delta and Iceberg share."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ....errors import InputError
from ....files.location import Location
from ..arrow_columns import storage_type

Keys = dict[str, Any]
"""A file's partition values, by column."""


class DeclaredColumn(NamedTuple):
    """A column of the log's schema, with structs flattened, and how to find it in a file."""

    field: pa.Field
    id: int | None
    """Its field id, if files are matched by those."""
    stored_names: tuple[tuple[str, ...], ...]
    """The paths that it may have in a file, where ids do not decide."""


@dataclass(frozen=True)
class DeletedRows:
    """Rows of one file that the log has deleted, as a compressed bitmap, since tasks carry it."""

    bitmap: bytes = b""

    @classmethod
    def at(cls, positions: np.ndarray) -> "DeletedRows":
        if not len(positions):
            return cls()
        is_deleted = np.zeros(positions.max() + 1, bool)
        is_deleted[positions] = True
        return cls(zlib.compress(np.packbits(is_deleted).tobytes(), 1))

    def among(self, start: int, stop: int) -> np.ndarray:
        """For each of these rows, whether it is deleted."""
        bits = np.frombuffer(zlib.decompress(self.bitmap), np.uint8)[start // 8 : stop // 8 + 1]
        bits = np.pad(bits, (0, stop // 8 + 1 - start // 8 - len(bits)))
        return np.unpackbits(bits).view(bool)[start % 8 :][: stop - start]

    def __bool__(self) -> bool:
        return bool(self.bitmap)


@dataclass(frozen=True, eq=False)
class LiveFile:
    """A data file of the version. Such files are never written again, so the log's word on them is enough."""

    location: Location
    size: int
    rows: int | None
    """With those that are deleted."""
    written: int | None
    columns: tuple[DeclaredColumn, ...]
    keys: Keys
    deleted: DeletedRows
    constants: Mapping[str, pa.Scalar | None] = field(default_factory=dict)
    """The value of a column that the file lacks, if that is not null. None if the log leaves it unknown."""

    @property
    def stamp(self) -> str:
        """A text that changes when the file's live rows do."""
        return repr([self.size, self.written, xxhash.xxh3_64_hexdigest(self.deleted.bitmap)])

    @property
    def schema_stamp(self) -> str:
        """A text that changes when the same rows are read as other columns."""
        columns = [(each.field.name, str(each.field.type), *each[1:]) for each in self.columns]
        return xxhash.xxh3_64_hexdigest(ascii((columns, self.constants)).encode())


class Snapshot(NamedTuple):
    files: list[LiveFile]
    root: Location
    metadata: Location
    """The file or folder that says what the version holds."""
    is_plain: bool = False
    """Whether its files could be read rightly without their log's schema and deletions."""


def field_paths(fields: Iterable[pa.Field]) -> Iterator[tuple[pa.Field, ...]]:
    """For each column of `flat_schema`, the fields that lead to it from the top."""
    for each in fields:
        if pa.types.is_struct(arrow := storage_type(each.type)) and arrow.num_fields:
            yield from ((each, *below) for below in field_paths(arrow))
        else:
            yield (each,)


def flat_field(path: tuple[pa.Field, ...]) -> pa.Field:
    return pa.field(".".join(each.name for each in path), path[-1].type)


def field_id(column: pa.Field, key: bytes = b"PARQUET:field_id") -> int | None:
    return int(found) if (found := (column.metadata or {}).get(key)) else None


def location_in_log(url: str, log: Location) -> Location:
    """Of a file that the `log` names in full. Hadoop writes `file:/` and `s3a://`."""
    found = Location.of(re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//)?", "", url)))
    if found.is_local and not log.is_local:
        raise InputError(f"{log} names {found}, which is a file on its writer's own disk.")
    return found
