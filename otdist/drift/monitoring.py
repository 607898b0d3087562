"""Watch a table over time, as users call it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ..arguments import as_names, number, whole
from ..errors import InputError
from ..execution.executor import Executor
from ..files.location import Location, PathOrUrl, writing
from ..files.locking import locked
from ..jobs.reading import paths_of, read_options, read_table, require_columns
from ..jobs.run import Run, running
from ..tables.opening import column_names
from ..tables.readers.inputs import find_inputs
from ..tables.store.reader import Store
from ..tables.table import Table
from .archive import SUMMARIES, Archive, NoArchive
from .example_rows import ExampleRows
from .monitored import Monitoring, monitoring_of
from .parts import Watch
from .periods import duration
from .timeline import Timeline, judge_periods, rows_of_alarms
from .watching import History, summarise_periods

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
    overwrite: bool = False,
    seed: int = 0,
    client: "Client | None" = None,
    **reading: Any,
) -> Monitoring:
    """Cut a table into periods, and say which of them are unusual for it, as `otdist monitor` does.

    Each period is judged against the periods before it, so there are no thresholds to set. The first 14 or so are
    spent learning, and never alarm.

    Args:
        table: A path, URL, glob or store, or a pandas, Polars, Arrow or Dask frame.
        time: The column or partition key with each row's time; or those with its year, month and day.
        every: The length of a period, such as "15min", "1h", "1d", "1w" or "1mo".
        out: A folder that keeps the history under `summaries/`, as the command's does. A later call or command then
            reads only new or changed parts, and remembers periods that the table has dropped. A frame replaces the
            history from its first period on. Without `out`, nothing is kept.
        timezone: Where periods start at midnight; by default, in the column's own zone.
        wait: A span such as "5h". Judge the periods that ended this long ago, with rows or not, and no later ones.
        false_alarms: The share of ordinary periods that may alarm.
        features: The columns to watch; by default all.
        exclude: Columns to leave out.
        where: Conditions on the rows, such as "age >= 25".
        id: Columns that name a row, to show in `examples`.
        overwrite: Go on, even if the history in `out` cannot be continued and is lost.
        seed: Decides the subsamples and directions.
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
    if overwrite and out is None:
        raise InputError("Without `out` nothing is kept, so leave out `overwrite`")
    # A store goes by its path, so that the command can continue its history.
    paths = [table.url] if isinstance(table, Store) else paths_of(table)
    watch = Watch(
        tuple(paths),
        as_names(time),
        str(every),
        None if timezone is None else str(timezone),
        as_names(features),
        as_names(exclude),
        as_names(where),
        read_options(reading),
        whole("seed", seed, 0),
    )
    calendar = watch.calendar
    due = None if wait is None else calendar.last_ended(datetime.now(UTC), duration(str(wait), "wait"))
    ids = as_names(id)

    with running(client) as run:
        if not paths:
            watch = replace(watch, table=run.stage(read_frame, table, watch, ids, run))
        elif ids:
            require_columns({"id": ids}, column_names(find_inputs(paths)[-1:], watch.options))
        with _archive_in(out, paths, run) as archive:
            history = run.stage(summarise_periods, watch, archive, run.executor, overwrite)
            timeline = run.stage(judge_periods, history, rate, due)
            examples = run.stage(find_rows, history, timeline, ids, archive, run.executor)
            return monitoring_of(history, timeline, examples, archive, run.warnings)


def read_frame(frame: Any, watch: Watch, ids: Sequence[str], run: Run) -> Table:
    def check_names(columns: Sequence[str]) -> None:
        require_columns({"time": watch.time, "id": ids}, columns)

    # A table is read without its index, but pandas users often keep the time there.
    index = getattr(getattr(frame, "index", None), "name", None)
    if index in watch.time and index not in frame.columns:
        frame = frame.reset_index()
    table = read_table(frame, watch.options, run, check_names)
    if not table.rows:
        raise InputError("The frame has no rows")
    return table


@contextmanager
def _archive_in(out: PathOrUrl | None, paths: Sequence[str], run: Run) -> Iterator[Archive]:
    """The history in `out`, which no other run can write meanwhile."""
    if out is None:
        yield NoArchive()
    elif hosted := run.lasting_folder(SUMMARIES):
        yield _opened(hosted)
    else:
        folder = _made_folder(Location.of(out), paths)
        with writing(folder), locked(folder) as check_lock:
            yield _opened(folder.at(f"{folder.path}/{SUMMARIES}"))
            check_lock()


def _opened(folder: Location) -> Archive:
    archive = Archive(folder)
    archive.narrow_access()
    return archive


def _made_folder(out: Location, paths: Sequence[str]) -> Location:
    """`out`, such that the files made in it are no more readable than the table's."""
    given = list(map(Location.of, paths))
    if any(each.holds(out) for each in given):
        raise InputError(f"{out} lies inside the table: choose another `out`")
    if out.fs.isfile(out.path):
        raise InputError(f"`out` must be a folder, but {out} is a file")
    files = [each.location for each in find_inputs(paths)] if paths else []
    folder = out.for_rows_of([*given, *files])
    try:
        folder.make_folder()
    except PermissionError as error:
        raise InputError(f"Cannot create {out}: {error.strerror or error}") from None
    return folder


def find_rows(
    history: History, timeline: Timeline, ids: Sequence[str], archive: Archive, executor: Executor
) -> list[ExampleRows]:
    periods = {each.number: each for each in timeline.periods}
    return [
        ExampleRows(
            {"period": periods[at].start, "finding": rank, "part": rows.schema.metadata[b"part"].decode()},
            periods[at].verdict.findings[rank],
            rows,
        )
        for (at, rank), rows in sorted(rows_of_alarms(history, timeline, ids, archive, executor).items())
    ]
