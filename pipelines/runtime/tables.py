"""Reading a job's table, and describing it in result.json."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from otdist.errors import InputError
from otdist.execution import unseen_by_workers
from otdist.files import Location
from otdist.tables import (
    ANY_PURPOSE,
    MAX_ONE_HOT_LEVELS,
    Column,
    Encoding,
    Feature,
    Input,
    Purpose,
    ReadOptions,
    Selection,
    Table,
    ZarrTable,
    check_kinds,
    check_options_apply,
    column_names,
    find_inputs,
    ingest_inputs,
    keep_store,
    kept_store,
    listed,
    open_files,
    options_taken,
    own_names,
    resolve,
    simplified,
    warn_about,
)

from .flags import with_flags
from .run import Run

STORE = "table.zarr"


def read_table(
    tables: Sequence[str],
    options: ReadOptions,
    run: Run,
    check_names: Callable[[Sequence[str]], Collection[str] | None],
    store: str = STORE,
    purpose: Purpose = ANY_PURPOSE,
) -> Table:
    """Open a store or an array where it lies, and Parquet too with --no-store. Ingest anything else, as `store`.

    `check_names` sees the column names first, so that a misspelling does not wait for a large file. It may return
    the only columns that the job depends on.
    """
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
    table = _open(inputs, options, purpose, run, store)
    warn_about(table, purpose)
    return table


def _open(inputs: Sequence[Input], options: ReadOptions, purpose: Purpose, run: Run, store: str) -> Table:
    first, *others = inputs
    output = run.folder
    if first.table and not others:
        if options != ReadOptions():
            raise InputError(
                "The options for reading CSV do not apply to a store or an array: leave them out"
            )
        # Stores and .npy files notice a change for themselves.
        if isinstance(first.table, ZarrTable):
            output.depend_on(first.location)
        return first.table
    no_store = getattr(run.settings, "no_store", False) or not getattr(run.settings, "keeps_stores", True)
    if no_store and all(each.is_columnar or each.format == "empty" for each in inputs):
        if run.client and (unseen := unseen_by_workers(run.client, [each.location for each in inputs])):
            raise InputError(
                f"The workers cannot see {unseen}, so it cannot be read in place: leave out --no-store"
            )
        return open_files(inputs, options, purpose, run.executor)
    purpose = replace(purpose, reads_unused=True)
    url = output.scratch(store) if no_store else output.url(store)
    # In a run's unfinished folder, a finished store can only be this run's from before an interruption.
    if (kept := kept_store(url, run.executor)) and kept.is_literal == (
        purpose.literal is True
    ) == purpose.earlier_rules:
        return kept
    return keep_store(ingest_inputs(inputs, url, options, purpose, True, run.client))


def require_columns(named: Mapping[str, Sequence[str]], columns: Sequence[str]) -> dict[str, list[str]]:
    """The columns that each flag has `named`, as the table spells them."""
    return {flag: [resolve(name, columns, flag) for name in names] for flag, names in named.items()}


def used_columns(
    named: Mapping[str, Sequence[str]], where: Sequence[str], columns: Sequence[str]
) -> list[str]:
    """The features, and the columns that other flags or conditions name."""
    found = require_columns(named, columns)
    excluded = found.pop("--exclude")
    features = [name for name in found.pop("--features") or columns if name not in excluded]
    return [*features, *chain(*found.values()), *_mentioned(where, columns)]


def _mentioned(where: Sequence[str], columns: Sequence[str]) -> list[str]:
    return [name for name in columns if any(simplified(name) in simplified(each) for each in where)]


def read_reference_table(
    url: str,
    named: Mapping[str, Sequence[str]],
    where: Sequence[str],
    options: ReadOptions,
    run: Run,
    purpose: Purpose,
) -> Table:
    """The first of two tables, which must have the columns that each flag has `named`."""
    return read_table([url], options, run, partial(used_columns, named, where), "reference.zarr", purpose)


def read_current_table(
    url: str,
    needed: Sequence[Column],
    wanted: Sequence[str],
    where: Sequence[str],
    options: ReadOptions,
    run: Run,
    purpose: Purpose,
) -> Table:
    """The second of two tables. It must have the first's columns that are `needed`, and may have those `wanted`."""

    def check_names(columns: Sequence[str]) -> list[str]:
        return [*own_names(needed, columns).values(), *_shared(wanted, columns), *_mentioned(where, columns)]

    table = read_table([url], options, run, check_names, "current.zarr", purpose)
    check_kinds(needed, table.columns)
    return table


def _shared(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    wanted = set(map(simplified, names))
    return [name for name in columns if simplified(name) in wanted]


def read_shared_columns(
    url: str, needed: Sequence[str], where: Sequence[str], options: ReadOptions, run: Run, purpose: Purpose
) -> Table:
    """The same, for a job that goes on without the columns that it lacks."""
    return read_current_table(url, [], needed, where, options, run, purpose)


def is_text(url: str) -> bool:
    return any(each.is_text for each in find_inputs([url]))


def options_for_each(options: ReadOptions, urls: Sequence[str]) -> list[ReadOptions]:
    """Each table gets the options that its format takes. A store beside a file has been read already, and gets none."""
    tables = [find_inputs([url]) for url in urls]
    check_options_apply(options, list(chain(*tables)))
    are_stored = [len(inputs) == 1 and inputs[0].table is not None for inputs in tables]
    return [
        ReadOptions() if is_stored and not all(are_stored) else options_taken(options, inputs)
        for inputs, is_stored in zip(tables, are_stored, strict=True)
    ]


def describe_input(tables: Sequence[str], selection: Selection) -> dict[str, Any]:
    return {
        "tables": [str(Location(table)) for table in tables],
        "fingerprint": selection.table.fingerprint,
        "rows": selection.table.rows,
        "selected_rows": selection.rows,
        "incomplete_rows": selection.incomplete,
    }


def in_segments(by: str | list[str] | None, names: Sequence[str]) -> str:
    """Words for the rows of some segments. With several columns, each segment's name already has them all."""
    return f"whose {by!r} is {listed(names)}" if isinstance(by, str) else f"with {listed(names)}"


def why_left_out(encoding: Encoding, name: str) -> str | None:
    return with_flags(encoding.left_out.get(name, ""), ["features", "exclude"]) or None


def _described(feature: Feature) -> dict[str, Any]:
    fields = vars(feature).copy()
    if "levels" in fields:
        fields["levels"] = fields["levels"][:MAX_ONE_HOT_LEVELS]
    return fields


def describe_columns(encoding: Encoding) -> dict[str, Any]:
    return {
        "used": list(map(_described, encoding.features)),
        "left_out": [{"name": name, "reason": why_left_out(encoding, name)} for name in encoding.left_out],
        "dimensions": len(encoding.names),
    }
