"""How far each statistic may stray from its forecast. No distribution is assumed: the past misses set the limit."""

import numpy as np

from ...kernels.cpu.forecasting import miss_sizes
from ..findings.measures import MEASURES, Statistic
from .forecasts import Forecasts
from .series import Series

FEWEST_MISSES = 7
WINDOW = 120
USUAL_RATE = 0.02
"""The rate of false alarms that the factors below were tuned to, on real tables."""
_TIMES_THE_FARTHEST = 1.5
_TIMES_THE_USUAL = 4.5
_TIMES_THE_ERROR = 4.0
_TIMES_THE_FAMILYS = 1.2
_BELOW_THE_FEWEST = 0.3
_LOWEST_IN_ERRORS = 2.5
"""About four rows."""
_LEAST_LOSS_IN_A_PANEL = 0.01
_WHOLE_PERIODS_OF_A_PANEL = 0.95
_YOUTH = 10
_STEADY = 20
_LATEST = 3
_LONE_MISS = 3, 10
"""In the second farthest miss, and in usual misses."""
_MEMORY = 7


class Limits:
    def __init__(self, series: Series, forecasts: Forecasts, rate: float) -> None:
        self._series = series
        self._forecasts = forecasts
        named = series.judged
        self._least, self._ample, self._is_rare, self._only_rises, self._caution = (
            np.array([getattr(MEASURES[each.measure], name) for each in named])
            for name in ("least", "ample", "is_rare", "only_rises", "caution")
        )
        measures = np.array([each.measure for each in named])
        self._is_level, self._is_order, self._is_rows = (
            measures == each for each in ("level", "order", "rows")
        )
        self._scale = (USUAL_RATE / rate) ** 0.15
        # One column's gaps say nothing of another's.
        families = [f"{each.measure} {each.column * (each.measure == 'missing')}" for each in named]
        self._families = np.unique(families, return_inverse=True)[1]
        self._peaks = np.zeros((len(series.periods), self._families.max() + 1), np.float32)
        """By period and family, how near an ordinary statistic came to its own limit."""
        self._sizes = np.zeros((6, len(named)), np.float32)
        self._errors, self._units = np.full((2, len(named)), np.nan, np.float32)
        self._tolerated = np.zeros((2, len(named)), np.float32)
        """The largest misses that have been accepted, above and below."""
        self._raised = np.ones(len(named), np.float32)

    @property
    def usual_misses(self) -> np.ndarray:
        return self._sizes[1]

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def of(self, period: int, expected: np.ndarray, misses: np.ndarray, astray: list[int]) -> np.ndarray:
        """On the side of each miss. A statistic that cannot be judged gets infinity.

        Those that are `astray` were beyond their limit in the last period, which must not hide that it goes on.
        """
        past = self._forecasts.past
        # The latest misses may be the start of a slow drift, which must not widen its own limit.
        sizes = miss_sizes(
            self._forecasts.misses, np.array(past[-WINDOW : max(2 * FEWEST_MISSES, len(past) - _LATEST)])
        )
        # A long breakage leaves no ordinary periods, so the last sizes that were known stay.
        np.copyto(self._sizes, sizes, where=sizes[0] >= np.minimum(FEWEST_MISSES, self._sizes[0]))
        known, usual = self._sizes[:2]
        is_above = misses > 0
        farthest, second = np.where(is_above, self._sizes[2:4], self._sizes[4:])
        # One fault among the periods of learning must not blind the judge.
        farthest = np.minimum(farthest, np.maximum(_LONE_MISS[0] * second, _LONE_MISS[1] * usual))
        learnt = np.maximum(_TIMES_THE_FARTHEST * farthest, _TIMES_THE_USUAL * usual) * (1 + _YOUTH / known)

        errors, units = (
            np.fmax(self._series.errors[period], self._errors),
            np.fmax(self._series.units[period], self._units),
        )
        # A small period strays more than the others have.
        smaller = np.sqrt(np.fmax(1, (errors / units) / (self._errors / self._units)))
        smaller[self._is_rows] = 1
        is_steady = known >= _STEADY
        is_rare = self._is_rare & ((expected < errors) | (self._is_level & (expected > np.pi / 2 - errors)))
        ample = np.where(is_steady & ~is_rare, self._ample * units * smaller, np.inf)
        by_chance = np.fmin(_TIMES_THE_ERROR * self._caution * errors, ample)
        limits = np.maximum(self._caution * learnt * smaller, by_chance) * self._scale
        rows = self._series.places[Statistic("rows")]
        if misses[rows] < 0 and known[rows] >= 2 * _STEADY:
            # However much the size varies, far fewer rows than in any ordinary period is a loss.
            ordinary = [at for at in past[-WINDOW:] if not np.isnan(self._forecasts.misses[at, rows])]
            record = (
                self._series.scores[period, rows]
                - misses[rows]
                - self._series.scores[ordinary, rows].min(initial=np.inf)
            )
            limits[rows] = min(
                limits[rows], max(max(record, 0) + _BELOW_THE_FEWEST, by_chance[rows]) * self._scale
            )
        # Values that were stored with fewer digits are no change.
        least = np.maximum(self._least * units, 1e-6 * (np.abs(expected) + (units == 0)))
        limits = np.maximum(limits, least)
        # A panel has the same rows and levels in every period, so the lack of one is a fault.
        counts = self._series.rows[past[-WINDOW:]]
        is_panel = np.mean(counts == counts.max()) >= _WHOLE_PERIODS_OF_A_PANEL
        is_fixed = is_steady & (self._sizes[2] == 0) & (self._sizes[4] == 0) & (expected > 0) & ~is_above
        limits[is_panel & is_fixed & (self._is_rows | self._is_level)] = _LEAST_LOSS_IN_A_PANEL * self._scale
        # However much its share varies, a level that has always had many rows is not absent by chance.
        absent = np.flatnonzero(self._is_level & (misses < 0) & (self._series.scores[period] == 0))
        # A past that has been moved to a new normal may lie below 0.
        lowest = self._forecasts.lowest(absent, WINDOW).clip(0)
        surprise = lowest / (_LOWEST_IN_ERRORS * errors[absent] * self._scale)
        limits[absent] = np.fmin(limits[absent], -misses[absent] / surprise)
        limits = np.maximum(limits, np.where(is_above, *self._tolerated))

        # What other levels, segments or columns have done may befall this one, though it has not yet.
        raised = np.maximum(1, _TIMES_THE_FAMILYS * self._peaks[past[-WINDOW:]].max(axis=0))[self._families]
        raised[astray] = self._raised[astray]
        self._raised = raised
        has_held = is_steady & (usual == 0) & (expected <= 0)
        is_barred = (known < FEWEST_MISSES) | (self._only_rises & ~is_above) | (self._is_order & ~has_held)
        return np.where(is_barred, np.inf, limits * self._raised)

    def learn(self, period: int, strengths: np.ndarray, unusual: list[int], faults: list[int]) -> None:
        """As for `Forecasts.learn`. A strength is a miss over its limit."""
        own = strengths * self._raised
        own[faults] = 0
        near = np.flatnonzero(own * _TIMES_THE_FAMILYS > 1)
        np.maximum.at(self._peaks[period], self._families[near], own[near])
        for usual, now in (
            (self._errors, self._series.errors[period]),
            (self._units, self._series.units[period]),
        ):
            moved = usual + (now - usual) / _MEMORY
            moved[unusual] = usual[unusual]
            usual[:] = np.where(np.isnan(moved), np.fmax(usual, now), moved)

    def tolerate(self, place: int, miss: float) -> None:
        side = self._tolerated[int(miss < 0)]
        side[place] = max(side[place], abs(miss))

    def has_spread_by(self, factor: float, period: int, place: int) -> bool:
        """Whether a mean's values lie about this many times as far apart as usual, which an offset would not do."""
        return bool(np.log(self._series.units[period, place] / self._units[place]) / np.log(factor) > 0.5)

    def rescale(self, place: int, factor: float) -> None:
        for values in self._sizes[1:], self._tolerated, self._errors, self._units:
            values[..., place] *= factor
