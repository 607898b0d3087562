"""Each job as a Prefect flow, whose tasks are its stages."""

import os

# Prefect reads these once, on import. A time-out in mid-migration would break its database for good.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "otdist_pipelines")
os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")

import asyncio
import json
import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import httpx
from prefect import Flow, State, get_client, task
from prefect.artifacts import create_table_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings

from otdist.errors import InputError
from otdist.files import Location
from otdist.jobs import Summary

from .clusters.interrupts import starting_processes
from .jobs import JOBS, load
from .output.folder import RESULT
from .runtime.run import Job, execute, log
from .scheduling.schedules import settings_at, without_credentials
from .settings import JobSettings
from .summary import FindingError

RETRIES = 2
RETRY_DELAY_SECONDS = 60.0

_START_A_SERVER = "Start one with `prefect server start`, and set PREFECT_API_URL=http://127.0.0.1:4200/api"
_MARKDOWN = re.compile(r"[`*~\\@]|<\S|&#?\w+;|\][(:]|(?<![^\W_])_|://|www\.|^[#>]|^([-+]|\d+[.)])\s|^---")
_FINAL = (InputError, FindingError)
"""Failures that a retry would repeat, and whose message says it all."""


def _drop_needless_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], _FINAL):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_needless_traceback)


def reach_server(advice: str = "Start it, or pass --no-flow") -> None:
    """Check that the configured server answers, or start the temporary one."""
    # A temporary server that stopped on Ctrl-C would leave the flow retrying it for minutes.
    with starting_processes():
        try:
            client = get_client(sync_client=True)
        except RuntimeError as failure:
            raise ConnectionError(
                f"Prefect's temporary server did not start ({failure}). On a busy machine, raise "
                f"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS, or use a lasting server. {_START_A_SERVER}"
            ) from None
    with client:
        if error := client.api_healthcheck():
            reason = without_credentials(str(error))
            raise ConnectionError(f"The Prefect server does not answer ({reason}). {advice}")


class _DiscreetFlow(Flow):
    """A flow that uses the credentials in its URLs, but shows none to Prefect."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return without_credentials(super().serialize_parameters(parameters))

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Prefect logs the parameters that it refuses.
        super().validate_parameters(without_credentials(parameters))
        return super().validate_parameters(parameters)

    def with_options(self, **options: Any) -> Flow:
        changed = super().with_options(**options)
        changed.__class__ = type(self)
        return changed


@contextmanager
def _discreet_errors() -> Iterator[None]:
    """Prefect stores tracebacks, and other libraries' messages repeat the URL that failed."""
    try:
        yield
    except Exception as error:
        told = "".join(traceback.format_exception(error))
        if isinstance(error, FindingError) or _censored(told) == told:
            raise
        kind = InputError if isinstance(error, InputError) else OSError
        raise kind(_censored(str(error))) from None


def _censored(message: str) -> str:
    # Dask repeats an address without its scheme.
    return re.sub(r"""[^\s'"/:]+:[^\s'"/]+@""", "", without_credentials(message))


def _as_task(name: str, work: Callable[[], Any], **options: Any) -> Any:
    # The work arrives as a closure, so that Prefect never walks, hashes or stores tables and clients.
    discreet = _discreet_errors()(work)
    return task(name=name, cache_policy=NO_CACHE, persist_result=False, **options)(discreet)()


def _literal(text: str) -> str:
    """A code span if need be, not escapes: one of Prefect's two UIs reads cells as Markdown, and one as text."""
    line = " ".join(without_credentials(text).split())
    if not _MARKDOWN.search(line):
        return line
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}"


def _run_job(job: Job, settings: JobSettings) -> Summary:
    with _discreet_errors():
        summary = execute(job, settings, _as_task)
    facts = [*summary.facts.items(), *(("Warning", warning) for warning in summary.warnings)]
    if summary.finding:
        facts.insert(0, ("Finding", summary.finding))
    rows = [{"Figure": _literal(label), "Value": _literal(value)} for label, value in facts]
    try:
        create_table_artifact(rows, key=f"otdist-{job.name}", description=_literal(summary.title))
    except httpx.TransportError:
        log.warning("The results are written, but Prefect's server could not be sent their summary")
    if summary.finding:
        raise FindingError(summary)
    return summary


def _as_flow(name: str) -> Flow:
    job = load(name)

    def run(settings: Any) -> Summary:
        return _run_job(job, settings)

    run.__annotations__["settings"] = job.settings
    run.__name__ = run.__qualname__ = name
    return _DiscreetFlow(run, name=f"otdist-{name}", description=JOBS[name], persist_result=False)


