"""What a solver's heaviest pass costs its workers, its driver and the scheduler."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, WorkerPlugin

from otdist import progress
from otdist.execution import Executor, add, run_each

from .workloads import Workload


@dataclass(frozen=True)
class PassCosts:
    stage: str
    task_rows: int
    worker_seconds_a_row: float
    """Merging included."""
    scheduler_seconds_a_task: float
    driver_seconds_a_task: float
    """To submit it and follow its progress."""
    result_bytes: float


class _Task(NamedTuple):
    is_merge: bool
    seconds: float
    result_bytes: int


class _Meter(WorkerPlugin):
    """Notes the tasks that its worker computes."""

    name = "meter"

    def setup(self, worker: Any) -> None:
        self.worker = worker
        self.tasks: list[_Task] = []

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if (start, finish) == ("executing", "memory") and "_state-" not in key[0]:
            spans = self.worker.state.tasks[key].startstops
            seconds = sum(each["stop"] - each["start"] for each in spans if each["action"] == "compute")
            self.tasks.append(
                _Task(key[0].startswith("merge_"), seconds, len(pickle.dumps(self.worker.data[key])))
            )


def _hand_over(dask_worker: Any) -> list[_Task]:
    meter = dask_worker.plugins[_Meter.name]
    tasks = meter.tasks
    meter.tasks = []
    return tasks


def heaviest_pass(work: Workload, rows: int, client: Client, relays: int) -> PassCosts:
    """`client` must have started its cluster, whose scheduler is then a thread of this process."""
    passes: list[tuple[str, list[_Task]]] = []

    @contextmanager
    def note_pass(stage: str, total: int | None) -> Iterator[progress.Advance]:
        client.run(_hand_over)
        yield lambda amount: None
        if total == rows:
            passes.append(
                (stage.lower(), [task for each in client.run(_hand_over).values() for task in each])
            )

    client.register_plugin(_Meter())
    with progress.listening(note_pass):
        work(client)
    client.unregister_worker_plugin(_Meter.name)
    stage, tasks = max(passes, key=lambda each: sum(task.seconds for task in each[1]))
    scans = [task for task in tasks if not task.is_merge]
    return PassCosts(
        stage,
        rows // len(scans),
        sum(task.seconds for task in tasks) / rows,
        *_relay_seconds(client.scheduler.address, relays),
        float(np.mean([task.result_bytes for task in scans])),
    )


def _relay_seconds(address: str, tasks: int) -> tuple[float, float]:
    """The scheduler's and the driver's CPU seconds for a task, with its share of the merging.

    The tasks do nothing, because during real ones the scheduler's idle ticking would outweigh its work.
    """
    # A client of its own has a thread of its own, and does not share the scheduler's.
    with Client(address, set_as_default=False) as client:
        executor = Executor(client)
        scheduler = -client.run_on_scheduler(_thread_seconds)
        process = -time.process_time()
        run_each(executor, "relay", abs, range(tasks), merge=add)
        scheduler += client.run_on_scheduler(_thread_seconds)
        return scheduler / tasks, (process + time.process_time() - scheduler) / tasks


def _thread_seconds() -> float:
    return time.thread_time()
