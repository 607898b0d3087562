"""From the sketch of a period, or of a table, to its statistics."""

import json
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.cpu.sketching import SHAPES
from ...tables.sketch.columns import BUCKETS, HOUR, NUMBERS, TIMES, WORDS, ColumnSketch
from ...tables.sketch.digests import LeastDigests
from ...tables.sketch.numbers import NumberSketch
from ...tables.sketch.relations import pairs_among
from ...tables.sketch.table import MOST_CODES, SKIPPED, Key, TableSketch
from ...tables.values import spelt
from .measures import Statistic

RECENT = 28
"""A period's statistics depend on this many earlier periods with rows, which tell what is new in it."""
NAMES = "statistic", "column", "other", "level"
"""The columns that hold a `Statistic`."""
SCHEMA = pa.schema(
    {
        **dict.fromkeys(NAMES, pa.string()),
        "value": pa.float64(),
        "score": pa.float64(),
        "error": pa.float32(),
        "unit": pa.float32(),
        "note": pa.string(),
    }
)
"""`value` is in the data's own units, and `score` on a scale where the sampling `error` is about normal. A measure's
sizes are multiples of the `unit`. A `note` has what a sentence needs besides."""
QUARTERS = "before 06:00", "between 06:00 and 12:00", "between 12:00 and 18:00", "at 18:00 or later"
ESTIMATED = "an estimated "
"""Begins the note of a share that comes from a sample. The rest is the range that it lies in."""
_ERRORS_IN_A_RANGE = 4
_LISTED_LEVELS = 64
_FOLLOWED_LEVELS = 16
_FAR = 10
_MOST_SEGMENT_MEANS = 2048
_FEWEST_FOR_A_SHAPE = 10
_STRONGEST_CORRELATION = 0.98
_LEAST_SPREAD = 0.3
_DIGITS = 10


class Reading(NamedTuple):
    """One statistic's part of a row of `SCHEMA`."""

    value: float
    score: float
    error: float
    unit: float
    note: str | None


class _Outline(NamedTuple):
    """Of a column's numbers."""

    kurtosis: float
    tail: float
    head: float
    """With `tail`, the ends of the middle 90%."""


class Recent:
    """What the last `RECENT` sketches held."""

    def __init__(self, sketches: Iterable[TableSketch] = (), followed_levels: int = _FOLLOWED_LEVELS) -> None:
        self.followed_levels = followed_levels
        """How many of a large category's commonest levels each get a statistic."""
        self.sketches: deque[TableSketch] = deque()
        self.rows: dict[Key, Counter] = {}
        """For each column, the rows at each level. None stands for the levels of a sketch that does not list them."""
        self.periods: dict[Key, Counter] = {}
        """In how many sketches each level occurs."""
        for each in sketches:
            self.add(each)

    def add(self, sketch: TableSketch) -> None:
        self.sketches.append(sketch)
        self._count(sketch, 1)
        if len(self.sketches) > RECENT:
            self._count(self.sketches.popleft(), -1)

    def _count(self, sketch: TableSketch, sign: int) -> None:
        for key, own in sketch.columns.items():
            if own.present and key.content in (WORDS, NUMBERS):
                if key not in self.rows:
                    self.rows[key], self.periods[key] = Counter(), Counter()
                rows, periods = self.rows[key], self.periods[key]
                for level, count in (levels_of(own) or {None: own.present}).items():  # type: ignore[dict-item]
                    rows[level] += sign * count
                    periods[level] += sign
                    if not periods[level]:
                        del rows[level], periods[level]

    def lasting_levels(self, key: Key) -> set[str]:
        """Those that keep occurring; none if most rows have levels that come and go, as invoices or batches do."""
        rows, periods = self.rows.get(key, Counter()), self.periods.get(key, Counter())
        often = [
            level for level, count in periods.items() if level is not None and 2 * count >= len(self.sketches)
        ]
        return (
            set(periods)
            if None not in periods and 2 * sum(map(rows.__getitem__, often)) >= rows.total()
            else set()
        )


