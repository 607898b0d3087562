"""Record what a job's tasks take on a real worker, and replay that for more rows with tasks that only wait."""

import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from distributed import Client, WorkerPlugin

from otdist.execution import Executor, run_each

LINK_BYTES_A_SECOND = 1.25e9
"""Assumed: 10 gigabits a worker."""


class Pass(NamedTuple):
    stage: str
    tasks: int
    task_seconds: float
    merge_seconds: float
    """To fetch one task's result and merge it."""

    @property
    def seconds(self) -> float:
        return self.tasks * self.task_seconds + (self.tasks - 1) * self.merge_seconds


class Recording(NamedTuple):
    passes: list[Pass]
    driver_seconds: float
    """While the workers had nothing to do."""

    @property
    def seconds(self) -> float:
        """On one worker, if the scheduler took no time."""
        return self.driver_seconds + sum(each.seconds for each in self.passes)

    def scaled(self, half: "Recording", factor: float, workers: int) -> "Recording":
        """For `factor` times the rows. What grows is what was less on `half` the rows.

        That is the length of a stage's passes, or else their number: the monitor takes a few files a worker at a time.
        The driver's time then grows too, since it has a period to judge for each.
        """
        passes, driver_seconds = [], self.driver_seconds
        for stage in dict.fromkeys(each.stage for each in self.passes):
            more, less = ([each for each in own.passes if each.stage == stage] for own in (self, half))
            longest = max(more, key=lambda each: each.seconds)
            if longest.tasks > 1.25 * max((each.tasks for each in less), default=0) or len(more) < 1.5 * len(
                less
            ):
                grows = longest.seconds > 1.25 * max((each.seconds for each in less), default=0)
                passes += [
                    each._replace(tasks=max(1, round(each.tasks * (factor if grows else 1)))) for each in more
                ]
                continue
            tasks, wave = round(factor * sum(each.tasks for each in more)), workers * more[0].tasks
            usual = sorted(more, key=lambda each: each.task_seconds)[len(more) // 2]
            passes += [usual._replace(tasks=min(wave, tasks - first)) for first in range(0, tasks, wave)]
            driver_seconds += 2 * (factor - 1) * max(0.0, self.driver_seconds - half.driver_seconds)
        return Recording(passes, driver_seconds)


class _Task(NamedTuple):
    group: str
    start: float
    stop: float
    result_bytes: int


class _Meter(WorkerPlugin):
    """Notes the tasks that its worker computes."""

    name = "meter"

    def setup(self, worker: Any) -> None:
        self.worker = worker
        self.tasks: list[_Task] = []

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if (start, finish) == ("executing", "memory") and isinstance(key, tuple) and "_state-" not in key[0]:
            span = self.worker.state.tasks[key].startstops[-1]
            self.tasks.append(
                _Task(key[0], span["start"], span["stop"], len(pickle.dumps(self.worker.data[key])))
            )


def record(work: Callable[[Client], Any], client: Client) -> Recording:
    """`client` has one worker."""
    client.register_plugin(_Meter())
    started = time.perf_counter()
    work(client)
    seconds = time.perf_counter() - started
    (tasks,) = client.run(lambda dask_worker: dask_worker.plugins[_Meter.name].tasks).values()
    client.unregister_worker_plugin(_Meter.name)
    by_pass = defaultdict(list)
    group = ""
    for task in tasks:
        # Passes follow one another, so a merge belongs to the pass of the task before it.
        group = group if task.group.startswith("merge_") else task.group
        by_pass[group].append(task)
    passes = []
    for group, own in by_pass.items():
        scans = [each for each in own if each.group == group]
        scanning, busy = (sum(each.stop - each.start for each in some) for some in (scans, own))
        fetching = sum(each.result_bytes for each in scans) / len(scans) / LINK_BYTES_A_SECOND
        merging = (busy - scanning) / max(1, len(scans) - 1)
        passes.append(Pass(group.rpartition("-")[0], len(scans), scanning / len(scans), fetching + merging))
        seconds -= own[-1].stop - own[0].start
    return Recording(passes, seconds)


def replay(recording: Recording, client: Client) -> float:
    """The seconds that it takes on this cluster, through the engine and the scheduler."""
    started = time.perf_counter()
    for each in recording.passes:
        task, merge = partial(_wait, each.task_seconds), partial(_wait, each.merge_seconds)
        run_each(Executor(client), each.stage, task, range(each.tasks), merge=merge)
    return recording.driver_seconds + time.perf_counter() - started


def _wait(seconds: float, *_: Sequence) -> int:
    time.sleep(seconds)
    return 0
