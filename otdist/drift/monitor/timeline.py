"""A watched table's periods, with their verdicts."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, InputWarning
from ...tables.names import resolve
from ...tables.values import DAY
from ..findings.finding import CERTAIN, Finding
from ..findings.measures import Statistic
from ..findings.sentences import percent
from .arrivals import Arrivals
from .expectations import Acceptance, Expectations
from .history import Head, History
from .judge import Circumstances, Verdict
from .parts import Watch
from .periods import MAX_PERIODS, Calendar, too_many_periods
from .pieces import Piece, by_period, rows_of
from .series import Series
from .span import main_span
from .tabulating import tabulate
from .verdicts import Case, verdicts_on


class Period(NamedTuple):
    number: int
    start: str
    rows: int
    verdict: Verdict
    pieces: Sequence[Piece]


@dataclass(frozen=True, eq=False)
class Timeline:
    periods: list[Period]
    calendar: Calendar
    statistics: pa.Table
    judged_statistics: int
    current: list[tuple[int, Finding]]
    """The findings of the newest periods that can be judged, each with its period's place."""
    pending: int
    """Rows in periods that are not due yet."""
    left_out: dict[str, str]
    """Why a column's values are not watched."""
    remarks: list[str]

    def series_of(self, statistics: Sequence[Statistic]) -> Series:
        """A series that has at least these statistics, and the rows."""
        wanted = [*statistics, Statistic("rows")]
        table = self.statistics
        for name, values in (
            ("statistic", {each.measure for each in wanted}),
            ("column", {each.column for each in wanted}),
        ):
            table = table.filter(pc.is_in(table[name], pa.array(values)))
        return Series.of(table, np.array([each.number for each in self.periods]), self.calendar)


