"""Judge each period against the table's own past. Nothing that is said of a period depends on a later one."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from ..findings.finding import CERTAIN, Excess, Finding
from ..findings.measures import MEASURES, SEGMENT_MEANS, Statistic
from ..findings.ranking import explain
from ..findings.sentences import schema_finding
from .expectations import Acceptance, Expectations
from .figures import AGAINST, Departures, PeriodFigures
from .forecasts import Forecasts
from .limits import FEWEST_MISSES, WINDOW, Limits
from .periods import Calendar
from .schemas import Change, Schemas
from .series import Series

NO_ROWS = Statistic("rows", level="none")
_CLEAR = 3.0
"""A statistic this many times beyond its limit is a fault, and teaches nothing. A lesser one may be a heavy tail."""
_CLEAR_IF_A_LOSS = 1.5
_SETTLING, _SETTLING_IF_SLIGHT = 5, 2
_SETTLED = " This has lasted, and is the usual from now on."
_CAUTION_WHILE_UNFINISHED = 3
_LIKE_PERIODS = 8
_QUICKEST_PACE = 1.5
_TIMES_THE_ACCEPTED = 1.5


@dataclass(frozen=True, eq=False)
class Verdict:
    is_learning: bool = False
    findings: list[Finding] = field(default_factory=list)
    strength: float = 0.0
    """How near the strongest statistic comes to its limit, which is 1."""
    distance: float | None = None
    """That statistic's miss, in its usual misses."""
    by_column: dict[str, float] = field(default_factory=dict)
    """The strength of each column that comes near its limit; under "" for the whole table."""
    has_settled: bool = False
    """Whether its first finding is the normal from now on."""
    is_accepted: bool = False
    like: Sequence[int] = ()
    """Some ordinary periods that it was set against."""

    @property
    def alarm(self) -> bool:
        return bool(self.findings) and not self.is_learning


@dataclass(frozen=True, eq=False)
class Circumstances:
    """What is known of the periods, besides their statistics."""

    expectations: Expectations = field(default_factory=Expectations)
    accepted: Sequence[Acceptance] = ()
    certain: Mapping[int, list[Finding]] = field(default_factory=dict)
    """By a period's number, findings that need no past, such as broken rules."""
    unfinished: int = 0
    """How many of the last periods have not ended, or usually get more rows later."""


