"""A table that is already in memory."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import xxhash

from ...arguments import require_eager
from ...errors import InputError
from ...execution.sending import SentOnce
from ..names import listed
from ..schema import Field, rows_per_chunk
from ..store.chunks import ChunkCodec
from ..table import Table
from .arrow_columns import (
    CATEGORY,
    INDEX,
    UNREAD,
    WORDS,
    Draft,
    converted,
    flat_arrays,
    flat_schema,
    mark_of,
    marked,
    stored_type,
)
from .read_options import ANY_PURPOSE, Purpose

_FAULTS = pa.ArrowException, TypeError, ValueError, OverflowError


class ArrowTable(Table, SentOnce):
    """A pyarrow table, a data frame (without its index) or a dictionary of columns."""

    def __init__(
        self,
        data: Any,
        chunk_rows: int | None = None,
        *,
        categories: Collection[str] = (),
        purpose: Purpose = ANY_PURPOSE,
    ) -> None:
        """`categories` names more columns than those whose type says so."""
        if chunk_rows is not None and (chunk_rows < 1 or chunk_rows & (chunk_rows - 1)):
            raise InputError(f"chunk_rows must be a power of two, not {chunk_rows}")
        table = as_arrow(data)
        arrays = (leaf for each in table.columns for leaf in flat_arrays(each.combine_chunks()))
        stored = [
            _as_stored(marked(column, CATEGORY) if column.name in categories else column, array, purpose)
            for column, array in zip(flat_schema(table.schema), arrays, strict=True)
            if not mark_of(column, INDEX)
        ]
        names = [field.name for field, _ in stored]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(f"More than one column is named {listed(repeated)}")
        self._arrays = {field.name: array for field, array in stored}
        self.fields = tuple(field for field, _ in stored)
        self.rows = table.num_rows
        # A frame has the chunks that its file would have, so that both give the same answers.
        self.chunk_rows = chunk_rows or rows_per_chunk(sum(field.row_bytes for field in self.fields) or 1)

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


def as_arrow(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    require_eager(data, "This")
    if isinstance(getattr(data, "rows", None), pa.Table):
        raise InputError(f"This is a {type(data).__name__}, not a table: give its `.rows`")
    try:
        return pa.table(data)
    except _FAULTS as error:
        failure = InputError(f"This cannot be read as a table: {error}")
    # One column of Python objects is no reason to refuse the others.
    try:
        names = list(data if isinstance(data, dict) else data.columns)
        columns, arrays = zip(*(_column(str(name), data[name]) for name in names), strict=True)
        return pa.table(list(arrays), schema=pa.schema(columns))
    except (AttributeError, *_FAULTS):
        raise failure from None


def _column(name: str, values: Any) -> tuple[pa.Field, pa.Array]:
    if getattr(values, "ndim", 1) > 1 and hasattr(values, "columns"):
        raise ValueError("the name is repeated")
    try:
        array = pa.table({name: list(values) if getattr(values, "ndim", 1) == 2 else values})[0]
    except _FAULTS:
        return marked(pa.field(name, pa.null()), UNREAD, "Python objects of several kinds"), pa.nulls(
            len(values)
        )
    return pa.field(name, array.type), array


def _as_stored(column: pa.Field, array: pa.Array, purpose: Purpose) -> tuple[Field, pa.Array]:
    """The column as a store would keep it, so that a frame and its file give the same points."""
    how = purpose.conversions.of(column.name)
    arrow = pa.null() if array.null_count == len(array) else stored_type(array.type, how)
    draft = Draft.of(purpose.named(column.name), arrow, column)
    field = draft.settled_by(array, how) if draft.needs_survey else draft.field
    try:
        return field, ChunkCodec(field).conform(
            converted(array, WORDS if field.is_words else field.type, how)
        )
    except pa.ArrowException as error:
        raise InputError(f"Column {column.name!r} cannot be read unaltered: {error}") from error
