"""A coarse problem, in which points that an epsilon blurs together anyway are merged, and the way back from it."""

from dataclasses import dataclass, replace

import numpy as np

from ...execution.fold import Rows
from ...execution.outputs import collect
from ...kernels.cpu.softmin import DOT
from ...points.cloud import Cloud
from ...rows.source import DerivedSource, MemorySource
from ..gaps import ColumnTree
from ..geometry import Geometry
from ..tiles import NearColumns, Tiles, in_streamed_blocks
from .ascent import Point, SemiDual
from .problem import Problem
from .skipping import TiledSweeper, cells_at

# Beside far points, a merged stage takes several times as many sweeps.
_MOST_PAIRS = 1 / 16
_LEAST_DENSITY = 1e-4
# In epsilons. Mere heavy tails are quicker with both sides merged.
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Merged:
    problem: Problem
    fine: TiledSweeper
    owners: np.ndarray
    """Each column's cell."""

    @classmethod
    def if_it_pays(cls, fine: TiledSweeper, geometry: Geometry, rows_otherwise: int) -> "Merged | None":
        sides = fine.tiles, fine.tiling.columns
        cells = [cells_at(tiles, geometry) for tiles in sides]
        most_pairs = _MOST_PAIRS * rows_otherwise * len(fine.columns)
        if len(cells[0]) * len(cells[1]) > most_pairs:
            return None
        rows = sides[0].merged(cells[0], fine.cloud.shares())[0]
        if _has_far_points(rows, geometry):
            cells[1] = np.arange(len(fine.columns))
            if len(cells[0]) * len(cells[1]) > most_pairs:
                return None
        columns, owners = sides[1].merged(cells[1], fine.shares)
        return cls(replace(fine.tiling.problem, rows=rows, sample=rows, columns=columns), fine, owners)

    def restricted(self, g: np.ndarray) -> np.ndarray:
        """Each cell's mean of a potential. A partial problem's has one more entry, which stays."""
        weights = self.fine.shares + 1e-200
        means = np.bincount(self.owners, weights * g[: len(weights)]) / np.bincount(self.owners, weights)
        return np.append(means, g[len(weights) :])

    def refined(self, dual: SemiDual, point: Point) -> np.ndarray:
        """The potential of every column, as the merged rows would set it."""
        geometry, rows = dual.geometry, self.problem.rows
        f = np.concatenate(point.sweep.f)
        f += dual.tilt(point).exponents(-geometry.rate * f) / geometry.rate
        tiles = Tiles.of(rows.points.read(), geometry.cost, by_column=True)
        near = NearColumns.of(geometry.turned(), tiles, f, rows.shares(), _LEAST_DENSITY)
        columns = self.fine.tiling.columns
        points = MemorySource(np.concatenate([columns.points, self.problem.columns.points.read()]))
        values = in_streamed_blocks(DerivedSource(near.potential, [points]), points)
        found = collect("refine the potential", Rows(self.fine.rows.executor, values))
        rises = columns.restored(found[: len(columns)]) - found[len(columns) :][self.owners]
        return dual.refined(point, self.owners, rises)


def _has_far_points(rows: Cloud, geometry: Geometry) -> bool:
    """Under a squared cost, a far row tells apart the columns of one cell by many epsilons, so they must stay apart."""
    if geometry.kind != DOT:
        return False
    return (
        ColumnTree.of_points(rows.points, rows.shares(), geometry.cost).widest_gap > _FAR * geometry.epsilon
    )
