"""Match the rows of two tables, whole or within groups, and name the pairs as their tables do."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..tables.names import resolve
from ..tables.selection.rows import Selection, take_rows
from ..transport.matching.api import match
from ..transport.matching.result import Matching
from .segments import Segments
from .weighted_tables import WeightedTable


class Group(NamedTuple):
    name: str | None
    tables: tuple[WeightedTable, WeightedTable]
    mass: float
    """The total weight of the group's rows in the first table."""

    def match(self, **options: Any) -> Matching:
        a, b = self.tables
        return match(a.points, b.points, a.weights, b.weights, **options)


def groups_of(segments: Segments) -> tuple[list[Group], dict[str, list[int]]]:
    """The groups that both tables have, and for each other group, its number of rows in each table."""
    a, b = segments.splits
    shared = (a.mass > 0) & (b.mass > 0)
    rows = np.column_stack([a.counts.sum(axis=0), b.counts.sum(axis=0)])
    groups = [
        Group(segments.names[code], (a.only([code]), b.only([code])), float(a.mass[code]))
        for code in np.flatnonzero(shared).tolist()
    ]
    return groups, {
        segments.names[code]: rows[code].tolist() for code in np.flatnonzero(rows.any(axis=1) & ~shared)
    }


def matched_rows(
    matching: Matching, group: Group, share: float, ids: Sequence[str], executor: Executor
) -> Iterator[pa.Table]:
    """The pairs, some at a time. Their masses add up to `share`."""
    for entries in matching.entries():
        (rows_a, ids_a), (rows_b, ids_b) = (
            _named(table.selection, positions, ids, executor)
            for table, positions in zip(group.tables, entries, strict=False)
        )
        columns = {
            "a_row": rows_a,
            "b_row": rows_b,
            "mass": entries.mass * share,
            "distance": entries.distance,
        }
        columns |= {} if group.name is None else {"group": pa.repeat(group.name, len(rows_a))}
        labels = [*columns, *(f"{side}.{name}" for side in "ab" for name in ids)]
        yield pa.table([*columns.values(), *ids_a, *ids_b], labels)


def _named(
    selection: Selection, positions: np.ndarray, ids: Sequence[str], executor: Executor
) -> tuple[np.ndarray, list[pa.ChunkedArray]]:
    if not ids:
        return positions if selection.rows == selection.table.rows else selection.table_rows(positions), []
    wanted, order = np.unique(positions, return_inverse=True)
    own = [resolve(name, selection.table.names, "`id`") for name in ids]
    rows, numbers = take_rows(selection, wanted, executor, own)
    return numbers[order], rows.take(order).columns
