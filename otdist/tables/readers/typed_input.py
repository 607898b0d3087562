"""Inputs that carry their own types (Parquet, arrays, stores, generated batches) as one table."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from ... import progress
from ...errors import InputError
from ...files.location import reading
from ..names import resolve
from ..schema import Field, Words, check_column_count, distinct_names
from ..table import Table
from .inputs import Input, match_columns
from .read_options import ReadOptions

_BATCH_CELLS = 2**20
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@dataclass(frozen=True)
class Part:
    """One file's worth of batches, which can be read more than once."""

    label: str
    schema: pa.Schema
    rows: int | None
    batches: Callable[[], Iterator[pa.RecordBatch]]


def parts_of(inputs: Sequence[Input]) -> list[Part]:
    values = [pair for item in inputs for pair in item.partition.items() if pair[1] is not None]
    words = {key for key, value in values if not re.fullmatch(r"0|-?[1-9]\d{0,17}", value or "")}
    return [_table_part(item, item.table) if item.table else _parquet_part(item, words) for item in inputs]


def _table_part(item: Input, table: Table) -> Part:
    names = [column.name for column in table.columns]

    def batches() -> Iterator[pa.RecordBatch]:
        return (table.read(chunk, names) for chunk in range(table.chunks))

    return Part(str(item.location), table.read(0, names).schema, table.rows, batches)


def _parquet_part(item: Input, word_keys: set[str]) -> Part:
    import pyarrow.parquet as pq

    location = item.location
    with reading(location, pa.ArrowException, OSError), location.fs.open(location.path) as file:
        parquet = pq.ParquetFile(file)
        stored, rows = parquet.schema_arrow, parquet.metadata.num_rows
    kept = [index for index, name in enumerate(stored.names) if not _PANDAS_INDEX.fullmatch(name)]
    constants = {
        key: pa.scalar(value, pa.string()).cast(pa.string() if key in word_keys else pa.int64())
        for key, value in item.partition.items()
        if key not in stored.names
    }
    schema = pa.schema([*map(stored.field, kept), *((key, value.type) for key, value in constants.items())])

    def batches() -> Iterator[pa.RecordBatch]:
        with reading(location, pa.ArrowException, OSError), location.fs.open(location.path) as file:
            # Unbuffered, Arrow holds a whole row group, which may be the whole file.
            parquet = pq.ParquetFile(
                file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )
            for batch in parquet.iter_batches(min(2**15, _BATCH_CELLS // len(schema)), use_threads=False):
                added = [pa.repeat(value, len(batch)) for value in constants.values()]
                yield pa.RecordBatch.from_arrays([*map(batch.column, kept), *added], schema.names)

    return Part(str(location), schema, rows, batches)


class TypedInput:
    def __init__(self, parts: Sequence[Part], options: ReadOptions) -> None:
        self.parts, self.markers = parts, options.na
        check_column_count(len(parts[0].schema), parts[0].label)
        self.names = distinct_names(parts[0].schema.names)
        self.positions = [self._positions(part) for part in parts]
        forced = {resolve(name, self.names, "--text") for name in options.text}
        self.types = [
            pa.large_string() if name in forced else self._common_type(index)
            for index, name in enumerate(self.names)
        ]
        self.has_words = pa.large_string() in self.types

    def _positions(self, part: Part) -> list[int]:
        own = {name: index for index, name in enumerate(distinct_names(part.schema.names))}
        return [own[name] for name in match_columns(self.names, self.parts[0].label, list(own), part.label)]

    def _common_type(self, index: int) -> pa.DataType:
        name, common = self.names[index], pa.null()
        for part, positions in zip(self.parts, self.positions, strict=True):
            own = stored_type(part.schema.field(positions[index]))
            try:
                schemas = [pa.schema([(name, common)]), pa.schema([(name, own)])]
                common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except pa.ArrowException:
                raise InputError(
                    f"Column {name!r} is {own} in {part.label}, but {common} in the files before it. "
                    f"Make them agree, or read it as words with --text {name!r}."
                ) from None
        return common

    def survey(self) -> list[Field]:
        """The fields. Only strings need reading for that, to tell categories from text."""
        fields = [Field(name, arrow) for name, arrow in zip(self.names, self.types, strict=True)]
        if not self.has_words:
            return fields
        words = {index: Words(set()) for index, field in enumerate(fields) if field.kind == "text"}
        rows = 0
        for arrays in self._read("Checking the table"):
            rows += len(arrays[0])
            for index, seen in words.items():
                seen.add(Words.of(arrays[index], with_levels=seen.levels is not None))
        if not rows:
            raise InputError(f"{self.parts[0].label} has no rows.")
        return [
            words[index].field(field.name) if index in words else field for index, field in enumerate(fields)
        ]

    def batches(self, fields: Sequence[Field], skipped: int) -> Iterator[list[pa.Array]]:
        return islice(self._read("Writing the store"), skipped, None)

    def _read(self, stage: str) -> Iterator[list[pa.Array]]:
        with progress.stage(stage, sum(part.rows or 0 for part in self.parts) or None) as advance:
            for part, positions in zip(self.parts, self.positions, strict=True):
                for batch in part.batches():
                    yield [
                        self._convert(batch.column(own), index, part) for index, own in enumerate(positions)
                    ]
                    advance(len(batch))

    def _convert(self, array: pa.Array, index: int, part: Part) -> pa.Array:
        try:
            if pa.types.is_dictionary(array.type):
                array = array.dictionary_decode()
            array = array.cast(self.types[index])
            if self.markers:
                array = pc.if_else(pc.is_in(array.cast(pa.string()), pa.array(self.markers)), None, array)
            return array
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            name = self.names[index]
            raise InputError(f"Column {name!r} of {part.label} cannot be kept unaltered: {error}") from None


def stored_type(column: pa.Field) -> pa.DataType:
    """The type that a store keeps such a column in; all strings are `large_string` until surveyed."""
    types = pa.types
    arrow = column.type.value_type if types.is_dictionary(column.type) else column.type
    if types.is_float16(arrow):
        return pa.float32()
    if types.is_decimal(arrow):
        return pa.float64() if arrow.scale else pa.int64()
    if types.is_duration(arrow):
        return pa.int64()
    if types.is_date(arrow):
        return pa.date32()
    if any(
        is_a(arrow)
        for is_a in (types.is_integer, types.is_floating, types.is_boolean, types.is_timestamp, types.is_null)
    ):
        return arrow
    if types.is_time(arrow) or arrow in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
    ):
        return pa.large_string()
    raise InputError(
        f"Column {column.name!r} has type {arrow}. Only numbers, strings and times are read: drop it."
    )
