"""One page for all the monitors of a schedules file, from the results of their last runs."""

import json
import os
import posixpath
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from otdist.errors import InputError
from otdist.files import Location
from otdist.jobs import Summary

from ..output.folder import REPORT, RESULT
from ..report.page import render
from ..settings import is_a_page
from .schedules import settings_at
from .schedules_file import Schedule, read_schedules

_STATES = "alarm", "no result", "not run", "learning", "quiet"
"""The worst first."""
_SHOWN_PERIODS = 28
_TIME_FOR_A_RUN = timedelta(hours=1)


class _Watched(NamedTuple):
    name: str
    folder: Location
    state: str
    sentence: str
    strength: float = 0.0
    periods: tuple[dict[str, Any], ...] = ()
    ran: str = ""


def write_overview(config: Path, out: str) -> Summary:
    page = Location.of(out)
    if not is_a_page(out) or page.fs.isdir(page.path):
        raise InputError("--out must be a file whose name ends in .html")
    now = datetime.now(UTC)
    tables = [_watched(*each, now) for each in read_schedules(config).items() if each[1].job == "monitor"]
    if not tables:
        raise InputError(f"{config} has no schedule whose job is monitor")
    if any(page == each.folder.at(f"{each.folder.path}/{REPORT}") for each in tables):
        raise InputError(f"{page} is a monitor's own report: choose another --out")
    tables.sort(
        key=lambda each: (
            _STATES.index(each.state),
            -each.strength,
            -sum(own["alarm"] for own in each.periods),
        )
    )
    troubled = sum(each.state not in ("learning", "quiet") for each in tables)
    title = f"{troubled} of {len(tables)} tables need attention" if troubled else "No table needs attention"
    parent, name = posixpath.split(page.path)
    links = {
        each.name: quote(os.path.relpath(f"{each.folder.path}/{REPORT}", parent))
        for each in tables
        if each.periods and each.folder.is_local and page.is_local
    }
    result: dict[str, Any] = {
        "job": "overview",
        "started": now.isoformat(),
        "converged": None,
        "warnings": [],
    }
    content = render("overview.html", result=result, headline=title, tables=tables, links=links)
    # Findings quote the tables' values.
    page.at(parent).for_rows_of(_result_file(each.folder) for each in tables).write_whole(name, content)
    facts = {each.name: f"{each.state}: {each.sentence}" for each in tables} | {"Page": str(page)}
    return Summary(title, facts, finding=title if troubled else None)


def _result_file(folder: Location) -> Location:
    return folder.at(f"{folder.path}/{RESULT}")


def _watched(name: str, schedule: Schedule, now: datetime) -> _Watched:
    folder = Location.of(settings_at(schedule.job, schedule.settings, schedule.next_runs(1)[0]).out)
    try:
        result = json.loads(folder.fs.cat_file(_result_file(folder).path))
        periods, started = result["periods"], datetime.fromisoformat(result["started"])
    except (OSError, ValueError, LookupError, TypeError):
        return _Watched(name, folder, "no result", f"{folder} has no finished run of a monitor.")
    shown = tuple(periods[-_SHOWN_PERIODS:]), f"{started:%Y-%m-%d %H:%M} UTC"
    if result["alarm"]:
        last = next(each for each in reversed(periods) if each["alarm"])
        finding = last["findings"][0]
        return _Watched(
            name,
            folder,
            "alarm",
            f"Since {finding.get('since', last['start'])}: {finding['sentence']}",
            last["strength"],
            *shown,
        )
    (due,) = schedule.next_runs(
        1, (started + timedelta(seconds=1)).astimezone(schedule.next_runs(1)[0].tzinfo)
    )
    if due + _TIME_FOR_A_RUN < now:
        return _Watched(
            name,
            folder,
            "not run",
            f"No run has finished since one was due at {due:%Y-%m-%d %H:%M}.",
            0,
            *shown,
        )
    state = "learning" if result["learning"] else "quiet"
    return _Watched(name, folder, state, f"Nothing unusual up to {periods[-1]['start']}.", 0, *shown)
