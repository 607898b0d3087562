"""Read a solved plan a block at a time, from either side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import kept_if_small
from ...rows.source import DerivedSource, MemorySource, Source
from ..geometry import FORBIDDING, MATRIX, Geometry
from ..tiles import NEGLIGIBLE, Tiles, in_streamed_blocks, logs_of, most_tiled, streamed_block
from .sides import WIDEST, Block, Marginal, NearSide, PlanReduction

_PAIRS = 2**20
_MOST_COLUMNS = 2**12
# While a sparse plan is put together.
_BYTES_AN_ENTRY = 40
_ROWS_TO_FORESEE = 1024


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
    has_weightless_columns: bool = False
    """Their potentials may be far off too, since no marginal pins them."""
    tiles: tuple[Tiles | None, Tiles | None] = (None, None)
    """Of the own side and the other, if the plan is sharp enough for tiles to be skipped."""

    @property
    def cost(self) -> str:
        return self.geometry.cost

    @property
    def sources(self) -> tuple[Source, ...]:
        return *self.own.sources, *self.other.sources

    def transposed(self) -> "Coupling":
        return replace(
            self, own=self.other, other=self.own, own_are_rows=not self.own_are_rows, tiles=self.tiles[::-1]
        )

    @property
    def own_geometry(self) -> Geometry:
        """In float64, and with the own side as its rows."""
        geometry = replace(self.geometry, dtype=np.float64)
        return geometry if self.own_are_rows else geometry.turned()

    def near_side(self, other: Marginal) -> NearSide | None:
        """The other side, if it is in tiles and fits in memory."""
        if self.tiles[1] is None or (other.values and len(other.values) > most_tiled(other.values.width)):
            return None
        return NearSide.of(self.own_geometry, other, self.tiles[1], self.executor.or_local())

    def dense(self) -> np.ndarray:
        if not self.own_are_rows:
            return self.transposed().dense().T
        plan = np.empty((len(self.own.cloud), len(self.other.cloud)))
        blocks = self._blocks_of(self.other)
        for rows in self.own.blocks(blocks.rows):
            for density, columns in blocks.densities(rows):
                place = tuple(slice(each.numbers[0], each.numbers[-1] + 1) for each in (rows, columns))
                plan[place] = density * columns.shares * (rows.mass * rows.shares[:, None])
        return plan

    def sparse(self, free: int) -> Any:
        """Without the negligible entries. Refused as soon as they are foreseen to take over `free` bytes."""
        from scipy.sparse import csr_array, vstack

        if not self.own_are_rows:
            return self.transposed().sparse(free).T.tocsr()
        count, width = len(self.own.cloud), len(self.other.cloud)
        lines, numbers, entries, done = [], [], 0, 0
        for rows, densities in self._pieces():
            found = []
            for density, columns in densities:
                i, j = np.nonzero(density > NEGLIGIBLE)
                masses = density[i, j] * columns.shares[j] * (rows.mass * rows.shares[i])
                found.append((masses, i.astype(np.int32), columns.numbers[j].astype(np.int32)))
            masses, i, j = map(np.concatenate, zip(*found, strict=True))
            lines.append(csr_array((masses, (i, j)), shape=(len(rows.numbers), width)))
            lines[-1].eliminate_zeros()
            numbers.append(rows.numbers)
            entries, done = entries + lines[-1].nnz, done + len(rows.numbers)
            if (
                needed := _BYTES_AN_ENTRY * entries * (count / done if done >= _ROWS_TO_FORESEE else 1)
            ) > free:
                raise too_large(f"sparse {count:,} x {width:,}", needed, free)
        return vstack(lines, "csr")[np.argsort(np.concatenate(numbers))]

    def _pieces(self) -> Iterator[tuple[Block, Iterator[tuple[np.ndarray, Block]]]]:
        """A few rows at a time, with their densities against blocks of columns."""
        if side := self.near_side(self.other):
            for block in self.own.blocks(streamed_block(self.own.cloud.points)):
                for places, near in side.tiles_of(block.points):
                    rows = block.take(places)
                    yield rows, _densities(self.own_geometry, rows, near())
        else:
            blocks = self._blocks_of(self.other)
            yield from ((rows, blocks.densities(rows)) for rows in self.own.blocks(blocks.rows))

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
        other = self.other.as_target(values)
        executor = self.executor.or_local()
        is_unsettled = self.has_starved_columns or (self.has_weightless_columns and not reduction.is_weighted)
        if side := self.near_side(other):
            # A very light column may receive several times its weight within the tolerance, but its shares add up to 1.
            settles = not self.own_are_rows and (is_unsettled or bool(reduction.least_share))
            step = partial(_reduce_near, side, reduction, settles, self.own.as_block)
            derived = in_streamed_blocks(
                DerivedSource(step, self.own.sources, reduction.width), self.own.cloud.points
            )
            return kept_if_small(stage, derived, executor, self.own.cloud.sources)
        rows, columns = (self.own, other) if self.own_are_rows else (other, self.own)
        if is_unsettled and not self.own_are_rows:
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

    def sparse(self, free: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.plan, copy=True)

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
    return Block(
        start + np.arange(len(shares)), np.empty((len(shares), 0)), np.zeros(len(shares)), shares, values
    )


@dataclass(frozen=True)
class _PlanBlocks:
    geometry: Geometry
    columns: Marginal
    size: int
    rows: int
    """How many rows to take at once."""

    def logits(self, rows: Block) -> Iterator[tuple[np.ndarray, Block]]:
        return _logits(self.geometry, rows, self.columns.blocks(self.size))

    def densities(self, rows: Block) -> Iterator[tuple[np.ndarray, Block]]:
        return _densities(self.geometry, rows, self.columns.blocks(self.size))


def _logits(geometry: Geometry, rows: Block, blocks: Iterator[Block]) -> Iterator[tuple[np.ndarray, Block]]:
    """(f + g - C) / epsilon, in base 2, for some rows against each block of columns."""
    for columns in blocks:
        target = geometry.target(columns.points).shifted(geometry.rate * columns.potential, np.float64)
        logits = geometry.logits(rows.points, target)
        logits += geometry.rate * rows.potential[:, None]
        yield logits, columns


def _densities(
    geometry: Geometry, rows: Block, blocks: Iterator[Block]
) -> Iterator[tuple[np.ndarray, Block]]:
    for logits, columns in _logits(geometry, rows, blocks):
        yield np.exp2(np.minimum(logits, 1000, out=logits), out=logits), columns


def too_large(plan: str, needed: float, free: int) -> InputError:
    return InputError(
        f"the {plan} plan takes {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory is free; use apply, "
        "barycentric_map or best_matches, which never form it"
    )


def _column_log_sums(plan: _PlanBlocks, as_block: Callable, start: int, *blocks: np.ndarray) -> np.ndarray:
    rows = as_block(start, *blocks)
    log_shares = logs_of(rows.shares)[:, None]
    return np.concatenate([np.logaddexp2.reduce(logits + log_shares) for logits, _ in plan.logits(rows)])


def _reduce_rows(
    plan: _PlanBlocks, reduction: PlanReduction, as_block: Callable, *blocks: np.ndarray
) -> np.ndarray:
    rows = as_block(0, *blocks)
    return reduction.finish(_merged_steps(reduction, rows, plan.densities(rows)), rows)


def _merged_steps(
    reduction: PlanReduction, rows: Block, densities: Iterator[tuple[np.ndarray, Block]]
) -> np.ndarray:
    steps = (reduction.step(density * columns.shares, rows, columns) for density, columns in densities)
    return reduce(reduction.merge, steps)


def _reduce_near(
    side: NearSide, reduction: PlanReduction, settles: bool, as_block: Callable, *blocks: np.ndarray
) -> np.ndarray:
    """If it `settles` the own potential, that is found afresh from the other side's."""
    block = as_block(0, *blocks)
    if settles:
        block = block._replace(potential=side.near.potential(block.points))
    heaviest = side.whole.shares.max()
    results = np.empty(block.shares.shape + ((reduction.width,) if reduction.width else ()))
    for places, near in side.tiles_of(block.points):
        rows = block.take(places)
        for widening in 2 ** np.arange(WIDEST.bit_length()):
            sums = _merged_steps(reduction, rows, _densities(side.near.geometry, rows, near(widening)))
            if not reduction.least_share or reduction.least_share(sums) > 2 * heaviest * NEGLIGIBLE**widening:
                break
        results[places] = reduction.finish(sums, rows)
    return results


def _reduce_columns(
    plan: _PlanBlocks, reduction: PlanReduction, as_block: Callable, start: int, *blocks: np.ndarray
) -> np.ndarray:
    rows = as_block(start, *blocks)
    return np.concatenate(
        [reduction.step(density.T * rows.shares, columns, rows) for density, columns in plan.densities(rows)]
    )
