"""Repair a table: choose its columns, fit the maps on a subsample, move every row, and judge the result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import writing_array
from ...execution.subsample import at_rates, subsampling
from ...files.location import PathOrUrl
from ...kernels.cpu.picking import uniforms_of
from ...randomness import row_key, stream
from ...rows.source import Source, in_blocks
from ...tables.encoding import Encoding
from ...tables.features import Feature, Scaled
from ...tables.groups import Groups
from ...tables.profile import ColumnProfile
from ...tables.selection import ROW, Selection, as_written
from ...tables.surveys import Survey
from ...tables.values import is_missing, numbers
from .classifier import Separation, most_telling, separations
from .maps import Maps, Sample, sampled_maps, smooth_maps

MAX_COLUMNS = 512
_FITTED_ROWS = 2**17
_JUDGED_ROWS = 2**14
_JUDGED_DIMENSIONS = 256
_NEGLIGIBLE_AUC = 0.015
_ROWS_AT_ONCE = 2**14
_EXACT_INTEGERS = 2**53


def why_unrepairable(column: ColumnProfile) -> str | None:
    if column.kind != "number":
        return {"time": "a date", "vector": "a vector"}.get(column.kind, "a category")
    if max(-column.minimum, column.maximum) >= _EXACT_INTEGERS:
        return "numbers of over 15 digits"
    return None


@dataclass(frozen=True, eq=False)
class _Repairer:
    """All that a worker needs to repair any rows."""

    columns: tuple[str, ...]
    are_whole: np.ndarray
    groups: Groups
    maps: Maps
    amount: float
    seed: int
    dtype: type

    @property
    def reads(self) -> list[str]:
        return [*self.columns, *self.groups.columns, ROW]

    def __call__(self, batch: pa.RecordBatch) -> np.ndarray:
        """With 0 for a missing value."""
        lines: np.ndarray = np.empty((len(self.columns), len(batch)), self.dtype)
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            lines[:, start : start + _ROWS_AT_ONCE] = self._lines(batch[start : start + _ROWS_AT_ONCE])
        return lines.T

    def _lines(self, batch: pa.RecordBatch) -> np.ndarray:
        return np.nan_to_num(self.moved(_sample(batch, self.columns, self.groups)).T, copy=False)

    def moved(self, sample: Sample) -> np.ndarray:
        ends = self.maps(sample)
        lines = (ends if self.amount == 1 else sample.x + self.amount * (ends - sample.x)).T
        rows = sample.rows
        for k in np.flatnonzero(self.are_whole):
            # Rounding to the nearest would leave a count or a flag as it is at any small amount.
            below = np.floor(lines[k])
            lines[k] = below + (
                uniforms_of(row_key(self.seed, f"repair's rounding {k}"), rows) < lines[k] - below
            )
        return lines.T


def _sample(batch: pa.RecordBatch, columns: Sequence[str], groups: Groups) -> Sample:
    return Sample(_numbers(batch, columns).T, groups.of(batch), batch[ROW].to_numpy())


def _numbers(batch: pa.RecordBatch | pa.Table, columns: Sequence[str]) -> np.ndarray:
    """A line for each column."""
    return np.array([numbers(batch[name]) for name in columns], np.float64)


class Moves(NamedTuple):
    """Sums over each group's rows, of shape (groups, columns). Values are measured from their column's centre."""

    counts: np.ndarray
    before: np.ndarray
    after: np.ndarray
    sizes: np.ndarray
    distances: np.ndarray
    """(groups,): of the lengths of rows' moves, with each column over its scale."""


def _add_moves(
    features: Sequence[Scaled], groups: Groups, start: int, batch: pa.RecordBatch, after: np.ndarray
) -> Moves:
    before = _numbers(batch, [each.name for each in features])
    present = ~np.isnan(before)
    steps = np.where(present, after.T - before, 0)
    before = np.where(present, before - [[each.centre] for each in features], 0)
    lengths = np.linalg.norm(steps / [[each.scale] for each in features], axis=0)
    by_group = partial(np.bincount, groups.of(batch), minlength=len(groups.names))
    counts, totals, moved, sizes = (
        np.array(list(map(by_group, each))).T for each in (present, before, steps, np.abs(steps))
    )
    return Moves(counts, totals, totals + moved, sizes, by_group(lengths))


class Verdicts(NamedTuple):
    """How well a held-out classifier tells each group from the rest."""

    before: dict[int, Separation]
    after: dict[int, Separation]
    """Both by the repaired columns alone."""
    with_the_rest: dict[int, Separation]
    """After, by the other features too."""


