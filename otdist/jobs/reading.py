"""Open a job's tables, whatever they are: in place, or as a store where that is quicker."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from ..arguments import paths_of
from ..errors import InputError
from ..tables.correspondence import check_kinds, own_names
from ..tables.dated_text import with_times
from ..tables.ingesting import ingest_inputs, ingest_lazy_frame, is_lazy_frame
from ..tables.names import resolve, simplified
from ..tables.opening import column_names, open_files, open_table, warn_about
from ..tables.readers.arrays import ZarrTable
from ..tables.readers.dask_frames import is_dask_frame
from ..tables.readers.inputs import Input, find_inputs
from ..tables.readers.keywords import read_options as read_options
from ..tables.readers.option_scope import check_options_apply, options_taken
from ..tables.readers.read_options import ANY_PURPOSE, Purpose, ReadOptions
from ..tables.schema import Column
from ..tables.store.resuming import keep_store, kept_store
from ..tables.table import Table
from .run import Run

STORE = "table.zarr"


def read_table(
    table: Any,
    options: ReadOptions,
    run: Run,
    check_names: Callable[[Sequence[str]], Collection[str] | None],
    store: str = STORE,
    purpose: Purpose = ANY_PURPOSE,
    many_passes: bool = False,
) -> Table:
    """Open paths, a store or a frame.

    All but frames, arrays and Parquet are copied into a temporary store called `store`, and Parquet for `many_passes`.
    `check_names` sees the column names first, so that a misspelling does not wait for a large file. It may return
    the only columns that the job depends on.
    """
    if not (tables := paths_of(table)):
        if options != ReadOptions():
            raise InputError(
                "The options for reading files do not apply to a frame or a store: leave them out"
            )
        if is_dask_frame(table):
            check_names(open_table(table._meta, run.executor, purpose).names)
        if is_lazy_frame(table):
            # Asking for scratch space may send the run off the cluster, where the frame is still computed.
            client = run.client
            table = run.keeping_files(ingest_lazy_frame(table, run.scratch(store), purpose, client))
        opened = open_table(table, run.executor, purpose)
        check_names(opened.names)
        return with_times(opened, purpose.times, run.executor)
    inputs = find_inputs(tables, purpose.earlier_rules)
    check_options_apply(options, inputs)

    def unused_among(files: int | None) -> tuple[str, ...]:
        names = column_names(inputs, options, purpose, files)
        used = check_names(names)
        return () if used is None else tuple(name for name in names if name not in used)

    try:
        unused = unused_among(1)
    except InputError:
        if len(inputs) == 1:
            raise
        unused = unused_among(None)
    purpose = replace(purpose, unused=unused)
    opened = _open(inputs, options, purpose, run, store, many_passes)
    warn_about(opened, purpose)
    forced = set(map(simplified, options.text))
    times = [name for name in purpose.times if purpose.uses(name) and simplified(name) not in forced]
    return with_times(opened, times, run.executor)


def _open(
    inputs: Sequence[Input], options: ReadOptions, purpose: Purpose, run: Run, store: str, many_passes: bool
) -> Table:
    first, *others = inputs
    if first.table and not others:
        if options != ReadOptions():
            raise InputError(
                "The options for reading CSV do not apply to a store or an array: leave them out"
            )
        # Stores and .npy files notice a change for themselves.
        if isinstance(first.table, ZarrTable):
            run.depend_on(first.location)
        run.leave_cluster_unless_seen([first.location])
        return first.table
    is_columnar = all(each.is_columnar or each.format == "empty" for each in inputs)
    url = run.place_for_copy(store, inputs, copy_pays=many_passes or not is_columnar)
    if not url and any(each.database for each in inputs):
        url = run.scratch(store)
    if not url:
        run.leave_cluster_unless_seen([each.location for each in inputs])
        return open_files(inputs, options, purpose, run.executor)
    purpose = replace(purpose, reads_unused=True)
    # In a run's unfinished folder, a finished store can only be this run's from before an interruption.
    if (kept := kept_store(url, run.executor)) and kept.is_literal == (
        purpose.literal is True
    ) == purpose.earlier_rules:
        return kept
    return run.keeping_files(keep_store(ingest_inputs(inputs, url, options, purpose, True, run.client)))


def require_columns(named: Mapping[str, Sequence[str]], columns: Sequence[str]) -> dict[str, list[str]]:
    """The columns that each argument has `named`, as the table spells them."""
    return {role: [resolve(name, columns, f"`{role}`") for name in names] for role, names in named.items()}


def used_columns(
    named: Mapping[str, Sequence[str]], where: Sequence[str], columns: Sequence[str]
) -> list[str]:
    """The features, and the columns that other arguments or conditions name."""
    found = require_columns(named, columns)
    excluded = found.pop("exclude")
    features = [name for name in found.pop("features") or columns if name not in excluded]
    return [*features, *chain(*found.values()), *_mentioned(where, columns)]


def _mentioned(where: Sequence[str], columns: Sequence[str]) -> list[str]:
    return [name for name in columns if any(simplified(name) in simplified(each) for each in where)]


def read_reference_table(
    table: Any,
    named: Mapping[str, Sequence[str]],
    where: Sequence[str],
    options: ReadOptions,
    run: Run,
    purpose: Purpose,
    many_passes: bool = False,
) -> Table:
    """The first of two tables, which must have the columns that each argument has `named`."""
    return read_table(
        table, options, run, partial(used_columns, named, where), "reference.zarr", purpose, many_passes
    )


def read_current_table(
    table: Any,
    needed: Sequence[Column],
    wanted: Sequence[str],
    where: Sequence[str],
    options: ReadOptions,
    run: Run,
    purpose: Purpose,
    many_passes: bool = False,
) -> Table:
    """The second of two tables. It must have the first's columns that are `needed`, and may have those `wanted`."""

    def check_names(columns: Sequence[str]) -> list[str]:
        return [*own_names(needed, columns).values(), *_shared(wanted, columns), *_mentioned(where, columns)]

    purpose = replace(purpose, times=(*purpose.times, *(each.name for each in needed if each.kind == "time")))
    opened = read_table(table, options, run, check_names, "current.zarr", purpose, many_passes)
    check_kinds(needed, opened.columns)
    return opened


def _shared(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    wanted = set(map(simplified, names))
    return [name for name in columns if simplified(name) in wanted]


def read_shared_columns(
    table: Any, needed: Sequence[str], where: Sequence[str], options: ReadOptions, run: Run, purpose: Purpose
) -> Table:
    """The second of two tables, for a job that goes on without the columns that this table lacks."""
    return read_current_table(table, [], needed, where, options, run, purpose)


def is_text(table: Any) -> bool:
    return any(each.is_text for each in _inputs_of(table))


def _inputs_of(table: Any) -> Sequence[Input]:
    return find_inputs(paths) if (paths := paths_of(table)) else ()


def options_for_each(options: ReadOptions, given: Sequence[Any]) -> list[ReadOptions]:
    """Each table gets the options that its format takes. A store beside a file has been read already, and gets none."""
    tables = list(map(_inputs_of, given))
    check_options_apply(options, list(chain(*tables)))
    are_stored = [len(inputs) == 1 and inputs[0].table is not None for inputs in tables]
    return [
        ReadOptions() if is_stored and not all(are_stored) else options_taken(options, inputs)
        for inputs, is_stored in zip(tables, are_stored, strict=True)
    ]
