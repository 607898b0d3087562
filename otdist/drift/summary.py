"""A table reduced to histograms, counts and a subsample, in one pass after its profile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import Blocks, Rows
from ..kernels.cpu.picking import keep_at_rates
from ..randomness import row_key
from ..slicing.fine import add_packed, packed
from ..tables.matching import Codes, own_names
from ..tables.profile import ColumnProfile, Profile
from ..tables.selection import Selection
from ..tables.values import spelt
from .scheme import Scheme, Watched

SUBSAMPLE_ROWS = 4096
_SUBSAMPLE_VALUES = 2**22
_SEGMENT_SHARE = 1 / 8
_HALF = np.array([0.5])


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


class _Plan(NamedTuple):
    scheme: Scheme
    halving_key: np.uint64
    keeping_key: np.uint64
    even_rates: np.ndarray
    rates: np.ndarray
    recounted: list[Watched]


class _Partial(NamedTuple):
    places: np.ndarray
    mass: np.ndarray
    kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    counts: list[np.ndarray]


def summarise(selection: Selection, profile: Profile, scheme: Scheme, executor: Executor) -> TableSummary:
    """`profile` is the selection's own, and covers the scheme's columns."""
    own = own_names(scheme.needed, list(profile))
    profile = {name: profile[spelling] for name, spelling in own.items()}
    plan = _plan(scheme, profile, selection.rows)
    sources = [scheme.encoding.points(selection)]
    if coded := [*([scheme.by] if scheme.by else []), *plan.recounted]:
        sources.append(Codes(selection, [(own[each.name], each.values or ()) for each in coded]))
    nothing: tuple = np.zeros(scheme.shape), [], _no_counts(plan)
    histogram, kept, counts = Rows(executor, *sources).fold(
        "counting rows", _count, plan, _merge, nothing, gpu=True
    )
    recounts = {each.name: found for each, found in zip(plan.recounted, counts, strict=True)}
    tallies = {
        each.name: _tally(each, profile[each.name], recounts.get(each.name)) for each in scheme.columns
    }
    rows, segments, evenly = map(np.concatenate, zip(*kept, strict=True))
    return TableSummary(histogram, tallies, np.ascontiguousarray(rows), segments, evenly)


def _plan(scheme: Scheme, profile: Profile, rows: int) -> _Plan:
    wanted = min(SUBSAMPLE_ROWS, _SUBSAMPLE_VALUES // len(scheme.encoding.names))
    sizes = _segment_sizes(scheme.by, profile[scheme.by.name]) if scheme.by else np.array([rows])
    even_rates = np.full(len(sizes), wanted / rows)
    rates = np.maximum(even_rates, wanted * _SEGMENT_SHARE / np.maximum(1, sizes))
    # A profile lists no values for a column that has become free text or continuous.
    recounted = [each for each in scheme.columns if each.values and profile[each.name].counts is None]
    keys = (row_key(scheme.choices.seed, purpose) for purpose in ("drift halves", "drift subsample"))
    return _Plan(scheme, next(keys), next(keys), even_rates, rates, recounted)


def _segment_sizes(by: Watched, column: ColumnProfile) -> np.ndarray:
    if (counts := column.counts) is None:
        if column.count > SUBSAMPLE_ROWS:
            raise InputError(f"--by: column {by.name!r} has too many distinct values in the current table")
        # As if every segment were tiny, which keeps all of its rows.
        return np.array([*[1] * (len(by.values or ()) + 1), column.missing])
    sizes = [counts.get(value, 0) for value in by.values or ()]
    return np.array([*sizes, column.count - sum(sizes), column.missing])


def _no_counts(plan: _Plan) -> list[np.ndarray]:
    return [np.zeros(len(each.values or ()) + 2, np.int64) for each in plan.recounted]


def _count(plan: _Plan, blocks: Blocks) -> _Partial:
    scheme = plan.scheme
    histogram, kept, counts = scheme.cells.zeros(2 * len(plan.rates)), [], _no_counts(plan)
    for start, x, *coded in blocks:
        codes, zeros = list(coded[0].T) if coded else [], np.zeros(len(x), np.int32)
        segments = np.ascontiguousarray(codes.pop(0)) if scheme.by else zeros
        labels = 2 * segments
        labels[keep_at_rates(plan.halving_key, start, zeros, _HALF)] += 1
        scheme.cells.count(x, histogram, labels=labels)
        rows, evenly = (
            keep_at_rates(plan.keeping_key, start, segments, rates) for rates in (plan.rates, plan.even_rates)
        )
        kept.append((x[rows], segments[rows], np.isin(rows, evenly)))
        for total, column in zip(counts, codes, strict=True):
            total += np.bincount(column, minlength=len(total))
    return _Partial(*packed(histogram), kept, counts)


def _merge(total: tuple, segment: _Partial) -> tuple:
    histogram, kept, counts = total
    return (
        add_packed(histogram, (segment.places, segment.mass)),
        kept + segment.kept,
        list(map(np.add, counts, segment.counts)),
    )


def _tally(watched: Watched, column: ColumnProfile, recount: np.ndarray | None) -> Tally:
    counts = column.counts or {}
    if recount is not None:
        counts = dict(zip(watched.values or (), recount.tolist(), strict=False))
    by_text = {spelt(value, column.kind): count for value, count in counts.items() if count}
    mean = column.mean if column.kind in ("number", "time") and column.finite else np.nan
    return Tally(
        column.missing, mean if np.isfinite(mean) else None, None if watched.values is None else by_text
    )