class Judge:
    """Periods are known by their place in the series. Scores that are not to be judged must be NaN there."""

    def __init__(self, series: Series, calendar: Calendar, rate: float, given: Circumstances) -> None:
        self._series = series
        self._calendar = calendar
        self._given = given
        self._rate = rate
        self._is_missing = np.array([each.measure == "missing" for each in series.judged])
        self._needs_whole_period = np.array(
            [MEASURES[each.measure].needs_whole_period for each in series.judged]
        )
        self._may_drift = np.flatnonzero(
            [each.measure in ("rows", "mean", "size", "missing") for each in series.judged]
        )
        self._slots, self._kinds = calendar.cycles(series.periods)
        self._exposures = calendar.exposures(series.periods)
        self._forecasts = Forecasts(series.scores.shape, self._slots, self._kinds)
        self._limits = Limits(series, self._forecasts, rate)
        self._schemas = Schemas(series)
        self._departures = Departures()
        self._accepted: dict[int, list[Acceptance]] = defaultdict(list)
        for each in given.accepted:
            self._accepted[each.period].append(each)
        self._former: dict[int, float] = {}
        """How far a statistic's former normal lies from its present one."""
        self._runs: dict[int, list[int]] = {}
        """For a statistic that is beyond its limit, the periods since it has been."""
        self._accepted_breakages: dict[str, dict[int, float]] = {}
        """By column, or "" for the whole table, the misses that are excused until its breakage ends."""
        self._new_columns = Counter[str]()
        self._is_outage = np.zeros(len(series.periods), bool)
        """Whether a period is amid empty ones that have lasted over a week."""
        self._accepted_as_empty = [
            (at, any(each.is_lasting for each in own))
            for at in np.flatnonzero(series.rows == 0).tolist()
            if (own := self._acceptances(at, ()))
        ]

    def verdicts(self) -> Iterator[Verdict]:
        has_begun = False
        learning = self._calendar.learning
        for at, rows in enumerate(self._series.rows):
            past = len(self._forecasts.past)
            is_learning = (past < learning and at < 4 * learning) or not self._forecasts.has_like(at)
            if not rows:
                verdict = Verdict(is_learning and not has_begun, self._emptiness(at))
            elif is_learning or past <= FEWEST_MISSES:
                verdict = self._learn(at)
            else:
                if not has_begun:
                    self._forecasts.look_back(WINDOW)
                has_begun = True
                verdict = self._judge(at)
            certain = self._given.certain.get(int(self._series.periods[at]), [])
            kept = [each for each in (*certain, *verdict.findings) if not self._acceptances(at, each.columns)]
            yield replace(
                verdict,
                is_learning=verdict.is_learning and not certain,
                findings=kept,
                strength=max([verdict.strength, *(each.strength for each in kept)]),
                is_accepted=bool(self._acceptances(at)),
            )

    def _acceptances(self, at: int, columns: Sequence[str] | None = None) -> list[Acceptance]:
        """Those that cover any of the columns; by default, all of the period's."""
        own = self._accepted.get(int(self._series.periods[at]), [])
        return [
            each for each in own if columns is None or not each.columns or set(each.columns) & set(columns)
        ]

    def _is_holiday(self, at: int) -> bool:
        return int(self._series.periods[at]) in self._given.expectations.holidays

    def _is_unfinished(self, at: int) -> bool:
        return at >= len(self._series.periods) - self._given.unfinished

    def _scores(self, at: int) -> np.ndarray:
        scores = self._series.scores[at].copy()
        rows = scores[place := self._series.places[Statistic("rows")]]
        if self._is_unfinished(at) or self._exposures[at] != 1:
            scores[self._needs_whole_period] = np.nan
        if not self._is_unfinished(at):
            scores[place] = rows - math.log(self._exposures[at] or 1)
        return np.where(self._is_missing, scores, np.nan) if self._is_holiday(at) else scores

    def _learn(self, at: int) -> Verdict:
        self._schemas.changes(at, lambda change: True)
        if not self._is_holiday(at):
            scores = self._scores(at)
            self._forecasts.learn(at, scores, self._forecasts.expect(at, scores)[0], [], [])
            self._limits.learn(at, np.zeros(len(scores)), [], [])
        return Verdict(is_learning=True)

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def _judge(self, at: int) -> Verdict:
        named = self._series.statistics
        scores = self._scores(at)
        expected, misses = self._forecasts.expect(at, scores)
        self._add_drift(misses, scores - expected)
        limits = self._limits.of(at, expected, misses, list(self._runs))
        if self._is_unfinished(at):
            # The morning's rows need not be like the day's.
            limits[~self._is_missing] *= _CAUTION_WHILE_UNFINISHED
        strengths = np.fmax(np.abs(misses) / limits, 0)
        figures = PeriodFigures(self._series, at, self._forecasts, expected, self._departures)
        unusual = np.flatnonzero(strengths > 1).tolist()
        breakages = {place for place in unusual if self._is_breakage(place, misses[place], strengths[place])}
        broken = {named[place].column for place in breakages}
        self._accepted_breakages = {
            column: own
            for column, own in self._accepted_breakages.items()
            if self._lasts(own, scores - expected, breakages)
        }
        excesses = {}
        for place in unusual:
            miss = self._departures.misses[place][at] = float(scores[place] - expected[place])
            if self._is_excused(at, place, miss, float(limits[place]), figures, broken):
                strengths[place] = 0
            else:
                excesses[place] = Excess(named[place], float(strengths[place]), 1 if miss > 0 else -1)
        changes = self._schema_changes(at)
        findings = explain(
            list(excesses.values()), [schema_finding(*each, AGAINST) for each in changes], figures
        )
        lead = next((self._series.places[each.statistic] for each in findings if each.sign), None)
        like = () if lead is None else figures.like(lead)
        slight = {
            place for place, each in excesses.items() if self._is_slight(each, scores[place], misses[place])
        }
        settled = self._settle(at, excesses, misses, expected, breakages, slight)
        settled |= self._settle_new_columns(changes)
        if not self._is_holiday(at):
            faults = [place for place in unusual if place in breakages or place not in slight]
            self._forecasts.learn(at, scores, expected, unusual, faults)
            self._limits.learn(at, strengths, unusual, faults)
        near = np.flatnonzero(strengths > 0.6)
        by_column = {
            named[place].column: float(strengths[place]) for place in near[strengths[near].argsort()]
        }
        top = strengths.argmax()
        strength = min(float(strengths[top]), CERTAIN)
        distance = strength and strength * float(
            limits[top] / max(self._limits.usual_misses[top], limits[top] / 10)
        )
        told = [
            replace(each, sentence=each.sentence + _SETTLED * (each.statistic in settled))
            for each in findings
        ]
        has_settled = bool(findings) and findings[0].statistic in settled
        return Verdict(False, told, strength, distance, by_column, has_settled, like=like)

    def _is_breakage(self, place: int, miss: float, strength: float) -> bool:
        """After a storm or two, a limit is so wide that even an empty column is not far beyond it. So a column's miss
        of twice a breakage's size is one too. Whole rows may repeat that much only because a late label is blank.
        """
        statistic = self._series.statistics[place]
        is_broken_by = MEASURES[statistic.measure].is_broken_by
        return is_broken_by(miss) if strength > _CLEAR else bool(statistic.column) and is_broken_by(miss / 2)

    @staticmethod
    def _is_slight(excess: Excess, score: float, miss: float) -> bool:
        """Whether it may be a heavy tail. To lose most rows, or a whole level, is not, however much those vary."""
        measure = excess.statistic.measure
        is_loss = (measure == "rows" and miss < -1) or (measure == "level" and score == 0)
        return excess.strength < (_CLEAR_IF_A_LOSS if is_loss else _CLEAR)

    def _lasts(self, accepted: dict[int, float], misses: np.ndarray, breakages: set[int]) -> bool:
        """Whether an accepted breakage goes on. A lesser fault that follows it is judged afresh."""
        left = {
            place: misses[place] / miss
            for place, miss in accepted.items()
            if MEASURES[self._series.statistics[place].measure].is_broken_by(miss)
            and not np.isnan(misses[place])
        }
        return not left or any(place in breakages or share > 0.5 for place, share in left.items())

    def _add_drift(self, misses: np.ndarray, from_the_best: np.ndarray) -> None:
        """The quicker forecasts follow a slow drift. So a miss that has kept growing counts with those before it."""
        places = self._may_drift[self._forecasts.are_steady(self._may_drift)]
        first, second = (self._forecasts.misses[each, places] for each in self._forecasts.past[-2:])
        own = from_the_best[places]
        first, second, usual = first * np.sign(own), second * np.sign(own), self._limits.usual_misses[places]
        is_drifting = (
            (first > usual) & (second > 2 * usual) & (np.abs(own) > second) & (3 * second > np.abs(own))
        )
        misses[places[is_drifting]] = (own + np.sign(own) * second / 2)[is_drifting]

    def _is_excused(
        self, at: int, place: int, miss: float, limit: float, figures: PeriodFigures, broken: set[str]
    ) -> bool:
        """Whether a statistic is beyond its limit for a reason that the judge knows."""
        statistic = self._series.statistics[place]
        accepted = self._acceptances(at, (statistic.column, statistic.other))
        is_back = abs(miss - self._former.get(place, 0)) < min(limit, abs(miss) / 2)
        is_lasting = any(each.is_lasting for each in accepted)
        if is_back or is_lasting or self._has_run_on(at, place):
            self._shift(place, [at], figures.expected_scores)
            # A return to what has been given up on purpose is news, such as a release that was rolled back.
            if is_back or is_lasting:
                del self._former[place]
            return True
        owners = [name for name in (statistic.column, statistic.other, "") if name in broken]
        if accepted and owners:
            # To tolerate it for good would leave the judge blind to the column's next outage.
            self._accepted_breakages.setdefault(owners[0], {})[place] = miss
        elif accepted:
            self._limits.tolerate(place, _TIMES_THE_ACCEPTED * miss)
        excused = (own[place] for own in self._accepted_breakages.values() if place in own)
        if accepted or any(0 < miss / each <= _TIMES_THE_ACCEPTED for each in excused):
            return True
        if statistic.measure in SEGMENT_MEANS and len(figures.like(place)) < 2:
            # One period says nothing of what is usual in a segment that seldom has rows.
            return True
        now, usual = figures.observed(statistic), figures.expected(statistic)
        if statistic.measure.startswith("repeated") and usual > 0.5:
            # Where most rows repeat anyway, how many values have no copy only follows the number of rows.
            return True
        least_changes = self._given.expectations.least_changes
        is_bounded = MEASURES[statistic.measure].phrase or statistic.measure == "correlation"
        least = least_changes.get(statistic.column, least_changes.get("", 0)) * (
            1 if is_bounded else abs(usual)
        )
        # A forecast that follows a trend may overshoot, and a value that has stayed as it was is no change.
        return not (now - usual) * math.copysign(1, miss) > least or self._recurs(at, place, miss, limit)

    def _has_run_on(self, at: int, place: int) -> bool:
        """Whether a counter or a running total has only kept its pace, through an outage or a holiday."""
        values, unusual = self._series.values[:, place], self._departures.misses[place]
        known = (each for each in reversed(self._forecasts.past) if not np.isnan(values[each]))
        seen = list(islice((each for each in known if each not in unusual), _LIKE_PERIODS))
        # The forecasts need a few periods to pick up the pace again.
        if (
            len(seen) < _LIKE_PERIODS
            or seen[2] == at - 3
            or abs(np.sign(np.diff(values[seen])).sum()) < len(seen) - 1
        ):
            return False
        pace = (values[seen[0]] - values[seen[-1]]) / (seen[0] - seen[-1])
        return 0 < (values[at] - values[seen[0]]) / (at - seen[0]) / pace < _QUICKEST_PACE

    def _recurs(self, at: int, place: int, miss: float, limit: float) -> bool:
        """Whether it missed alike at this time of the last months, or of the last year, though not just before."""
        if len(self._runs.get(place, ())) > _SETTLING_IF_SLIGHT:
            return False
        periods = self._series.periods
        for run in self._calendar.anniversaries(int(periods[at])):
            earlier = [
                int(periods.searchsorted(period)) for period in run if periods[0] <= period < periods[at]
            ]
            misses = [
                self._departures.misses[place].get(each, self._forecasts.misses[each, place])
                for each in earlier
            ]
            alike = [
                each for each in misses if each / miss > 0.5 and abs(each - miss) < max(limit, abs(miss) / 4)
            ]
            if 2 * len(alike) > len(run):
                return True
        return False

    def _settle(
        self,
        at: int,
        excesses: dict[int, Excess],
        misses: np.ndarray,
        expected: np.ndarray,
        breakages: set[int],
        slight: set[int],
    ) -> set[Statistic]:
        """Make a shift that has lasted the new normal, unless its column is broken."""
        self._runs = {
            place: run for place, run in self._runs.items() if place in excesses or np.isnan(misses[place])
        }
        for place, excess in excesses.items():
            run = self._runs.get(place, [])
            is_continued = run and self._departures.misses[place][run[-1]] * excess.sign > 0
            self._runs[place] = [*run[-_SETTLING:], at] if is_continued else [at]
        broken = {excess.statistic.column for place, excess in excesses.items() if place in breakages}
        settled = set()
        for place, excess in excesses.items():
            has_lasted = len(self._runs[place]) >= (_SETTLING_IF_SLIGHT if place in slight else _SETTLING)
            if has_lasted and excess.statistic.column not in broken:
                self._shift(place, self._runs[place][-3:], expected)
                settled.add(excess.statistic)
        return settled

    def _shift(self, place: int, periods: list[int], expected: np.ndarray) -> None:
        """Take these periods for a statistic's normal."""
        step = float(np.median([self._departures.misses[place].pop(each) for each in periods]))
        self._forecasts.shift(place, step)
        expected[place] += step
        self._former[place] = -step
        self._departures.normal_since[place] = periods[0]
        self._runs.pop(place, None)
        statistic = self._series.statistics[place]
        if statistic.measure == "size" and MEASURES["size"].is_broken_by(step):
            mean = self._series.places[statistic._replace(measure="mean")]
            self._change_unit(mean, math.exp(min(step, 700)), periods[0], expected)

    def _change_unit(self, mean: int, factor: float, since: int, expected: np.ndarray) -> None:
        """In a new unit, a mean's past misses would make its limit far too narrow, or too wide."""
        if self._limits.has_spread_by(factor, since, mean):
            # The mean may have been shifted to the new unit already, but one near 0 has not left its limit.
            usual, now = float(expected[mean]), self._series.scores[since, mean]
            centre = usual if abs(usual - now) < abs(factor * usual - now) else 0.0
            self._limits.rescale(mean, factor)
            self._forecasts.rescale(mean, factor, centre)
            expected[mean] = centre + factor * (usual - centre)
            self._departures.normal_since[mean] = since

    def _schema_changes(self, at: int) -> list[Change]:
        def is_expected(change: Change) -> bool:
            name, _, state = change
            if accepted := self._acceptances(at, [name]):
                self._schemas.accept(name, state, any(each.is_lasting for each in accepted))
            return bool(accepted)

        return self._schemas.changes(at, is_expected)

    def _settle_new_columns(self, changes: list[Change]) -> set[Statistic]:
        new = {name: state for name, usual, state in changes if usual is None}
        self._new_columns = Counter({name: self._new_columns[name] + 1 for name in new})
        settled = {name: state for name, state in new.items() if self._new_columns[name] >= _SETTLING}
        for name, state in settled.items():
            self._schemas.accept(name, state, is_lasting=True)
        return {Statistic("holds", name, level=state or "") for name, state in settled.items()}

    def _emptiness(self, at: int) -> list[Finding]:
        """Unless like periods are often empty, or so small that one may be by chance. An outage never becomes usual."""
        if self._is_holiday(at) or self._is_unfinished(at) or not self._forecasts.past:
            return []
        end = self._forecasts.past[-1] + 1
        if self._stays_empty(at, end):
            return []
        rows = self._series.rows[:end]
        like = rows[(self._slots[:end] == self._slots[at]) & ~self._is_outage[:end]][-_LIKE_PERIODS:]
        if len(like) < 2:
            like = np.r_[like, rows[self._kinds[:end] == self._kinds[at]][-_LIKE_PERIODS:]]
        like = like if len(like) else rows[-_LIKE_PERIODS:]
        expected = float(np.median(like))
        is_steady = len(like) == _LIKE_PERIODS and like.min() == like.max()
        if np.mean(like == 0) >= 0.5 or (expected < -math.log(self._rate / 4) and not is_steady):
            return []
        self._is_outage[at] = np.any(self._slots[end:at] == self._slots[at])
        sentence = f"There are no rows, {AGAINST.format(f'{expected:,.0f}')}."
        return [Finding("volume", (), sentence, CERTAIN, 0.0, expected, "rows", statistic=NO_ROWS)]

    def _stays_empty(self, at: int, since: int) -> bool:
        """Whether this run of empty periods has been accepted; or, for good, an empty period on this weekday."""
        for period, is_lasting in self._accepted_as_empty:
            is_alike = self._slots[period:at] == self._slots[at]
            is_closed = (
                is_lasting
                and period < at
                and is_alike[0]
                and not self._series.rows[period:at][is_alike].any()
            )
            if since <= period < at or is_closed:
                return True
        return False
