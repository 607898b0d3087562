"""The verdicts on all periods. A run with nothing new finds them kept."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...execution.packing import Packed, unpack
from ...files.checksums import is_intact
from ...tables.names import simplified
from ...tables.sketch.columns import NOTHING, NUMBERS, TIMES, WORDS
from ...tables.sketch.table import SKIPPED
from ..findings.measures import OF_KEYS, Statistic
from .history import History
from .judge import Circumstances, Judge, Verdict
from .labels import labelling_periods
from .periods import Calendar
from .series import Series
from .tabulating import STATISTICS

_VERDICTS = "verdicts.npz"


class Case(NamedTuple):
    """All that the verdicts depend on, besides the statistics."""

    calendar: Calendar
    periods: list[int]
    rate: float
    given: Circumstances
    late: dict[str, int]
    """For each column that is filled in later, in how many of the last periods."""
    ignored: list[str]
    time: Sequence[str]
    features: Sequence[str]


class Judged(NamedTuple):
    key: str
    verdicts: list[Verdict]
    left_out: dict[str, str]
    statistics: int


def verdicts_on(case: Case, statistics: pa.Table, history: History) -> Judged:
    key = xxhash.xxh3_128(history.read(STATISTICS))
    key.update(ascii(case).encode())
    if (stored := history.read(_VERDICTS)) or _VERDICTS in history.names():
        if not is_intact(stored, _VERDICTS):
            raise history.damage(_VERDICTS, can_be_rebuilt=True)
        # Another release's verdicts may hold what this one cannot unpack.
        with suppress(TypeError, ValueError, LookupError):
            if (judged := unpack(_VERDICTS, stored)).key == key.hexdigest():
                return judged
    series = Series.of(statistics, np.array(case.periods), case.calendar, case.ignored)
    left_out = _set_aside(series, case)
    verdicts = list(Judge(series, case.calendar, case.rate, case.given).verdicts())
    verdicts = _with_beginnings(verdicts, case.calendar.labels(series.periods), series)
    judged = Judged(key.hexdigest(), verdicts, left_out, len(series.judged))
    history.write(_VERDICTS, Packed(judged).to_bytes(_VERDICTS))
    return judged


def _set_aside(series: Series, case: Case) -> dict[str, str]:
    """Blank the scores that are not to be judged. Returns why a column's values are not, as of the newest period."""
    places: dict[str, list[int]] = {}
    for at, each in enumerate(series.judged):
        for name in filter(None, (each.column, each.other)):
            places.setdefault(name, []).append(at)
    of_whole_rows = [at for at, each in enumerate(series.judged) if each.measure in OF_KEYS]
    newest = np.flatnonzero(series.rows)[-1:]
    left_out: dict[str, str] = {}
    for name, own in places.items():
        is_label = labelling_periods(series, name, case.time)
        if is_label.any() and simplified(name) not in map(simplified, case.features):
            values = [at for at in own if series.statistics[at].measure != "missing"]
            series.scores[np.flatnonzero(is_label)[:, None], values] = np.nan
            left_out |= {name: "it labels the period"} if is_label[newest].any() else {}
        elif simplified(name) in map(simplified, case.time) and name not in case.features:
            # A plain date says nothing beyond which period it is, though hours that begin to appear in it are seen.
            commonest = series.line(Statistic("commonest", name))
            left_out |= {name: "it labels the period"} if (commonest[newest] == 1).any() else {}
        if name in case.late:
            # Rows that lack a value may be alike only for that.
            series.scores[-case.late[name] :, [*own, *of_whole_rows]] = np.nan
    for each in series.statistics:
        is_read = each.level in (NUMBERS, WORDS, TIMES, NOTHING, SKIPPED) or each.level.startswith("vectors")
        if each.measure == "holds" and not is_read and not np.isnan(series.line(each)[newest]).all():
            left_out[each.column] = f"unread, since it holds {each.level}"
    return left_out


def _with_beginnings(verdicts: list[Verdict], starts: list[str], series: Series) -> list[Verdict]:
    """Tell each finding since when it has lasted. A period that is empty as usual does not end it."""
    since: dict[str, str] = {}
    for at, verdict in enumerate(verdicts):
        if verdict.findings or series.rows[at]:
            since = {each.subject: since.get(each.subject, starts[at]) for each in verdict.findings}
        if verdict.findings:
            verdicts[at] = replace(
                verdict, findings=[replace(each, since=since[each.subject]) for each in verdict.findings]
            )
    return verdicts
