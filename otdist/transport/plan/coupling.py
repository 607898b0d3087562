"""Read a solved plan a block at a time, from either side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import kept_if_small
from ...points.cloud import Cloud, block_shares
from ...rows.source import DerivedSource, MemorySource, Source
from ..geometry import FORBIDDING, MATRIX, Geometry

_PAIRS = 2**20
_MOST_COLUMNS = 2**12


class Block(NamedTuple):
    """Some successive points of one side."""

    start: int
    points: np.ndarray
    potential: np.ndarray
    shares: np.ndarray
    values: np.ndarray | None
    mass: float = 1.0
    """Of the whole plan, which the shares are shares of."""


@dataclass(frozen=True)
class PlanReduction:
    """What to make of the plan's rows, each scaled to add up to 1."""

    step: Callable[[np.ndarray, Block, Block], np.ndarray]
    """From a block of those rows, the points whose rows they are, and the points that they go to."""
    finish: Callable[[np.ndarray, Block], np.ndarray]
    width: int | None
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.add


@dataclass(frozen=True)
class Marginal:
    """One side of a solved problem, with values on its points if a reduction needs any."""

    cloud: Cloud
    potential: Source
    values: Source | None = None
    mass: float = 1.0

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.potential, *self.cloud.sources, *([] if self.values is None else [self.values]))

    @property
    def as_block(self) -> Callable[..., Block]:
        """Takes a first row's number and a block of each source. It holds no rows, so workers can be sent it."""
        return partial(_as_block, self.cloud.total, self.mass, self.values is not None)

    def blocks(self, size: int) -> Iterator[Block]:
        streams = (source.blocks(0, len(self.cloud), size) for source in self.sources)
        return map(self.as_block, range(0, len(self.cloud), size), *streams)


def _as_block(
    total: float, mass: float, has_values: bool, start: int, potential: np.ndarray, *rest: np.ndarray
) -> Block:
    shares = block_shares(total, *(rest[:-1] if has_values else rest))
    return Block(start, rest[0], potential, shares, rest[-1] if has_values else None, mass)


