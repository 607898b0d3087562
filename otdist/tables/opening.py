"""Open files as a table that is read where it lies."""

import os
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..errors import InputError, InputWarning
from ..execution.executor import Executor
from ..files.location import Location
from .dated_text import begins_with_times
from .earlier_readings import StoredReading
from .names import listed, look_alikes
from .readers.arrow_columns import WORDS, stored_type
from .readers.csv.header import NoRowsError
from .readers.frames import ArrowTable
from .readers.inputs import Input, find_inputs
from .readers.parquet.file import ParquetFile
from .readers.partitions import Partitions
from .readers.read_options import ANY_PURPOSE, Purpose, ReadOptions
from .readers.streams import gathered, is_stream, stream_batches, write_parts
from .readers.text_table import CsvTable
from .readers.typed_table import TypedTable, header_of, typed_files
from .readers.workbook.sheets import text_files
from .schema import Column, distinct_names
from .table import Table
from .values import holds


def open_table(given: Any, executor: Executor | None = None, purpose: Purpose = ANY_PURPOSE) -> Table:
    """A frame, a stream, a table, or the path of whatever `ingest` takes."""
    if isinstance(given, str | os.PathLike):
        first, *others = inputs = find_inputs([given])
        stored = None if others else first.table
        table = stored or open_files(inputs, ReadOptions(), purpose, executor or Executor())
    elif is_stream(given):
        table = _in_temporary_folder(
            lambda folder: open_files(fetch_stream(given, folder), ReadOptions(), purpose, Executor())
        )
    else:
        table = given if isinstance(given, Table) else ArrowTable(given, purpose=purpose)
    warn_about(table, purpose)
    return table


def beside(other: Any, purpose: Purpose = ANY_PURPOSE) -> Purpose:
    """For a table that is compared with `other`, which may be a store or a sample that holds another reading."""
    if isinstance(other, str | os.PathLike):
        first, *others = find_inputs([other])
        if first.format == "parquet" and not others:
            (file,) = typed_files([first], Executor())
            words = tuple(each.name for each in file.columns if stored_type(each.type) == WORDS)
            label = file.label if isinstance(file, ParquetFile) else None
            purpose = replace(purpose, words=words, times=_declared_times(pa.schema(file.columns)))
            return purpose.matching(StoredReading.of_sample(label))
        if others or not first.table:
            return replace(purpose, times=_times_in(first))
        other = first.table
    if isinstance(other, Table):
        return beside_columns(other.columns, other.reading, purpose)
    return replace(purpose, times=_declared_times(other))


def beside_columns(columns: Sequence[Column], reading: StoredReading, purpose: Purpose) -> Purpose:
    """For a table that is compared with one that has these columns and this `reading`."""
    words = tuple(each.name for each in columns if holds(each.kind) == "text" and not each.is_coded)
    times = tuple(each.name for each in columns if each.kind == "time")
    return replace(purpose, words=words, times=times).matching(reading, columns)


def _declared_times(frame: Any) -> tuple[str, ...]:
    """The columns of times in an Arrow schema, or in a frame that is in memory or in Dask."""
    types = frame if isinstance(frame, pa.Schema) else {}
    if hasattr(type(frame), "dtypes") and not is_stream(frame):
        types = dict(zip(frame.columns, frame.dtypes, strict=True))
    elif isinstance(frame, pa.Table | pa.RecordBatchReader):
        types = frame.schema
    pairs = zip(types.names, types.types, strict=True) if isinstance(types, pa.Schema) else types.items()
    return tuple(str(name) for name, each in pairs if re.match("date|timestamp", str(each), re.IGNORECASE))


def _times_in(first: Input) -> tuple[str, ...]:
    """The columns of times in a table that is yet to be opened, as far as its types or its first rows show."""
    # Opening the table will say what is wrong with it.
    with suppress(InputError):
        if first.database:
            with first.database.session() as session:
                return _declared_times(session.schema)
        if first.is_columnar:
            return _declared_times(pa.schema(typed_files([first], Executor())[0].columns))
        if first.format == "text":
            file = text_files([first], ReadOptions())[0][1]
            columns = file.parse(block) if (block := next(file.blocks(), None)) else {}
            return tuple(name for name, cells in columns.items() if begins_with_times(cells))
    return ()


