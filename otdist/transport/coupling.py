"""Read a solved plan a block at a time, from either side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.outputs import kept_if_small
from ..rows.source import DerivedSource, MemorySource, Source
from .geometry import MATRIX, Geometry
from .sides import Side, shares_of

_PAIRS = 2**20
_MOST_COLUMNS = 2**12


class Part(NamedTuple):
    """Some successive points of one side."""

    start: int
    points: np.ndarray
    potential: np.ndarray
    shares: np.ndarray
    values: np.ndarray | None


@dataclass(frozen=True)
class Reduction:
    """What to make of the plan's rows, each scaled to add up to 1."""

    step: Callable[[np.ndarray, Part, Part], np.ndarray]
    """From a block of those rows, the points whose rows they are, and the points that they go to."""
    finish: Callable[[np.ndarray, Part], np.ndarray]
    width: int | None
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.add


@dataclass(frozen=True)
class End:
    """One side of a solved problem, with values on its points if a reduction needs any."""

    side: Side
    potential: Source
    values: Source | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.potential, *self.side.sources, *([] if self.values is None else [self.values]))

    @property
    def layout(self) -> "Layout":
        return Layout(self.side.total, self.values is not None)

    def parts(self, size: int) -> Iterator[Part]:
        streams = (source.blocks(0, len(self.side), size) for source in self.sources)
        return (
            self.layout.part(*each) for each in zip(range(0, len(self.side), size), *streams, strict=True)
        )


class Layout(NamedTuple):
    """How to read blocks of an end's sources."""

    total: float
    has_values: bool

    def part(self, start: int, potential: np.ndarray, points: np.ndarray, *rest: np.ndarray) -> Part:
        weights, values = (list(rest[:-1]), rest[-1]) if self.has_values else (list(rest), None)
        return Part(start, points, potential, shares_of(len(points), weights, self.total), values)


@dataclass(frozen=True)
class Coupling:
    """The plan from `own` side to the `other`."""

    executor: Executor
    geometry: Geometry
    own: End
    other: End
    own_are_rows: bool

    @property
    def cost(self) -> str:
        return self.geometry.cost

    def transposed(self) -> "Coupling":
        return replace(self, own=self.other, other=self.own, own_are_rows=not self.own_are_rows)

    def dense(self) -> np.ndarray:
        if not self.own_are_rows:
            return self.transposed().dense().T
        plan, blocks = np.empty((len(self.own.side), len(self.other.side))), self._blocks_of(self.other)
        for rows in self.own.parts(blocks.rows):
            for density, columns in blocks.densities(rows):
                place = np.s_[
                    rows.start : rows.start + len(density), columns.start : columns.start + density.shape[1]
                ]
                plan[place] = density * columns.shares * rows.shares[:, None]
        return plan

    def _blocks_of(self, columns: End) -> "_PlanBlocks":
        size = len(columns.side) if self.geometry.cost == MATRIX else min(len(columns.side), _MOST_COLUMNS)
        return _PlanBlocks(replace(self.geometry, dtype=np.float64), columns, size, max(64, _PAIRS // size))

    def reduce(self, stage: str, reduction: Reduction, values: Source | None = None) -> Source:
        """One result for each of the own points, from `values` on the other side's."""
        other, executor = replace(self.other, values=values), self.executor.or_local()
        rows, columns = (self.own, other) if self.own_are_rows else (other, self.own)
        blocks = self._blocks_of(columns)
        job = _Job(blocks, reduction, rows.layout)
        if self.own_are_rows:
            derived = DerivedSource(job.for_rows, rows.sources, reduction.width, block=blocks.rows)
            return kept_if_small(stage, derived, executor, rows.side.sources)
        scan = Rows(executor, *rows.sources, block=blocks.rows)
        (sums,) = run(scan, Fold(stage, job.for_columns, reduction.merge))
        return MemorySource(reduction.finish(sums, next(columns.parts(len(columns.side)))))


@dataclass(frozen=True, eq=False)
class HeldCoupling:
    """A plan on a cost matrix that is itself in memory, as a NumPy array or a SciPy sparse one."""

    plan: Any
    cost = MATRIX

    @property
    def executor(self) -> Executor:
        return Executor()

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.plan, np.ndarray)

    def transposed(self) -> "HeldCoupling":
        return HeldCoupling(self.plan.T)

    def dense(self) -> np.ndarray:
        return self.plan.toarray() if self.is_sparse else self.plan.copy()

    def reduce(self, stage: str, reduction: Reduction, values: Source | None = None) -> Source:
        plan = self.plan.tocsr() if self.is_sparse else self.plan
        other = _bare_part(0, plan.sum(axis=0), None if values is None else values.read())
        size, results = max(1, _PAIRS // plan.shape[1]), []
        for start in range(0, plan.shape[0], size):
            rows = HeldCoupling(plan[start : start + size]).dense()
            own = _bare_part(start, rows.sum(axis=1), None)
            rows /= np.where(own.shares > 0, own.shares, 1)[:, None]
            results.append(reduction.finish(reduction.step(rows, own, other), own))
        return MemorySource(np.concatenate(results))


def _bare_part(start: int, shares: np.ndarray, values: np.ndarray | None) -> Part:
    return Part(start, np.empty((len(shares), 0)), np.zeros(len(shares)), shares, values)


@dataclass(frozen=True)
class _PlanBlocks:
    geometry: Geometry
    columns: End
    size: int
    rows: int
    """How many rows to take at once."""

    def densities(self, rows: Part) -> Iterator[tuple[np.ndarray, Part]]:
        """exp((f + g - C) / epsilon) for some rows against each block of columns."""
        rate = self.geometry.rate
        for columns in self.columns.parts(self.size):
            target = self.geometry.target(columns.points).shifted(rate * columns.potential, np.float64)
            logits = self.geometry.logits(rows.points, target)
            logits += rate * rows.potential[:, None]
            yield np.exp2(np.minimum(logits, 1000, out=logits), out=logits), columns


@dataclass(frozen=True)
class _Job:
    blocks: _PlanBlocks
    reduction: Reduction
    layout: Layout

    def for_rows(self, *blocks: np.ndarray) -> np.ndarray:
        rows, step = self.layout.part(0, *blocks), self.reduction.step
        partials = (
            step(density * columns.shares, rows, columns) for density, columns in self.blocks.densities(rows)
        )
        return self.reduction.finish(reduce(self.reduction.merge, partials), rows)

    def for_columns(self, start: int, *blocks: np.ndarray) -> np.ndarray:
        rows = self.layout.part(start, *blocks)
        step = self.reduction.step
        return np.concatenate(
            [step(density.T * rows.shares, columns, rows) for density, columns in self.blocks.densities(rows)]
        )
