"""What to expect of each statistic, from its own past."""

from collections import defaultdict

import numpy as np

from ...kernels.cpu.forecasting import choose_forecasts, medians, update_losses

_MANY, _FEW, _WEEKS, _LATEST = 21, 5, 6, 3
_HANDICAPS = np.array([1.0, 1.15, 1.15, 1.3, 2.0])
"""Of the five forecasts. Among a few misses, one that only follows noise can seem the best by chance."""
_WEEKLY = 2, 3
_NEARLY_AS_GOOD = 2.0
_MEMORY = 28


class Forecasts:
    """Each statistic has five forecasts, and follows the one that has lately missed it least.

    They are the medians of many like periods, of a few, and of its weekday; the last of those at the latest level,
    which follows a trend; and the last period plus the usual step, which follows a running total.
    """

    def __init__(self, shape: tuple[int, int], slots: np.ndarray, kinds: np.ndarray) -> None:
        self._slots, self._kinds = slots.tolist(), kinds.tolist()
        self.past: list[int] = []
        """The periods that have been learnt."""
        self._by_slot: dict[int, list[int]] = defaultdict(list)
        self._by_kind: dict[int, list[int]] = defaultdict(list)
        self._ordinary = np.empty(shape)
        """The scores, with the forecast in the place of any that was unusual."""
        self._weekly_misses, self._steps = np.empty((2, *shape))
        self.misses = np.full(shape, np.nan, np.float32)
        self._last = np.full(shape[1], np.nan)
        self._all, self._losses = np.zeros((2, len(_HANDICAPS), shape[1]))
        self._best = np.zeros(shape[1], int)

    def has_like(self, period: int) -> bool:
        return bool(self._by_kind[self._kinds[period]])

    def like(self, period: int, place: int) -> list[int]:
        """The earlier periods that one statistic's forecast draws on."""
        return self._pools(period)[int(self._best[place] in _WEEKLY)]

    def are_steady(self, places: np.ndarray) -> np.ndarray:
        """Whether these statistics' best forecasts are those that look furthest back."""
        return (self._best[places] == 0) | (self._best[places] == _WEEKLY[0])

    def lowest(self, places: np.ndarray, most: int) -> np.ndarray:
        """The least that these statistics have been in the last `most` periods, where they were not unusual."""
        return self._ordinary[np.array(self.past[-most:])[:, None], places].min(axis=0)

    def _pools(self, period: int) -> tuple[list[int], list[int]]:
        """The earlier periods of its kind, such as a weekend's days; and those of its weekday."""
        kind = self._by_kind[self._kinds[period]] or self.past
        return kind, self._by_slot[self._slots[period]] or kind

    def expect(self, period: int, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best forecasts; and how far each score lies outside the range of those that are nearly as good."""
        self._all = self._from(*self._pools(period), self.past)
        self._best, expected, misses = choose_forecasts(
            self._all, self._losses, _HANDICAPS, _NEARLY_AS_GOOD, scores
        )
        return expected, misses

    def _from(self, kind: list[int], slot: list[int], past: list[int]) -> np.ndarray:
        def median(history: np.ndarray, periods: list[int], most: int) -> np.ndarray:
            return medians(history, np.array(periods[-most:], np.int64))

        weekly = median(self._ordinary, slot, _WEEKS)
        trend = weekly + median(self._weekly_misses, past, _LATEST)
        running = self._ordinary[past[-1]] + median(self._steps, past, _FEW) if past else weekly
        return np.array(
            [median(self._ordinary, kind, _MANY), median(self._ordinary, kind, _FEW), weekly, trend, running]
        )

    def learn(
        self, period: int, scores: np.ndarray, expected: np.ndarray, unusual: list[int], faults: list[int]
    ) -> None:
        """Call `expect` first. The `unusual` scores move no forecast, and the `faults` among them count as no miss."""
        ordinary = self._ordinary[period]
        ordinary[:] = scores
        ordinary[unusual] = expected[unusual]
        np.subtract(ordinary, self._all[_WEEKLY[0]], out=self._weekly_misses[period])
        np.subtract(scores, self._last, out=self._steps[period])
        self._last = scores
        counted = scores.copy()
        counted[faults] = np.nan
        self.misses[period] = counted - expected
        update_losses(self._losses, self._all, counted, 1 / _MEMORY)
        for periods in self.past, self._by_kind[self._kinds[period]], self._by_slot[self._slots[period]]:
            periods.append(period)

    def look_back(self, most: int) -> None:
        """The first forecasts had too little to go on, so the periods of learning now forecast each other."""
        self._losses[:] = 0
        found = {}
        for period in self.past[-most:]:
            kind, slot = (
                sorted({*each} - {period}, key=lambda at: (-abs(at - period), at))
                for each in self._pools(period)
            )
            before = self.past[: self.past.index(period)]
            found[period] = self._from(kind or before, slot or kind or before, before)
            self._weekly_misses[period] = self._ordinary[period] - found[period][_WEEKLY[0]]
            update_losses(self._losses, found[period], self._ordinary[period], 1 / _MEMORY)
        for period, forecasts in found.items():
            scores = self._ordinary[period]
            self.misses[period] = (
                scores - choose_forecasts(forecasts, self._losses, _HANDICAPS, 1.0, scores)[1]
            )

    def shift(self, place: int, step: float) -> None:
        """Make a statistic's past look as if it had always been at a new level."""
        self._ordinary[self.past, place] += step
        self._all[:, place] += step

    def rescale(self, place: int, factor: float, centre: float) -> None:
        """Make a statistic's past look as if it had always strayed from `centre` by this many times as much."""
        for values, rows in (self._ordinary, self.past), (self._all, slice(None)):
            values[rows, place] = centre + factor * (values[rows, place] - centre)
        for misses in self._weekly_misses, self._steps, self.misses:
            misses[self.past, place] *= factor
        self._losses[:, place] *= factor
