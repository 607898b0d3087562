"""Sinkhorn's step with a coarse correction, for plans that are too large for Newton's method.

Real tables have islands, such as the rows with one rare value. Mass leaves an island only once its potential has moved
by many epsilons, and a sweep moves it by a small part of one. So rows are put into groups of near ones, and a sweep
notes what each group sends to each column. The small problem between the groups and the columns is then solved
outright, as in iterative aggregation for Markov chains (Takahashi, 1975).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice, pairwise
from typing import Any

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import thinned
from ...points.cloud import Cloud
from ...randomness import stream
from ...rows.source import MemorySource
from ...slicing.trees import Forest, TreeShape
from ..geometry import MATRIX, Geometry, prepared
from .ascent import Point, SemiDual, anderson, newton
from .sweeps import Sweep, Sweeper, merged_sweeps

_LEAST_PAIRS = 2**26
# With so many operations a column for each group, the coarse problem takes about a quarter of a sweep's time.
_WORK_A_GROUP = 60_000
_FEWEST_GROUPS = 12
_MOST_GROUPS = 128
_BLOCK = 2048
_LEAPS = 2
_COARSE_STEPS = 30
_COARSE_GAIN = 1000


def group_count(sweeper: Sweeper, geometry: Geometry, is_stalled: bool) -> int:
    """0 where grouping would not pay, or is not possible. Once a solve `is_stalled`, it pays at any price."""
    rows, columns = len(sweeper.cloud), len(sweeper.columns)
    count = min(_MOST_GROUPS, columns // 4, values_in_memory() // (4 * columns))
    if not is_stalled:
        work = rows * (2 * sweeper.cloud.points.width + 40)
        count = min(count, work // _WORK_A_GROUP) if rows * columns >= _LEAST_PAIRS else 0
    has_points = geometry.cost != MATRIX and sweeper.cloud.in_memory and sweeper.rows.executor.device == "cpu"
    return count if has_points and count >= _FEWEST_GROUPS else 0


class GroupedRows:
    """A sweeper's rows, sorted into groups by farthest-point clustering, which gives each island its own."""

    def __init__(self, sweeper: Sweeper, geometry: Geometry, count: int) -> None:
        self._sweeper = sweeper
        x = prepared(sweeper.cloud.points.read(), geometry.cost)
        shape = TreeShape(trees=1, depth=1, children=count)
        tree = Forest(thinned(x, shape.most_rows(x.shape[1])), shape, stream(0, "groups of rows"))
        groups = np.unique(tree.place(x).cells[0], return_inverse=True)[1]
        self._count = int(groups.max()) + 1
        self._order = np.argsort(groups, kind="stable")
        arrays = [groups, *(source.read() for source in sweeper.cloud.sources)]
        sources = (MemorySource(each[self._order]) for each in arrays)
        self._rows = Rows(sweeper.rows.executor, *sources, block=_BLOCK, largest_run=sweeper.rows.largest_run)

    def sweep(self, geometry: Geometry, g: np.ndarray) -> tuple[Sweep, np.ndarray]:
        """Also the mass that goes from each group to each column."""
        sweeper = self._sweeper
        sweeper.rows.passes += 1
        step = partial(_sweep_groups, sweeper.step(sweeper.against(geometry, g)))
        whole, pieces = run(self._rows, Fold("sweep", step, _merged))[0]
        sent = np.zeros((self._count, len(g)))
        for group, mass in pieces:
            sent[group] += mass
        if whole.f:
            f = np.empty(len(self._order))
            f[self._order] = np.concatenate(whole.f)
            whole = whole._replace(f=[f])
        return whole, sent


_Pieces = tuple[Sweep, list[tuple[int, np.ndarray]]]
"""Some rows' sweep, and what the rows of each group among them send to the columns."""


def _merged(first: _Pieces, second: _Pieces) -> _Pieces:
    return merged_sweeps(first[0], second[0]), first[1] + second[1]


