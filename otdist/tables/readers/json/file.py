"""JSON Lines, or an array of records. Opening it reads every row, since a late one may widen a type or add a column."""

import codecs
import copy
import io
import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ....errors import InputError
from ....execution.executor import stop_if_abandoned
from ....files.compression import decompressed, is_compressed
from ....files.location import Location
from ....files.versions import write_stamp
from ...schema import Field
from ..arrow_columns import flat_arrays, flat_schema
from ..csv.cell_statistics import MISSING, CellStatistics, examine, examine_times, with_nulls
from ..csv.file import trimmed
from ..csv.types import Reading, convert, time_type
from ..read_options import ReadOptions
from ..typed_file import TypedFile, chosen
from .arrays import record_lines, starts_array

BLOCK_BYTES = 2**22
_LONGEST_LINE = 2**24
_STRINGS_EXAMINED = 256
_HEAD_BYTES = 2**12
# Python writes these, which JSON lacks.
_NOT_FINITE = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


class JsonFile(TypedFile):
    """Its segments are blocks of whole lines; a compressed file or an array is one segment."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._schema = pa.schema([])
        self._starts: list[int] = []
        self.mixed: set[str] = set()
        """The columns that have strings as well as bare values."""
        self.quoted: set[str] = set()
        """The columns in which some strings look like numbers, booleans or dates."""
        times: dict[str, CellStatistics | None] = {}
        with self.reading() as file:
            self._is_array = starts_array(decompressed(location, file).read(_HEAD_BYTES))
        self._is_one_segment = self._is_array or is_compressed(location)
        start = 0
        for block in self._blocks(0):
            table = self._parsed(block)
            self._widen(table.schema)
            for batch in table.to_batches():
                self._note_strings(batch, times)
            if not (self._starts and self._is_one_segment):
                self._starts.append(start)
                self.segment_rows.append(0)
            self.segment_rows[-1] += len(table)
            start += len(block)
        self._refuse_one_object()
        self._markers: Sequence[str] = ()
        self._readings = {
            place: Reading(Field(column.name, time_type(found)))
            for place, column in enumerate(flat_schema(self._schema))
            if (found := times.get(column.name))
            and found.time_types
            and column.name not in self.mixed
            and not found.counts.get("spaced offset")
        }
        self.quoted |= self.mixed
        self.columns = self._typed_columns()

    def _refuse_one_object(self) -> None:
        """Many programs wrap a table in one object, which would pass for a table of one row."""
        if self._is_array or sum(self.segment_rows) != 1:
            return
        types = self._schema.types
        are_numbered = all(
            each.num_fields and all(key.name.isdigit() for key in _members(each)) for each in types
        )
        is_whole_file = ".json" in PurePath(self.location.path.lower()).suffixes
        are_lists = all(pa.types.is_list(each) and not each.value_type.num_fields for each in types)
        if types and (are_numbered or (is_whole_file and are_lists)):
            raise InputError(
                f"{self.location} is one JSON object of columns. Write a record for each row, as pandas' "
                "to_json(orient='records') does."
            )
        lists = [
            each.name
            for each in self._schema
            if pa.types.is_list(each.type) and each.type.value_type.num_fields
        ]
        if lists and is_whole_file:
            raise InputError(
                f"{self.location} is one JSON object, with its rows under {lists[0]!r}. Save that array alone."
            )

    def read_as(self, readings: Mapping[int, Reading], markers: Sequence[str]) -> "JsonFile":
        """A copy that reads the columns at these places so, with `markers` missing unless they are words."""
        other = copy.copy(self)
        other._readings = self._readings | {
            place: each for place, each in readings.items() if not self.columns[place].type.num_fields
        }
        other._markers = markers
        other.columns = other._typed_columns()
        return other

    def _typed_columns(self) -> list[pa.Field]:
        columns = flat_schema(self._schema)
        for place, reading in self._readings.items():
            columns[place] = columns[place].with_type(
                reading.field.type if _is_typed(reading) else pa.string()
            )
        return columns

    def _note_strings(self, batch: pa.RecordBatch, times: dict[str, CellStatistics | None]) -> None:
        """A column's entry in `times` is None once it has held a string that is no time."""
        arrays = (leaf for each in batch.columns for leaf in flat_arrays(each))
        for column, array in zip(flat_schema(batch.schema), arrays, strict=True):
            if array.type != pa.string():
                continue
            if column.name not in self.quoted and _may_be_values(array):
                self.quoted.add(column.name)
            if seen := times.get(column.name, CellStatistics()):
                found = examine_times(array, with_levels=False)
                times[column.name] = found and seen + found

    def _blocks(self, start: int) -> Generator[bytes, None, None]:
        with self.reading() as file:
            file.seek(start)
            lines = io.BufferedReader(decompressed(self.location, file))
            if self._is_array:
                yield from record_lines(lines, self.location, BLOCK_BYTES, _LONGEST_LINE)
                return
            while block := lines.read(BLOCK_BYTES):
                stop_if_abandoned()
                if len(rest := lines.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                    raise InputError(
                        f"{self.location} has a line over the limit of 16 MiB, so it is not JSON Lines."
                    )
                yield block + rest

    def _parsed(self, block: bytes, schema: pa.Schema | None = None) -> pa.Table:
        if not (block := block.removeprefix(codecs.BOM_UTF8)).strip():
            return pa.table({})
        try:
            try:
                return _read(block, schema)
            except pa.ArrowInvalid:
                if (quoted := _evenly_quoted(block, schema or pa.schema([]), self.mixed)) is None:
                    raise
                return _read(quoted, schema)
        except pa.ArrowInvalid as error:
            raise InputError(f"Cannot read {self.location} as JSON Lines: {_cause(block, error)}") from None

    def _widen(self, schema: pa.Schema) -> None:
        both = self._schema, schema
        strings = {each.name for own in both for each in flat_schema(own) if each.type == pa.string()}
        self.mixed |= {
            each.name
            for own in both
            for each in flat_schema(own)
            if each.name in strings and _is_bare(each.type)
        }
        try:
            self._schema = pa.unify_schemas(
                [pa.schema(_with_strings(pa.struct(own), strings)) for own in both],
                promote_options="permissive",
            )
        except pa.ArrowException as error:
            raise InputError(f"In {self.location}, a key's values have two types: {error}") from None

    def as_written(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with closing(self._blocks(self._starts[segment])) as blocks:
            for block in blocks if self._is_one_segment else [next(blocks)]:
                for batch in self._parsed(block, self._schema).to_batches():
                    yield from chosen(batch, columns)

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        for arrays in self.as_written(segment, columns):
            yield list(map(self._converted, arrays, columns))

    def _converted(self, array: pa.Array, column: int) -> pa.Array:
        if (reading := self._readings.get(column)) is None:
            return array
        return (
            convert(as_cells(array, self._markers), reading)
            if _is_typed(reading)
            else array.cast(pa.string())
        )


def _members(arrow: pa.DataType) -> list[pa.Field]:
    return [arrow.field(at) for at in range(arrow.num_fields)]


def _cause(block: bytes, error: pa.ArrowInvalid) -> str:
    """Arrow says well which key changes its type, but not what is wrong with a line."""
    for line in filter(bytes.strip, block.splitlines()) if "changed from" not in str(error) else ():
        shown = repr(line[:60].decode(errors="replace"))
        try:
            if not isinstance(json.loads(line), dict):
                return f"each line must be an object, unlike {shown}"
        except (ValueError, RecursionError) as fault:
            return (
                f"each line must be one whole object, unlike {shown} ({getattr(fault, 'msg', 'not UTF-8')})"
            )
    return f"each key must keep one type ({error})" if "changed from" in str(error) else str(error)


def as_cells(array: pa.Array, markers: Sequence[str]) -> pa.Array:
    """As CSV's reader would hand them on."""
    return with_nulls(trimmed(array.cast(pa.string())), markers or [""])


def _is_typed(reading: Reading) -> bool:
    return reading.field.kind in ("number", "time", "empty")


def _is_bare(arrow: pa.DataType) -> bool:
    return arrow in (pa.int64(), pa.float64(), pa.bool_())


def _may_be_values(strings: pa.Array) -> bool:
    """A look at the first few spares columns of words a pass."""
    if pc.max(pc.binary_length(strings)).as_py() == 0:
        return True
    cells = as_cells(strings, ["", *MISSING]).drop_null()[:_STRINGS_EXAMINED]
    if not pc.match_substring_regex(cells, r"(?i)\d|^(true|false|[+-]?inf)").true_count:
        return False
    found = examine(cells, ReadOptions(), with_levels=False)
    return bool(found.notations) or any(map(found.counts.get, ("number", "dressed", "boolean", "time")))


def _read(block: bytes, schema: pa.Schema | None) -> pa.Table:
    table = pyarrow.json.read_json(
        pa.BufferReader(block),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )
    # Arrow takes some strings for times, and drops their zone.
    as_written = pa.schema(_without_times(pa.struct(table.schema)))
    return table if as_written == table.schema else _read(block, as_written)


def _evenly_quoted(block: bytes, schema: pa.Schema, mixed: set[str]) -> bytes | None:
    """With quotes round the bare values of each key that has strings too, since Arrow refuses a mixture.

    Those keys are added to `mixed`. None if the lines are not objects.
    """
    try:
        rows = [
            json.loads(line, parse_constant=_NOT_FINITE.get) for line in block.splitlines() if line.strip()
        ]
        cells = [cell for row in rows for cell in _scalars(row)]
    except (ValueError, AttributeError, RecursionError):
        return None
    strings = {each.name for each in flat_schema(schema) if each.type == pa.string()}
    strings |= {name for name, owner, key in cells if isinstance(owner[key], str)}
    for name, owner, key in cells:
        if name in strings and isinstance(value := owner[key], int | float):
            owner[key] = json.dumps(value)
            mixed.add(name)
    return "\n".join(map(json.dumps, rows)).encode()


def _scalars(members: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each value's column, with the object that holds it and its key there."""
    for key, value in members.items():
        if isinstance(value, dict):
            yield from _scalars(value, f"{prefix}{key}.")
        else:
            yield prefix + key, members, key


def _with_strings(arrow: pa.DataType, names: set[str], name: str = "") -> pa.DataType:
    if pa.types.is_struct(arrow):
        prefix = f"{name}." if name else ""
        return pa.struct(
            [each.with_type(_with_strings(each.type, names, prefix + each.name)) for each in arrow]
        )
    return pa.string() if name in names and _is_bare(arrow) else arrow


def _without_times(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow):
        return pa.struct([each.with_type(_without_times(each.type)) for each in arrow])
    if pa.types.is_list(arrow):
        return pa.list_(_without_times(arrow.value_type))
    return pa.string() if pa.types.is_timestamp(arrow) else arrow


def open_json(location: Location) -> JsonFile:
    """A job asks for its names, its size and its rows, and one read answers all three."""
    return _opened(location, write_stamp(location))


@lru_cache(maxsize=2)
def _opened(location: Location, stamp: str) -> JsonFile:
    return JsonFile(location)