def judge_periods(
    watch: Watch, history: History, expectations: Expectations, rate: float, wait: int | None, now: datetime
) -> Timeline:
    """From the first period with rows to the last that has rows or is due. With `wait`, only those that are due."""
    head = history.head
    calendar = replace(watch.calendar, zone=watch.timezone or head.zone)
    clock = calendar.wall_clock(now)
    present = int(calendar.holding(np.array(clock)))
    pieces = _without_strays(by_period(head.pieces), calendar, present)
    first, newest = min(pieces), max(pieces)
    statistics, replaced = tabulate(history, pieces, calendar)
    arrivals = Arrivals(head.arrivals, calendar, clock)
    arrivals.note_newest(newest)
    if replaced:
        arrivals.note_filling(replaced, statistics)
    history.save()
    due = arrivals.due() if wait is None else int(calendar.holding(np.array(clock - wait))) - 1
    last = max(newest, min(due or newest, newest + MAX_PERIODS // 2)) if wait is None or due is None else due
    live = min((each.period for own in pieces.values() for each in own if each.state == "live"), default=last)
    if last - live >= MAX_PERIODS:
        raise too_many_periods(calendar, live, last)
    if last < first:
        raise InputError(f"The first period, {calendar.label(first)}, is not due yet: shorten `wait`")
    numbers = np.arange(max(first, last + 1 - MAX_PERIODS), last + 1)
    numbers = numbers[(calendar.exposures(numbers) > 0) | np.isin(numbers, list(pieces))]

    # Periods that have come after the last one judged are waited for already.
    late = {
        column: age - (newest - last)
        for column, age in arrivals.late().items()
        if last <= newest < last + age
    }
    if last == newest == present:
        late[""] = max(1, late.get("", 0))
    names = sorted(head.spellings.values())
    left_out = {resolve(name, names, "`rules`: mute"): "muted" for name in expectations.muted}
    reason = "not named in `features`" if watch.features else "named in `exclude`"
    left_out |= dict.fromkeys(filter(watch.ignores, names), reason)
    given = _circumstances(head, pieces, last, expectations, late.get("", 0))
    case = Case(calendar, numbers.tolist(), rate, given, late, sorted(left_out), watch.time, watch.features)
    judged = verdicts_on(case, statistics, history)
    periods = [
        Period(number, start, rows_of(pieces.get(number, ())), verdict, pieces.get(number, ()))
        for number, start, verdict in zip(
            case.periods, calendar.labels(numbers), judged.verdicts, strict=True
        )
    ]
    remarks = [
        f"{name!r} is filled in late, so its last {age} periods are not judged yet."
        for name, age in late.items()
        if name
    ]
    if due is None:
        age = (clock - int(calendar.starts(np.array(newest + 1)))) // DAY
        remarks.append(f"The newest rows are from {calendar.label(newest)}, which ended {age:,} days ago.")
    pending = sum(rows_of(own) for number, own in pieces.items() if number > last)
    left_out = dict(sorted((judged.left_out | left_out).items()))
    return Timeline(
        periods, calendar, statistics, judged.statistics, _current(periods, late), pending, left_out, remarks
    )


def _circumstances(
    head: Head, pieces: Mapping[int, Sequence[Piece]], last: int, expectations: Expectations, unfinished: int
) -> Circumstances:
    least = {
        name and resolve(name, head.spellings.values(), "`rules`: least_change"): each
        for name, each in expectations.least_changes.items()
    }
    accepted = [
        Acceptance(period, tuple(columns), is_lasting) for period, columns, is_lasting in head.accepted
    ]
    is_emptied = not any(each.span for each in head.parts.values())
    certain = _certain_findings(pieces, last, expectations.rules, is_emptied)
    return Circumstances(replace(expectations, least_changes=least), accepted, certain, unfinished)


def _without_strays(
    pieces: dict[int, list[Piece]], calendar: Calendar, present: int
) -> dict[int, list[Piece]]:
    first, last = main_span({period: rows_of(own) for period, own in pieces.items()}, calendar, present)
    strays = [
        each
        for period, own in pieces.items()
        for each in own
        if not first <= period <= last and each.state == "live"
    ]
    if strays:
        where = calendar.label(strays[0].period)
        message = f"{rows_of(strays):,} rows lie far in time from the rest, as at {where}, and are left out."
        warnings.warn(message, InputWarning, stacklevel=2)
    return {period: own for period, own in pieces.items() if first <= period <= last}


def _certain_findings(
    pieces: Mapping[int, Sequence[Piece]], last: int, rules: Sequence[str], is_emptied: bool
) -> dict[int, list[Finding]]:
    found = {period: some for period, own in pieces.items() if (some := list(_faults_of(own, rules)))}
    if is_emptied:
        statistic = Statistic("rows", level="emptied")
        emptied = Finding("volume", (), "The table has no rows any more.", CERTAIN, statistic=statistic)
        found[last] = [emptied, *found.get(last, ())]
    return found


def _faults_of(pieces: Sequence[Piece], rules: Sequence[str]) -> Iterator[Finding]:
    if lost := rows_of(each for each in pieces if each.state == "lost"):
        sentence = f"The table no longer has most or all of the {lost:,} rows that it had in this period."
        statistic = Statistic("rows", level="lost")
        yield Finding("volume", (), sentence, CERTAIN, 0, lost, "rows", statistic=statistic)
    for rule in rules:
        if failing := sum(each.breaches.get(rule, 0) for each in pieces):
            how_many = f"{failing:,} row{'s' * (failing > 1)} ({percent(failing / rows_of(pieces))})"
            sentence, statistic = f"The rule {rule!r} fails in {how_many}.", Statistic("rule", level=rule)
            yield Finding("rule", (), sentence, CERTAIN, failing, 0, "rows", statistic=statistic, sign=1)


def _current(periods: Sequence[Period], late: Mapping[str, int]) -> list[tuple[int, Finding]]:
    """What comes late is judged in the last period that should have it. A weekend without rows ends no alarm."""
    last = max(
        (
            at
            for at, each in enumerate(periods)
            if each.rows or each.verdict.findings or each.verdict.is_accepted
        ),
        default=0,
    )
    found = []
    for age in range(min(last, max(late.values(), default=0)) + 1):
        at = last - age
        for each in periods[at].verdict.findings if periods[at].verdict.alarm else ():
            if age <= late.get("", 0) or any(late.get(name) == age for name in each.columns):
                found.append((at, each))
    return found
