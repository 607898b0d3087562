"""One Parquet file, read by row groups."""

import base64
import json
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached

from ....files.location import Location
from ....rows.source import power_of_two_up_to
from ...conversions import TODAY, Conversions
from ..arrow_columns import (
    BATCH_ROWS,
    CATEGORY,
    UNREAD,
    flat_arrays,
    flat_fields,
    flat_schema,
    interval_seconds,
    marked,
    storage_type,
)
from ..typed_file import TypedFile
from .footer import check_footer, column_chunks, empty_leaves, encrypted_leaves

_BATCH_CELLS = 2**22
_BATCH_BYTES = 2**25
_BYTES_AT_ONCE = 2**26
# A dictionary's indices take this little, so a column that takes more has too many values to read as one.
_CODED_BYTES_A_ROW = 3
_LOGICAL_TYPES = {"UUID": pa.uuid(), "Interval": pa.float64()}
# A type that no table keeps.
_OPAQUE = pa.binary(1)


class ParquetFile(TypedFile):
    """Its segments are row groups, or several small ones. It holds no more of its footer than their sizes."""

    def __init__(
        self,
        location: Location,
        conversions: Conversions = TODAY,
        files: int = 1,
        logged: tuple[str, int] | None = None,
    ) -> None:
        super().__init__(location, files, logged)
        self._int96_unit = conversions.int96_unit
        with self.reading() as file:
            footer = _footer(location, self.stamp, file)
            parquet = self._reader(file, footer)
            stored = parquet.schema_arrow
            self._note_schema(stored)
            self._owners = [owner for owner, each in enumerate(stored) for _ in flat_fields(each)]
            """For each column, the file's top-level one that holds it."""
            self._leaves = np.cumsum([0, *(_leaf_count(each.type) for each in stored)]).tolist()
            self.columns = self._as_meant(flat_schema(stored), parquet)
        self.label: bytes | None = (footer.metadata or {}).get(b"otdist")
        """What otdist says of a file that it wrote."""
        groups: list[list[int]] = []
        for group in range(footer.num_row_groups):
            if not groups or self.segment_rows[-1] >= BATCH_ROWS // 2:
                groups.append([])
                self.segment_rows.append(0)
            groups[-1].append(group)
            self.segment_rows[-1] += footer.row_group(group).num_rows
        self._groups = groups

    def _note_schema(self, stored: pa.Schema) -> None:
        """For a subclass that needs the nested fields, which are not kept."""

    def _reader(self, file: Any, footer: Any, pre_buffer: bool = False, **options: Any) -> Any:
        import pyarrow.parquet as pq

        # Unbuffered, Arrow holds a whole row group, which may be the whole file.
        return pq.ParquetFile(
            file,
            metadata=footer,
            coerce_int96_timestamp_unit=self._int96_unit,
            buffer_size=2**16,
            pre_buffer=pre_buffer,
            page_checksum_verification=True,
            **options,
        )

    def _as_meant(self, columns: list[pa.Field], parquet: Any) -> list[pa.Field]:
        """With what the footer says of them, and Arrow's reader does not pass on."""
        footer = parquet.metadata
        categories, durations = _declared(footer.metadata or {})
        encrypted = encrypted_leaves(parquet)
        locked = {bisect(self._leaves, leaf) - 1 for leaf in encrypted}
        firsts = np.cumsum([0, *(_leaf_count(each.type) for each in columns)]).tolist()
        plain = [
            leaf
            for column, owner, leaf in zip(columns, self._owners, firsts, strict=False)
            if owner not in locked and not storage_type(column.type).num_fields
        ]
        # A part without values gets whatever type its writer gives to nothing.
        empty = empty_leaves(parquet, plain)
        meant = []
        for column, owner, leaf in zip(columns, self._owners, firsts, strict=False):
            if owner in locked:
                column = marked(column.with_type(_OPAQUE), UNREAD, "encrypted values")
            elif leaf in empty:
                column = column.with_type(pa.null())
            elif not storage_type(column.type).num_fields:
                arrow = _LOGICAL_TYPES.get(str(footer.schema.column(leaf).logical_type), column.type)
                is_duration = column.name in durations and arrow == pa.int64()
                column = column.with_type(pa.duration("us") if is_duration else arrow)
            meant.append(marked(column, CATEGORY) if column.name in categories else column)
        return meant

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        owners = sorted({self._owners[column] for column in columns})
        leaves = {leaf: owner for owner in owners for leaf in range(*self._leaves[owner : owner + 2])}
        given = np.flatnonzero(np.isin(self._owners, owners)).tolist()
        with self.reading() as file:
            footer = _footer(self.location, self.stamp, file)
            parquet = self._reader(file, footer)
            groups = {group: column_chunks(parquet, group, list(leaves)) for group in self._groups[segment]}
            largest = max(groups, key=lambda group: footer.row_group(group).num_rows)
            rows = max(1, footer.row_group(largest).num_rows)
            row_bytes = {
                leaf: chunk.total_uncompressed_size / rows for leaf, chunk in groups[largest].items()
            }
            row_cells = sum(chunk.num_values for chunk in groups[largest].values()) // rows
            most = min(_BATCH_CELLS // max(1, row_cells), _BATCH_BYTES // (1 + int(sum(row_bytes.values()))))
            coded = [
                leaf
                for leaf, size in row_bytes.items()
                if size < _CODED_BYTES_A_ROW and _can_be_coded(footer, groups.values(), leaf)
            ]
            # An object store is asked for whole columns at once, unless they are too large to hold.
            stored = sum(chunk.total_compressed_size for group in groups.values() for chunk in group.values())
            at_once = not self.location.is_local and stored <= _BYTES_AT_ONCE
            parquet = (
                self._reader(file, footer, at_once, read_dictionary=coded) if coded or at_once else parquet
            )
            size = min(BATCH_ROWS, power_of_two_up_to(most))
            # By number, since names may repeat.
            for batch in parquet.reader.iter_batches(
                size, self._groups[segment], list(leaves), use_threads=False
            ):
                arrays = dict(zip(given, (leaf for each in batch for leaf in flat_arrays(each)), strict=True))
                yield [_reinterpreted(arrays[column], self.columns[column].type) for column in columns]


def _leaf_count(arrow: pa.DataType) -> int:
    arrow = storage_type(arrow)
    return sum(_leaf_count(arrow.field(at).type) for at in range(arrow.num_fields)) or 1


def _can_be_coded(footer: Any, groups: Iterable[dict[int, Any]], leaf: int) -> bool:
    """Arrow cannot read a nested column, or one with deltas, as a dictionary."""
    column = footer.schema.column(leaf)
    encodings = (encoding for group in groups for encoding in group[leaf].encodings)
    return column.path == column.name and not any("DELTA" in encoding for encoding in encodings)


def _declared(metadata: dict[bytes, bytes]) -> tuple[set[str], set[str]]:
    """The columns that their writer calls categories, and those that Spark calls durations."""
    categories: set[str] = set()
    durations: set[str] = set()
    with suppress(KeyError, TypeError, ValueError, OSError):
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
        categories |= {each.name for each in flat_schema(written) if pa.types.is_dictionary(each.type)}
    with suppress(KeyError, TypeError, ValueError):
        columns = json.loads(metadata[b"pandas"])["columns"]
        categories |= {each["field_name"] for each in columns if each["pandas_type"] == "categorical"}
    with suppress(KeyError, TypeError, ValueError):
        columns = json.loads(metadata[b"org.apache.spark.sql.parquet.row.metadata"])["fields"]
        durations |= {each["name"] for each in columns if str(each["type"]).startswith("interval")}
    return categories, durations


def _reinterpreted(array: pa.Array, arrow: pa.DataType) -> pa.Array:
    if arrow == pa.uuid() != array.type:
        return pa.ExtensionArray.from_storage(arrow, array)
    if array.type == pa.binary(12) and arrow == pa.float64():
        parts = np.frombuffer(array.buffers()[1], "<i4", 3 * len(array), 12 * array.offset).reshape(-1, 3)
        return interval_seconds(parts[:, 0], parts[:, 1], parts[:, 2].view("<u4") / 1e3, array)
    return array.cast(arrow) if pa.types.is_duration(arrow) else array


@cached(LRUCache(8), lambda location, stamp, file: (location, stamp), Lock())
def _footer(location: Location, stamp: str, file: Any) -> Any:
    import pyarrow.parquet as pq

    footer = pq.read_metadata(file)
    check_footer(footer)
    return footer