def open_files(inputs: Sequence[Input], options: ReadOptions, purpose: Purpose, executor: Executor) -> Table:
    if any(each.database for each in inputs):
        return _in_temporary_folder(
            lambda folder: open_files(fetch_databases(inputs, folder), options, purpose, executor.local())
        )
    partitions = Partitions(inputs, options, purpose)
    return (CsvTable if _are_text(partitions.files) else TypedTable)(partitions, options, purpose, executor)


def fetch_databases(inputs: Sequence[Input], folder: Location) -> list[Input]:
    """The inputs, with each database's rows as Arrow files in the folder."""
    found = []
    for number, each in enumerate(inputs):
        files = each.database.fetch(folder, f"{number}-") if each.database else None
        found += [Input(file, "arrow") for file in files] if files else [each]
    return found


def fetch_stream(stream: Any, folder: Location) -> list[Input]:
    if not (files := write_parts(gathered(stream_batches(stream)), folder)):
        raise InputError("The Arrow stream has no rows. A stream that has been read once is empty.")
    return [Input(file, "arrow") for file in files]


def _in_temporary_folder(open_in: Callable[[Location], Table]) -> Table:
    """The folder is private, and lasts as long as the table."""
    folder = tempfile.mkdtemp(prefix="otdist-")
    try:
        table = open_in(Location.of(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(table, shutil.rmtree, folder, ignore_errors=True)
    return table


def _are_text(files: Sequence[Input]) -> bool:
    text = [item.location for item in files if item.is_text]
    if 0 < len(text) < len(files):
        raise InputError(f"{text[0]} is text and other inputs are not. Ingest it alone, then with the rest.")
    return bool(text)


def column_names(
    inputs: Sequence[Input], options: ReadOptions, purpose: Purpose = ANY_PURPOSE, most: int | None = 1
) -> list[str]:
    """Those of the first few files that have any, and the keys of the folders, without reading their rows."""
    partitions = Partitions(inputs, options, purpose)
    names: dict[str, None] = {}
    for number, item in enumerate(partitions.files):
        if names and most and number >= most:
            break
        if item.database:
            names |= dict.fromkeys(distinct_names([*map(purpose.named, item.database.names())]))
            continue
        if not item.is_text:
            (file,) = typed_files([item], Executor())
            names |= dict.fromkeys(header_of(file, purpose) if any(file.segment_rows) else ())
            continue
        with suppress(NoRowsError):
            names |= dict.fromkeys(
                map(purpose.named, text_files([item], options, purpose.conversions)[0][1].header.names)
            )
    if not names:
        raise NoRowsError(
            f"{partitions.files[0].location} has no rows{' after `skip_rows`' * bool(options.skip_rows)}."
        )
    return list(names | dict.fromkeys(each.name for each in partitions.fields))


def warn_about(table: Table, purpose: Purpose = ANY_PURPOSE) -> None:
    """Of whatever may have been misread, in the columns that are used."""
    found = [caution for name, caution in table.cautions.items() if not name or purpose.uses(name)]
    if set(table.where) - set(purpose.where):
        found.append(f"The table holds only the partitions that meet {listed(table.where)}.")
    for column in (each for each in table.columns if purpose.uses(each.name)):
        if column.unread:
            found.append(f"Column {column.name!r} is left out, since it holds {column.unread}.")
        if alike := look_alikes(column.levels):
            more = f", and {len(alike) - 1:,} more such sets" * (len(alike) > 1)
            found.append(
                f"Column {column.name!r} has levels that differ only in case, spaces or the spelling of accents, "
                f"and that count as different: {listed(alike[0])}{more}."
            )
    for message in found:
        warnings.warn(message, InputWarning, stacklevel=4)