@dataclass(frozen=True, eq=False)
class TableRepair:
    selection: Selection
    features: tuple[Scaled, ...]
    unrepaired: dict[str, str]
    """The reason for each feature that could not be."""
    is_sampled: bool
    """Whether the sampled map was needed."""
    counts: np.ndarray
    moves: Moves
    verdicts: Verdicts
    values: Source

    def tables(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """All the rows in order, some at a time, with their numbers. Every column keeps its type and its gaps."""
        names = [column.name for column in self.selection.table.columns if not column.unread]
        size = self.selection.table.chunk_rows
        batches = in_blocks(self.selection.batches(0, self.selection.rows, [*names, ROW]), size)
        for batch, values in zip(batches, self.values.blocks(0, len(self.values), size), strict=True):
            yield as_written(_with_values(batch, [each.name for each in self.features], values), names)


def _with_values(batch: pa.RecordBatch, names: Sequence[str], values: np.ndarray) -> pa.RecordBatch:
    for name, column in zip(names, np.ascontiguousarray(values.T), strict=True):
        old = batch[name]
        gaps = is_missing(old)
        if pa.types.is_floating(old.type):
            new = pa.array(np.where(gaps, np.nan, column), mask=old.is_null().to_numpy(zero_copy_only=False))
        elif pa.types.is_time(old.type):
            new = pa.array(np.rint(column * 1e6).astype(np.int64), pa.time64("us"), mask=gaps)
        else:
            new = pa.array(column.astype(np.int64), mask=gaps)
        batch = batch.set_column(batch.schema.get_field_index(name), name, new.cast(old.type, safe=False))
    return batch


def repair_table(
    survey: Survey, groups: Groups, amount: float, seed: int, scratch: PathOrUrl, executor: Executor
) -> TableRepair:
    """Move each group's numbers the share `amount` of the way to the barycentre. `scratch` is a new Zarr array."""
    selection = survey.selection
    features, others, unrepaired = _choose(survey)
    columns = tuple(each.name for each in features)
    codes = selection.derived(groups.of, groups.columns, np.int32)
    (counts,) = run(Rows(executor, codes), Fold("count groups", partial(_count, len(groups.names))))
    if len(present := np.flatnonzero(counts)) < 2:
        raise InputError(
            f"`sensitive`: every row has {groups.names[present[0]]}, so there is nothing to repair"
        )

    def some(most: int, purpose: str, names: Sequence[str], width: int) -> Fold:
        rows = max(256, min(most, values_in_memory() // (4 * width * len(present))))
        choose = at_rates(row_key(seed, purpose), np.minimum(1, rows / np.maximum(counts, 1)))
        return subsampling(choose, [selection.columns([*names, *groups.columns, ROW]), codes])

    fitted, judged = run(
        Rows(executor, codes),
        some(_FITTED_ROWS, "repair's fitted rows", columns, len(columns)),
        some(
            _JUDGED_ROWS,
            "repair's judged rows",
            [*columns, *others.columns],
            len(columns) + len(others.names),
        ),
    )
    sample, unseen = (_sample(each.values[0], columns, groups) for each in (fitted, judged))
    weights = counts / np.bincount(sample.groups, minlength=len(counts)).clip(1)
    types = {field.name: field.type for field in selection.table.fields}
    dtype = np.float32 if all(types[name] == pa.float32() for name in columns) else np.float64
    are_whole = ~np.any(np.nan_to_num(sample.x) % 1, axis=0)
    smooth = _Repairer(columns, are_whole, groups, smooth_maps(sample, weights, seed), 1.0, seed, dtype)
    best = _more_thorough(smooth, partial(sampled_maps, sample, weights, seed), unseen) if amount else smooth
    repairer = replace(best, amount=amount)

    values = selection.derived(repairer, repairer.reads, dtype, len(columns))
    moving = Fold(
        "measure moves",
        partial(_add_moves, features, groups),
        reads=[selection.columns(repairer.reads), values],
    )
    written, moves = run(Rows(executor, values), writing_array("repair rows", values, scratch), moving)
    verdicts = _judge(repairer, unseen, others.encode(judged.values[0]) if others.features else None)
    return TableRepair(
        selection, features, unrepaired, best is not smooth, counts, moves, verdicts, written.source
    )


def _more_thorough(smooth: _Repairer, sampled_maps: Callable[[], Maps], unseen: Sample) -> _Repairer:
    """The sampled map moves rows farther, so it is used only if the smooth one leaves more of the group to see."""

    def telling(repairer: _Repairer) -> Separation | None:
        # The report's classifier has other rows to learn from, so that this choice does not flatter it.
        return most_telling(
            separations(repairer.moved(unseen), unseen.groups, stream(smooth.seed, "repair's choice"))
        )

    first = telling(smooth) if len(smooth.columns) > 1 else None
    if not first or first.auc < 0.5 + max(_NEGLIGIBLE_AUC, 2 * first.standard_error):
        return smooth
    second = telling(sampled := replace(smooth, maps=sampled_maps()))
    return sampled if second and second.auc < first.auc - first.standard_error else smooth


def _choose(survey: Survey) -> tuple[tuple[Scaled, ...], Encoding, dict[str, str]]:
    """The features to repair, the others, and why those cannot be."""
    reasons = {
        name: why for name in survey.encoding.columns if (why := why_unrepairable(survey.profile[name]))
    }
    every: Sequence[Feature] = survey.encoding.features
    features = tuple(each for each in every if isinstance(each, Scaled) and each.name not in reasons)
    if not features:
        found = "; ".join(f"{name} is {why}" for name, why in list(reasons.items())[:8])
        raise InputError(f"No feature holds numbers to repair: {found}")
    if len(features) > MAX_COLUMNS:
        raise InputError(
            f"{len(features):,} columns hold numbers, and the limit is {MAX_COLUMNS}; name some in `features`"
        )
    return features, Encoding(tuple(each for each in every if each.name in reasons)), reasons


def _count(size: int, start: int, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes, minlength=size)


def _judge(repairer: _Repairer, sample: Sample, rest: np.ndarray | None) -> Verdicts:
    def by(x: np.ndarray) -> dict[int, Separation]:
        return separations(x, sample.groups, stream(repairer.seed, "repair's classifier"))

    after = by(moved := repairer.moved(sample))
    if rest is None:
        return Verdicts(by(sample.x), after, after)
    return Verdicts(
        by(sample.x), after, by(np.hstack([moved, rest[:, :: math.ceil(rest.shape[1] / _JUDGED_DIMENSIONS)]]))
    )
