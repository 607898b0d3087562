"""A table that is already in memory."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import xxhash

from ...arguments import require_eager
from ...errors import InputError
from ..names import listed
from ..schema import Field, Words
from ..store.chunks import ChunkCodec
from ..table import Table
from .typed_table import stored_type


class ArrowTable(Table):
    """A pyarrow table, a data frame (without its index) or a dictionary of columns."""

    def __init__(self, data: Any, chunk_rows: int = 1 << 16) -> None:
        if chunk_rows < 1 or chunk_rows & (chunk_rows - 1):
            raise InputError(f"chunk_rows must be a power of two, not {chunk_rows}")
        table = _without_index(data)
        names = table.column_names
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"More than one column is named {listed(repeated)}")
        stored = [_as_stored(name, table.column(name).combine_chunks()) for name in names]
        self._arrays = {field.name: array for field, array in stored}
        self.fields = tuple(field for field, _ in stored)
        self.rows = table.num_rows
        self.chunk_rows = chunk_rows

    @cached_property
    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128(repr(self.columns).encode())
        for chunk in range(self.chunks):
            batch = self.read(chunk, list(self._arrays))
            digest.update(str(batch.schema.types).encode())
            digest.update(batch.serialize())
        return digest.hexdigest()

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        arrays = [self._arrays[name].slice(chunk * self.chunk_rows, self.chunk_rows) for name in names]
        return pa.record_batch(arrays, names=list(names))


def _without_index(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    require_eager(data, "This")
    try:
        table = pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"This cannot be read as a table: {error}") from error
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return table.drop_columns([name for name in index if name in table.column_names])


def _as_stored(name: str, array: pa.Array) -> tuple[Field, pa.Array]:
    """The column as a store would keep it, so that a frame and its file give the same points."""
    dtype = pa.null() if array.null_count == len(array) else stored_type(pa.field(name, array.type))
    try:
        if pa.types.is_dictionary(array.type):
            # Arrow cannot take from the string views that Polars uses.
            array = array.dictionary.cast(dtype).take(array.indices) if dtype != pa.null() else array
        field = Words.of(array.cast(dtype)).field(name) if dtype == pa.large_string() else Field(name, dtype)
        return field, ChunkCodec(field).conform(array)
    except pa.ArrowException as error:
        raise InputError(f"Column {name!r} cannot be read unaltered: {error}") from error
