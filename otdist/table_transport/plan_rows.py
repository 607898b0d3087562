"""What a plan says about each row of the two tables: its potential, its best matches and its unmatched mass."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..execution.executor import Executor
from ..execution.outputs import within, write_group
from ..files.location import PathOrUrl
from ..jobs.row_outputs import by_table_row
from ..rows.row_array import RowArray
from ..rows.source import DerivedSource, Source
from ..tables.selection.rows import Selection
from ..transport.plan.result import Matches, TransportResult
from .sides import Sides

POTENTIALS = "potentials.zarr"
MATCHES = "matches.zarr"
UNMATCHED = "unmatched.zarr"


class Unmatched(NamedTuple):
    """What became of each row's weight, under a plan that need not move it all."""

    a: RowArray
    """Each row's weight less the mass that it sends."""
    a_moved_share: RowArray
    """The mass that each row sends, over its weight. It is near 0 for a row that found no partner."""
    b: RowArray
    b_moved_share: RowArray


def group_names(has_plan: bool, has_matches: bool, is_relaxed: bool) -> list[str]:
    """The Zarr groups that `sinkhorn_tables` writes in `out`."""
    return [POTENTIALS] * has_plan + [MATCHES] * has_matches + [UNMATCHED] * is_relaxed


@dataclass(frozen=True)
class PlanRows:
    """Numbers a plan's per-row results as the tables' rows are, and writes them as Zarr groups if there is an `out`."""

    result: TransportResult
    sides: Sides
    executor: Executor
    out: PathOrUrl | None

    def write_potentials(self) -> list[RowArray]:
        return self._group(POTENTIALS, f=(self.result.f.source, 0), g=(self.result.g.source, 1))

    def write_matches(self, count: int) -> Matches:
        found = self.result.best_matches(count)
        numbered = partial(_row_numbers, self.sides[1].selection)
        rows = DerivedSource(numbered, [found.rows.source], count, dtype=np.int64)
        return Matches(*self._group(MATCHES, rows=(rows, 0), shares=(found.shares.source, 0)))

    def write_unmatched(self) -> Unmatched:
        arrays = {}
        for side, (label, own) in enumerate([("a", self.result), ("b", self.result.transposed())]):
            arrays[label] = own.unmatched().source, side
            arrays[f"{label}_moved_share"] = own.moved_share().source, side
        return Unmatched(*self._group(UNMATCHED, **arrays))

    def _group(self, name: str, **arrays: tuple[Source, int]) -> list[RowArray]:
        """Each array comes with the number of the table that it describes."""
        if url := within(self.out, name):
            label = {
                "format_version": 1,
                "epsilon": self.result.epsilon,
                "converged": bool(self.result.converged),
                "fingerprints": [side.selection.table.fingerprint for side in self.sides],
            }
            write_group(url, otdist=label)
        stage = f"write {name.removesuffix('.zarr')}"
        origins = [side.points for side in self.sides]
        return [
            by_table_row(stage, values, self.sides[side].selection, self.executor, within(url, key), origins)
            for key, (values, side) in arrays.items()
        ]


def _row_numbers(selection: Selection, positions: np.ndarray) -> np.ndarray:
    if selection.rows == selection.table.rows:
        return positions
    rows = selection.table_rows(positions.ravel().clip(0)).reshape(positions.shape)
    return np.where(positions < 0, positions, rows)