@dataclass(frozen=True)
class Coupling:
    """The plan from `own` side to the `other`."""

    executor: Executor
    geometry: Geometry
    own: Marginal
    other: Marginal
    own_are_rows: bool
    has_starved_columns: bool = False
    """Whether some receive less than the kernels can count, so that their potentials are not yet known."""

    @property
    def cost(self) -> str:
        return self.geometry.cost

    @property
    def sources(self) -> tuple[Source, ...]:
        return *self.own.sources, *self.other.sources

    def transposed(self) -> "Coupling":
        return replace(self, own=self.other, other=self.own, own_are_rows=not self.own_are_rows)

    def dense(self) -> np.ndarray:
        if not self.own_are_rows:
            return self.transposed().dense().T
        plan = np.empty((len(self.own.cloud), len(self.other.cloud)))
        blocks = self._blocks_of(self.other)
        for rows in self.own.blocks(blocks.rows):
            for density, columns in blocks.densities(rows):
                place = np.s_[
                    rows.start : rows.start + len(density), columns.start : columns.start + density.shape[1]
                ]
                plan[place] = density * columns.shares * (rows.mass * rows.shares[:, None])
        return plan

    def _blocks_of(self, columns: Marginal) -> "_PlanBlocks":
        size = len(columns.cloud) if self.geometry.cost == MATRIX else min(len(columns.cloud), _MOST_COLUMNS)
        return _PlanBlocks(replace(self.geometry, dtype=np.float64), columns, size, max(64, _PAIRS // size))

    def _with_exact_potential(self, columns: Marginal, rows: Marginal, executor: Executor) -> Marginal:
        """From a pass that adds each column's densities as logarithms."""
        blocks = self._blocks_of(columns)
        fold = Fold("settle potentials", partial(_column_log_sums, blocks, rows.as_block), np.logaddexp2)
        (log_sums,) = run(Rows(executor, *rows.sources, block=blocks.rows), fold)
        # A column whose every pair is forbidden has no best row.
        change = np.where(log_sums > -FORBIDDING, log_sums / self.geometry.rate, 0)
        return replace(columns, potential=MemorySource(columns.potential.read() - change))

    def reduce(self, stage: str, reduction: PlanReduction, values: Source | None = None) -> Source:
        """One result for each of the own points, from `values` on the other side's."""
        other = replace(self.other, values=values)
        executor = self.executor.or_local()
        rows, columns = (self.own, other) if self.own_are_rows else (other, self.own)
        if self.has_starved_columns and not self.own_are_rows:
            columns = self._with_exact_potential(columns, rows, executor)
        blocks = self._blocks_of(columns)
        given = blocks, reduction, rows.as_block
        if self.own_are_rows:
            derived = DerivedSource(
                partial(_reduce_rows, *given), rows.sources, reduction.width, block=blocks.rows
            )
            return kept_if_small(stage, derived, executor, rows.cloud.sources)
        scan = Rows(executor, *rows.sources, block=blocks.rows)
        (sums,) = run(scan, Fold(stage, partial(_reduce_columns, *given), reduction.merge))
        return MemorySource(reduction.finish(sums, next(columns.blocks(len(columns.cloud)))))


@dataclass(frozen=True, eq=False)
class ExplicitCoupling:
    """A plan on a cost matrix that is itself in memory, as a NumPy array or a SciPy sparse one."""

    plan: Any
    cost = MATRIX
    sources = ()

    @property
    def executor(self) -> Executor:
        return Executor()

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.plan, np.ndarray)

    def transposed(self) -> "ExplicitCoupling":
        return ExplicitCoupling(self.plan.T)

    def dense(self) -> np.ndarray:
        return self.plan.toarray() if self.is_sparse else self.plan.copy()

    def reduce(self, stage: str, reduction: PlanReduction, values: Source | None = None) -> Source:
        plan = self.plan.tocsr() if self.is_sparse else self.plan
        other = _bare_block(0, plan.sum(axis=0), None if values is None else values.read())
        size = max(1, _PAIRS // plan.shape[1])
        results = []
        for start in range(0, plan.shape[0], size):
            rows = ExplicitCoupling(plan[start : start + size]).dense()
            own = _bare_block(start, rows.sum(axis=1), None)
            rows /= np.where(own.shares > 0, own.shares, 1)[:, None]
            results.append(reduction.finish(reduction.step(rows, own, other), own))
        return MemorySource(np.concatenate(results))


def _bare_block(start: int, shares: np.ndarray, values: np.ndarray | None) -> Block:
    return Block(start, np.empty((len(shares), 0)), np.zeros(len(shares)), shares, values)


@dataclass(frozen=True)
class _PlanBlocks:
    geometry: Geometry
    columns: Marginal
    size: int
    rows: int
    """How many rows to take at once."""

    def logits(self, rows: Block) -> Iterator[tuple[np.ndarray, Block]]:
        """(f + g - C) / epsilon, in base 2, for some rows against each block of columns."""
        rate = self.geometry.rate
        for columns in self.columns.blocks(self.size):
            target = self.geometry.target(columns.points).shifted(rate * columns.potential, np.float64)
            logits = self.geometry.logits(rows.points, target)
            logits += rate * rows.potential[:, None]
            yield logits, columns

    def densities(self, rows: Block) -> Iterator[tuple[np.ndarray, Block]]:
        for logits, columns in self.logits(rows):
            yield np.exp2(np.minimum(logits, 1000, out=logits), out=logits), columns


def _column_log_sums(plan: _PlanBlocks, as_block: Callable, start: int, *blocks: np.ndarray) -> np.ndarray:
    rows = as_block(start, *blocks)
    log_shares = np.log2(np.maximum(rows.shares, 1e-300))[:, None]
    return np.concatenate([np.logaddexp2.reduce(logits + log_shares) for logits, _ in plan.logits(rows)])


def _reduce_rows(
    plan: _PlanBlocks, reduction: PlanReduction, as_block: Callable, *blocks: np.ndarray
) -> np.ndarray:
    rows = as_block(0, *blocks)
    partials = (
        reduction.step(density * columns.shares, rows, columns) for density, columns in plan.densities(rows)
    )
    return reduction.finish(reduce(reduction.merge, partials), rows)


def _reduce_columns(
    plan: _PlanBlocks, reduction: PlanReduction, as_block: Callable, start: int, *blocks: np.ndarray
) -> np.ndarray:
    rows = as_block(start, *blocks)
    return np.concatenate(
        [reduction.step(density.T * rows.shares, columns, rows) for density, columns in plan.densities(rows)]
    )
