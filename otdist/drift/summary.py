"""A table reduced to histograms, counts and a subsample, in one pass after its profile."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import at_rates, subsampling
from ..kernels.cpu.picking import uniforms_of
from ..randomness import row_key
from ..slicing.fine import FineCells
from ..tables.correspondence import (
    Blanked,
    Change,
    added_columns,
    broken_columns,
    check_kinds,
    codes_in,
    counts_as,
    own_names,
)
from ..tables.profile import ColumnProfile, Profile, profiling
from ..tables.selection.rows import Selection, glimpsed_positions, take_rows
from ..tables.selection.segmentation import choose_segments
from ..tables.surveys import FeatureChoice, known_profile, select_rows, survey_table
from ..tables.table import Table
from ..tables.values import spelt
from .gauges import choose_gauges, sample_rows
from .scheme import MAX_SEGMENTS, Choices, Scheme, Watched, choose_scheme
from .sums import Reader, Sums

SUBSAMPLE_ROWS = 4096
_SUBSAMPLE_VALUES = 2**22
_SEGMENT_SHARE = 1 / 8
_SAMPLED_CHUNKS = 4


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
    sums: Sums | None = None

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
    selection: Selection, scheme: Scheme, executor: Executor, profile: Profile | None = None
) -> TableSummary:
    """`profile` is the selection's own, where it is known. Otherwise the same read finds it."""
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
    # A profile lists no values for a column that has become free text or continuous.
    kinds = {column.name: column.kind for column in selection.table.columns}
    recounted = [each for each in scheme.columns if each.values and kinds[own[each.name]] != "category"]
    known = [(own[each.name], each.values or ()) for each in recounted]
    folds = [
        scheme.cells.counting("counting rows", partial(_count, scheme.cells, halving), 2 * len(sizes)),
        subsampling(at_rates(keeping, rates), gpu=True),
        Fold("counting values", partial(_count_values, known), reads=[selection.columns(own.values())]),
        *([] if scheme.gauges is None else [_gauging(selection, reader_for(scheme, selection.table))]),
        *([] if profile else [profiling(selection, own.values())]),
    ]
    histogram, kept, counts, *found = run(Rows(executor, *reads), *folds)
    profile = profile or found[-1]
    recounts = {each.name: column for each, column in zip(recounted, counts, strict=True)}
    tallies = {
        each.name: _tally(each, profile[own[each.name]], recounts.get(each.name)) for each in scheme.columns
    }
    segments = kept.values[1] if by else np.zeros(len(kept.rows), np.int32)
    evenly = uniforms_of(keeping, kept.rows) < even_rate
    rows = np.ascontiguousarray(kept.values[0])
    sums = None if scheme.gauges is None else found[0]
    return TableSummary(histogram.reshape(scheme.shape), tallies, rows, segments, evenly, sums)


def reader_for(scheme: Scheme, table: Table) -> Reader:
    assert scheme.gauges is not None
    own = set(own_names([each.column for each in scheme.columns], table.names).values())
    return Reader(scheme.gauges, table.columns, [name for name in table.names if name not in own])


def _gauging(selection: Selection, reader: Reader) -> Fold:
    return Fold("reading gauges", partial(_read_gauges, reader), reads=[selection.columns(reader.names)])


def _read_gauges(reader: Reader, start: int, batch: Any) -> Sums:
    return reader.sums(batch, with_slices=False)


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
    survey = survey_table(table, executor, features, choices.where, also=choices.by)
    by = choose_segments([survey], choices.by, executor, MAX_SEGMENTS) if choices.by else None
    scheme = choose_scheme(survey.profile, survey.encoding, choices, by)
    selection = survey.selection
    watched = {each.name for each in scheme.columns}
    columns = [each for each in table.columns if each.name in watched]
    positions = glimpsed_positions(selection, sample_rows(table), _SAMPLED_CHUNKS)
    sample, _ = take_rows(selection, positions, executor, [each.name for each in columns])
    named = [each.name for each in columns if choices.features]
    scheme = replace(scheme, gauges=choose_gauges(sample, columns, {}, named, choices.seed))
    return selection, scheme, summarise(selection, scheme, executor, survey.profile)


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
