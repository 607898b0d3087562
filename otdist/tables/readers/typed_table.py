"""Inputs that carry their own types (Parquet, Arrow, JSON Lines, arrays and stores) as one table."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import add, run_each
from ..conversions import TODAY, Conversions
from ..names import resolve
from ..schema import Field, distinct_names
from .arrow_columns import WORDS, Draft, Seen, converted, stored_type
from .csv.header import NoRowsError
from .inputs import Input
from .json.file import open_json
from .json.quoted import with_quoted_values
from .lakes.file import LakeFile
from .parquet.file import ParquetFile
from .partitions import Partitions
from .read_options import Purpose, ReadOptions
from .segmented import SegmentedTable, batch_sizes, shared_columns
from .typed_file import ArrowFile, StoredFile, TypedFile

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_FILES_A_TASK = 16
_CONVERSION = pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError


def typed_files(
    inputs: Sequence[Input], executor: Executor, conversions: Conversions = TODAY
) -> list[TypedFile]:
    if len(inputs) == 1:
        return [_typed_file(conversions, 1, inputs[0])]
    batches = [inputs[start : start + _FILES_A_TASK] for start in range(0, len(inputs), _FILES_A_TASK)]
    open_some = partial(_open_some, partial(_typed_file, conversions, len(inputs)))
    return run_each(executor, "opening files", open_some, batches, 4, merge=add, resumable=False)


def _open_some(open_one: Callable[[Input], TypedFile], inputs: Sequence[Input]) -> list[TypedFile]:
    if inputs[0].location.is_local:
        return list(map(open_one, inputs))
    # These threads only wait for their answers.
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(open_one, inputs))


def _typed_file(conversions: Conversions, files: int, item: Input) -> TypedFile:
    if item.table:
        return StoredFile(item.location, item.table)
    if item.live:
        return LakeFile(item.location, item.live, conversions, files)
    if item.format == "parquet":
        return ParquetFile(item.location, conversions, files)
    return ArrowFile(item.location, files) if item.format == "arrow" else open_json(item.location)


def header_of(file: TypedFile, purpose: Purpose) -> dict[str, int]:
    """Each column's place in the file."""
    places = [at for at, each in enumerate(file.columns) if not _PANDAS_INDEX.fullmatch(each.name)]
    return dict(
        zip(distinct_names([purpose.named(file.columns[at].name) for at in places]), places, strict=True)
    )


