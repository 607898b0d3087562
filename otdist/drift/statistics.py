"""From the sums of some periods to signed statistics, each with its sampling error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .gauges import Gauges
from .sums import LISTED_LEVELS, WHOLE_ROWS, Sums

_FOLLOWED_LEVELS = 32
_MOST_FOLLOWED_LEVELS = 512
_FEWEST_ROWS = 10
_LEAST_VARIANCE = 0.01
_STRONGEST_CORRELATION = 0.98


class Statistic(NamedTuple):
    measure: str
    columns: tuple[str, ...] = ()
    gauges: tuple[int, ...] = ()
    detail: Any = None
    """A level, a segment's place, or an end of the range."""


class _Block(NamedTuple):
    statistics: list[Statistic]
    values: np.ndarray
    errors: np.ndarray
    shown: np.ndarray


@dataclass(frozen=True, eq=False)
class Statistics:
    """Arrays are (periods, statistics), with NaN where a period cannot tell."""

    gauges: Gauges
    sums: Sequence[Sums]
    statistics: list[Statistic]
    values: np.ndarray
    """On a scale where errors are about normal."""
    errors: np.ndarray
    shown: np.ndarray
    """In the data's own units."""
    novelties: list[dict[str, list[str]]]
    """For each period and column, the levels that no earlier period had."""

    @classmethod
    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def of(cls, gauges: Gauges, periods: Sequence[Sums]) -> "Statistics":
        sums = [each.fitted_to(gauges) for each in periods]
        rows = np.array([each.rows for each in sums], np.float64)[:, None]
        novelties: list[dict[str, list[str]]] = [{} for _ in sums]
        blocks = [
            _Block([Statistic("rows")], np.log(rows + 0.5), 1 / np.sqrt(rows + 1), rows),
            _gaps(sums, rows),
            *_repeats(gauges, sums),
            *_marginals(gauges, sums),
            *(block for name in gauges.counted for block in _levels(name, sums, novelties)),
            _correlations(gauges, sums),
            *_segments(gauges, sums),
        ]
        values, errors = (np.hstack([each[at] for each in blocks], dtype=np.float32) for at in (1, 2))
        values[~(np.isfinite(values) & np.isfinite(errors) & (errors > 0))] = np.nan
        statistics = [each for block in blocks for each in block.statistics]
        return cls(
            gauges, sums, statistics, values, errors, np.hstack([each.shown for each in blocks]), novelties
        )


def _shares(statistics: list[Statistic], counts: np.ndarray, rows: np.ndarray) -> _Block:
    """The arcsine root has one variance at any share. A count near 0 is skewed, so its error is widened."""
    shares = counts / rows
    rarer = np.minimum(counts, rows - counts)
    errors = np.sqrt((1 + 1.5 / (1 + rarer)) / (4 * rows))
    return _Block(statistics, np.arcsin(np.sqrt(shares.clip(0, 1))), errors, shares)


def _gaps(sums: Sequence[Sums], rows: np.ndarray) -> _Block:
    names = list(dict.fromkeys(name for each in sums for name in each.present))
    present = np.array([[each.present.get(name, np.nan) for name in names] for each in sums]).reshape(
        len(sums), -1
    )
    return _shares([Statistic("missing", (name,)) for name in names], rows - present, rows)


def _repeats(gauges: Gauges, sums: Sequence[Sums]) -> Iterator[_Block]:
    for key in WHOLE_ROWS, *gauges.keys:
        counts = [each.digests[key][1] if key in each.digests else np.empty(0) for each in sums]
        distinct, rows = np.array([(len(each), each.sum()) for each in counts], np.float64).T[:, :, None]
        block = _shares(
            [Statistic("repeats", (key,) if key else gauges.keys[:1], detail=key)], rows - distinct, rows
        )
        # The copies of one value are sampled together.
        yield block._replace(errors=block.errors * np.sqrt(rows / distinct))


def _marginals(gauges: Gauges, sums: Sequence[Sums]) -> Iterator[_Block]:
    places = [at for at, each in enumerate(gauges.gauges) if each.level is None]
    if not places:
        return
    own = [gauges.gauges[at] for at in places]
    scores = gauges.tables[1][places].astype(np.float64)
    numbers = np.arange(scores.shape[1])
    ends = np.array([each.far for each in own])
    terms = np.array([*(scores**power for power in range(5)), numbers < ends[:, :1], numbers > ends[:, 1:]])
    added = np.array([np.einsum("kgb,gb->kg", terms, each.bins[places]) for each in sums]).swapaxes(0, 1)
    n, below, above = added[[0, 5, 6]]
    mean, variance, kurtosis = _moments(added[:5])
    totals = np.array([each.totals[places] for each in sums])
    means = totals[..., 1] / totals[..., 0] + [each.centre for each in own]

    def named(measure: str, detail: Any = None) -> list[Statistic]:
        return [
            Statistic(measure, (each.column,), (at,), detail) for at, each in zip(places, own, strict=True)
        ]

    usual = np.array([each.variance for each in own])
    yield _Block(named("mean"), mean, np.sqrt(np.maximum(variance, usual) / n) + 2 / n, means)
    # A period that lacks a column's few untied values by chance has no tails to tell of that chance, but the past has.
    _, variance_so_far, kurtosis_so_far = _moments(added[:5].cumsum(axis=1))
    narrowing = np.sqrt((variance_so_far + _LEAST_VARIANCE) / (variance + _LEAST_VARIANCE))
    tails = np.maximum(kurtosis - 1, np.where(narrowing > 1, (kurtosis_so_far - 1) * narrowing, 0)).clip(1)
    spread = np.log(variance + _LEAST_VARIANCE) / 2
    spread[(n < 3 * _FEWEST_ROWS) | [each.is_discrete for each in own]] = np.nan
    yield _Block(named("spread"), spread, np.sqrt(tails / (4 * n)) + 4 / n, np.exp(spread))
    yield _shares(named("outliers", -1), below, n)
    yield _shares(named("outliers", 1), above, n)


