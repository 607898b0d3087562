"""A database's table as parts, one for each period. Only new and recent periods are asked for again."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import xxhash

from ...files.location import Location
from ...tables.names import listed, resolve
from ...tables.readers.arrow_columns import converted, stored_type
from ...tables.readers.databases.session import Session
from ...tables.readers.databases.source import Database
from ...tables.readers.inputs import Input
from ...tables.readers.streams import write_part
from ...tables.values import DAY
from .arrivals import Arrivals
from .history import History
from .parts import Part, Watch
from .periods import COUNTED_UNTIL, MAX_PERIODS, UNKNOWN, Calendar, too_many_periods

_RECENT = 7 * DAY
_FEWEST_RECENT = 2


def fetch_periods(watch: Watch, database: Database, history: History | None, folder: Location) -> list[Part]:
    """The parts that are asked for lie in `folder`, and the others have no inputs. Without `history`, all are."""
    since = _first_recent(watch, history) if history else None
    with database.session() as session:
        names = session.schema.names
        places = [names.index(resolve(name, names, "`time`")) for name in watch.time]
        columns = list(map(session.column, places))
        recent = None if since is None else _recent_rows(session, columns, watch.calendar, since)
        # A table that keeps only its last days, or that was emptied, no longer has the earlier periods.
        if (
            not (history and since is not None and recent)
            or session.any_value("1", f"NOT ({recent})") is None
        ):
            return _fetched(watch, session, "TRUE", places, UNKNOWN, folder)
        fetched = _fetched(watch, session, f"({recent}) OR {columns[0]} IS NULL", places, since, folder)
        return [*_parts_before(since, history), *fetched]


def _first_recent(watch: Watch, history: History) -> int | None:
    """The first period to ask for. None if the history cannot stand in for the periods before it."""
    head = history.head
    settings = {
        "table": watch.name,
        "time": list(watch.time),
        "every": watch.every,
        "timezone": watch.timezone,
    }
    if "newest" not in head.arrivals or any(head.settings.get(name) != own for name, own in settings.items()):
        return None
    if any(each.choice != watch.choice for each in head.parts.values()) or history.check_sketches(
        set(head.parts)
    ):
        return None
    calendar = watch.calendar
    last_run = int(calendar.holding(np.array(head.arrivals["checked"])))
    live = max((each.period for each in head.pieces if each.state == "live"), default=last_run)
    newest = min(head.arrivals["newest"], last_run, live)
    # Twice as far back as values have been seen to come late, so that a longer delay can be learnt.
    late = 2 * max(Arrivals(head.arrivals, calendar, 0).late().values(), default=0)
    return newest - max(_FEWEST_RECENT, _RECENT // (calendar.length or _RECENT), late)


def _parts_before(since: int, history: History) -> list[Part]:
    live = {
        each.part: each.period for each in history.head.pieces if each.state == "live" and each.period < since
    }
    records = history.head.parts
    return [Part(records[key].name, (), records[key].version, period) for key, period in live.items()]


def _recent_rows(session: Session, columns: Sequence[str], calendar: Calendar, since: int) -> str | None:
    """SQL that holds for every row from that period on, in any time zone. None if the times have no known order."""
    start = datetime(1970, 1, 1) + timedelta(microseconds=int(calendar.starts(np.array(since))) - DAY)
    first = columns[0]
    examples = [session.any_value(each, f"{each} IS NOT NULL") for each in columns]
    if any(each is None for each in examples):
        return None
    types = [each.type for each in examples if each is not None]
    are_numbers = all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types)
    if len(columns) > 1:
        values = (session.bind(each, "int8") for each in (start.year, start.month, start.day)[: len(columns)])
        return f"({', '.join(columns[:3])}) >= ({', '.join(values)})" if are_numbers else None
    if are_numbers:
        return " OR ".join(
            f"{first} BETWEEN {session.bind(low, 'int8')} AND {session.bind(high, 'int8')}"
            for low, high in _numbers_from(start)
        )
    if pa.types.is_timestamp(types[0]) and types[0].tz:
        return f"{first} >= {session.bind(f'{start.isoformat()}+00:00', 'timestamptz')}"
    if pa.types.is_timestamp(types[0]) or pa.types.is_date(types[0]):
        return f"{first} >= {session.bind(start.date().isoformat(), 'date')}"
    is_dated = types[0] == pa.string() and re.match(r"\d{4}-\d\d-\d\d", str(examples[0]))
    return f"{first} >= {session.bind(start.date().isoformat(), 'text')}" if is_dated else None


def _numbers_from(start: datetime) -> list[tuple[int, int]]:
    """The ranges of the numbers that spell a later time, such as 20240131, or count up to one from 1970."""
    first, last = f"{start:%Y%m%d%H%M%S}", "20991231235959"
    spelt = [(int(first[:digits]), int(last[:digits])) for digits in range(6, len(last) + 1, 2)]
    seconds = (start - datetime(1970, 1, 1)) // timedelta(seconds=1)
    return [*spelt, *((seconds * unit, COUNTED_UNTIL * unit // 10**6) for unit in (1, 10**3, 10**6, 10**9))]


def _fetched(
    watch: Watch, session: Session, condition: str, places: list[int], first: int, folder: Location
) -> list[Part]:
    """The rows come in order of time, so that a period has few files. Periods before the `first` are not whole."""
    calendar = watch.calendar
    files = defaultdict[int, list[Input]](list)
    digests = defaultdict[int, xxhash.xxh3_128](xxhash.xxh3_128)
    folder.make_folder()
    for table in session.tables(condition, list(map(session.column, places))):
        times = [table[at].combine_chunks() for at in places]
        times = [converted(each, stored_type(each.type) or each.type) for each in times]
        periods = calendar.numbers(times, listed(watch.time))
        order = np.argsort(periods, kind="stable")
        found, starts = np.unique(periods[order], return_index=True)
        if len(known := {*files, *found.tolist()} - {UNKNOWN}) > MAX_PERIODS:
            raise too_many_periods(calendar, min(known), max(known))
        for period, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=True):
            if period >= first or period == UNKNOWN:
                file = write_part(table.take(rows), folder, f"{period}-{len(files[period])}")
                files[period].append(Input(file, "arrow"))
                digests[period].update(file.fs.cat_file(file.path))
    return [
        Part(
            f"{watch.name} ({'no time' if period == UNKNOWN else calendar.label(period)})",
            tuple(files[period]),
            digests[period].hexdigest(),
            period,
        )
        for period in sorted(files, key=lambda each: (each == UNKNOWN, each))
    ]
