"""One transport problem between two tables for each of their segments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from .. import progress
from ..execution.budget import values_in_memory
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import end_to_end
from ..tables.selection.rows import RowFilter, Selection
from ..tables.selection.segmentation import Segmentation, choose_segments
from ..tables.values import numbers
from ..transport.batches.api import sinkhorn_batch
from .weighted_tables import WeightedTable, solve_tables

SMALL_ROWS = 2048
"""With no more rows than this on either table, a segment's problems fit the batch solver's stored kernel."""
_FIGURES = ("cost", "objective", "marginal_error", "iterations", "converged")


@dataclass(frozen=True, kw_only=True)
class _InSegments(RowFilter):
    by: Segmentation
    wanted: tuple[int, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*super().names, *self.by.columns]))

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return super().mask(batch) & np.isin(self.by.of(batch), self.wanted)


@dataclass(frozen=True, eq=False)
class _Split:
    """One table's rows by segment."""

    table: WeightedTable
    by: Segmentation
    counts: np.ndarray
    """Rows by chunk and segment."""
    mass: np.ndarray

    def only(self, wanted: list[int]) -> WeightedTable:
        whole = self.table.selection
        kept = _InSegments(
            whole.row_filter.condition, whole.row_filter.required, by=self.by, wanted=tuple(wanted)
        )
        offsets = np.append(0, self.counts[:, wanted].sum(axis=1).cumsum())
        return replace(self.table, selection=Selection(whole.table, offsets, kept))

    def load(self, wanted: list[int], executor: Executor) -> tuple[list[np.ndarray], list[np.ndarray] | None]:
        """The points and weights of each of these segments, whose numbers rise."""
        table = self.only(wanted)
        codes = table.selection.derived(self.by.of, self.by.columns, np.int32)
        fold = Fold("load segments", _listed, finish=end_to_end)
        ((segments, *arrays),) = run(Rows(executor, codes, *table.cloud.sources), fold)[0]
        order = np.argsort(segments, kind="stable")
        cuts = self.counts[:, wanted].sum(axis=0).cumsum()[:-1]
        points, *weights = (np.split(each[order], cuts) for each in arrays)
        return points, weights[0] if weights else None


def _listed(start: int, *blocks: np.ndarray) -> list[tuple]:
    return [blocks]


@dataclass(frozen=True)
class Segment:
    """One segment's transport problem. The figures are None if only one table has mass in the segment."""

    name: str
    reference_rows: int
    current_rows: int
    cost: float | None = None
    objective: float | None = None
    marginal_error: float | None = None
    iterations: int | None = None
    converged: bool | None = None
    divergence: float | None = None


@dataclass(frozen=True, eq=False)
class Segments:
    """Two tables' rows, counted by segment."""

    names: list[str]
    splits: tuple[_Split, _Split]
    executor: Executor

    def solve(self, divergence: bool, **options: Any) -> list[Segment]:
        """Costliest first. `options` are those of `sinkhorn`."""
        a, b = self.splits
        rows = np.array([a.counts.sum(axis=0), b.counts.sum(axis=0)])
        shared = (a.mass > 0) & (b.mass > 0)
        small = rows.max(axis=0) <= SMALL_ROWS
        solved: dict[int, dict[str, Any]] = {}
        with progress.stage("Segments", int(shared.sum())) as advance:
            for group in _groups(
                np.flatnonzero(shared & small), rows.sum(axis=0) * len(a.table.encoding.names)
            ):
                solved.update(zip(group, self._solve_together(group, divergence, options), strict=True))
                advance(len(group))
            for code in np.flatnonzero(shared & ~small).tolist():
                found = solve_tables(a.only([code]), b.only([code]), divergence, **options)
                figures = {name: getattr(found.result, name) for name in _FIGURES}
                solved[code] = figures | {"converged": bool(found.converged), "divergence": found.divergence}
                advance(1)
        segments = [
            Segment(self.names[code], *rows[:, code].tolist(), **solved.get(code, {}))
            for code in np.flatnonzero(rows.any(axis=0)).tolist()
        ]
        measure = attrgetter("divergence" if divergence else "cost")
        return sorted(segments, key=lambda each: np.inf if measure(each) is None else -measure(each))

    def _solve_together(
        self, group: list[int], divergence: bool, options: dict[str, Any]
    ) -> list[dict[str, Any]]:
        (x, a), (y, b) = (split.load(group, self.executor) for split in self.splits)
        between = sinkhorn_batch(x, y, a, b, **options)
        figures = {name: getattr(between, name) for name in _FIGURES}
        if divergence:
            first, second = (sinkhorn_batch(z, z, c, c, **options) for z, c in ((x, a), (y, b)))
            figures["divergence"] = between.objective - (first.objective + second.objective) / 2
            figures["converged"] = between.converged & first.converged & second.converged
        return pa.table(figures).to_pylist()


def count_segments(
    tables: tuple[WeightedTable, WeightedTable], by: Sequence[str], executor: Executor
) -> Segments:
    segmentation = choose_segments(tables, by, executor)
    a, b = (_split(table, segmentation.spelt_as(table.selection.table.names), executor) for table in tables)
    return Segments(segmentation.names, (a, b), executor)


def _split(table: WeightedTable, by: Segmentation, executor: Executor) -> _Split:
    selection = table.selection
    counts = np.zeros((selection.table.chunks, len(by)), np.int64)
    rows = Rows(executor, selection.columns([*by.columns, *filter(None, [table.weight])]))
    ((by_chunk, mass),) = run(rows, Fold("count segments", partial(_tally, by, table.weight)))
    counts[np.diff(selection.offsets) > 0] = by_chunk
    return _Split(table, by, counts, mass)


def _tally(by: Segmentation, weight: str | None, start: int, batch: pa.RecordBatch) -> tuple:
    codes = by.of(batch)
    weights = numbers(batch[weight]) if weight else None
    return [np.bincount(codes, None, len(by))], np.bincount(codes, weights, len(by))


def _groups(codes: np.ndarray, sizes: np.ndarray) -> Iterator[list[int]]:
    """As many segments at a time as are worth holding in memory."""
    numbers = sizes[codes].cumsum() // values_in_memory()
    return (codes[numbers == number].tolist() for number in np.unique(numbers))
