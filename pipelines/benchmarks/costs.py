"""What a solver's heaviest pass costs its workers, its driver and the scheduler."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from otdist import progress
from otdist.execution import Executor

from .workloads import Workload


@dataclass(frozen=True)
class PassCosts:
    stage: str
    task_rows: int
    worker_seconds_a_row: float
    scheduler_seconds_a_task: float
    driver_seconds_a_task: float
    """To submit it, receive its result and merge that."""
    result_bytes: float
    state_bytes: int


class _Task(NamedTuple):
    is_state: bool
    seconds: float
    result_bytes: int


class _Pass(NamedTuple):
    stage: str
    task_rows: int
    merging_seconds: float
    tasks: list[_Task]


_finished_on_this_worker: list[_Task] = []


def _metered(function: Callable, is_state: bool, *arguments: Any) -> Any:
    start = time.thread_time()
    result = function(*arguments)
    seconds = time.thread_time() - start
    _finished_on_this_worker.append(_Task(is_state, seconds, len(pickle.dumps(result))))
    return result


def _hand_over() -> list[_Task]:
    tasks = _finished_on_this_worker.copy()
    _finished_on_this_worker.clear()
    return tasks


class _Meter(Client):
    """A client whose tasks note their costs, and that gathers them pass by pass."""

    def submit(self, function: Callable, *arguments: Any, key: str) -> Any:  # type: ignore[override]
        return super().submit(partial(_metered, function, "_state-" in key), *arguments, key=key)

    @contextmanager
    def note_pass(
        self, passes: list[_Pass], rows: int, stage: str, total: int | None
    ) -> Iterator[progress.Advance]:
        self.run(_hand_over)
        arrivals: list[tuple[int, float]] = []
        yield lambda amount: arrivals.append((amount, time.thread_time()))
        arrivals = [each for each in arrivals if each[0]]
        if total == rows and arrivals:
            merging = time.thread_time() - arrivals[0][1]
            tasks = [task for each in self.run(_hand_over).values() for task in each]
            passes.append(_Pass(stage.lower(), max(arrivals)[0], merging, tasks))


def heaviest_pass(work: Workload, rows: int, client: Client, relays: int) -> PassCosts:
    """`client` must have started its cluster, whose scheduler is then a thread of this process."""
    passes: list[_Pass] = []
    meter = _Meter(client.scheduler.address, set_as_default=False)
    with meter, progress.listening(partial(meter.note_pass, passes, rows)):
        work(meter)
    heaviest = max(passes, key=lambda each: sum(task.seconds for task in each.tasks))
    scans = [task for task in heaviest.tasks if not task.is_state]
    result_bytes = float(np.mean([task.result_bytes for task in scans]))
    scheduler, driver = _relay_seconds(client.scheduler.address, int(result_bytes), relays)
    return PassCosts(
        heaviest.stage,
        heaviest.task_rows,
        sum(task.seconds for task in scans) / rows,
        scheduler,
        driver + heaviest.merging_seconds / len(scans),
        result_bytes,
        sum(task.result_bytes for task in heaviest.tasks if task.is_state),
    )


def _relay_seconds(address: str, result_bytes: int, tasks: int) -> tuple[float, float]:
    """The scheduler's and the driver's CPU seconds for a task with a result of that size.

    The tasks do nothing, because during real ones the scheduler's idle ticking would outweigh its work.
    """
    # A client of its own has a thread of its own, and does not share the scheduler's.
    with Client(address, set_as_default=False) as client:
        before = client.run_on_scheduler(_thread_seconds), time.process_time()
        for _ in Executor(client).map("relay", np.ones, result_bytes, [(np.uint8,)] * tasks):
            pass
        scheduler = client.run_on_scheduler(_thread_seconds) - before[0]
        return scheduler / tasks, (time.process_time() - before[1] - scheduler) / tasks


def _thread_seconds() -> float:
    return time.thread_time()
