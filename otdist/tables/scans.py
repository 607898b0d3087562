"""Passes over a table: choosing rows, profiling and binning columns, and counting cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.passes import run_pass
from .distributions import Distribution, empty_distribution
from .groups import Cells, Classes
from .leakage import Leak, find_leaks, probes, spread_rows
from .names import listed, resolve
from .profile import ColumnProfile, Profile, merge, profile_chunk, sample_positions
from .selection import RowFilter, Selection
from .table import Column, Table
from .where import parse

_VALUES_PER_TASK = 1 << 24


def select(
    table: Table,
    where: Sequence[str],
    executor: Executor,
    required: Sequence[str] = (),
    values_may_lack: bool = False,
) -> Selection:
    """The rows that meet every condition in `where` and have a value in every `required` column."""
    if not table.rows:
        raise InputError("The table has no rows")
    needed = tuple(column.name for column in _columns(table, required))
    row_filter = RowFilter(parse(where, table, values_may_lack) if where else None, needed)
    whole = Selection.whole(table)
    if not row_filter.names:
        return whole
    tallies = np.array(
        scan_chunks("Choosing rows", whole, len(row_filter.names), executor, _tally, _append, row_filter)
    )
    kept, matching, *gaps = tallies.sum(axis=0).tolist()
    missing = {name: count for name, count in zip(needed, gaps, strict=True) if count}
    if not matching:
        raise InputError(f"--where: none of the {table.rows:,} rows meets {listed(where)}")
    if not kept:
        raise InputError(f"No row is left: every one lacks a value in {listed(list(missing))}")
    return Selection(table, np.append(0, tallies[:, 0].cumsum()), row_filter, matching - kept, missing)


def profile(selection: Selection, names: Sequence[str], executor: Executor) -> Profile:
    """Statistics of the named columns over the kept rows, by name."""
    columns = _columns(selection.table, names)
    state = (columns, sample_positions(selection.rows))
    found = scan_chunks(
        "Profiling columns", selection, len(columns), executor, _profile, _merge_profiles, state
    )
    return {column.name: column for column in found}


def distributions(
    selection: Selection, profile: Profile, names: Sequence[str], executor: Executor
) -> dict[str, Distribution]:
    """The named columns counted into bins that suit `profile`, which may be another table's."""
    own = [column.name for column in selection.table.columns]
    empty = {resolve(name, own, "The table"): empty_distribution(profile[name]) for name in names}
    found = scan_chunks("Binning columns", selection, len(empty), executor, _bin, _add_each, empty)
    totals = zip(empty.values(), found, strict=True)
    return {each.name: replace(each, counts=counts) for each, counts in totals}


def cell_counts(selection: Selection, cells: Cells, executor: Executor) -> np.ndarray:
    """The rows in each cell, in an array of `cells.shape`."""
    return scan_chunks("Counting cells", selection, len(cells.parts), executor, _count, np.add, cells)


def leaks(selection: Selection, cells: Cells, names: Sequence[str], executor: Executor) -> list[Leak]:
    """Those of the named columns that alone nearly determine the outcome, judged on a few thousand rows."""
    stage, outcome = "Checking for give-aways", cells.outcome
    counts = np.zeros((selection.table.chunks, 2), np.int64)
    counts[np.diff(selection.offsets) > 0] = scan_chunks(
        stage, selection, 1, executor, _count_outcomes, _append, outcome
    )
    if not counts.sum(axis=0).all():
        return []
    plan = probes(counts)
    state = (selection, outcome, [name for name in names if name != outcome.name])
    batches = list(executor.map(stage, _probe, state, plan))
    outcomes = np.repeat([side for _, side, _ in plan], [len(batch) for batch in batches])
    return find_leaks(pa.Table.from_batches(batches), outcomes)


def _columns(table: Table, names: Sequence[str]) -> list[Column]:
    by_name = {column.name: column for column in table.columns}
    return [by_name[name] for name in dict.fromkeys(resolve(name, by_name, "The table") for name in names)]


def scan_chunks(
    stage: str,
    selection: Selection,
    width: int,
    executor: Executor,
    step: Callable,
    join: Callable,
    state: Any,
) -> Any:
    """The `join` of `step(selection, chunk, state)` over the chunks that hold kept rows, in order."""
    chunks = np.flatnonzero(np.diff(selection.offsets))
    length = max(1, _VALUES_PER_TASK // (selection.table.chunk_rows * max(1, width)))
    runs = [chunks[first : first + length] for first in range(0, len(chunks), length)]
    rows = [int(selection.offsets[run[-1] + 1] - selection.offsets[run[0]]) for run in runs]
    work = selection, step, join, state
    return run_pass(
        stage, lambda first: executor.map(stage, _fold, work, zip(runs[first:])), rows, join, lambda: work
    )


def _fold(work: tuple[Selection, Callable, Callable, Any], chunks: np.ndarray) -> Any:
    selection, step, join, state = work
    return reduce(join, (step(selection, chunk, state) for chunk in chunks.tolist()))


def _append(first: list, second: list) -> list:
    return first + second


def _add_each(first: list[np.ndarray], second: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.add, first, second))


def _merge_profiles(first: list[ColumnProfile], second: list[ColumnProfile]) -> list[ColumnProfile]:
    return list(map(merge, first, second))


def _tally(selection: Selection, chunk: int, row_filter: RowFilter) -> list[list[int]]:
    return [row_filter.tally(selection.read(chunk, row_filter.names))]


def _profile(selection: Selection, chunk: int, state: tuple[list[Column], np.ndarray]) -> list[ColumnProfile]:
    columns, positions = state
    first, last = np.searchsorted(positions, selection.offsets[chunk : chunk + 2])
    sampled, rows = positions[first:last] - selection.offsets[chunk], selection.kept_rows(chunk)
    batch = selection.read(chunk, [column.name for column in columns])
    return [profile_chunk(column, batch.column(column.name), sampled, rows) for column in columns]


def _bin(selection: Selection, chunk: int, empty: dict[str, Distribution]) -> list[np.ndarray]:
    batch = selection.read(chunk, list(empty)).rename_columns([each.name for each in empty.values()])
    return [each.of(batch).counts for each in empty.values()]


def _count(selection: Selection, chunk: int, cells: Cells) -> np.ndarray:
    return cells.count(selection.read(chunk, cells.columns))


def _count_outcomes(selection: Selection, chunk: int, outcome: Classes) -> list[np.ndarray]:
    return [np.bincount(outcome.of(selection.read(chunk, [outcome.name])), minlength=2)]


def _probe(state: tuple[Selection, Classes, list[str]], chunk: int, side: int, limit: int) -> pa.RecordBatch:
    selection, outcome, names = state
    batch = selection.read(chunk, [*names, outcome.name])
    return batch.take(spread_rows(outcome.of(batch) == side, limit)).select(names)
