"""One problem for each value of a column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import otdist
from otdist import progress
from otdist.errors import InputError
from otdist.execution import Executor, Fold, Rows, run, values_in_memory
from otdist.tables import FEW_VALUES, RowFilter, Selection, codes_in, numbers, spelt

from .sides import Sides, TableSide
from .solving import solve

MAX_SEGMENTS = 2000
SMALL_ROWS = 2048
"""With no more rows than this on either side, a segment's problems fit the batch solver's stored kernel."""
_FIGURES = ("cost", "objective", "marginal_error", "iterations", "converged")


@dataclass(frozen=True)
class _InSegments(RowFilter):
    column: str = ""
    values: tuple = ()
    wanted: tuple[int, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*super().names, self.column]))

    def mask(self, batch: pa.RecordBatch) -> np.ndarray:
        return super().mask(batch) & np.isin(codes_in(self.column, self.values, batch), self.wanted)


@dataclass(frozen=True, eq=False)
class _Split:
    """One table's rows by segment."""

    side: TableSide
    column: str
    values: tuple
    counts: np.ndarray
    """Rows by chunk and segment."""
    mass: np.ndarray

    def only(self, wanted: list[int]) -> TableSide:
        whole = self.side.selection
        kept = _InSegments(
            whole.row_filter.condition, whole.row_filter.required, self.column, self.values, tuple(wanted)
        )
        offsets = np.append(0, self.counts[:, wanted].sum(axis=1).cumsum())
        return replace(self.side, selection=Selection(whole.table, offsets, kept))

    def load(self, wanted: list[int]) -> tuple[list[np.ndarray], list[np.ndarray] | None]:
        """The points and weights of each of these segments, whose numbers rise."""
        side = self.only(wanted)
        codes = side.selection.derived(partial(codes_in, self.column, self.values), [self.column], np.int32)
        order = np.argsort(codes.read(), kind="stable")
        cuts, weights = self.counts[:, wanted].sum(axis=0).cumsum()[:-1], side.weights
        points = np.split(side.points.read()[order], cuts)
        return points, None if weights is None else np.split(weights.read()[order], cuts)


@dataclass(frozen=True, eq=False)
class Segments:
    names: list[str]
    splits: tuple[_Split, _Split]


def count_segments(sides: Sides, by: str, executor: Executor) -> Segments:
    columns = [side.column(by) for side in sides]
    values = tuple(sorted({value for column in columns for value in column.counts or ()}))
    if len(values) > MAX_SEGMENTS or any(column.count and column.counts is None for column in columns):
        raise InputError(
            f"--by: column {columns[0].name!r} has too many values. The limit is {MAX_SEGMENTS:,} categories, or "
            f"{FEW_VALUES} numbers or dates; --text reads numbers as categories"
        )
    a, b = (_split(side, column.name, values, executor) for side, column in zip(sides, columns, strict=True))
    return Segments([*(spelt(value, columns[0].kind) for value in values), "(other)", "(missing)"], (a, b))


def _split(side: TableSide, column: str, values: tuple, executor: Executor) -> _Split:
    selection = side.selection
    counts = np.zeros((selection.table.chunks, len(values) + 2), np.int64)
    rows = Rows(executor, selection.columns([column, side.weight or column]))
    ((by_chunk, mass),) = run(rows, Fold("count segments", partial(_tally, column, values, side.weight)))
    counts[np.diff(selection.offsets) > 0] = by_chunk
    return _Split(side, column, values, counts, mass)


def _tally(column: str, values: tuple, weight: str | None, start: int, batch: pa.RecordBatch) -> tuple:
    codes = codes_in(column, values, batch)
    weights = numbers(batch[weight]) if weight else None
    return [np.bincount(codes, None, len(values) + 2)], np.bincount(codes, weights, len(values) + 2)


def solve_segments(segments: Segments, divergence: bool, options: dict[str, Any]) -> list[dict[str, Any]]:
    """Each segment's figures, costliest first. They are None for one that has mass in only one table."""
    a, b = segments.splits
    rows, shared = np.array([a.counts.sum(axis=0), b.counts.sum(axis=0)]), (a.mass > 0) & (b.mass > 0)
    small = rows.max(axis=0) <= SMALL_ROWS
    solved: dict[int, dict[str, Any]] = {}
    with progress.stage("Segments", int(shared.sum())) as advance:
        for group in _groups(np.flatnonzero(shared & small), rows.sum(axis=0) * len(a.side.encoding.names)):
            solved.update(zip(group, _solve_together(segments, group, divergence, options), strict=True))
            advance(len(group))
        for code in np.flatnonzero(shared & ~small).tolist():
            found = solve((a.only([code]), b.only([code])), divergence, options)
            figures = {name: getattr(found.result, name) for name in _FIGURES}
            solved[code] = figures | {"converged": bool(found.converged), "divergence": found.divergence}
            advance(1)
    described = [
        {
            "name": segments.names[code],
            "reference_rows": int(rows[0, code]),
            "current_rows": int(rows[1, code]),
        }
        | solved.get(code, dict.fromkeys([*_FIGURES, "divergence"]))
        for code in np.flatnonzero(rows.any(axis=0)).tolist()
    ]
    measure = "divergence" if divergence else "cost"
    return sorted(described, key=lambda each: np.inf if each[measure] is None else -each[measure])


def _groups(codes: np.ndarray, sizes: np.ndarray) -> Iterator[list[int]]:
    """As many segments at a time as are worth holding in memory."""
    numbers = sizes[codes].cumsum() // values_in_memory()
    return (codes[numbers == number].tolist() for number in np.unique(numbers))


def _solve_together(
    segments: Segments, group: list[int], divergence: bool, options: dict[str, Any]
) -> list[dict[str, Any]]:
    (x, a), (y, b) = (split.load(group) for split in segments.splits)
    between = otdist.sinkhorn_batch(x, y, a, b, **options)
    figures = {name: getattr(between, name) for name in _FIGURES} | {"divergence": np.full(len(group), None)}
    if divergence:
        first, second = (otdist.sinkhorn_batch(z, z, c, c, **options) for z, c in ((x, a), (y, b)))
        figures["divergence"] = between.objective - (first.objective + second.objective) / 2
        figures["converged"] = between.converged & first.converged & second.converged
    return pa.table(figures).to_pylist()