def _sweep_groups(sweep: Any, start: int, groups: np.ndarray, *blocks: np.ndarray) -> _Pieces:
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(groups)]
    sweeps = [
        sweep(start + first, *(block[first:stop] for block in blocks)) for first, stop in pairwise(bounds)
    ]
    return reduce(merged_sweeps, sweeps), list(
        zip(groups[bounds[:-1]], (each.mass for each in sweeps), strict=True)
    )


@dataclass(frozen=True, eq=False)
class GroupedPoint(Point):
    sent: np.ndarray
    """From each group to each column."""


@dataclass(frozen=True, eq=False)
class Aggregated(SemiDual):
    groups: GroupedRows

    def at(self, g: np.ndarray) -> GroupedPoint:
        g = g - np.sum(self.target * g)
        sweep, sent = self.groups.sweep(self.geometry, g)
        return GroupedPoint(g, sweep, sweep.mean_f, sweep.error(self.target), self.target, sent)

    def scaled_step(self, point: Point) -> np.ndarray:
        assert isinstance(point, GroupedPoint)
        lengthening = super().scaled_step(point) - self.sinkhorn_step(point)
        return self.geometry.epsilon * _coarse_step(point.sent, self.target, point.error) + lengthening

    def curvature(self, point: Point) -> np.ndarray:
        """Only of the echo within groups, since the coarse problem allows for the rest."""
        assert isinstance(point, GroupedPoint)
        between = (1 / np.maximum(point.sent.sum(axis=1), 1e-300)) @ point.sent**2
        return np.minimum(super().curvature(point) + between / np.maximum(point.sweep.mass, 1e-300), 1)


@dataclass(frozen=True, eq=False)
class BetweenIslands(SemiDual):
    """For sweeps over tiles. Their columns are too many for the coarse problem, so it takes them by islands too."""

    islands: np.ndarray
    """Each column's."""

    def scaled_step(self, point: Point) -> np.ndarray:
        assert point.sweep.between is not None
        target = np.bincount(self.islands, self.target)
        sent = point.sweep.between[:, : len(target)]
        # Islands that skip each other may yet share this much.
        sent = np.maximum(sent, point.sweep.skipped * np.outer(sent.sum(axis=1), target))
        beyond_sinkhorn = _coarse_step(sent, target, point.error) - np.log(target / sent.sum(axis=0))
        return super().scaled_step(point) + self.geometry.epsilon * beyond_sinkhorn[self.islands]


def _coarse_step(sent: np.ndarray, target: np.ndarray, error: float) -> np.ndarray:
    """In epsilons, the best change of the potential, if the rows' may change only by a constant in each group."""
    weights = sent.sum(axis=1)
    sent, weights = sent[weights > 0], weights[weights > 0]
    costs = np.log(target)[:, None] - np.log(np.maximum(sent.T / weights, 1e-300), order="C")
    groups = Cloud.of(np.empty((len(weights), 0)), weights)
    sweeper = Sweeper(Executor(), Cloud.of(costs, target), groups, keep_f=True)
    geometry = Geometry(MATRIX, np.zeros(len(weights)), epsilon=1.0)
    dual = SemiDual(sweeper, geometry, sweeper.floored_shares(geometry), noise=1e-13)
    for coarse in islice(newton(dual, dual.at(np.zeros(len(weights)))), _COARSE_STEPS):
        if coarse.error <= error / _COARSE_GAIN:
            break
    return np.concatenate(coarse.sweep.f)


def aggregating(dual: SemiDual, point: Point) -> Iterator[Point]:
    """Yields the current point after every sweep."""
    point = dual.at(point.g + dual.sinkhorn_step(point))
    yield point
    # The first steps carry the islands far, and would mislead the extrapolation.
    for _ in range(_LEAPS):
        reached = dual.at(point.g + dual.scaled_step(point))
        point = reached if dual.gains(reached, point) else point
        yield point
    yield from anderson(dual, point)