class TypedTable(SegmentedTable):
    """Opening it reads the columns whose kind depends on their values: strings, lists and categories."""

    def __init__(
        self, partitions: Partitions, options: ReadOptions, purpose: Purpose, executor: Executor
    ) -> None:
        self._markers = options.na
        self._purpose = purpose
        files = typed_files(partitions.files, executor, purpose.conversions)
        if not (numbers := [number for number, file in enumerate(files) if any(file.segment_rows)]):
            raise NoRowsError(f"{files[0].location} has no rows.")
        self._files = [files[number] for number in numbers]
        headers = [header_of(file, purpose) for file in self._files]
        places, names, cautions = shared_columns(
            [*map(list, headers)], [file.location for file in self._files]
        )
        self._places = [
            {name: stored[place] for name, place in own.items()}
            for own, stored in zip(places, (list(header.values()) for header in headers), strict=True)
        ]
        known = [*names, *(each.name for each in partitions.fields)]
        forced = {resolve(name, known, "`text`") for name in options.text}
        self._files, doubts = with_quoted_values(self._files, self._places, options, purpose, executor)
        self._segments = [
            (number, segment)
            for number, file in enumerate(self._files)
            for segment, rows in enumerate(file.segment_rows)
            if rows
        ]
        super().__init__(
            self._surveyed([self._draft(name, name in forced) for name in names], executor),
            [(numbers[file], self._files[file].segment_rows[segment]) for file, segment in self._segments],
            partitions,
            cautions | doubts,
            purpose,
            (options, [(str(file.location), file.stamp) for file in self._files]),
        )

    def _draft(self, name: str, is_forced: bool) -> Draft:
        pairs = zip(self._files, self._places, strict=True)
        declared = {file.location: file.columns[places[name]] for file, places in pairs if name in places}
        common = pa.null()
        for location, column in declared.items():
            if (own := stored_type(column.type, self._purpose.conversions.of(name))) is None:
                return Draft.of(name, None, column)
            try:
                common = WORDS if is_forced and not own.num_fields else _common_type(common, own)
            except pa.ArrowException:
                if not self._purpose.uses(name):
                    return Draft(Draft.of(name, None, column).unread("values of several types"), own)
                raise InputError(
                    f"Column {name!r} is {own} in {location}, but {common} in the files before it. "
                    f"Make them agree, or read it as words with `text={name!r}`."
                ) from None
        return Draft.of(name, common, *declared.values())

    def _surveyed(self, drafts: list[Draft], executor: Executor) -> list[Field]:
        purpose = self._purpose
        fields = {each.field.name: each.field for each in drafts}
        if open_ := [
            each
            for each in drafts
            if each.needs_survey and (purpose.reads_unused or purpose.uses(each.field.name))
        ]:
            segments = range(len(self._segments))
            found = run_each(executor, "listing levels", partial(self._survey, open_), segments, 8, merge=add)
            fields |= {each.field.name: seen.settle(each) for each, seen in zip(open_, found, strict=True)}
        return list(fields.values())

    def _survey(self, drafts: Sequence[Draft], segment: int) -> tuple[Seen, ...]:
        totals = [Seen() for _ in drafts]
        for arrays in self._as_written(segment, [each.field for each in drafts]):
            for at, (draft, array) in enumerate(zip(drafts, arrays, strict=True)):
                try:
                    values = self._convert(array, draft.field)
                    totals[at] += Seen.of(values, draft, with_levels=totals[at].words.levels is not None)
                except _CONVERSION:
                    totals[at] = Seen(fits=False)
        return tuple(totals)

    def _as_written(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        number, own = self._segments[segment]
        file = self._files[number]
        places = {each.name: self._places[number].get(each.name) for each in fields if each.kind != "empty"}
        present = {name: place for name, place in places.items() if place is not None}
        blanks = ([pa.nulls(size)] for size in batch_sizes(file.segment_rows[own]))
        for arrays in file.arrays(own, list(present.values())) if present else blanks:
            stop_if_abandoned()
            found = dict(zip(present, arrays, strict=False))
            yield [found[each.name] if each.name in found else pa.nulls(len(arrays[0])) for each in fields]

    def _arrays(self, segment: int, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        for arrays in self._as_written(segment, fields):
            for at, field in enumerate(fields):
                try:
                    arrays[at] = self._convert(arrays[at], field)
                except _CONVERSION as error:
                    location = self._files[self._segments[segment][0]].location
                    raise InputError(
                        f"Column {field.name!r} of {location} cannot be kept unaltered: {error}"
                    ) from None
            yield arrays

    def _convert(self, array: pa.Array, field: Field) -> pa.Array:
        arrow = WORDS if field.is_words else field.type
        array = converted(array, arrow, self._purpose.conversions.of(field.name))
        if not self._markers or field.kind in ("vector", "empty"):
            return array
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        return pc.if_else(pc.is_in(array.cast(pa.string()), pa.array(self._markers)), None, array)


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    times = [each for each in (first, second) if pa.types.is_timestamp(each) or pa.types.is_date(each)]
    if len(times) == 2:
        # Writers differ on whether the same instants have a zone, and nanoseconds reach only from 1678 to 2261.
        units = {getattr(each, "unit", "us") for each in times}
        zones = {each.tz for each in times if getattr(each, "tz", None)}
        return pa.timestamp(
            units.pop() if len(units) == 1 else "us", "UTC" if len(zones) > 1 else min(zones, default=None)
        )
    schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
