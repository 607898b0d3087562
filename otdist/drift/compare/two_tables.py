"""The findings between two tables, where the only yardstick is sampling error."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...tables.correspondence import Change
from ...tables.sketch.columns import content_of
from ...tables.sketch.table import TableSketch
from ..findings.finding import Excess, Finding
from ..findings.measures import MEASURES, SEGMENT_MEANS, Statistic
from ..findings.ranking import explain
from ..findings.sentences import finding_for, schema_finding
from ..findings.statistics import Reading, Recent, levels_of, statistics_of

_RATE = 0.005
_FOLLOWED_LEVELS = 512
_LEAST_SHARE_OF_A_MONITORS = 0.4
_LEAST_CHANGES = {"rows": 0.12, "commonest": 0.2, "missing": 0.005, "level": 0.01}
"""In large tables, far smaller changes would be beyond chance."""
_MOVES_BY_DESIGN = "mean", "size", "spread", "correlation", *SEGMENT_MEANS
_FEWEST_IN_A_SEGMENT = 10
_LARGEST_ERROR_OF_A_SPREAD = 0.3


@dataclass(frozen=True, eq=False)
class _Figures:
    before: dict[Statistic, Reading]
    now: dict[Statistic, Reading]
    against: str

    def observed(self, statistic: Statistic) -> float:
        return self.now[statistic].value if statistic in self.now else math.nan

    def expected(self, statistic: Statistic) -> float:
        return self.before[statistic].value if statistic in self.before else math.nan

    def note(self, statistic: Statistic) -> str:
        return self.now[statistic].note or ""


def findings_between(
    reference: TableSketch | None,
    current: TableSketch,
    changes: Sequence[Change],
    moving: Collection[str],
    must_tell: bool,
) -> list[Finding]:
    """`moving` names the columns whose values move by design, as times and identifiers do.

    If it `must_tell` of something, a change that is beyond chance is a finding however small it is.
    """
    against = f"against {'about ' * bool(reference and reference.is_rough)}{{}} in the reference"
    schema = [
        schema_finding(
            name, content_of(before) if before else None, content_of(now) if now else None, against
        )
        for name, before, now in changes
    ]
    if reference is None:
        return schema
    now = statistics_of(current, Recent([reference], _FOLLOWED_LEVELS)).readings()
    figures = _Figures(_reference_readings(reference, current), now, against)
    shared = [each for each in now if each.measure in MEASURES and each in figures.before]
    # Each measure has an equal part of the rate, and shares that among its statistics (Bonferroni).
    counts = Counter(each.measure for each in shared)
    quantiles = {name: -float(ndtri(_RATE / 2 / len(counts) / count)) for name, count in counts.items()}
    excesses, slight = [], []
    for statistic in shared:
        measure = MEASURES[statistic.measure]
        before, after = figures.before[statistic], now[statistic]
        change = after.score - before.score
        sign = 1 if change > 0 else -1
        if statistic.measure == "repeated rows" and any(each.before for each in changes):
            # Rows repeat for the lack of a column.
            continue
        if not (after.value - before.value) * sign > 0 or (measure.only_rises and sign < 0):
            continue
        by_chance = quantiles[statistic.measure] * _error(statistic, figures, current.rows / reference.rows)
        least = _LEAST_CHANGES.get(statistic.measure, _LEAST_SHARE_OF_A_MONITORS * measure.least)
        limit = max(by_chance, least * max(before.unit, after.unit), 1e-6 * abs(before.score))
        is_by_design = statistic.measure in _MOVES_BY_DESIGN and (
            statistic.column in moving or statistic.other in moving
        )
        if abs(change) > limit and not is_by_design:
            excesses.append(Excess(statistic, abs(change) / (limit or 1e-300), sign))
        elif abs(change) > by_chance > 0 and statistic.measure in (
            "mean",
            "level",
            "missing",
            "spread",
            "correlation",
        ):
            slight.append(Excess(statistic, abs(change) / by_chance, sign))
    resized = [each for each in excesses if each.statistic.measure == "rows"]
    found = explain([each for each in excesses if each not in resized], schema, figures)
    if must_tell and not found:
        found = explain(slight, [], figures)
    # A reference is often made of many days, so a difference in size must not lead the findings.
    return [*found, *(finding_for(each, figures) for each in resized)]


def _reference_readings(reference: TableSketch, current: TableSketch) -> dict[Statistic, Reading]:
    """With what a second sample of the same rows would show, for the statistics that depend on what came before."""
    found = statistics_of(reference, Recent((), _FOLLOWED_LEVELS))
    for key, own in reference.columns.items():
        # About as many rows of a second table have an unseen level as there are levels seen once (Good and Turing).
        if levels := levels_of(own):
            found.share(
                Statistic("new levels", key.name), sum(count == 1 for count in levels.values()), own.present
            )
    readings = found.readings()
    # Values that repeat by chance do so more in a larger table.
    growth = math.sqrt(max(1, current.rows / reference.rows))
    for statistic, reading in readings.items():
        if statistic.measure.startswith("repeated"):
            score = math.asin(min(1.0, math.sin(reading.score) * growth))
            readings[statistic] = reading._replace(score=score, error=reading.error * growth)
    return readings


def _error(statistic: Statistic, figures: _Figures, growth: float) -> float:
    """Of the difference. `growth` is the current table's rows over the reference's."""
    before, now = figures.before[statistic].error, figures.now[statistic].error
    measure = statistic.measure
    if measure in ("mean", "length", "spread", "correlation"):
        # A table that happens to lack the far values does not know how much they would sway it.
        error = math.hypot(max(before, now * math.sqrt(growth)), max(now, before / math.sqrt(growth)))
        if measure == "correlation":
            # Near 1, a few rows off the line decide it, however light each column's own tails are.
            return error / max(
                1 - min(figures.observed(statistic) ** 2, figures.expected(statistic) ** 2), 0.01
            )
        return math.inf if measure == "spread" and error > _LARGEST_ERROR_OF_A_SPREAD else error
    if measure.endswith("outliers") and not figures.expected(statistic):
        # Values that lie about as far out in both tables may be outliers in only one.
        end = statistic._replace(measure="maximum" if measure.startswith("high") else "minimum")
        reaches = [
            abs(each(end) - each(end._replace(measure="median")))
            for each in (figures.expected, figures.observed)
        ]
        return math.inf if 2 * reaches[0] > reaches[1] else math.hypot(before, now)
    if measure not in SEGMENT_MEANS:
        return math.hypot(before, now)
    return _error_in_a_segment(statistic, figures)


def _error_in_a_segment(statistic: Statistic, figures: _Figures) -> float:
    gaps = statistic._replace(measure="segment missing"), Statistic("missing", statistic.column)
    if figures.expected(gaps[1]) > 0.5:
        return math.inf
    share = Statistic("segment share", statistic.other, level=statistic.level)
    rows = [
        each(share) * each(Statistic("rows")) * (1 - np.nanmax(list(map(each, gaps))))
        for each in (figures.expected, figures.observed)
    ]
    if min(rows) < _FEWEST_IN_A_SEGMENT:
        return math.inf
    spread = MEASURES[statistic.measure].caution
    if statistic.measure == "segment ratio":
        # A segment whose mean is low has few of the column's large values, and so varies more for its mean.
        mean, deviation = (figures.expected(Statistic(name, statistic.column)) for name in ("mean", "spread"))
        lowest = min(figures.expected(statistic), figures.observed(statistic))
        spread = (
            math.sqrt(spread * max(1, mean / lowest))
            * (deviation if deviation > 0 else figures.before[statistic].unit * mean)
            / mean
        )
    return spread * math.sqrt(sum(1 / each for each in rows))