def __getattr__(name: str) -> Flow:
    """`flows.sample` and its kin, each made when first asked for."""
    if name not in JOBS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = _as_flow(name)
    return globals()[name]


def _due(timezone: str, at: datetime | None) -> datetime:
    zone = ZoneInfo(timezone)
    moment = at or flow_run.scheduled_start_time
    return datetime.fromtimestamp(moment.timestamp(), zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _run_name() -> str:
    parameters = flow_run.parameters
    due = _due(parameters["timezone"], parameters["at"])
    return f"{deployment.name or parameters['job']} {due:%Y-%m-%d %H:%M:%S}"


def _is_transient(task: Any, task_run: Any, state: State) -> bool:
    return not isinstance(state.data, _FINAL)


def _has_own_result(settings: JobSettings) -> bool:
    """Whether this very run published its results, and crashed before Prefect had heard of it."""
    run = getattr(FlowRunContext.get(), "flow_run", None)
    if not run or run.run_count < 2:
        return False
    with suppress(OSError, ValueError, KeyError):
        out = Location.of(settings.out)
        started = datetime.fromisoformat(json.loads(out.fs.cat_file(f"{out.path}/{RESULT}"))["started"])
        return started >= run.start_time.replace(microsecond=0)
    return False


def _scheduled(
    job: str,
    settings: dict[str, Any],
    timezone: str = "UTC",
    retries: int = RETRIES,
    retry_delay_seconds: float = RETRY_DELAY_SECONDS,
    at: datetime | None = None,
) -> Summary:
    """Run a job with its paths filled from the scheduled time, or from `at`, and retry transient failures."""
    log.setLevel(logging.INFO)
    filled = settings_at(job, settings, _due(timezone, at))
    if _has_own_result(filled):
        filled = filled.model_copy(update={"overwrite": True})
    log.info("Running %s: %s", job, " ".join([*filled.inputs, "->", filled.out]))
    # A task, because a flow's retries take no condition.
    retrying = {"retries": retries, "retry_delay_seconds": retry_delay_seconds}
    return _as_task(job, lambda: _run_job(load(job), filled), retry_condition_fn=_is_transient, **retrying)


# Prefect finds a deployed flow by this name.
_scheduled.__name__ = "scheduled"
scheduled = _DiscreetFlow(_scheduled, name="otdist-scheduled", flow_run_name=_run_name, persist_result=False)


def notifier(name: str) -> Callable[[str, str], None]:
    """What sends a subject and a body through the notification block of that name, such as slack-webhook/data."""
    reach_server("Start it, or leave out --notify")
    try:
        block: Any = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except (ValueError, KeyError) as error:
        raise InputError(f"--notify takes a saved Prefect block, as TYPE/NAME: {error}") from None
    if NotificationBlock not in type(block).__mro__:
        raise InputError(f"--notify: {name} is not a notification block")

    def notify(subject: str, body: str) -> None:
        try:
            with block.raise_on_failure():
                block.notify(without_credentials(body), without_credentials(subject), _sync=True)
        except Exception as error:
            # Its own message may hold the webhook's address, which is a secret.
            raise ConnectionError(
                f"The block {name} could not send the alarm ({type(error).__name__})"
            ) from None

    return notify


def next_runs(cron: str, start: datetime, count: int) -> list[datetime]:
    """When Prefect's server will start runs, from `start` on and in its time zone."""
    from prefect.server.schemas.schedules import CronSchedule

    schedule = CronSchedule(cron=cron, timezone=str(start.tzinfo))
    dates = asyncio.run(schedule.get_dates(count, start))
    return [datetime.fromtimestamp(each.timestamp(), start.tzinfo) for each in dates]


def reach_lasting_server() -> None:
    # The temporary server runs no schedules.
    if not get_current_settings().api.url:
        raise InputError(f"Schedules need a Prefect server, and none is configured. {_START_A_SERVER}")
    reach_server(_START_A_SERVER)


def page(path: str) -> str:
    return without_credentials(f"{get_current_settings().ui_url}/{path}")


def queue(name: str, moment: datetime) -> str:
    """Queue a run of a served schedule, behind any that is under way, and return its page."""
    reach_lasting_server()
    with get_client(sync_client=True) as client:
        try:
            served = client.read_deployment_by_name(f"{scheduled.name}/{name}")
        except ObjectNotFound:
            served = None
        if served is None or served.paused:
            raise InputError(f"{name} is not being served: start `otdist serve` without --run first")
        run = client.create_flow_run_from_deployment(served.id, parameters={"at": moment.isoformat()})
    return page(f"runs/flow-run/{run.id}")
