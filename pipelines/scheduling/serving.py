"""Serve schedules, one run of each at a time, and start again the runs that a crash cut short.

Prefect's own concurrency limits are not used. Their leases do not outlive a restart of a usual server, which then
either ends the run that holds one or never frees its slot.
"""

import asyncio
import logging
import os
import signal
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

# First, because it sets what Prefect reads on import.
from .. import flows  # isort: skip

import httpx
import psutil
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings
from prefect.states import Crashed, Scheduled
from prefect.types.entrypoint import EntrypointType

from ..jobs import JOBS

# The waits double from 2 s, so a call outlasts an outage of about eight minutes.
_CALL_RETRIES = 8
_LOOKS_A_RETRY = 2
"""A run is lost once it has had no process at so many looks in a row. At the first, it may be starting or ending."""
_RETRIED_WITHIN = timedelta(days=1)

log = logging.getLogger(f"prefect.{__name__}")


def serve(schedules: dict[str, dict[str, Any]]) -> None:
    """Run schedules until stopped. Each is a `cron` and the parameters of `scheduled`."""
    flows.reach_lasting_server()
    retries = int(os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", str(_CALL_RETRIES)))
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: retries}):
        runners = {name: Runner(name, limit=1, pause_on_shutdown=True) for name in schedules}
        served: dict[Any, Any] = {
            runners[name].add_deployment(_deployment(name, each)): each for name, each in schedules.items()
        }
        print(f"The schedules are being served: {flows.page('deployments')}", flush=True)
        asyncio.run(_until_stopped(list(runners.values()), Recovery(served)))


def _deployment(name: str, schedule: dict[str, Any]) -> Any:
    return flows.scheduled.to_deployment(
        name,
        schedule=Cron(schedule["cron"], timezone=schedule["timezone"]),
        parameters={key: value for key, value in schedule.items() if key != "cron"},
        description=JOBS[schedule["job"]],
        # Said outright, so that a limit which the deployment already has is lifted.
        concurrency_limit=None,
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


async def _until_stopped(runners: list[Runner], recovery: "Recovery") -> None:
    def stop(*details: Any) -> None:
        for runner in runners:
            runner.handle_sigterm(*details)

    running: asyncio.Future = asyncio.gather(*(runner.start() for runner in runners))
    # Each runner takes SIGTERM for itself alone as it starts.
    await asyncio.sleep(0)
    signal.signal(signal.SIGTERM, stop)
    looking = asyncio.create_task(recovery.keep_looking())
    try:
        await asyncio.wait([running, looking], return_when=asyncio.FIRST_COMPLETED)
        (running if running.done() else looking).result()
    finally:
        looking.cancel()


class Recovery:
    """Finds the served runs that crashed, or that Prefect thinks are running although their process is gone."""

    def __init__(self, schedules: dict[UUID, dict[str, Any]]) -> None:
        self._schedules = schedules
        self._absences: dict[UUID, int] = {}
        self._given_up: set[UUID] = set()

    async def keep_looking(self) -> None:
        async with get_client() as client:
            while True:
                await asyncio.sleep(get_current_settings().runner.poll_frequency)
                try:
                    await self._look(client)
                except httpx.HTTPError as error:
                    log.warning("Cannot look for crashed runs (%s); trying again", type(error).__name__)

    async def _look(self, client: PrefectClient) -> None:
        under_way = await self._runs(client, [StateType.PENDING, StateType.RUNNING])
        crashed = await self._runs(
            client, [StateType.CRASHED], end_time={"after_": datetime.now(UTC) - _RETRIED_WITHIN}
        )
        crashed = [run for run in crashed if run.id not in self._given_up]
        alive = await asyncio.to_thread(_runs_with_a_process) if under_way or crashed else set()
        self._absences = {
            run.id: self._absences.get(run.id, 0) + 1 for run in under_way if str(run.id) not in alive
        }
        for run in under_way:
            # It may have ended since it was listed.
            if (
                self._absences.get(run.id, 0) >= _LOOKS_A_RETRY
                and (await client.read_flow_run(run.id)).state == run.state
            ):
                log.warning("The run %r has lost its process", run.name)
                await client.set_flow_run_state(run.id, Crashed(message="Its process is gone"), force=True)
        for run in crashed:
            if str(run.id) not in alive:
                await self._retry(client, run)

    async def _runs(self, client: PrefectClient, states: list[StateType], **more: Any) -> list[FlowRun]:
        wanted = {
            "deployment_id": {"any_": list(self._schedules)},
            "state": {"type": {"any_": states}},
            **more,
        }
        return await client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))

    async def _retry(self, client: PrefectClient, run: FlowRun) -> None:
        assert run.deployment_id
        schedule = self._schedules[run.deployment_id]
        crashes = sum(state.is_crashed() for state in await client.read_flow_run_states(run.id))
        if crashes > schedule["retries"]:
            log.error("The run %r crashed, and has no retries left", run.name)
            self._given_up.add(run.id)
            return
        log.warning("The run %r crashed. Retry %d/%d will resume it", run.name, crashes, schedule["retries"])
        due = datetime.now(UTC) + timedelta(seconds=schedule["retry_delay_seconds"])
        await client.set_flow_run_state(
            run.id, Scheduled(name="AwaitingRetry", scheduled_time=due), force=True
        )


def _runs_with_a_process() -> set[str | None]:
    """On this machine, whoever started them: a run may outlive the service that did."""
    return {
        (each.info["environ"] or {}).get("PREFECT__FLOW_RUN_ID") for each in psutil.process_iter(["environ"])
    }
