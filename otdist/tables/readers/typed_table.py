"""Inputs that carry their own types (Parquet, arrays and stores) as one table."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ...errors import InputError
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import add, run_each
from ...files.location import Location, reading
from ...files.versions import write_stamp
from ...rows.source import power_of_two_up_to
from ..names import resolve, simplified
from ..schema import Field, Words, check_column_count, distinct_names
from ..table import Table
from .inputs import Input, match_columns
from .read_options import ReadOptions
from .segmented import SegmentedTable

_BATCH_ROWS = 2**17
_BATCH_CELLS = 2**22
_BATCH_BYTES = 2**25
# A dictionary's indices take this little, so a column that takes more has too many values to read as one.
_CODED_BYTES_A_ROW = 3
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ParquetFile:
    """Its segments are row groups, or several small ones. It holds no more of its footer than their sizes."""

    def __init__(self, item: Input, word_keys: Collection[str]) -> None:
        self.location = item.location
        with reading(self.location, pa.ArrowException, OSError):
            self.stamp = write_stamp(self.location)
            footer = _footer(self.location, self.stamp)
            stored = footer.schema.to_arrow_schema()
        self._stored_names = stored.names
        self._places = [at for at, name in enumerate(stored.names) if not _PANDAS_INDEX.fullmatch(name)]
        self._constants = {
            key: pa.scalar(value, pa.string()).cast(pa.string() if key in word_keys else pa.int64())
            for key, value in item.partition.items()
            if key not in stored.names
        }
        added = ((key, value.type) for key, value in self._constants.items())
        self.schema = pa.schema([*map(stored.field, self._places), *added])
        self._groups: list[list[int]] = []
        self.segment_rows: list[int] = []
        for group in range(footer.num_row_groups):
            if not self._groups or self.segment_rows[-1] >= _BATCH_ROWS // 2:
                self._groups.append([])
                self.segment_rows.append(0)
            self._groups[-1].append(group)
            self.segment_rows[-1] += footer.row_group(group).num_rows

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The columns at these places in `schema`."""
        import pyarrow.parquet as pq

        stored = [self._places[column] for column in columns if column < len(self._places)]
        constants = [*[None] * len(self._places), *self._constants.values()]
        # Arrow takes columns by name, and gives all that have it.
        names = list(dict.fromkeys(self._stored_names[place] for place in stored))
        order = {name: rank for rank, name in enumerate(names)}
        present = (at for at, name in enumerate(self._stored_names) if name in order)
        given = {
            at: rank for rank, at in enumerate(sorted(present, key=lambda at: order[self._stored_names[at]]))
        }
        with reading(self.location, pa.ArrowException, OSError), _open(self.location) as file:
            if write_stamp(self.location) != self.stamp:
                raise InputError(f"{self.location} changed while it was being read. Run the job again.")
            footer = _footer(self.location, self.stamp)
            groups = list(map(footer.row_group, self._groups[segment]))
            group = max(groups, key=lambda each: each.num_rows)
            row_bytes = {
                at: group.column(at).total_uncompressed_size / max(1, group.num_rows) for at in given
            }
            most = min(_BATCH_CELLS // max(1, len(given)), _BATCH_BYTES // (1 + int(sum(row_bytes.values()))))
            # Unbuffered, Arrow holds a whole row group, which may be the whole file.
            parquet = pq.ParquetFile(
                file,
                metadata=footer,
                read_dictionary=[
                    at
                    for at, size in row_bytes.items()
                    if size < _CODED_BYTES_A_ROW and not _has_deltas(groups, at)
                ],
                buffer_size=2**16,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            size = min(_BATCH_ROWS, power_of_two_up_to(most))
            for batch in parquet.iter_batches(size, self._groups[segment], names, use_threads=False):
                yield [
                    batch.column(given[self._places[column]])
                    if constants[column] is None
                    else pa.repeat(constants[column], len(batch))
                    for column in columns
                ]


def _has_deltas(groups: Sequence[Any], column: int) -> bool:
    """Arrow cannot read those encodings as a dictionary."""
    return any("DELTA" in encoding for group in groups for encoding in group.column(column).encodings)


def _open(location: Location) -> Any:
    """Arrow reads its own files without holding the GIL."""
    return pa.OSFile(location.path) if location.is_local else location.fs.open(location.path)


@lru_cache(maxsize=8)
def _footer(location: Location, stamp: str) -> Any:
    import pyarrow.parquet as pq

    with _open(location) as file:
        return pq.read_metadata(file)


class _StoredFile:
    """A store or an array among the inputs. Its segments are its chunks."""

    stamp = ""

    def __init__(self, location: Location, table: Table) -> None:
        self.location = location
        self._table = table
        self.schema = pa.schema(table.types.items())
        starts = [*range(0, table.rows, table.chunk_rows), table.rows]
        self.segment_rows = [stop - start for start, stop in pairwise(starts)]

    def arrays(self, segment: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        yield self._table.read(segment, [self.schema.names[column] for column in columns]).columns


TypedFile = ParquetFile | _StoredFile


def typed_files(inputs: Sequence[Input], executor: Executor) -> list[TypedFile]:
    values = [pair for item in inputs for pair in item.partition.items() if pair[1] is not None]
    words = {key for key, value in values if not re.fullmatch(r"0|-?[1-9]\d{0,17}", value or "")}
    open_one = partial(_typed_file, words)
    if len(inputs) == 1:
        return [open_one(inputs[0])]
    return run_each(executor, "opening files", open_one, inputs, 64, resumable=False)


def _typed_file(word_keys: set[str], item: Input) -> TypedFile:
    return _StoredFile(item.location, item.table) if item.table else ParquetFile(item, word_keys)


class TypedTable(SegmentedTable):
    """Opening it reads the columns of strings, to tell categories from text."""

    def __init__(
        self,
        inputs: Sequence[Input],
        options: ReadOptions,
        executor: Executor,
        used: Collection[str] | None = None,
    ) -> None:
        """If only some columns will be `used`, the other strings are left unread, and count as text."""
        self._files = typed_files(inputs, executor)
        self._markers = options.na
        first = self._files[0]
        check_column_count(len(first.schema), first.location)
        names = distinct_names(first.schema.names)
        self._places = [self._places_in(file, names) for file in self._files]
        forced = {resolve(name, names, "`text`") for name in options.text}
        self._types = {
            name: pa.large_string() if name in forced else self._common_type(name) for name in names
        }
        self._segments = [
            (number, segment)
            for number, file in enumerate(self._files)
            for segment, rows in enumerate(file.segment_rows)
            if rows
        ]
        if not self._segments:
            raise InputError(f"{first.location} has no rows.")
        fields = {name: Field(name, arrow) for name, arrow in self._types.items()}
        wanted = set(map(simplified, names if used is None else used))
        if strings := [
            each for each in fields.values() if each.kind == "text" and simplified(each.name) in wanted
        ]:
            segments = range(len(self._segments))
            found = run_each(
                executor, "listing levels", partial(self._words, strings), segments, 8, merge=add
            )
            fields |= {each.name: words.field(each.name) for each, words in zip(strings, found, strict=True)}
        rows = [self._files[number].segment_rows[segment] for number, segment in self._segments]
        stamps = [(str(file.location), file.stamp) for file in self._files]
        super().__init__(
            list(fields.values()), rows, xxhash.xxh3_128_hexdigest(ascii((options, stamps)).encode())
        )

    def _places_in(self, file: TypedFile, names: Sequence[str]) -> dict[str, int]:
        own = {name: place for place, name in enumerate(distinct_names(file.schema.names))}
        matched = match_columns(names, self._files[0].location, list(own), file.location)
        return {name: own[spelling] for name, spelling in zip(names, matched, strict=True)}

    def _common_type(self, name: str) -> pa.DataType:
        common = pa.null()
        for file, places in zip(self._files, self._places, strict=True):
            own = stored_type(file.schema.field(places[name]))
            try:
                schemas = [pa.schema([(name, common)]), pa.schema([(name, own)])]
                common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except pa.ArrowException:
                raise InputError(
                    f"Column {name!r} is {own} in {file.location}, but {common} in the files before it. "
                    f"Make them agree, or read it as words with `text={name!r}`."
                ) from None
        return common

    def _words(self, fields: Sequence[Field], segment: int) -> tuple[Words, ...]:
        totals = [Words(set()) for _ in fields]
        for arrays in self._arrays(segment, fields):
            pairs = zip(totals, arrays, strict=True)
            totals = [seen + Words.of(array, with_levels=seen.levels is not None) for seen, array in pairs]
        return tuple(totals)

    def _arrays(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        number, own = self._segments[segment]
        file = self._files[number]
        for arrays in file.arrays(own, [self._places[number][field.name] for field in fields]):
            stop_if_abandoned()
            yield [
                self._convert(array, field.name, file) for array, field in zip(arrays, fields, strict=True)
            ]

    def _convert(self, array: pa.Array, name: str, file: TypedFile) -> pa.Array:
        """Strings that came with a dictionary keep it, which saves hashing every row."""
        arrow = self._types[name]
        try:
            if pa.types.is_dictionary(array.type):
                if arrow == pa.large_string() and not (self._markers or array.dictionary.null_count):
                    return pa.DictionaryArray.from_arrays(
                        array.indices, array.dictionary.cast(arrow), safe=False
                    )
                array = array.dictionary_decode()
            array = array.cast(arrow)
            if self._markers:
                array = pc.if_else(pc.is_in(array.cast(pa.string()), pa.array(self._markers)), None, array)
            return array
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"Column {name!r} of {file.location} cannot be kept unaltered: {error}"
            ) from None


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
