"""Match the rows of two tables, whole or within groups, and name the pairs as their tables do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..files.location import PathOrUrl
from ..jobs.run import Run
from ..tables.names import resolve
from ..tables.selection.rows import Selection, take_rows
from ..transport.matching.api import match, match_cases
from ..transport.matching.result import Matching
from .calipers import ranges_of
from .mahalanobis import Whitening
from .outcomes import Outcome
from .segments import Segments
from .weighted_tables import WeightedTable


class Group(NamedTuple):
    name: str | None
    tables: tuple[WeightedTable, WeightedTable]
    mass: float
    """The total weight of the group's rows in the first table."""


@dataclass(frozen=True)
class Pairing:
    """Who may be paired with whom, and how hard to try."""

    one_to_one: bool
    ratio: int | None
    calipers: Mapping[str, float]
    whitening: Whitening | None
    tolerance: float | None
    rounds: int | None
    seed: int
    device: str

    @property
    def takes_whole_rows(self) -> bool:
        return bool(self.one_to_one or self.ratio or self.calipers)

    def match(self, group: Group, time_limit: float | None, scratch: PathOrUrl | None, run: Run) -> Outcome:
        x, y = (self.whitening(each.points) if self.whitening else each.points for each in group.tables)
        ranges = ranges_of(group.tables, self.calipers) if self.calipers else None
        if ranges or (self.ratio or 1) > 1:
            matching = match_cases(x, y, self.ratio or 1, ranges, self.tolerance, time_limit, run.executor)
        else:
            matching = match(
                x,
                y,
                *(each.weights for each in group.tables),
                one_to_one=self.takes_whole_rows,
                tolerance=self.tolerance,
                rounds=self.rounds,
                time_limit=time_limit,
                seed=self.seed,
                scratch=scratch,
                client=run.client,
                device=self.device,
            )
        return Outcome.of(matching, self.ratio or 1, ranges)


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
