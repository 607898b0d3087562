"""A watched table's periods with their verdicts, and the rows behind its alarms."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ..errors import InputError, InputWarning
from ..execution.executor import Executor
from ..execution.fold import run_each
from ..tables.names import simplified
from ..tables.selection.rows import ROW, Selection
from .archive import Archive
from .baseline import Baseline, Verdict
from .examples import SEARCHED_ROWS, find_examples, has_rows
from .findings import Clue
from .gauges import Gauges
from .parts import OpenPart, Part, Watch, main_stretch
from .periods import UNKNOWN
from .statistics import Statistics
from .sums import Sums
from .watching import History

MAX_PERIODS = 20_000
EXAMPLES = 20
ILLUSTRATED_ALARMS = 30
ILLUSTRATED_FINDINGS = 3
_SEARCHED_PARTS = 8


class Period(NamedTuple):
    number: int
    start: str
    rows: int
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class Timeline:
    periods: list[Period]
    statistics: Statistics
    pending: int
    """Rows in periods that are not due yet."""


def judge_periods(history: History, rate: float, last: int | None = None) -> Timeline:
    """Every period from the first with rows up to `last`, which is by default the last with rows."""
    calendar = history.watch.calendar
    sums = history.periods
    if timeless := sums.pop(UNKNOWN, None):
        warnings.warn(f"{timeless.rows:,} rows have no time, and are left out.", InputWarning, stacklevel=2)
    first, latest = main_stretch(sums)
    if strays := [number for number in sums if not first <= number <= latest]:
        rows = sum(sums[number].rows for number in strays)
        message = f"{rows:,} rows lie far in time from the rest, as at {calendar.start(strays[0])}, and are left out."
        warnings.warn(message, InputWarning, stacklevel=2)
    last = latest if last is None else last
    if last - first >= MAX_PERIODS:
        raise InputError(
            f"From {calendar.start(first)} to {calendar.start(last)} there are {last - first + 1:,} periods, and the "
            f"limit is {MAX_PERIODS:,}. Make `every` longer, or choose rows with `where`"
        )
    if last < first:
        raise InputError(f"The first period, {calendar.start(first)}, is not due yet: shorten `wait`")
    nothing = Sums.nothing(history.gauges)
    numbers = range(first, last + 1)
    statistics = Statistics.of(history.gauges, [sums.get(number, nothing) for number in numbers])
    verdicts = Baseline(statistics, calendar, first, rate).verdicts()
    periods = [
        Period(number, calendar.start(number), own.rows, verdict)
        for number, own, verdict in zip(numbers, statistics.sums, verdicts, strict=True)
    ]
    return Timeline(
        periods, statistics, sum(own.rows for number, own in sums.items() if last < number <= latest)
    )


def rows_of_alarms(
    history: History, timeline: Timeline, ids: Sequence[str], archive: Archive, executor: Executor
) -> dict[tuple[int, int], pa.Table]:
    """For the latest alarms' first findings, by period and place. What `archive` no longer needs is then removed."""
    wanted: dict[str, list[_Wanted]] = {}
    for period in [each for each in timeline.periods if each.verdict.alarm][-ILLUSTRATED_ALARMS:]:
        holders = [each for each in history.summaries if period.number in each.periods and each.part]
        for place, finding in enumerate(period.verdict.findings[:ILLUSTRATED_FINDINGS]):
            if finding.clue is None or not has_rows(finding.clue):
                continue
            for holder in holders[:_SEARCHED_PARTS]:
                key = ascii((holder.file, period.number, finding.clue, ids))
                name = f"{xxhash.xxh3_128_hexdigest(key.encode())}.arrow"
                wanted.setdefault(holder.file, []).append(_Wanted(period.number, place, finding.clue, name))
    found = {each.name: archive.read_rows(each.name) for own in wanted.values() for each in own}
    parts = {each.file: each.part for each in history.summaries}
    lacking = [
        (parts[file], [each for each in own if found[each.name] is None]) for file, own in wanted.items()
    ]
    if lacking := [(part, own) for part, own in lacking if own]:
        search = partial(_search, history.watch, history.gauges, ids)
        results = run_each(executor, "finding rows", search, lacking, resumable=False)
        for (_, own), tables in zip(lacking, results, strict=True):
            for each, rows in zip(own, tables, strict=True):
                archive.write_rows(each.name, rows)
                found[each.name] = rows
    archive.keep_only({*found, *parts})
    by_finding: dict[tuple[int, int], list] = {}
    for each in (each for own in wanted.values() for each in own):
        by_finding.setdefault((each.period, each.place), []).append(found[each.name])
    return {key: max(tables, key=len) for key, tables in by_finding.items() if any(map(len, tables))}


class _Wanted(NamedTuple):
    period: int
    place: int
    clue: Clue
    name: str


def _search(
    watch: Watch, gauges: Gauges, ids: Sequence[str], work: tuple[Part, list[_Wanted]]
) -> list[pa.Table]:
    part, wanted = work
    opened = OpenPart.of(watch, part, Executor(), also=ids, gauges=gauges)
    assert opened is not None
    names = {simplified(name): name for name in opened.table.names}
    shown = [
        list(
            dict.fromkeys(
                names[key] for key in map(simplified, [*ids, *each.clue.statistic.columns]) if key in names
            )
        )
        for each in wanted
    ]
    shown = [own or opened.table.names[:4] for own in shown]
    examples = find_examples(
        Selection.whole(opened.table),
        opened.reader(gauges),
        [each.clue for each in wanted],
        EXAMPLES,
        list(dict.fromkeys(name for own in shown for name in own)),
        Executor(),
        partial(_within, opened, [each.period for each in wanted]),
        SEARCHED_ROWS // 4 if part.period is not None else opened.table.rows,
    )
    return [
        rows.select([name for name in own if name in rows.schema.names])
        .append_column(ROW, pa.array(numbers))
        .replace_schema_metadata({"part": part.name})
        for own, (rows, numbers) in zip(shown, examples, strict=True)
    ]


def _within(part: OpenPart, numbers: list[int], batch: pa.RecordBatch) -> list[np.ndarray]:
    periods, kept = part.periods(batch)
    return [kept & (periods == number) for number in numbers]
