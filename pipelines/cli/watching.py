"""The commands for a team that lives with monitors: accept an alarm, and see all the tables at once."""

from pathlib import Path
from typing import Annotated

import typer

import otdist
from otdist.errors import InputError

from ..runtime.flags import with_flags


def accept(
    out: Annotated[str, typer.Argument(metavar="DIR", help="The monitor's output folder.")],
    period: Annotated[str, typer.Argument(metavar="PERIOD", help="As in 2025-03-24 or 2025-03-24T06:00.")],
    columns: Annotated[
        list[str] | None, typer.Option(metavar="COL,...", help="Accept only the findings about these.")
    ] = None,
    lasting: Annotated[bool, typer.Option("--lasting", help="Take the period as the new normal.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what was accepted for the period.")] = False,
) -> None:
    """Tell a monitor that a period, or a lasting change, was expected."""
    from .commands import split_at_commas

    names = [name for each in columns or () for name in split_at_commas(each)]
    try:
        print(otdist.accept(out, period, columns=names, lasting=lasting, undo=undo))
    except InputError as error:
        raise InputError(
            with_flags(str(error).replace("`period`", "PERIOD"), ["columns", "forget"])
        ) from None


def overview(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML file of schedules.")],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")] = "overview.html",
) -> None:
    """Write one page for all the monitors of a schedules file, the worst first."""
    # Loaded late, so that the other commands do not wait for Prefect.
    from ..scheduling.overview import write_overview
    from .commands import FINDING
    from .console import Display

    summary = write_overview(config, out)
    Display().summarise(summary)
    if summary.finding:
        raise typer.Exit(FINDING)