def levels_of(column: ColumnSketch) -> dict[str, int] | None:
    return column.levels if len(column.tallies) else column.levels or column.levels_of_numbers(MOST_CODES)


def quarters_of(times: ColumnSketch) -> np.ndarray:
    return times.tallies[:24].reshape(len(QUARTERS), -1).sum(axis=1)


def statistics_of(sketch: TableSketch, recent: Recent, start: float | None = None) -> "StatisticList":
    """`start` is the period's, in microseconds. Times are measured from it."""
    found = StatisticList()
    found.add(Statistic("rows"), sketch.rows, math.log(sketch.rows), sketch.rows**-0.5)
    columns = {key: own for key, own in sketch.columns.items() if own.present}
    present = Counter[str]()
    for key, own in columns.items():
        present[key.name] += own.present * (not key.facet)
    for key, own in sketch.columns.items():
        if not key.facet and (own.present or not present[key.name]):
            found.add(Statistic("holds", key.name, level=key.content), own.present)
    skipped = {key.name for key in sketch.columns if key.content == SKIPPED}
    for name in {key.name for key in sketch.columns} - skipped:
        found.share(Statistic("missing", name), sketch.rows - present[name], sketch.rows)
    if sketch.digests:
        # Rows repeat more often when fewer columns are read, so each choice has a statistic of its own.
        found.repeats(
            Statistic("repeated rows", level=", ".join(sorted(skipped))), sketch.digests, sketch.rows
        )
    if sketch.timeless:
        found.recurrences(
            Statistic("recurring rows"), sketch.timeless, [each.timeless for each in recent.sketches]
        )
    outlines = {}
    for key, own in columns.items():
        _values(found, key, own, recent)
        if key.content == WORDS:
            _words(found, key.name, own)
        elif key.content == TIMES and start is not None and own.numbers.finite:
            # An earlier release kept no zone, and so no lag from the period's start on the wall clock.
            ahead = own.tallies[-1] / own.present * HOUR / 60 if len(own.tallies) else math.nan
            outlines[key.name] = _numbers(found, key, own.numbers, start - ahead, sketch.is_rough)
        elif own.numbers.finite:
            outlines[key.name] = _numbers(found, key, own.numbers, start, sketch.is_rough)
        if key.content == NUMBERS and not sketch.is_rough:
            found.share(Statistic("infinite", key.name), own.numbers.infinite, own.present)
        elif key.content == TIMES and len(own.tallies):
            for hours, count in zip(QUARTERS, quarters_of(own).tolist(), strict=True):
                found.share(Statistic("hours", key.name, level=hours), count, own.present)
    _pairs(found, sketch, outlines)
    _segments(found, sketch, recent)
    return found


