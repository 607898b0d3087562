"""From tables as people have them to a store."""

import shutil
import warnings
from collections.abc import Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ..arguments import paths_of
from ..errors import InputError, LocalWorkWarning
from ..execution.executor import Executor
from ..execution.preflight import unseen_by_workers
from ..files.location import Location, PathOrUrl
from ..files.versions import change_check, identity_of
from .opening import fetch_databases, fetch_stream, open_files, warn_about
from .readers.dask_frames import is_dask_frame, write_partitions
from .readers.frames import ArrowTable
from .readers.inputs import Input, find_inputs
from .readers.keywords import read_options
from .readers.option_scope import check_options_apply
from .readers.read_options import ANY_PURPOSE, Purpose, ReadOptions
from .readers.streams import is_stream
from .store.destination import FETCHED, destination
from .store.manifest import ROOT
from .store.reader import Store, open_store
from .store.writer import write_table
from .table import Table

if TYPE_CHECKING:
    from distributed import Client

_DEFAULTS = ReadOptions()


def ingest(
    tables: Any,
    out: PathOrUrl,
    options: ReadOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
    client: "Client | None" = None,
    **reading: Any,
) -> Store:
    """Stream files, Delta or Iceberg tables, or the rows of a database into one checksummed store.

    Values are kept as they are, unscaled. An interrupted call goes on from the chunks that it finished.

    Args:
        tables: Paths, URLs or globs, whose rows are joined in order; or a frame or an Arrow stream.
        out: Where the store goes. It is no more readable than the files.
        options: What the files cannot say about themselves, such as their encoding.
        overwrite: Replace a store at `out`. It stays whole until the new one is.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        reading: The fields of `options` one by one, such as `delimiter`, as the jobs' functions take them.

    Returns:
        The store, which any function takes as a table or, if its columns are numbers, as points.

    Examples:
        >>> np.save("points.npy", np.zeros((1000, 2)))
        >>> ingest("points.npy", "points.zarr", overwrite=True).rows
        1000
    """
    if reading and options != _DEFAULTS:
        raise InputError(f"Give `{next(iter(reading))}` within `options`, or leave `options` out")
    options = read_options(reading) if reading else options
    is_frame = not (paths := paths_of(tables)) and not isinstance(tables, list | tuple)
    inputs = () if is_frame else find_inputs(paths)
    check_options_apply(options, inputs)
    if not is_frame:
        store = ingest_inputs(inputs, out, options, ANY_PURPOSE, overwrite, client)
    elif is_lazy_frame(tables):
        with TemporaryDirectory(prefix="otdist-") as folder:
            copy = ingest_lazy_frame(tables, f"{folder}/frame.zarr", ANY_PURPOSE, client)
            # The frame's own sources are unknown, so the private copy must not decide who may read the store.
            with destination(Location.of(out), overwrite) as to:
                write_table(copy, to, Executor())
        store = open_store(out)
    else:
        store = write_store(
            tables if isinstance(tables, Table) else ArrowTable(tables), out, overwrite=overwrite
        )
    warn_about(store)
    return store


def ingest_inputs(
    inputs: Sequence[Input],
    out: PathOrUrl,
    options: ReadOptions,
    purpose: Purpose,
    overwrite: bool,
    client: "Client | None",
) -> Store:
    locations = [item.location for item in inputs]
    place = Location.of(out).for_rows_of(locations)
    # A lake's files never change, and a database's rows are fetched in one transaction.
    check_unchanged = change_check([item.location for item in inputs if not (item.live or item.database)])
    logged = [(str(item.location), item.live.stamp, item.live.schema_stamp) for item in inputs if item.live]
    settings = options, purpose, [item.partition for item in inputs], logged, place.access
    identity = identity_of(settings, [item.location for item in inputs if not item.live])
    # A database may give other rows each time, so nothing of an interrupted call is kept.
    is_resumable = not any(item.database for item in inputs)
    with destination(place, overwrite, locations, identity if is_resumable else None) as to:
        executor = Executor(client)
        marker = to.place.at(f"{to.place.path}/{ROOT}")
        files = [item.location for item in inputs if not item.database]
        if client and (unseen := unseen_by_workers(client, [marker, *files])):
            message = f"The workers cannot see {place if unseen == marker else unseen}, so this process ingested alone."
            warnings.warn(message, LocalWorkWarning, stacklevel=2)
            executor = executor.local()
        fetched = to.place.at(f"{to.place.path}/{FETCHED}")
        table = open_files(fetch_databases(inputs, fetched), options, purpose, executor)
        write_table(table, to, executor, check_unchanged)
        if not is_resumable:
            fetched.fs.rm(fetched.path, recursive=True)
    return open_store(place.url)


def is_lazy_frame(given: Any) -> bool:
    """Whether it is a Dask frame or an Arrow stream, whose rows may not fit in memory and are computed once."""
    return is_dask_frame(given) or is_stream(given)


def ingest_lazy_frame(frame: Any, out: str, purpose: Purpose, client: "Client | None") -> Store:
    """A store with the frame's rows. `out` lies in a private folder, which takes other files meanwhile."""
    folder = Location.of(f"{out}.partitions")
    try:
        if is_stream(frame):
            inputs = fetch_stream(frame, folder)
        elif urls := write_partitions(frame, folder, client):
            inputs = find_inputs(urls)
        else:
            raise InputError("The table has no rows.")
        is_seen = client and not unseen_by_workers(client, [each.location for each in inputs])
        executor = Executor(client if is_seen else None)
        # As in a pandas frame, a column of mixed types is left out, and is no reason to refuse the others.
        purpose = replace(purpose, unused=tuple(map(str, getattr(frame, "columns", ()))), reads_unused=True)
        return write_store(open_files(inputs, _DEFAULTS, purpose, executor), out, executor)
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


def write_store(
    table: Table, out: PathOrUrl, executor: Executor | None = None, *, overwrite: bool = False
) -> Store:
    """Write a table that is generated, or in memory, to a store at `out`."""
    place = Location.of(out).for_rows_of(table.locations)
    with destination(place, overwrite) as to:
        write_table(table, to, executor or Executor())
    return open_store(place.url)
