"""Reading a job's table, and describing it in result.json."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from otdist.errors import InputError, StoreError
from otdist.files import Location
from otdist.tables import (
    CsvFile,
    Encoding,
    Input,
    Kind,
    ReadOptions,
    Selection,
    Table,
    ZarrTable,
    check_kinds,
    find_inputs,
    ingest,
    open_store,
    own_names,
    parts_of,
    resolve,
)

from .output import OutputFolder

STORE = "table.zarr"


def read_table(
    tables: Sequence[str],
    options: ReadOptions,
    output: OutputFolder,
    check_names: Callable[[Sequence[str]], None],
    store: str = STORE,
) -> Table:
    """Open a store or an array where it lies; ingest anything else into the output folder, as `store`.

    `check_names` sees the column names first, so that a misspelling does not wait for a large file.
    """
    first, *others = find_inputs(tables)
    check_names(column_names(first, options))
    if first.table is None or others:
        return ingest_once(tables, output.url(store), options)
    if options != ReadOptions():
        raise InputError("The options for reading CSV do not apply to a store or an array: leave them out")
    # Stores and .npy files notice a change for themselves.
    if isinstance(first.table, ZarrTable):
        output.depend_on(first.location)
    return first.table


def ingest_once(tables: Sequence[str], url: str, options: ReadOptions) -> Table:
    """Into a run's unfinished folder, where a finished store can only be this run's from before an interruption."""
    with suppress(StoreError):
        return open_store(url)
    return ingest(tables, url, options, overwrite=True)


def read_reference_table(
    url: str, named: Mapping[str, Sequence[str]], options: ReadOptions, output: OutputFolder
) -> Table:
    """The first of two tables, which must have the columns that each flag has `named`."""

    def check_names(columns: Sequence[str]) -> None:
        for flag, names in named.items():
            for name in names:
                resolve(name, columns, flag)

    return read_table([url], options, output, check_names, "reference.zarr")


def read_current_table(
    url: str, needed: Mapping[str, Kind], options: ReadOptions, output: OutputFolder
) -> Table:
    """The second of two tables, which must have the columns that are `needed` of the first."""

    def check_names(columns: Sequence[str]) -> None:
        own_names(needed, columns)

    table = read_table([url], options, output, check_names, "current.zarr")
    check_kinds(needed, table.columns)
    return table


def is_text(url: str) -> bool:
    return any(each.table is None and not each.is_parquet for each in find_inputs([url]))


def options_for_each(options: ReadOptions, texts: Sequence[bool]) -> list[ReadOptions]:
    """If only some tables are text, the options are for those, so that a CSV can meet a store."""
    return [options if each or not any(texts) else ReadOptions() for each in texts]


def column_names(source: Input, options: ReadOptions) -> Sequence[str]:
    if source.table is not None:
        return [column.name for column in source.table.columns]
    if source.is_parquet:
        return parts_of([source])[0].schema.names
    return CsvFile(source.location, options).header.names


def describe_input(tables: Sequence[str], selection: Selection) -> dict[str, Any]:
    return {
        "tables": [str(Location(table)) for table in tables],
        "fingerprint": selection.table.fingerprint,
        "rows": selection.table.rows,
        "selected_rows": selection.rows,
        "incomplete_rows": selection.incomplete,
    }


def describe_columns(encoding: Encoding) -> dict[str, Any]:
    return {
        "used": [asdict(feature) for feature in encoding.features],
        "left_out": [{"name": name, "reason": reason} for name, reason in encoding.left_out.items()],
        "dimensions": len(encoding.names),
    }
