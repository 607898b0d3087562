"""One file of JSON Lines. Opening it reads every row, since a late one may widen a type or add a column."""

import codecs
import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import lru_cache

import pyarrow as pa
import pyarrow.json

from ...errors import InputError
from ...execution.executor import stop_if_abandoned
from ...files.compression import decompressed, is_compressed
from ...files.location import Location
from ...files.versions import write_stamp
from .arrow_columns import flat_arrays, flat_schema
from .csv_evidence import Evidence, examine_times, iso_times
from .csv_types import time_type
from .typed_file import TypedFile, chosen

BLOCK_BYTES = 2**22
_LONGEST_LINE = 2**24


class JsonFile(TypedFile):
    """Its segments are blocks of whole lines; a compressed file is one segment."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._schema = pa.schema([])
        self._starts: list[int] = []
        times: dict[str, Evidence | None] = {}
        start = 0
        for block in self._blocks(0):
            table = self._parsed(block)
            self._schema = self._widened(table.schema)
            for batch in table.to_batches():
                _note_times(batch, times)
            if not (self._starts and is_compressed(location)):
                self._starts.append(start)
                self.segment_rows.append(0)
            self.segment_rows[-1] += len(table)
            start += len(block)
        self.columns = [
            column.with_type(time_type(found))
            if (found := times.get(column.name)) and found.time_types
            else column
            for column in flat_schema(self._schema)
        ]

    def _blocks(self, start: int) -> Generator[bytes, None, None]:
        with self.reading() as file:
            file.seek(start)
            lines = io.BufferedReader(decompressed(self.location, file))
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
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema),
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Cannot read {self.location} as JSON Lines, with one object a line and one type a key: {error}"
            ) from None
        # Arrow takes some strings for times, and drops their zone.
        as_written = pa.schema(_without_times(pa.struct(table.schema)))
        return table if as_written == table.schema else self._parsed(block, as_written)

    def _widened(self, schema: pa.Schema) -> pa.Schema:
        try:
            return pa.unify_schemas([self._schema, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"In {self.location}, a key's values have two types: {error}") from None

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        wanted = [self.columns[column].type for column in columns]
        with closing(self._blocks(self._starts[segment])) as blocks:
            for block in blocks if is_compressed(self.location) else [next(blocks)]:
                for batch in self._parsed(block, self._schema).to_batches():
                    for arrays in chosen(batch, columns):
                        pairs = zip(arrays, wanted, strict=True)
                        yield [
                            array if array.type == arrow else iso_times(array, arrow)
                            for array, arrow in pairs
                        ]


def _without_times(arrow: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow):
        return pa.struct([each.with_type(_without_times(each.type)) for each in arrow])
    if pa.types.is_list(arrow):
        return pa.list_(_without_times(arrow.value_type))
    return pa.string() if pa.types.is_timestamp(arrow) else arrow


def _note_times(batch: pa.RecordBatch, times: dict[str, Evidence | None]) -> None:
    """A column's entry is None once it has held a string that is no time."""
    arrays = (leaf for each in batch.columns for leaf in flat_arrays(each))
    for column, array in zip(flat_schema(batch.schema), arrays, strict=True):
        if array.type == pa.string() and (seen := times.get(column.name, Evidence())):
            found = examine_times(array, with_levels=False)
            times[column.name] = found and seen + found


def open_json(location: Location) -> JsonFile:
    """A job asks for its names, its size and its rows, and one read answers all three."""
    return _opened(location, write_stamp(location))


@lru_cache(maxsize=2)
def _opened(location: Location, stamp: str) -> JsonFile:
    return JsonFile(location)
