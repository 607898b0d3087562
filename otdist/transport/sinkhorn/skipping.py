"""Sweeps between two large sides, which skip the pairs that cannot matter."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...kernels.cpu.softmin import DOT, WHOLE_WEIGHTS, RowSums, Tilt
from ...points.cloud import Cloud, block_shares
from ...rows.source import MemorySource, power_of_two_up_to
from ..geometry import MATRIX, Geometry
from ..tiles import NearColumns, Tiles, most_tiled, streamed_block
from .problem import MAX_COLUMNS, Problem
from .sweeps import Sweep, Sweeper, is_quicker_here, merged_sweeps, summed

_FEWEST_COLUMNS = 6000
# Finding and gathering the near columns has its price, so it pays only if about half are left out.
_MOST_VISITED = 0.6
_SKIPPED_SHARE = 1 / 16
"""Of the tolerance."""
# In epsilons, for squared costs and for distances. A cell is then about as wide as a row's own blur.
_CELL_REACH = {True: 4.0, False: 2.0}
_BLOCKS = 64
# A task takes and returns something for every column, however few it visits.
_LONGER_JOURNEY = 8


class Tiling:
    """A problem's columns in tiles."""

    def __init__(self, problem: Problem, geometry: Geometry, tolerance: float) -> None:
        self.problem = problem
        self.tolerance = tolerance
        self.columns = Tiles.of(problem.columns.points.read(), geometry.cost, by_column=True)
        count = len(self.columns)
        among_themselves = self.near(
            replace(geometry, shift=None), np.zeros(count), np.full(count, 1 / count)
        )
        self.visited = among_themselves.visited_share(self.columns)
        """A guess, before any potential is known, of the share of pairs that a sweep will visit."""

    @classmethod
    def if_it_pays(cls, problem: Problem, geometry: Geometry, tolerance: float) -> "Tiling | None":
        """It does if the columns could skip each other, or merge into far fewer cells."""
        count = len(problem.columns)
        has_points = geometry.cost != MATRIX and problem.executor.device == "cpu"
        if not (has_points and _FEWEST_COLUMNS <= count <= most_tiled(problem.columns.points.width)):
            return None
        tiling = cls(problem, geometry, tolerance)
        visited = tiling.visited
        if count > MAX_COLUMNS and visited * count**2 > MAX_COLUMNS**2:
            raise InputError(
                f"both sides have over {MAX_COLUMNS:,} points, and at epsilon {geometry.epsilon:.3g} a sweep would "
                f"visit {visited:.0%} of their pairs; lower epsilon, use sinkhorn_minibatch, or reduce one side"
            )
        return (
            tiling
            if visited <= _MOST_VISITED or len(cells_at(tiling.columns, geometry)) <= count / 4
            else None
        )

    def near(self, geometry: Geometry, g: np.ndarray, shares: np.ndarray) -> NearColumns:
        # A skipped pair may cost far more than those that carry the mass.
        caution = min(1.0, 300 * geometry.epsilon / (self.problem.carried or geometry.epsilon))
        return NearColumns.of(
            geometry, self.columns, g, shares, _SKIPPED_SHARE * min(self.tolerance, 0.01) * caution
        )


def cells_at(tiles: Tiles, geometry: Geometry) -> np.ndarray:
    return tiles.cells(geometry.cost, _CELL_REACH[geometry.kind == DOT] * geometry.epsilon)


class TiledSweeper(Sweeper):
    """Skips tiles at each epsilon at which that pays. Rows too many for memory are put in tiles block by block."""

    def __init__(self, executor: Executor, rows: Cloud, tiling: Tiling, keep_f: bool, are_free: bool) -> None:
        super().__init__(executor, rows, tiling.problem.columns, keep_f, are_free)
        self.tiling = tiling
        self.are_held = len(rows) <= most_tiled(rows.points.width)
        self._visited: tuple[Geometry | None, float] = None, 0.0

    @cached_property
    def tiles(self) -> Tiles:
        """Of all the rows if they `are_held`, and else of one block."""
        points = self.cloud.points
        x = points.read(0, None if self.are_held else streamed_block(points))
        return Tiles.of(x, self.tiling.problem.geometry.cost)

    @cached_property
    def _rows_in_tiles(self) -> tuple[Rows, int]:
        """With the length of their blocks. Each block's result has all the columns, so there are few."""
        sources, block = self.cloud.sources, streamed_block(self.cloud.points)
        if self.are_held:
            weights = (MemorySource(each.read()[self.tiles.order]) for each in sources[1:])
            sources = MemorySource(self.tiles.points), *weights
            block = power_of_two_up_to(max(1024, len(self.cloud) // _BLOCKS * 2))
        return Rows(self.rows.executor, *sources, largest_run=block), block

    def __call__(self, geometry: Geometry, g: np.ndarray, tilt: Tilt = WHOLE_WEIGHTS) -> Sweep:
        is_probed = self._visited[0] is geometry
        if is_probed and self._visited[1] > _MOST_VISITED:
            return super().__call__(geometry, g, tilt)
        shares = self.floored_shares(geometry)
        columns = self.tiling.near(geometry, g, shares)
        if not is_probed:
            self._visited = geometry, columns.visited_share(self.tiles)
            if self._visited[1] > _MOST_VISITED:
                return super().__call__(geometry, g, tilt)
        rows, block = self._rows_in_tiles
        if is_quicker_here(self.cloud, self._visited[1] * len(self.cloud) * len(shares) / _LONGER_JOURNEY):
            rows = Rows(rows.executor.local(), *rows.sources, largest_run=block)
        spans = (self.tiles.starts, self.tiles.islands[self.tiles.starts[:-1]]) if self.are_held else None
        step = partial(_sweep, columns, spans, tilt, self.cloud.total, self.keep_f)
        (sweep,) = run(rows, Fold("sweep", step, merged_sweeps, block=block))
        self.rows.passes += 1
        skipped = columns.least_density * float(sweep.mass.sum())
        # A column that all rows skip may still have this much. Were it given less, its step would overshoot.
        mass = np.maximum(columns.tiles.restored(sweep.mass), skipped * shares)
        f = [self.tiles.restored(np.concatenate(sweep.f))] if sweep.f and self.are_held else sweep.f
        return sweep._replace(mass=mass, echo=columns.tiles.restored(sweep.echo), f=f, skipped=skipped)


def _sweep(
    columns: NearColumns,
    spans: tuple[np.ndarray, np.ndarray] | None,
    tilt: Tilt,
    total: float,
    keep_f: bool,
    start: int,
    x: Any,
    *weights: np.ndarray,
) -> Sweep:
    """`spans` has where all the rows' tiles start, and their islands; None if the rows are in no order."""
    shares = block_shares(total, x, *weights)
    if spans is None:
        totals = columns.sweep_block(x, shares, tilt)
    else:
        first, last = np.searchsorted(spans[0], [start, start + len(x) - 1], side="right")
        starts = (spans[0][first - 1 : last + 1] - start).clip(0, len(x))
        totals = columns.sweep(np.ascontiguousarray(x), shares, starts, spans[1][first - 1 : last], tilt)
    sums = RowSums.of(shares, tilt, totals.log_sums, totals.mean_logits)
    kept = totals.log_sums if keep_f else None
    sweep = summed(columns.geometry.rate, columns.logits, totals.mass, totals.echo, sums, kept)
    return sweep._replace(between=None if spans is None else totals.between)
