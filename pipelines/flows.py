"""Each job as a Prefect flow, whose tasks are its stages. The only module that imports Prefect."""

import os

# Prefect reads these once, on import. A time-out in mid-migration would break its database for good.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "120")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "otdist_pipelines")
os.environ.setdefault("PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW", "ignore")

from collections.abc import Callable
from typing import Any

from prefect import Flow, flow, get_client, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from .interrupts import starting_processes
from .jobs import JOBS, load
from .running import execute
from .summary import FindingError, Summary


def reach_server() -> None:
    """Check that the configured server answers, or start the temporary one."""
    # A temporary server that stopped on Ctrl-C would leave the flow retrying it for minutes.
    with starting_processes():
        client = get_client(sync_client=True)
    with client:
        if error := client.api_healthcheck():
            raise ConnectionError(
                f"The Prefect server does not answer ({error}). Start it, or pass --no-flow"
            )


def _as_task(name: str, work: Callable[[], Any]) -> Any:
    # The work arrives as a closure, so that Prefect never walks, hashes or stores tables and clients.
    return task(name=name, cache_policy=NO_CACHE, persist_result=False)(work)()


def _as_flow(name: str) -> Flow:
    job = load(name)

    def run(settings: Any) -> Summary:
        summary = execute(job, settings, _as_task)
        facts = [*summary.facts.items(), *(("Warning", warning) for warning in summary.warnings)]
        rows = [{"Figure": label, "Value": value} for label, value in facts]
        create_table_artifact(rows, key=f"otdist-{name}", description=summary.title)
        if summary.finding:
            raise FindingError(summary)
        return summary

    run.__annotations__["settings"] = job.settings
    run.__name__ = run.__qualname__ = name
    return flow(name=f"otdist-{name}", description=JOBS[name], persist_result=False)(run)


def __getattr__(name: str) -> Flow:
    """`flows.sample` and its kin, each made when first asked for."""
    if name not in JOBS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = _as_flow(name)
    return globals()[name]
