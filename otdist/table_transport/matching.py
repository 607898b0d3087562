"""Match the rows of two tables, whole or within groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..files.location import PathOrUrl
from ..jobs.run import Run
from ..transport.matching.api import match, match_cases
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
        outcome = Outcome.of(matching, self.ratio or 1, ranges)
        for table, unmatched in zip(group.tables, outcome.unmatched, strict=True):
            unmatched["no_weight"] = table.weightless_rows(run.executor)
        return outcome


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