def _moments(powers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, variance and kurtosis, from the sums of the powers 0 to 4."""
    mean, second, third, fourth = powers[1:] / powers[0]
    variance = (second - mean**2).clip(0)
    central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    return mean, variance, central / (variance + _LEAST_VARIANCE) ** 2


def _levels(name: str, sums: Sequence[Sums], novelties: list[dict[str, list[str]]]) -> Iterator[_Block]:
    """A level is followed from when it is first common, so that no later period has a say in an earlier one."""
    followed: dict[str, int] = {}
    seen: set[str] = set()
    rows, unlisted, novel = np.full((3, len(sums), 1), np.nan)
    deepest = 0.0
    for at, each in enumerate(sums):
        if not (levels := each.levels.get(name)):
            continue
        rows[at] = each.present[name]
        unlisted[at] = min(levels.values()) if len(levels) >= LISTED_LEVELS else 0
        # A level that earlier lists were too short to hold is not new.
        deepest = max(deepest, float(unlisted[at, 0] / rows[at, 0]))
        new = [
            level
            for level, count in levels.items()
            if level not in seen and count > 3 * deepest * rows[at, 0]
        ]
        novelties[at][name] = new if seen else []
        novel[at] = sum(levels[level] for level in novelties[at][name])
        seen |= levels.keys()
        for level in islice(levels, _FOLLOWED_LEVELS * (len(followed) < _MOST_FOLLOWED_LEVELS)):
            followed.setdefault(level, at)
    counts = np.full((len(sums), len(followed)), np.nan)
    for at, each in enumerate(sums):
        levels = each.levels.get(name, {})
        counts[at] = [
            levels.get(level, unlisted[at, 0]) if at >= first else np.nan for level, first in followed.items()
        ]
    yield _shares([Statistic("level", (name,), detail=level) for level in followed], counts, rows)
    yield _shares([Statistic("new levels", (name,))], novel, rows)


def _correlations(gauges: Gauges, sums: Sequence[Sums]) -> _Block:
    n, *totals = np.moveaxis(np.array([each.pairs for each in sums]), 2, 0)
    a, b, aa, bb, ab, aabb = (each / n for each in totals)
    spreads = (aa - a * a) * (bb - b * b)
    usual = np.array([[gauges.gauges[at].variance for at in pair] for pair in gauges.pairs]).reshape(-1, 2)
    # A gauge that hardly varies in a period, as a rare flag may not, has no correlation there.
    varies = (n * (aa - a * a) > 30 * usual[:, 0].clip(1)) & (n * (bb - b * b) > 30 * usual[:, 1].clip(1))
    r = np.where(varies, (ab - a * b) / np.sqrt(spreads), np.nan)
    tails = (aabb / (aa * bb) / (1 + 2 * r * r)).clip(1)
    statistics = [
        Statistic("correlation", tuple(gauges.gauges[at].column for at in pair), pair)
        for pair in gauges.pairs
    ]
    errors = np.sqrt(tails / (n - 3)) + 3 / n
    return _Block(statistics, np.arctanh(r.clip(-_STRONGEST_CORRELATION, _STRONGEST_CORRELATION)), errors, r)


def _segments(gauges: Gauges, sums: Sequence[Sums]) -> Iterator[_Block]:
    """A segment's mean score less the whole period's, and its gaps."""
    related = list(gauges.related)
    own = [gauges.gauges[at] for at in related]
    scores = gauges.tables[1][related]
    powers = np.array([scores**power for power in range(3)])
    everyone, total, squares = np.array(
        [np.einsum("kgb,gb->kg", powers, each.bins[related]) for each in sums]
    ).swapaxes(0, 1)
    overall = total / everyone
    usual = np.maximum(squares / everyone - overall**2, [each.variance for each in own])
    for place, (segmenter, _) in enumerate(gauges.segments):
        n, total, squares, raw = np.moveaxis(
            np.array([each.segments[place].reshape(-1, 4) for each in sums]), 2, 0
        )
        rows = np.array([[each.segment_rows[place]] for each in sums])
        others = [at for at, each in enumerate(own) if each.column != segmenter.column]
        named = [
            Statistic("segment mean", (own[at].column, segmenter.column), (related[at],), place)
            for at in others
        ]
        mean = np.where(n >= _FEWEST_ROWS, total / n, np.nan)
        variance = np.maximum(squares / n - mean**2, usual / 2)
        errors = np.sqrt(variance * (1 / n - 1 / everyone).clip(0)) + 4 / n
        shown = raw / n + [each.centre for each in own]
        yield _Block(named, (mean - overall)[:, others], errors[:, others], shown[:, others])
        gaps = np.where(everyone > 0, rows - n, np.nan)[:, others]
        yield _shares([each._replace(measure="segment missing") for each in named], gaps, rows)