class StatisticList:
    """Rows of `SCHEMA`."""

    def __init__(self) -> None:
        self.rows: list[tuple] = []

    def add(
        self,
        statistic: Statistic,
        value: float,
        score: float = math.nan,
        error: float = math.nan,
        unit: float = 1.0,
        note: str | None = None,
    ) -> None:
        self.rows.append((*statistic, value, score, error, unit, note))

    def share(self, statistic: Statistic, count: float, rows: float, note: str | None = None) -> None:
        """The arcsine root has one variance at any share. A count near 0 is skewed, so its error is widened."""
        error = math.sqrt((1 + 1.5 / (1 + min(count, rows - count))) / (4 * rows))
        self.add(statistic, count / rows, math.asin(math.sqrt(count / rows)), error, note=note)

    def repeats(self, statistic: Statistic, sample: LeastDigests, rows: int) -> None:
        """The value is the share of rows that repeat an earlier one.

        The score is of the share of distinct values that have copies, which one value with many cannot sway.
        """
        count = len(sample.counts)
        self.share(statistic, int(np.count_nonzero(sample.counts > 1)), count)
        distinct = 1 / sample.counts.mean()
        note = None
        if not sample.is_complete:
            error = (sample.counts.std() + count**-0.5) * distinct**2 / math.sqrt(count)
            # A few values that fill many rows may well be missing from the sample.
            if abs(sample.distinct / rows / distinct - 1) > _ERRORS_IN_A_RANGE / math.sqrt(count):
                distinct = min(1.0, sample.distinct / rows)
                error = distinct / math.sqrt(count)
            note = _range(1 - distinct, error)
        self.rows[-1] = (*statistic, 1 - distinct, *self.rows[-1][5:8], note)

    def recurrences(
        self, statistic: Statistic, sample: LeastDigests, earlier: list[LeastDigests | None]
    ) -> None:
        """The share of distinct values that earlier periods had too."""
        if not (known := [each for each in earlier if each]):
            return
        digests = sample.digests[: sample.digests.searchsorted(min(each.reach for each in known), "right")]
        if len(digests):
            pooled = np.sort(np.concatenate([digests[:1] - 1, *(each.digests for each in known)]))
            old = int(np.count_nonzero(pooled[pooled.searchsorted(digests, "right") - 1] == digests))
            is_exact = sample.is_complete and len(digests) == len(sample.digests)
            error = math.sqrt((old + 1) * (len(digests) - old + 1) / len(digests) ** 3)
            self.share(statistic, old, len(digests), None if is_exact else _range(old / len(digests), error))

    def readings(self) -> dict[Statistic, Reading]:
        rows = zip(*(each.to_pylist() for each in self.as_arrow().columns), strict=True)
        return {Statistic(*row[:4]): Reading(*row[4:]) for row in sorted(rows, key=lambda row: row[:4])}

    @np.errstate(over="ignore", invalid="ignore")
    def as_arrow(self) -> pa.Table:
        columns: list[Any] = list(zip(*self.rows, strict=True))
        value, score, error, unit = np.array(columns[4:8], np.float64)
        # Sums differ in their last bits with the order of the rows, which must not show.
        is_mean = score == value
        value = _rounded(value)
        score = np.where(is_mean, value, score.astype(np.float32))
        columns[4:8] = value, score, error.astype(np.float32), unit.astype(np.float32)
        return pa.table(
            [pa.array(each, field.type) for each, field in zip(columns, SCHEMA, strict=True)], schema=SCHEMA
        )


def _range(share: float, error: float) -> str:
    low, high = (100 * min(max(share + side * _ERRORS_IN_A_RANGE * error, 0), 1) for side in (-1, 1))
    return f"{ESTIMATED}{math.floor(low)}% to {math.ceil(high)}%"


@np.errstate(divide="ignore", invalid="ignore")
def _rounded(values: np.ndarray) -> np.ndarray:
    scale = 10 ** np.clip(_DIGITS - np.ceil(np.log10(np.abs(values))), 0, 300)
    return np.where(values % 1 == 0, values, np.round(values * scale) / scale)


def _values(found: StatisticList, key: Key, own: ColumnSketch, recent: Recent) -> None:
    """How values repeat, within the period and from earlier ones."""
    name = key.name
    if sample := own.digests:
        found.repeats(Statistic("repeated values", name), sample, own.present)
        if 2 * sample.distinct > own.present:
            earlier = [each.columns[key].digests for each in recent.sketches if key in each.columns]
            found.recurrences(Statistic("recurring", name), sample, earlier)
    seen = recent.periods.get(key)
    if not (levels := levels_of(own)) or (seen and None in seen):
        return
    if key.content == NUMBERS and not _are_codes({*levels, *(seen or ())}, len(levels)):
        return
    if seen:
        new = sorted(
            (level for level in levels if level not in seen), key=lambda level: (-levels[level], level)
        )
        note = json.dumps([len(new), *new[:4]]) if new else None
        found.share(Statistic("new levels", name), sum(map(levels.__getitem__, new)), own.present, note)
    followed = recent.lasting_levels(key) if seen else set(levels)
    if not followed:
        return
    if len(followed | levels.keys()) <= _LISTED_LEVELS:
        followed |= levels.keys()
        found.add(Statistic("levels listed", name), len(levels))
    else:
        rows = recent.rows[key] if seen else levels
        followed = set(sorted(followed, key=lambda level: (-rows[level], level))[: recent.followed_levels])
    for level in followed:
        found.share(Statistic("level", name, level=level), levels.get(level, 0), own.present)


