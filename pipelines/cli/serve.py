"""The serve command: run jobs on the schedules in a file."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from otdist.errors import InputError

if TYPE_CHECKING:
    from ..scheduling.schedules_file import Schedule

_RUNS_SHOWN = 3


def serve(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file of schedules.")],
    check: Annotated[bool, typer.Option("--check", help="Only validate, and print the next runs.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The default Dask cluster, in place of the file's.")
    ] = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="Queue one run of a schedule that is being served.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="What that run is for, as in 2026-03-01 or 2026-03-01T14:00."),
    ] = None,
) -> None:
    """Run jobs on cron schedules, as Prefect deployments."""
    # Loaded late, so that the other commands do not wait for Prefect.
    from .. import flows
    from ..scheduling.schedules import unknown
    from ..scheduling.schedules_file import read_schedules

    if at and not run:
        raise InputError("--at dates a run started by hand, so it needs --run NAME")
    if run and (check or scheduler):
        raise InputError("--run queues the schedule as it is being served: leave out --check and --scheduler")
    schedules = read_schedules(config, scheduler)
    if run:
        if run not in schedules:
            raise InputError(f"--run {run!r}: {unknown('schedule', run, schedules)}")
        moment = _moment(at, schedules[run])
        print(f"Queued {run} for {_shown(moment)}: {flows.queue(run, moment)}")
        return
    for name, schedule in schedules.items():
        _print_next_runs(name, schedule)
    if not check:
        from ..scheduling import serving

        serving.serve({name: schedule.model_dump() for name, schedule in schedules.items()})


def _shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def _print_next_runs(name: str, schedule: "Schedule") -> None:
    from ..scheduling.schedules import settings_at

    print(f"{name}: {schedule.job} at '{schedule.cron}' in {schedule.timezone}")
    for moment in schedule.next_runs(_RUNS_SHOWN):
        settings = settings_at(schedule.job, schedule.settings, moment)
        print(f"  {_shown(moment)} ", *settings.inputs, "->", settings.out, flush=True)


def _moment(text: str | None, schedule: "Schedule") -> datetime:
    zone = ZoneInfo(schedule.timezone)
    try:
        moment = datetime.fromisoformat(text) if text else datetime.now(zone)
    except ValueError:
        raise InputError(f"--at {text!r}: give a date such as 2026-03-01, or 2026-03-01T14:00") from None
    moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    # A bare date stands for that day's first run, so that {time} is what it would have been.
    (first,) = schedule.next_runs(1, moment)
    return first if text == date.isoformat(first) else moment
