"""Read a file of schedules, and refuse every mistake in it with its line."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from otdist.errors import InputError
from otdist.files import Location

from .. import flows
from ..jobs import JOBS, load
from .schedules import Mistakes, Place, fill, settings_at

_DEEPEST = 5
_NOTHING = ("", "~", "null")
_RUNS_IN_A_ROW = 50
# A path that leaves out the date, the month or the year comes round again after one of these.
_CYCLES_IN_DAYS = (1, 7, 28, 29, 30, 31, 365, 366)


class Defaults(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    timezone: str = "UTC"
    retries: Annotated[int, Field(ge=0, le=100)] = flows.RETRIES
    retry_delay_seconds: Annotated[float, Field(ge=0, le=86_400)] = flows.RETRY_DELAY_SECONDS
    settings: dict[str, Any] = {}

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in available_timezones():
            raise ValueError("unknown time zone; give one such as Europe/Paris or UTC")
        return zone


class Schedule(Defaults):
    job: str
    cron: str

    @field_validator("cron")
    @classmethod
    def _comes_due(cls, cron: str) -> str:
        try:
            flows.next_runs(cron, datetime.now(ZoneInfo("UTC")), 1)
        except ValueError:
            raise ValueError(
                'not a cron that ever comes due; "30 2 * * *" is minute, hour, day, month and weekday'
            ) from None
        return cron

    def next_runs(self, count: int, start: datetime | None = None) -> list[datetime]:
        return flows.next_runs(self.cron, start or datetime.now(ZoneInfo(self.timezone)), count)


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    defaults: Defaults = Defaults()
    schedules: Annotated[dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], Schedule], Field(min_length=1)]


def read_schedules(path: Path, scheduler: str | None = None) -> dict[str, Schedule]:
    """The file's schedules by name, with its defaults merged in. `scheduler` replaces the default one."""
    lines: dict[Place, int] = {(): 1}
    try:
        return _schedules(_plain(_parse(path), (), lines), scheduler)
    except Mistakes as mistakes:
        located = sorted({_located(place, message, lines) for place, message in mistakes.found})
        raise InputError("\n".join(f"{path}:{line}: {message}" for line, message in located)) from None


def _parse(path: Path) -> yaml.Node:
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}:{line}: not YAML: {error.problem}. "
            "Quote a value that starts with * or {, and a path with braces inside [ ]"
        ) from None
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:1: expected a file with a `schedules:` section")
    return root


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int]) -> Any:
    """Values stay text, as on the command line: YAML's own typing reads `no` as false and `010` as 8."""
    if len(place) > _DEEPEST:
        raise Mistakes([(place, "nested too deeply")])
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(each, (*place, number), lines) for number, each in enumerate(node.value)]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        here = (*place, key.value if isinstance(key, yaml.ScalarNode) else "?")
        earlier = lines.get(here)
        lines[here] = key.start_mark.line + 1
        if earlier:
            raise Mistakes([(here, f"already given on line {earlier}")])
        is_nothing = isinstance(value, yaml.ScalarNode) and not value.style and value.value in _NOTHING
        mapping[str(here[-1])] = None if is_nothing else _plain(value, here, lines)
    return mapping


def _located(place: Place, message: str, lines: dict[Place, int]) -> tuple[int, str]:
    if place[:1] == ("schedules",) and place[:4] not in lines and len(place) > 3:
        inherited = ("defaults", *place[2:4])
        place = inherited if inherited in lines else place
    line = next(lines[place[:length]] for length in range(len(place), -1, -1) if place[:length] in lines)
    return line, str(Mistakes([(place, message)]))


def _schedules(document: Any, scheduler: str | None) -> dict[str, Schedule]:
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        raise Mistakes.of(error) from None
    if scheduler:
        file.defaults.settings["scheduler"] = scheduler
    schedules = {name: _with_defaults(each, file.defaults) for name, each in file.schedules.items()}
    if found := list(_mistakes(schedules, file.defaults)):
        raise Mistakes(found)
    return schedules


def _with_defaults(schedule: Schedule, defaults: Defaults) -> Schedule:
    known = load(schedule.job).settings.model_fields if schedule.job in JOBS else {}
    settings = {name: value for name, value in defaults.settings.items() if name in known} | schedule.settings
    shared = defaults.model_dump(exclude=schedule.model_fields_set)
    return schedule.model_copy(update=shared | {"settings": settings})


def _mistakes(schedules: dict[str, Schedule], defaults: Defaults) -> Iterator[tuple[Place, str]]:
    for name in defaults.settings:
        if not any(name in each.settings or each.job not in JOBS for each in schedules.values()):
            yield ("defaults", "settings", name), "no job in this file has that setting"
    writers: dict[str, str] = {}
    for name, schedule in schedules.items():
        try:
            _check_runs(name, schedule, writers)
        except Mistakes as mistakes:
            yield from ((("schedules", name, *place), message) for place, message in mistakes.found)


def _check_runs(name: str, schedule: Schedule, writers: dict[str, str]) -> None:
    """Check the settings, and that no run finds its output taken. `writers` gathers who writes where."""
    runs = schedule.next_runs(_RUNS_IN_A_ROW)
    settings = settings_at(schedule.job, schedule.settings, runs[0])
    later = [run for days in _CYCLES_IN_DAYS for run in schedule.next_runs(1, runs[0] + timedelta(days))]
    for moment in sorted({*runs, *later}):
        out = Location.of(fill(schedule.settings.get("out") or settings.out, moment)).url.rstrip("/")
        if writers.get(out, name) != name:
            raise Mistakes([(("settings", "out"), f"{writers[out]} writes to {out} too")])
        if out in writers and not (settings.overwrite or settings.renews_its_output):
            advice = "add {date} or {time} to the path, or set overwrite: true"
            raise Mistakes([(("settings", "out"), f"two runs would write to {out}: {advice}")])
        writers[out] = name