def _are_codes(numbers: set[str], in_a_period: int) -> bool:
    """Unlike counts, which take many values over time, and a large total that a period has one of."""
    return len(numbers) <= MOST_CODES and (in_a_period > 1 or max(map(len, numbers)) < 3)


def _words(found: StatisticList, name: str, own: ColumnSketch) -> None:
    if not len(own.tallies):
        return
    for shape, count in zip(SHAPES, own.tallies.tolist(), strict=False):
        found.share(Statistic("shape", name, level=shape), count, own.present)
    lengths = own.numbers
    spread = lengths.std / (lengths.mean + 1)
    found.add(
        Statistic("length", name), lengths.mean, math.log1p(lengths.mean), spread / math.sqrt(own.present)
    )
    if own.levels:
        word = min(own.levels, key=lambda level: (-own.levels[level], level))  # type: ignore[index]
        found.share(Statistic("commonest", name), own.levels[word], own.present, repr(word))
    else:
        buckets = own.tallies[-BUCKETS:]
        count = max(1, buckets.max() - np.median(buckets))
        found.share(
            Statistic("commonest", name),
            count,
            own.present,
            _range(count / own.present, buckets.std(where=buckets < buckets.max()) / own.present),
        )


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _numbers(
    found: StatisticList, key: Key, own: NumberSketch, start: float | None, is_rough: bool
) -> _Outline:
    def named(measure: str) -> Statistic:
        return Statistic(measure, key.name, level=key.facet)

    n, std = own.finite, own.std
    is_time = key.content == TIMES
    centre = own.mean - (start or 0) if is_time else own.mean
    # A single value has no spread to measure a change by, and a counter's says only how many rows there are.
    is_counter = own.whole == n > _FEWEST_FOR_A_SHAPE / 2 and n <= own.maximum - own.minimum + 1 <= 1.05 * n
    unit = max(std, abs(own.mean)) if not is_time and (is_counter or not std) else std
    found.add(
        named("lag" if is_time and start is not None else "mean"), centre, centre, std / math.sqrt(n), unit
    )
    if is_rough:
        return _Outline(3.0, 0.0, 0.0)
    low, high = own.edges
    middles = low / 2 + high / 2
    tail, median, head = middles[own.counts.cumsum().searchsorted(np.array([0.05, 0.5, 0.95]) * n)].tolist()
    for measure, value in ("minimum", own.minimum), ("median", median), ("maximum", own.maximum):
        found.add(named(measure), value)
    kurtosis = float(np.square(np.square((middles - own.mean) / std)) @ own.counts) / n
    if n >= _FEWEST_FOR_A_SHAPE and 0 < std < math.inf:
        found.add(named("spread"), std, math.log(std), math.sqrt(max(1, kurtosis - 1) / (4 * n)) + 4 / n)
    outline = _Outline(kurtosis, tail, head)
    kind: Any = "time" if is_time else "number"
    if head > tail:
        far = _FAR * (head - tail)
        for measure, is_far, end in (
            ("high", low > head + far, own.maximum),
            ("low", high < tail - far, own.minimum),
        ):
            count = own.counts[is_far].sum()
            found.share(named(f"{measure} outliers"), count, n, spelt(end, kind) if count else None)
    if key.facet.isdigit():
        return outline
    top = own.counts.argmax()
    ends = [spelt(each[top], kind) for each in (low, high)]
    found.share(
        named("commonest"),
        own.counts[top],
        n,
        ends[0] if ends[0] == ends[1] else "between {} and {}".format(*ends),
    )
    if is_time:
        return outline
    is_zero = own.bins == 0
    zeros = int(own.counts[is_zero].sum())
    for measure, count in (
        ("zeros", zeros),
        ("negatives", own.counts[own.bins < 0].sum()),
        ("whole", own.whole),
    ):
        found.share(named(measure), count, n)
    if zeros < n:
        size = own.logs / (n - zeros)
        spread = math.sqrt(
            float((np.log(np.abs(middles[~is_zero])) - size) ** 2 @ own.counts[~is_zero]) / (n - zeros)
        )
        found.add(named("size"), math.exp(size), size, max(spread, _LEAST_SPREAD) / math.sqrt(n - zeros))
    return outline


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _pairs(found: StatisticList, sketch: TableSketch, outlines: dict[str, _Outline]) -> None:
    names = sketch.pairs.columns
    varying = {key.name: key.content for key, own in sketch.columns.items() if own.numbers.squares > 0}
    n, _, _, aa, bb, ab, greater, less = sketch.pairs.moments
    correlations = ab / np.sqrt(aa * bb)
    cells = (each.tolist() for each in (pairs_among(len(names)), n, correlations, greater, less))
    for (j, k), rows, r, above, below in zip(*cells, strict=True):
        a, b = names[j], names[k]
        if not (rows and a in varying and b in varying):
            continue
        first, second = outlines[a], outlines[b]
        if rows >= _FEWEST_FOR_A_SHAPE and math.isfinite(r):
            # A few far rows decide the correlation of heavy tails.
            tails = max(1.0, math.sqrt(first.kurtosis * second.kurtosis) / 3)
            score = math.atanh(max(-_STRONGEST_CORRELATION, min(r, _STRONGEST_CORRELATION)))
            found.add(Statistic("correlation", a, b), r, score, math.sqrt(tails / (rows - 3)) + 3 / rows)
        # Between columns that lie apart, an order holds by accident.
        if varying[a] == varying[b] and max(first.tail, second.tail) < min(first.head, second.head):
            found.share(Statistic("order", a, b, "above"), above, rows)
            found.share(Statistic("order", a, b, "below"), below, rows)


