"""From tables as people have them to a store."""

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import InputError, LocalWorkWarning
from ..execution.executor import Executor
from ..execution.preflight import unseen_by_workers
from ..files.location import Location, PathOrUrl
from ..files.versions import change_check, identity_of
from .readers.csv_table import CsvTable
from .readers.inputs import find_inputs
from .readers.read_options import ReadOptions
from .readers.typed_table import TypedTable
from .store.destination import destination
from .store.manifest import ROOT
from .store.reader import Store, open_store
from .store.writer import write_table
from .table import Table

if TYPE_CHECKING:
    from distributed import Client

_DEFAULTS = ReadOptions()


def ingest(
    tables: PathOrUrl | Sequence[PathOrUrl],
    out: PathOrUrl,
    options: ReadOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
    client: "Client | None" = None,
) -> Store:
    """Stream CSV, Parquet, `.npy` or Zarr files with the same columns into one store at `out`.

    With `overwrite`, the existing store stays whole until the new one is. An interrupted call with the same
    files and options goes on from the chunks that it finished, once it has checked them. The work runs on
    `client`'s workers, or else on threads, and the store is the same.
    """
    inputs = find_inputs([tables] if isinstance(tables, str | os.PathLike) else tables)
    place = Location.of(out)
    locations = [item.location for item in inputs]
    text = [item.location for item in inputs if item.is_text]
    if 0 < len(text) < len(inputs):
        raise InputError(f"{text[0]} is text and other inputs are not. Ingest it alone, then with the rest.")
    check_unchanged = change_check(locations)
    identity = identity_of((options, [item.partition for item in inputs]), locations)
    with destination(place, overwrite, locations, identity) as to:
        executor = Executor(client)
        marker = to.place.at(f"{to.place.path}/{ROOT}")
        if client and (unseen := unseen_by_workers(client, [marker, *locations])):
            message = f"The workers cannot see {place if unseen == marker else unseen}, so this process ingested alone."
            warnings.warn(message, LocalWorkWarning, stacklevel=2)
            executor = executor.local()
        table = CsvTable(text, options, executor) if text else TypedTable(inputs, options, executor)
        write_table(table, to, executor, check_unchanged)
    return open_store(place.url)


def write_store(
    table: Table, out: PathOrUrl, executor: Executor | None = None, *, overwrite: bool = False
) -> Store:
    """Write a table that is generated, or in memory, to a store at `out`."""
    place = Location.of(out)
    with destination(place, overwrite) as to:
        write_table(table, to, executor or Executor())
    return open_store(place.url)
