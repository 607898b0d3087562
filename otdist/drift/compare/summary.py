"""A table reduced to its sketch, its histograms on the slices, and a subsample."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...execution.executor import Executor, unchanged
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import at_rates, subsampling
from ...kernels.cpu.picking import uniforms_of
from ...randomness import row_key
from ...slicing.fine import FineCells
from ...tables.correspondence import (
    Blanked,
    Change,
    added_columns,
    broken_columns,
    check_kinds,
    codes_in,
    counts_as,
    own_names,
)
from ...tables.names import resolve
from ...tables.profile import ColumnProfile, Profile, profiling
from ...tables.schema import Column, index_columns
from ...tables.selection.rows import Selection
from ...tables.selection.segmentation import choose_segments
from ...tables.sketch.columns import ColumnSketch, content_of
from ...tables.sketch.table import Key, Sketcher, TableSketch
from ...tables.surveys import FeatureChoice, known_profile, select_rows, survey_rows
from ...tables.table import Table
from ...tables.values import spelt
from .scheme import MAX_SEGMENTS, Choices, Scheme, Watched, choose_scheme

SUBSAMPLE_ROWS = 4096
_SUBSAMPLE_VALUES = 2**22
_SEGMENT_SHARE = 1 / 8


@dataclass(frozen=True)
class Tally:
    """One column of one table."""

    missing: int
    mean: float | None
    counts: dict[str, int] | None
    """Rows by value, for a column that is compared so. They leave out values too many to list."""


@dataclass(frozen=True, eq=False)
class TableSummary:
    histogram: np.ndarray
    """Rows by direction, segment, random half and cell."""
    tallies: dict[str, Tally]
    kept: np.ndarray
    """Encoded rows, drawn at a higher rate from small segments."""
    kept_segments: np.ndarray
    kept_evenly: np.ndarray
    """Which of them make a uniform subsample of the table."""
    sketch: TableSketch | None
    """Under the reference's names for the columns. None in a stored reference of format 1."""

    @property
    def rows(self) -> int:
        return int(self.histogram[0].sum())

    def segment(self, segment: int | None = None) -> "Segment":
        """One segment, or the whole table."""
        if segment is None:
            return Segment(self.histogram.sum(axis=1), self.kept[self.kept_evenly])
        return Segment(self.histogram[:, segment], self.kept[self.kept_segments == segment])


class Segment(NamedTuple):
    halves: np.ndarray
    """Rows by direction, half and cell."""
    subsample: np.ndarray

    @property
    def histogram(self) -> np.ndarray:
        return self.halves.sum(axis=1)

    @property
    def rows(self) -> int:
        return int(self.halves[0].sum())