def _segments(found: StatisticList, sketch: TableSketch, recent: Recent) -> None:
    """A segment's mean is set against its column's, so that a change in the whole column moves no segment."""
    room = _MOST_SEGMENT_MEANS
    numbers = {key.name: own.numbers for key, own in sketch.columns.items() if key.content == NUMBERS}
    for by, own in sorted(sketch.segments.items(), key=lambda each: (len(each[1].levels), each[0])):
        key = Key(by, NUMBERS if by in numbers and numbers[by].finite else WORDS)
        if len(own.levels) == 1 or (key in recent.periods and not recent.lasting_levels(key)) or room <= 0:
            continue
        room -= len(own.levels) * len(numbers)
        sizes = own.rows.tolist()
        for name, present, sums in zip(own.columns, own.present.T.tolist(), own.sums.T.tolist(), strict=True):
            if name == by:
                continue
            if sum(sizes) / 2 < sum(present) < sum(sizes):
                for level, rows, n in zip(own.levels, sizes, present, strict=True):
                    if rows >= _FEWEST_FOR_A_SHAPE:
                        found.share(Statistic("segment missing", name, by, level), rows - n, rows)
            column = numbers.get(name)
            # A narrower spread is lost in the rounding of the segments' sums.
            if column and 1e-10 * abs(column.mean) < column.std < math.inf and not column.infinite:
                found.rows += _segment_means(name, by, zip(own.levels, present, sums, strict=True), column)
        for level, rows in zip(own.levels, sizes, strict=True):
            found.add(Statistic("segment share", by, level=level), rows / sketch.rows)


def _segment_means(
    name: str, by: str, segments: Iterable[tuple[str, int, float]], column: NumberSketch
) -> Iterator[tuple]:
    """Rows of `SCHEMA`: ratios for a column without negative values, and otherwise differences."""
    whole, std, count = column.mean, column.std, column.finite
    spread = math.sqrt(math.log1p((std / whole) ** 2)) if column.minimum >= 0 < whole else 1.0
    for level, n, total in segments:
        if 0 < n < count:
            mean, error = total / n, math.sqrt(1 / n - 1 / count) + 1 / n
            if column.minimum < 0:
                yield "segment difference", name, by, level, mean, (mean - whole) / std, error, 1.0, None
            elif mean > 0 < whole:
                yield (
                    "segment ratio",
                    name,
                    by,
                    level,
                    mean,
                    math.log(mean / whole),
                    spread * error,
                    spread,
                    None,
                )
