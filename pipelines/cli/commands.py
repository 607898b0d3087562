"""Turn a job into a command, with one option for each of its settings."""

import csv
import inspect
import os
import tomllib
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from otdist.errors import InputError
from otdist.jobs import Summary

from ..jobs import JOBS, load
from ..runtime.flags import flag, with_flags
from ..runtime.run import Job, execute, log
from ..settings import WHERE_IT_RUNS, JobSettings, Spelling, is_a_page
from ..summary import FindingError
from .console import Display
from .help_pages import Command

FINDING = 3

_FLOW = typer.Option(
    "--flow/--no-flow",
    help="Run as a Prefect flow. The default when a Prefect server is configured.",
    show_default=False,
    rich_help_panel=WHERE_IT_RUNS,
)


class _Command(Command):
    """Lets --performance-report go without its file, which Typer cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            f"{word}=true" if word == "--performance-report" and not is_a_page(following) else word
            for word, following in pairwise([*args, ""])
        ]
        return super().parse_args(ctx, completed)


def job_command(name: str) -> Any:
    job = load(name)

    def command(**typed: Any) -> None:
        flow = typed.pop("flow")
        settings = _settings(job, typed)
        if flow is None:
            flow = job.flow_by_default or _server_is_configured()
        display = Display()
        with display.showing_progress():
            summary = (
                _through_flow(job, settings) if flow and not settings.dry_run else execute(job, settings)
            )
        display.summarise(summary)
        if summary.finding:
            display.say(summary.finding, "red")
            raise typer.Exit(FINDING)

    # Pydantic lists inherited fields first; those that every job has belong at the end of the help.
    fields = sorted(job.settings.model_fields.items(), key=lambda each: each[0] in JobSettings.model_fields)
    parameters = [_parameter(*each) for each in fields if job.estimate or each[0] != "dry_run"]
    parameters.append(_keyword("flow", Annotated[bool | None, _FLOW], None))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False)
    app.command(name, cls=_Command, help=JOBS[name])(command)
    return typer.main.get_command(app)


def _spelling(field: FieldInfo) -> Spelling:
    return next(each for each in field.metadata if isinstance(each, Spelling))


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """Typer only gathers the text, so that the settings' own validation is the only one."""
    spelling = _spelling(field)
    shown: dict[str, Any] = {
        "help": field.description,
        "metavar": spelling.metavar,
        "rich_help_panel": spelling.panel,
        "show_default": False,
    }
    if field.default and not field.is_required():
        several = isinstance(field.default, tuple)
        shown["help"] += f" Default: {', '.join(field.default) if several else field.default}."
    if field.annotation is bool:
        return _keyword(name, Annotated[bool, typer.Option(flag(name), **shown)], False)
    repeats = any(get_origin(each) is tuple for each in (field.annotation, *get_args(field.annotation)))
    info = typer.Argument(**shown) if spelling.positional else typer.Option(flag(name), **shown)
    default = inspect.Parameter.empty if field.is_required() else None
    return _keyword(name, Annotated[list[str] if repeats else str, info], default)


def _settings(job: Job, typed: dict[str, Any]) -> JobSettings:
    given = {name: value for name, value in typed.items() if value is not None and value is not False}
    for name, values in given.items():
        if _spelling(job.settings.model_fields[name]).commas:
            given[name] = [item for value in values for item in split_at_commas(value)]
    try:
        return job.settings(**given)
    except ValidationError as error:
        raise InputError("\n".join(_explain(job, problem) for problem in error.errors())) from None


def split_at_commas(value: str) -> list[str]:
    """Split at commas, as a line of CSV is, so that quotes protect an item that holds one."""
    return next(csv.reader([value], skipinitialspace=True)) or [""]


def _explain(job: Job, problem: Any) -> str:
    message = with_flags(problem["msg"].removeprefix("Value error, "), job.settings.model_fields)
    if not problem["loc"]:
        return message
    name = problem["loc"][0]
    spelling = _spelling(job.settings.model_fields[name])
    return f"{spelling.metavar if spelling.positional else flag(name)} {problem['input']!r}: {message}"


def _server_is_configured() -> bool:
    """Whether the environment or Prefect's active profile names a server, without its slow import."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    home = os.environ.get("PREFECT_HOME", "~/.prefect")
    path = Path(os.path.expanduser(os.environ.get("PREFECT_PROFILES_PATH", f"{home}/profiles.toml")))
    try:
        profiles = tomllib.loads(path.read_text(encoding="utf-8"))
        return bool(
            profiles["profiles"][os.environ.get("PREFECT_PROFILE") or profiles["active"]]["PREFECT_API_URL"]
        )
    except (OSError, ValueError, KeyError):
        return False


def _through_flow(job: Job, settings: JobSettings) -> Summary:
    # Prefect's log still reaches its server; on the terminal it would add a traceback to every message.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    log.info("Starting the Prefect flow")
    from .. import flows

    flows.reach_server()
    try:
        return getattr(flows, job.name)(settings)
    except FindingError as error:
        return error.summary
