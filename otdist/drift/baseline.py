"""Judge each period against the table's own past: what to expect of each statistic, and how far it usually strays."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..tables.values import holds
from .findings import CERTAIN, ONE_SIDED, Excess, Finding
from .limits import families_of, limits, quantile_by_column, student
from .periods import Calendar
from .ranking import explain
from .sentences import schema_finding
from .statistics import Statistics
from .sums import SLICE_BINS, SLICE_REACH

SETTLING = 5
"""A change that has lasted this many periods is the new normal."""
_AGAINST = "instead of the usual {}"
_WINDOW = 56
_FEWEST_ERRORS = 7
_LONG, _SHORT, _WEEKS, _RECENT = 28, 5, 8, 3
_HANDICAPS = np.array([1.0, 1.15, 1.15, 1.25], np.float32)
"""Of the four forecasts. Among a few errors, one that only follows noise can seem the best by chance."""
_SPANS = 4, 12
_SLOW = "rows", "missing", "mean", "spread", "level"
_WHOLES = {"segment missing": ("missing", 1.0), "segment mean": ("mean", 0.5)}
"""For a statistic of a part of a column: that of the whole, and the least share of its variance in the part."""
_NINETIETH = 1.645
_MOST_RAISED = 3.0
# The 90th percentile of n errors is about as precise as the variance of this share of n.
_EFFICIENCY = 0.62
_LEAST_LEARNT_SHARE = 0.35


@dataclass(frozen=True, eq=False)
class Verdict:
    is_learning: bool
    findings: list[Finding]
    strength: float
    """How near the strongest statistic comes to its limit, which is 1."""
    by_column: dict[str, float]
    distance: float | None
    band: tuple[float, float] | None
    """Where the distance of like periods usually lies."""

    @property
    def alarm(self) -> bool:
        return bool(self.findings) and not self.is_learning


class Baseline:
    """Goes through successive periods. Nothing that it says of one depends on a later one."""

    def __init__(self, statistics: Statistics, calendar: Calendar, first: int, rate: float) -> None:
        self.statistics = statistics
        self.rate = rate
        self.learning = calendar.learning
        self._slots, self._kinds = calendar.cycles(first + np.arange(len(statistics.sums)))
        self._rows = np.array([each.rows for each in statistics.sums])
        named = statistics.statistics
        self._families = families_of(statistics)
        self._one_sided = np.array([each.measure in ONE_SIDED for each in named])
        self._slow = np.flatnonzero([each.measure in _SLOW for each in named])
        places = {
            (each.measure, each.columns, each.gauges * (each.measure == "mean")): at
            for at, each in enumerate(named)
        }
        parts = [_WHOLES.get(each.measure, ("", 0)) for each in named]
        wholes = (
            (whole, each.columns[:1], each.gauges * (whole == "mean"))
            for each, (whole, _) in zip(named, parts, strict=True)
        )
        self._wholes = np.array([places.get(whole, at) for at, whole in enumerate(wholes)])
        self._inherited = np.array([share for _, share in parts])
        owners = [
            (at, name)
            for at, each in enumerate(named)
            for name in each.columns[: 1 + (each.measure == "correlation")]
        ]
        self._owned = np.array([at for at, _ in owners], int)
        self._columns, self._owners = np.unique([name for _, name in owners], return_inverse=True)
        self._clean = statistics.values.copy()
        """Without the values that alarmed."""
        self._clean[self._rows == 0] = np.nan
        self._misses = np.full((_WINDOW, len(_HANDICAPS), len(named)), np.nan, np.float32)
        """Of each forecast in the latest periods, as a ring."""
        self._faulty = np.zeros((_WINDOW, len(named)), bool)
        self._learnt: list[int] = []
        self._runs = np.zeros(len(named), int)
        self._run_misses = np.zeros(len(named), np.float32)
        self._steps = np.zeros(len(named), np.float32)
        """How far each statistic's normal last moved."""
        self._since = np.zeros(len(named), int)
        """In which period it did."""
        self._peaks: list[float] = []
        self._alarms: set[int] = set()
        self._distances = np.full(len(self._rows), np.nan)

    def verdicts(self) -> Iterator[Verdict]:
        for period, rows in enumerate(self._rows):
            past = np.flatnonzero(self._rows[:period])
            is_learning = len(past) < self.learning and period < 4 * self.learning
            is_learning |= not np.any(self._kinds[:period] == self._kinds[period])
            findings: list[Finding] = []
            strengths = np.zeros(len(self._runs))
            if not rows:
                findings = self._emptiness(period)
            elif not is_learning and len(past) > _FEWEST_ERRORS:
                if not self._learnt:
                    self._look_back(past)
                strengths, excesses = self._judge(period, past)
                findings = explain(self.statistics, period, excesses, self._schema(period, past), _AGAINST)
            else:
                is_learning = True
            by_column = np.zeros(len(self._columns))
            np.maximum.at(by_column, self._owners, strengths[self._owned])
            columns = dict(zip(self._columns.tolist(), by_column.tolist(), strict=True))
            columns |= {each.columns[0]: each.strength for each in findings if each.kind == "schema"}
            self._alarms |= {period} if findings else set()
            strength = max([float(strengths.max()), *(each.strength for each in findings)])
            yield Verdict(bool(is_learning), findings, strength, columns, *self._distance(period, past))

    def _like(self, period: int, pool: np.ndarray) -> list[np.ndarray]:
        """The periods behind each forecast, the nearest first."""
        pool = pool[np.argsort(np.abs(pool - period), kind="stable")]
        kind = pool[self._kinds[pool] == self._kinds[period]]
        kind = kind if len(kind) else pool
        slot = pool[self._slots[pool] == self._slots[period]][:_WEEKS]
        slot = slot if len(slot) else kind[:_LONG]
        return [kind[:_LONG], kind[:_SHORT], slot, slot]

    def _forecasts(self, period: int, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Medians of many periods of its kind, of a few, and of its weekday; and the last at the latest level."""
        medians, counts = map(
            list,
            zip(
                *(quantile_by_column(self._clean[each], 0.5) for each in self._like(period, pool)[:3]),
                strict=True,
            ),
        )
        medians = [np.where(np.isnan(each), medians[0], each) for each in medians]
        recent = np.arange(len(self._learnt))[-_RECENT:] % _WINDOW
        level = quantile_by_column(np.where(self._faulty[recent], np.nan, self._misses[recent, 2]), 0.5)[0]
        return np.array([*medians, medians[2] + np.nan_to_num(level)]), np.array([*counts, counts[2]]).clip(1)

    def _learn(self, period: int, misses: np.ndarray, faulty: np.ndarray | bool = False) -> None:
        self._misses[len(self._learnt) % _WINDOW] = misses
        self._faulty[len(self._learnt) % _WINDOW] = faulty
        self._learnt.append(period)

    def _look_back(self, past: np.ndarray) -> None:
        """The first errors come from forecasting each period of learning by the others."""
        for period in past[-_WINDOW:]:
            self._learn(period, self._clean[period] - self._forecasts(period, past[past != period])[0])

    @np.errstate(invalid="ignore", divide="ignore")
    def _judge(self, period: int, past: np.ndarray) -> tuple[np.ndarray, list[Excess]]:
        values = self.statistics.values[period]
        every = np.arange(len(values))
        periods = self._learnt[-_WINDOW:]
        ring = np.arange(len(self._learnt))[-_WINDOW:] % _WINDOW
        forecasts, counts = self._forecasts(period, past)
        best = np.argmin(
            np.nansum(np.abs(self._misses) * ~self._faulty[:, None], axis=0) * _HANDICAPS[:, None], axis=0
        )
        miss = values - forecasts[best, every]
        history = self._misses[:, best, every][ring]

        # The latest errors may be the start of a slow drift, which must not widen its own limit.
        settled = slice(None, max(self.learning, len(periods) - _RECENT))
        usual, known = quantile_by_column(np.abs(history[settled]), 0.9)
        usual /= _NINETIETH
        of_forecast = 1 + np.pi / 2 / counts[best, every]
        sampling = self.statistics.errors[period] ** 2 * of_forecast
        earlier = quantile_by_column(self.statistics.errors[periods[-_LONG:]], 0.5)[0] ** 2 * of_forecast
        # Rows that come in clusters vary more than their sampling error says, and the more so in a small period.
        smaller = np.where(every > 0, max(1.0, np.median(self._rows[periods]) / self._rows[period]), 1.0)
        beyond = np.fmax(usual**2 - earlier, 0) * np.sqrt(smaller)
        # A part of a column that is usually at 0 says nothing of its bad days, but the whole column does.
        beyond = np.maximum(beyond, beyond[self._wholes] * self._inherited)
        scale = np.sqrt(sampling + beyond)
        alive = (known >= _FEWEST_ERRORS) & np.isfinite(miss)
        freedom = (_EFFICIENCY * known).clip(4) / (beyond / scale**2).clip(_LEAST_LEARNT_SHARE) ** 2
        limit = student(limits(self._families, alive, self.rate), freedom)
        scores = np.where(alive & ~(self._one_sided & (miss < 0)), miss / scale, 0)
        strengths = np.nan_to_num(np.abs(scores) / limit)
        spans = np.ones(len(values), int)
        slow = self._slow
        steps = np.nan_to_num(np.where(self._faulty[ring][:, slow], 0, history[:, slow]) / scale[slow]).clip(
            -4, 4
        )
        for span in _SPANS:
            built = _built_up(steps, scores[slow], span, counts[best, every][slow]) / limit[slow]
            spans[slow] = np.where((built > strengths[slow]) & (strengths[slow] < 1), span, spans[slow])
            strengths[slow] = np.where(spans[slow] > 1, np.fmax(strengths[slow], built), strengths[slow])

        peak = float(strengths[self._runs == 0].max(initial=0))
        strengths /= self._second_limit()
        self._peaks.append(peak)
        faulty = strengths > 1
        like = self._like(period, past)
        excesses = [
            Excess(
                at,
                float(strengths[at]),
                int(np.sign(miss[at])),
                self._sound(period, like[best[at]], at),
                int(spans[at]),
            )
            for at in np.flatnonzero(faulty).tolist()
        ]
        is_back = faulty & (np.abs(miss + self._steps) < np.minimum(scale * limit, np.abs(miss) / 2))
        self._remember(period, values - forecasts, miss, faulty, is_back)
        return strengths, excesses

    def _sound(self, period: int, like: np.ndarray, place: int) -> list[int]:
        """The periods that show what is usual: none that alarmed, and none from before the present normal."""
        sound = np.flatnonzero(np.isfinite(self._clean[:period, place]))
        sound = sound[sound >= self._since[place]]
        return (like[np.isin(like, sound)] if np.isin(like, sound).any() else sound).tolist()

    def _second_limit(self) -> float:
        """Real tables have heavier tails than any one statistic shows, so the periods' peaks get a law of their own."""
        peaks = np.log(np.array(self._peaks[-4 * _WINDOW :]).clip(0.05))
        if len(peaks) < _FEWEST_ERRORS:
            return 1.0
        # Faults lie in the upper half, so the spread comes from the lower.
        low, middle = np.quantile(peaks, [0.16, 0.5])
        limit = middle - ndtri(self.rate) * (middle - low)
        if len(ordinary := peaks[peaks < np.log(_MOST_RAISED)]) >= _LONG:
            limit = max(limit, np.quantile(ordinary, max(0.5, 1 - 2 * self.rate)))
        return float(np.clip(np.exp(limit), 1, _MOST_RAISED))

    def _remember(
        self, period: int, misses: np.ndarray, miss: np.ndarray, faulty: np.ndarray, is_back: np.ndarray
    ) -> None:
        """Keep a fault out of the forecasts, and all but its first period out of the spread, until it has settled.

        A statistic that `is_back` at its former normal settles at once.
        """
        is_known = np.isfinite(miss)
        self._runs = np.where(faulty, self._runs + 1, np.where(is_known, 0, self._runs))
        self._run_misses = np.where(self._runs > 0, self._run_misses + np.nan_to_num(miss), 0)
        self._clean[period, faulty] = np.nan
        self._learn(period, np.where(self._runs > 1, np.nan, misses), faulty)
        if len(settled := np.flatnonzero((self._runs >= SETTLING) | is_back)):
            steps = np.where(is_back, -self._steps, (self._run_misses / SETTLING + miss) / 2)[settled]
            self._clean[:period, settled] += steps
            self._steps[settled] = steps
            self._since[settled] = period
            self._clean[period, settled] = self.statistics.values[period, settled]
            self._runs[settled] = 0
            self._run_misses[settled] = 0

    def _emptiness(self, period: int) -> list[Finding]:
        """Unless like periods are often empty, or so small that one may be by chance."""
        like = self._rows[:period][self._slots[:period] == self._slots[period]][-_WEEKS:]
        if len(like) < 2:
            like = np.r_[like, self._rows[:period][self._kinds[:period] == self._kinds[period]][-_SHORT:]]
        like = like if len(like) else self._rows[:period][-_SHORT:]
        if (
            not len(like)
            or np.mean(like == 0) >= 0.5
            or (expected := float(np.median(like))) < -np.log(self.rate / 4)
        ):
            return []
        sentence = f"There are no rows, {_AGAINST.format(f'{expected:,.0f}')}."
        return [Finding("volume", (), sentence, CERTAIN, 0.0, expected, "rows", place=0)]

    def _schema(self, period: int, past: np.ndarray) -> list[Finding]:
        """A column is as it should be if it has lately been so a few times, or is so on this weekday."""
        sums = self.statistics.sums
        now = sums[period].contents
        recent = [sums[at].contents for at in past[-_LONG:]]
        weekly = [sums[at].contents for at in self._like(period, past)[2][:2]]
        if all(each == now for each in recent):
            return []
        found = []
        for name in dict.fromkeys(name for each in (now, *recent) for name in each):
            state = _state(now, name)
            states = Counter(_state(each, name) for each in recent)
            del states[_BLANK]
            is_weekly = len(weekly) == 2 and all(_state(each, name) == state for each in weekly)
            if state != _BLANK and states and states[state] < SETTLING and not is_weekly:
                usual = states.most_common(1)[0][0]
                found += [schema_finding(name, usual, state, _AGAINST)] * (usual != state)
        return found

    def _distance(self, period: int, past: np.ndarray) -> tuple[float | None, tuple[float, float] | None]:
        """The sliced W1 between the period's normal scores and those of the latest sound periods of its kind."""
        sums = self.statistics.sums
        sound = np.array([at for at in past[-_LONG * self.learning :] if at not in self._alarms], int)
        if not len(sound) or not sums[period].slices.any():
            return None, None
        like = self._like(period, sound)[0]
        shares = [
            each.cumsum(axis=1) / each[0].sum()
            for each in (sums[period].slices, np.sum([sums[at].slices for at in like[:_WEEKS]], axis=0))
        ]
        distance = float(
            np.abs(shares[0] - shares[1]).sum(axis=1).mean() * 2 * SLICE_REACH / (SLICE_BINS - 1)
        )
        self._distances[period] = distance
        earlier = np.log(self._distances[like][self._distances[like] > 0])
        if len(earlier) < _RECENT:
            return distance, None
        reach = -ndtri(self.rate / 2) * max(0.15, float(np.std(earlier)))
        return distance, (
            float(np.exp(np.median(earlier) - reach)),
            float(np.exp(np.median(earlier) + reach)),
        )


_BLANK = holds("empty")


def _state(contents: dict[str, list[str]], name: str) -> str | None:
    """A part without values has no say in a column's type."""
    if name not in contents:
        return None
    return " and ".join(each for each in contents[name] if each != _BLANK) or _BLANK


def _built_up(steps: np.ndarray, scores: np.ndarray, span: int, counts: np.ndarray) -> np.ndarray:
    """The sum of the latest `span` scores, over the spread of such sums in the past, if the last one adds to it."""
    if len(steps) < 2 * span + _FEWEST_ERRORS:
        return np.zeros(len(scores))
    running = steps.cumsum(axis=0)
    earlier = (running[span:] - running[:-span])[: 1 - span]
    # The periods of one sum share their forecast, and so its error.
    independent = np.sqrt(span * (1 + np.pi / 2 * span / counts) / (1 + np.pi / 2 / counts))
    spread = np.fmax(quantile_by_column(np.abs(earlier), 0.9)[0] / _NINETIETH, independent)
    latest = running[-1] - running[-span] + scores
    return np.where((latest * scores > 0) & (np.abs(scores) > 2), np.abs(latest) / spread, 0)