def summarise(
    selection: Selection,
    scheme: Scheme,
    executor: Executor,
    profile: Profile | None = None,
    sketch: TableSketch | None = None,
) -> TableSummary:
    """`profile` and `sketch` are the selection's own, if they are known. If not, this read sketches it."""
    own = own_names(scheme.needed, selection.table.names)
    profile = profile or known_profile(selection)
    points = scheme.encoding.points(selection)
    reads = [points]
    sizes = np.array([selection.rows])
    if by := scheme.by:
        by = by.spelt_as(selection.table.names)
        sizes = by.sizes(selection, profile, executor)
        reads.append(selection.derived(by.of, by.columns, np.int32))
    wanted = min(SUBSAMPLE_ROWS, _SUBSAMPLE_VALUES // points.width)
    even_rate = wanted / selection.rows
    rates = np.maximum(even_rate, wanted * _SEGMENT_SHARE / np.maximum(1, sizes))
    halving = row_key(scheme.choices.seed, "drift halves")
    keeping = row_key(scheme.choices.seed, "drift subsample")
    # A sketch lists no values for a column that has become free text or continuous.
    fields = {each.name: each for each in selection.table.fields}
    recounted = [each for each in scheme.columns if each.values and not fields[own[each.name]].is_words]
    known = [(own[each.name], each.values or ()) for each in recounted]
    sketcher = sketcher_for(scheme, selection.table)
    folds = [
        scheme.cells.counting("counting rows", partial(_count, scheme.cells, halving), 2 * len(sizes)),
        subsampling(at_rates(keeping, rates), gpu=True),
        Fold("counting values", partial(_count_values, known), reads=[selection.columns(own.values())]),
        *(
            []
            if sketch
            else [Fold("sketching", partial(_sketch, sketcher), reads=[selection.columns(sketcher.names)])]
        ),
    ]
    histogram, kept, counts, *found = run(Rows(executor, *reads), *folds)
    sketch = sketch or found[0]
    recounts = {each.name: column for each, column in zip(recounted, counts, strict=True)}
    tallies = {
        each.name: _tally(each, _as_profile(fields[own[each.name]].column, sketch), recounts.get(each.name))
        for each in scheme.columns
    }
    segments = kept.values[1] if by else np.zeros(len(kept.rows), np.int32)
    evenly = uniforms_of(keeping, kept.rows) < even_rate
    rows = np.ascontiguousarray(kept.values[0])
    renamed = sketch.renamed({spelling: name for name, spelling in own.items()})
    return TableSummary(histogram.reshape(scheme.shape), tallies, rows, segments, evenly, renamed)


def sketcher_for(scheme: Scheme, table: Table) -> Sketcher:
    return _sketcher(
        table, own_names([each.column for each in scheme.columns], table.names).values(), scheme.choices
    )


def _sketcher(table: Table, names: Collection[str], choices: Choices) -> Sketcher:
    return Sketcher(
        [each for each in table.columns if each.name in names and not each.unread], seed=choices.seed
    )


def _sketch(sketcher: Sketcher, start: int, batch: Any) -> TableSketch:
    return sketcher(batch)


def _sketch_and_profile(
    sketcher: Sketcher, profile: Callable, start: int, batch: Any
) -> tuple[TableSketch, list]:
    sketch = sketcher(batch)
    return sketch, profile(
        start, batch, {key.name: own.numbers for key, own in sketch.columns.items() if not key.facet}
    )


def _merge_both(merge_profiles: Callable, first: tuple, second: tuple) -> tuple[TableSketch, list]:
    return first[0] + second[0], merge_profiles(first[1], second[1])


def _as_profile(column: Column, sketch: TableSketch) -> ColumnProfile:
    own = sketch.columns.get(Key(column.name, content_of(column)), ColumnSketch())
    levels = (
        own.levels
        if not column.is_coded
        else {
            spelt(value, "number"): count
            for value, count in (own.numbers.value_counts(len(column.levels)) or {}).items()
        }
    )
    by_level = (
        np.array([levels.get(level, 0) for level in column.levels]) if levels and column.levels else None
    )
    missing = sketch.rows - own.present
    return ColumnProfile(
        column,
        own.present,
        missing,
        numbers=own.numbers,
        level_counts=by_level,
        infinite=own.numbers.infinite,
    )


def _count(
    cells: FineCells, key: np.uint64, histogram: np.ndarray, start: int, x: Any, *segments: np.ndarray
) -> None:
    labels = (uniforms_of(key, np.arange(start, start + len(x))) < 0.5).astype(np.int32)
    cells.count(x, histogram, labels=labels + 2 * segments[0] if segments else labels)


def _count_values(known: list[tuple[str, tuple]], start: int, batch: Any) -> tuple[np.ndarray, ...]:
    return tuple(
        np.bincount(codes_in(name, values, batch), minlength=len(values) + 2) for name, values in known
    )


def _tally(watched: Watched, column: ColumnProfile, recount: np.ndarray | None) -> Tally:
    counts: dict = counts_as(watched.values or (), column)
    if recount is not None and column.counts is None:
        counts = dict(zip(watched.values or (), recount.tolist(), strict=False))
    by_text = {spelt(value, column.kind): count for value, count in counts.items() if count}
    holds_numbers = column.kind in ("number", "time") or column.column.is_coded
    mean = (
        column.mean
        if holds_numbers and watched.kind not in ("category", "text") and column.finite
        else np.nan
    )
    return Tally(
        column.missing, mean if np.isfinite(mean) else None, None if watched.values is None else by_text
    )


def summarise_reference(
    table: Table, choices: Choices, executor: Executor
) -> tuple[Selection, Scheme, TableSummary]:
    features = FeatureChoice(choices.features, choices.exclude, for_comparing=True)
    selection = select_rows(table, choices.where, executor)
    names = features.columns(table.names)
    also = [resolve(name, table.names, "The table") for name in choices.by]
    profile = sketch = None
    # Whether a column that seems to number the rows is compared at all is known only once it has been profiled.
    if not known_profile(selection) and not set(index_columns(table.columns)).intersection(names) and names:
        fold = profiling(selection, [*names, *also])
        step = partial(_sketch_and_profile, _sketcher(table, names, choices), fold.step)
        both = replace(fold, step=step, merge=partial(_merge_both, fold.merge), finish=unchanged)
        ((sketch, profiles),) = run(Rows(executor, *fold.reads), both)
        profile = fold.finish(profiles)
    survey = survey_rows(selection, executor, features, also, profile)
    by = choose_segments([survey], choices.by, executor, MAX_SEGMENTS) if choices.by else None
    scheme = choose_scheme(survey.profile, survey.encoding, choices, by)
    return selection, scheme, summarise(selection, scheme, executor, survey.profile, sketch)


def comparable(scheme: Scheme, table: Table) -> tuple[Table, list[Change]]:
    """The table with empty columns in place of those that cannot be compared, and how its columns have changed."""
    broken = list({each.name: each for each in broken_columns(scheme.needed, table.columns)}.values())
    if {each.name for each in broken} >= set(scheme.encoding.columns):
        check_kinds(scheme.needed, table.columns)
    known = [*scheme.encoding.columns, *scheme.encoding.left_out]
    added = [] if scheme.choices.features else added_columns(known, table.columns)
    changes = [*broken, *(Change(each.name, None, each) for each in table.columns if each.name in added)]
    return Blanked(table, [each.name for each in broken]) if broken else table, changes


def summarise_current(table: Table, scheme: Scheme, executor: Executor) -> tuple[Selection, TableSummary]:
    selection = select_rows(table, scheme.choices.where, executor, values_may_lack=True)
    return selection, summarise(selection, scheme, executor)
