"""A table that is already in memory."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ..errors import InputError
from .names import listed
from .table import Column, Table
from .values import kind_of

MAX_LEVELS = 10_000


class ArrowTable(Table):
    """A pyarrow table, a data frame (without its index) or a dictionary of columns."""

    def __init__(self, data: Any, chunk_rows: int = 1 << 16) -> None:
        if chunk_rows < 1 or chunk_rows & (chunk_rows - 1):
            raise InputError(f"chunk_rows must be a power of two, not {chunk_rows}")
        table = _without_index(data)
        names = table.column_names
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"More than one column is named {listed(repeated)}")
        self._arrays = {name: _tidied(name, table.column(name).combine_chunks()) for name in names}
        self.columns = tuple(_described(name, array) for name, array in self._arrays.items())
        self.rows, self.chunk_rows = table.num_rows, chunk_rows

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
    try:
        table = pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"This cannot be read as a table: {error}") from error
    if isinstance(data, pa.Table):
        return table
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return table.drop_columns([name for name in index if name in table.column_names])


def _tidied(name: str, array: pa.Array) -> pa.Array:
    """The array in one of the types that `Column` describes."""
    if array.null_count == len(array):
        return pa.nulls(len(array))
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_decimal(array.type) or pa.types.is_float16(array.type):
        return array.cast(pa.float64())
    if kind_of(name, array.type) != "text":
        return array
    array = array.cast(pa.large_string())
    levels = array.unique().drop_null().sort()
    if len(levels) > MAX_LEVELS:
        return array
    return pa.DictionaryArray.from_arrays(pc.index_in(array, levels), levels.cast(pa.string()))


def _described(name: str, array: pa.Array) -> Column:
    kind = kind_of(name, array.type)
    return Column(name, kind, tuple(array.dictionary.to_pylist()) if kind == "category" else ())
