"""Watch a table over time, as users call it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ...arguments import as_names, number, whole
from ...errors import EmptyTableError, InputError
from ...files.location import Location, PathOrUrl
from ...jobs.reading import paths_of, read_options, read_table, require_columns
from ...jobs.run import Run, running
from ...tables.opening import column_names
from ...tables.readers.databases.source import Database
from ...tables.readers.inputs import Input, find_inputs
from ...tables.readers.lakes.finding import places_behind
from ...tables.readers.option_scope import check_options_apply
from ...tables.store.reader import Store
from ...tables.table import Table
from .evidence import find_rows
from .expectations import Expectations
from .fetching import fetch_periods
from .history import SUMMARIES, History, holding
from .parts import Watch, find_parts
from .periods import duration
from .result import Monitoring, monitoring_of
from .timeline import judge_periods
from .updating import sketch_periods

if TYPE_CHECKING:
    from distributed import Client

_MOST_FALSE_ALARMS = 0.25


def monitor(
    table: Any,
    *,
    time: Sequence[str] | str,
    every: str = "1d",
    out: PathOrUrl | None = None,
    timezone: str | None = None,
    wait: str | None = None,
    false_alarms: float = 0.02,
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    where: Sequence[str] | str = (),
    id: Sequence[str] | str = (),
    rules: PathOrUrl | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    forget: bool = False,
    seed: int = 0,
    client: "Client | None" = None,
    **reading: Any,
) -> Monitoring:
    """Cut a table into periods, and say which of them are unusual for it, as `otdist monitor` does.

    Each period is judged against the periods before it, so there are no thresholds to set. The first 14 or so are
    spent learning, and never alarm.

    Args:
        table: A path, URL, glob or store, a table in a lake or a database, a frame or an Arrow stream.
        time: The column or partition key with each row's time; or those with its year, month and day.
        every: The length of a period, such as "15min", "1h", "1d", "1w" or "1mo".
        out: A folder that keeps the history under `summaries/`, as the command's does. A later call or command then
            reads only new or changed parts, and remembers periods that the table has dropped.
        timezone: Where periods start at midnight; by default, in the column's own zone.
        wait: A span such as "5h". Judge the periods that ended this long ago, with rows or not, and no later ones.
        false_alarms: The share of ordinary periods that may alarm.
        features: The columns to watch; by default all.
        exclude: Columns to leave out.
        where: Conditions on the rows, such as "age >= 25".
        id: Columns that name a row, to show in `examples`.
        rules: A YAML file, or its contents, with `holidays`, columns to `mute`, a `least_change` and fixed `rules`.
        overwrite: Continue the history in `out`, although the table has another name and seems to be another one.
            Ask a database for every period again, and not only for new and recent ones.
        forget: Delete the history in `out` first, with the periods that the table no longer has.
        seed: Decides the directions along which vectors are measured.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        reading: How to read files: the fields of `ReadOptions`, such as `delimiter`.

    Returns:
        The `periods`, each with its `start`, `alarm` and `findings`; and whether the newest has an `alarm`.

    Examples:
        >>> day = np.datetime64("2025-03-01") + np.arange(20).repeat(200)
        >>> fare = np.random.default_rng(0).normal(20, 5, len(day))
        >>> fare[-200:] += 10
        >>> found = monitor({"day": day, "fare": fare}, time="day")
        >>> found.alarm, found.periods[-1].start, found.periods[-1].findings[0].columns
        (True, '2025-03-20', ('fare',))
    """
    if not as_names(time):
        raise InputError("`time` must name the column with each row's time")
    if (rate := number("false_alarms", false_alarms, 1e-6)) > _MOST_FALSE_ALARMS:
        raise InputError(f"false_alarms must be at most {_MOST_FALSE_ALARMS}, not {false_alarms!r}")
    if (overwrite or forget) and out is None:
        raise InputError(
            f"Without `out` nothing is kept, so leave out `{'forget' if forget else 'overwrite'}`"
        )
    # A store goes by its path, so that the command can continue its history.
    paths = [table.url] if isinstance(table, Store) else paths_of(table)
    watch = Watch(
        # Tasks carry the watch, and need no database's password.
        tuple(str(each) if each.is_database else each.url for each in map(Location, paths)),
        as_names(time),
        str(every),
        None if timezone is None else str(timezone),
        as_names(features),
        as_names(exclude),
        as_names(where),
        read_options(reading),
        whole("seed", seed, 0),
    )
    expectations = Expectations.of(rules, watch.calendar)
    watch = replace(watch, rules=expectations.rules)
    delay = None if wait is None else duration(str(wait), "wait")
    ids = as_names(id)

    with running(client) as run:
        inputs = _inputs(paths, out)
        if not paths:
            watch = replace(watch, table=run.stage(read_frame, table, watch, ids, run))
        elif ids and inputs:
            with suppress(EmptyTableError):
                require_columns({"id": ids}, column_names(inputs[-1:], watch.options))
        database = _database_among(inputs, watch)
        if not database:
            parts = find_parts(watch, inputs)
            run.leave_cluster_unless_seen([each.location for each in inputs])
        with _history_in(out, paths, inputs, run) as history:
            if database:
                known = None if forget or overwrite else history.open()
                folder = Location.of(run.scratch("fetched")).for_rows_of([database.location])
                parts = run.stage(fetch_periods, watch, database, known, folder)
            if forget and parts:
                history.forget()
            updated = run.stage(sketch_periods, watch, parts, history.open(), run.executor, overwrite)
            timeline = run.stage(
                judge_periods, updated.watch, history, expectations, rate, delay, datetime.now(UTC)
            )
            evidence = run.stage(find_rows, updated, timeline, ids, history, run.executor)
            return monitoring_of(updated, timeline, evidence, history, run.warnings)


def _inputs(paths: Sequence[str], out: PathOrUrl | None) -> list[Input]:
    """A table that has been emptied is an alarm, if there is a history of it."""
    if out is not None and any(Location.of(each).holds(Location.of(out)) for each in paths):
        raise InputError(f"{Location.of(out)} lies inside the table: choose another `out`")
    try:
        return find_inputs(paths) if paths else []
    except EmptyTableError:
        if out is None or not History.within(Location.of(out)).exists:
            raise
        return []


def _database_among(inputs: Sequence[Input], watch: Watch) -> Database | None:
    if not any(each.database for each in inputs):
        return None
    if len(inputs) > 1:
        raise InputError("A database's table is watched alone. Join several with UNION ALL in a query.")
    check_options_apply(watch.options, inputs)
    return inputs[0].database


def read_frame(frame: Any, watch: Watch, ids: Sequence[str], run: Run) -> Table:
    def check_names(columns: Sequence[str]) -> None:
        require_columns({"time": watch.time, "id": ids}, columns)

    # A table is read without its index, but pandas users often keep the time there.
    index = getattr(frame.index, "name", None) if hasattr(type(frame), "reset_index") else None
    if index in watch.time and index not in frame.columns:
        frame = frame.reset_index()
    # Arrow keeps pandas' periods as counts of their own length, which no reader takes for times.
    for name in watch.time if hasattr(type(frame), "reset_index") else ():
        if str(getattr(frame.get(name), "dtype", "")).startswith("period["):
            frame = frame.assign(**{name: frame[name].dt.start_time})
    return read_table(frame, watch.options, run, check_names)


@contextmanager
def _history_in(
    out: PathOrUrl | None, paths: Sequence[str], inputs: Sequence[Input], run: Run
) -> Iterator[History]:
    if out is None:
        yield History(None)
    elif hosted := run.lasting_folder(SUMMARIES):
        yield History(hosted)
    else:
        folder, given = (
            Location.of(out),
            [place for each in paths for place in places_behind(Location.of(each))],
        )
        with holding(folder.for_rows_of([*given, *(each.location for each in inputs)])) as history:
            yield history
