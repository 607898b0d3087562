"""The figures with which one period's findings are worded."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..findings.measures import Statistic
from .forecasts import Forecasts
from .series import Series

AGAINST = "instead of the usual {}"
_LIKE_PERIODS = 7


@dataclass(frozen=True, eq=False)
class Departures:
    """Where statistics have left their normal, by their place in the series."""

    misses: dict[int, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """By period, those that were beyond their limit."""
    normal_since: dict[int, int] = field(default_factory=dict)
    """The first period of a normal that has replaced an earlier one."""


@dataclass(frozen=True, eq=False)
class PeriodFigures:
    series: Series
    period: int
    forecasts: Forecasts
    expected_scores: np.ndarray
    departures: Departures
    against: str = AGAINST

    def observed(self, statistic: Statistic) -> float:
        place = self.series.places.get(statistic)
        return math.nan if place is None else float(self.series.values[self.period, place])

    def note(self, statistic: Statistic) -> str:
        return self.series.note(self.period, statistic)

    def like(self, place: int) -> list[int]:
        """The latest like periods in which the statistic was at its present normal."""
        since, unusual = self.departures.normal_since.get(place, 0), self.departures.misses[place]
        found: list[int] = []
        for pool in self.forecasts.like(self.period, place), self.forecasts.past:
            for at in reversed(pool):
                if at < since or len(found) == _LIKE_PERIODS:
                    break
                if at not in unusual and not math.isnan(self.series.values[at, place]):
                    found.append(at)
            if found:
                break
        return found

    def expected(self, statistic: Statistic) -> float:
        """The median of like periods; or the forecast, if a trend has left those behind."""
        if (place := self.series.places.get(statistic)) is None or not (like := self.like(place)):
            return math.nan
        score, scores = float(self.expected_scores[place]), self.series.scores[:, place]
        is_behind = abs(np.median(scores[like]) - score) > abs(scores[self.period] - score) / 10
        if is_behind and statistic.measure in ("rows", "size", "spread"):
            return math.exp(min(score, 700))
        if is_behind and statistic.measure in ("mean", "lag"):
            return score
        return float(np.median(self.series.values[like, place]))
