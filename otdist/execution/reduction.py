"""Merge a pass's tasks in a tree whose shape depends on their number alone, on threads or on a cluster's workers.

Whoever has merged a branch that took long enough saves it, so a resumed pass computes only the other branches.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from .. import progress
from .allocator import release_freed_memory, reuse_freed_memory
from .checkpoints import Branches, Checkpoints, Midway, active_checkpoints, digest
from .devices import GPU_RESOURCE, record_gpus, taking_device
from .executor import Executor, on_threads, task_group
from .preflight import BUILD, require_build
from .sending import sent_with_tasks

FAN_IN = 8
_RUNS_A_THREAD = 2
_SECONDS_BETWEEN_LOOKS = 0.2
# After a shorter task, faulting the pages in again would be felt.
_SECONDS_WORTH_A_RELEASE = 0.5

Run = tuple[int, ...]
"""The first row of each of its stretches, and lastly its end."""


class Branch(NamedTuple):
    """The merged result of some successive tasks."""

    value: Any
    seconds: float = 0.0
    """How long the part of the value took that no checkpoint holds."""
    saved: tuple[str, ...] = ()
    """The names of the checkpoints that hold the rest of the value."""
    gpus: frozenset[str] = frozenset()


def branches_of(tasks: range) -> list[range]:
    size = 1
    while size * FAN_IN < len(tasks):
        size *= FAN_IN
    return [tasks[first : first + size] for first in range(0, len(tasks), size)]


@dataclass(frozen=True)
class Reduction:
    """All that a worker needs for its share of one pass."""

    stage: str
    task: Callable[..., Any]
    """Folds one run. It takes the run, a `Midway` or None, and any rows that were sent with it."""
    merge: Callable[[Any, Any], Any]
    device: str
    gpu: int | None
    may_be_long: bool
    checkpoints: Branches | None = None

    def leaf(self, tasks: range, run: Run, *parts: Any) -> Branch:
        started = time.monotonic()
        midway = Midway(self.checkpoints, tasks) if self.checkpoints and self.may_be_long else None
        with taking_device(self.device, self.gpu) as gpus:
            value = self.task(run, midway, *parts)
        saved = (midway.name,) if midway and midway.exists else ()
        return self._saved(tasks, Branch(value, time.monotonic() - started, saved, frozenset(gpus)))

    def join(self, tasks: range, branches: Iterable[Branch]) -> Branch:
        rest = iter(branches)
        total = next(rest)
        for each in rest:
            value = self.merge(total.value, each.value)
            total = Branch(
                value, total.seconds + each.seconds, total.saved + each.saved, total.gpus | each.gpus
            )
        return self._saved(tasks, total)

    def _saved(self, tasks: range, branch: Branch) -> Branch:
        if self.checkpoints and (
            name := self.checkpoints.save(tasks, branch.value, branch.seconds, branch.saved)
        ):
            return branch._replace(seconds=0.0, saved=(name,))
        return branch

    def over(
        self,
        runs: list[Run],
        executor: Executor,
        describe: Callable[[], Any] | None,
        parts: Callable[[int, int], list[Any]],
        is_streamed: bool,
    ) -> Any:
        """`describe()` is all that the result depends on, and `parts` gives what must be sent with a run.

        If those are `streamed` through the driver, only a few runs are under way at once.
        """
        tasks = range(len(runs))
        # One ordinary task is not worth saving.
        checkpoints = active_checkpoints() if describe and (len(runs) > 1 or self.may_be_long) else None
        key = digest((runs, describe())) if checkpoints and describe else ""
        if checkpoints and (total := checkpoints.recall(key)) is not None:
            return total
        saving = checkpoints.branches(key, len(runs)) if checkpoints else None
        recalled = dict(_recalled(tasks, checkpoints, saving)) if checkpoints and saving else {}
        left = sorted(set(tasks).difference(*recalled))
        with progress.stage(self.stage.capitalize(), runs[-1][-1]) as advance:
            advance(runs[-1][-1] - sum(runs[task][-1] - runs[task][0] for task in left))
            tree = _Tree(replace(self, checkpoints=saving), runs, recalled, advance)
            if executor.client is None:
                root = tree.on_threads(left)
            else:
                state = sent_with_tasks(executor, self.stage, tree.reduction)
                most = FAN_IN if is_streamed else len(runs)
                root = tree.merged(tasks, most, lambda some: tree.on_cluster(some, executor, state, parts))
        record_gpus(root.gpus)
        if checkpoints:
            checkpoints.note(key, root.value, float("inf") if root.saved else root.seconds, root.saved)
        return root.value


def _recalled(tasks: range, checkpoints: Checkpoints, saved: Branches) -> Iterator[tuple[range, Branch]]:
    """The largest branches that an earlier run saved."""
    if (value := checkpoints.recall(saved.name(tasks))) is not None:
        yield tasks, Branch(value, 0.0, (saved.name(tasks),))
    elif len(tasks) > 1:
        for branch in branches_of(tasks):
            yield from _recalled(branch, checkpoints, saved)


@dataclass(frozen=True)
class _Tree:
    reduction: Reduction
    runs: list[Run]
    recalled: dict[range, Branch]
    advance: progress.Advance

    def merged(self, tasks: range, most: int, compute: Callable[[range], Branch]) -> Branch:
        """In this process, from branches of up to `most` tasks."""
        if tasks in self.recalled:
            return self.recalled.pop(tasks)
        if len(tasks) <= most:
            return compute(tasks)
        return self.reduction.join(tasks, (self.merged(each, most, compute) for each in branches_of(tasks)))

    def _finished(self, task: int) -> None:
        self.advance(self.runs[task][-1] - self.runs[task][0])

    def on_threads(self, left: list[int]) -> Branch:
        def compute(task: int) -> Branch:
            return self.reduction.leaf(range(task, task + 1), self.runs[task])

        def take(tasks: range) -> Branch:
            leaf = next(leaves)
            self._finished(tasks[0])
            return leaf

        with closing(on_threads(compute, left)) as leaves:
            return self.merged(range(len(self.runs)), 1, take)

    def on_cluster(self, tasks: range, executor: Executor, state: Any, parts: Callable) -> Branch:
        """As one graph, so that the scheduler knows all the work there is. Only the root comes to the driver."""
        from dask.task_spec import Task, TaskRef
        from distributed import span

        assert executor.client is not None
        stage = self.reduction.stage
        scanning = task_group(stage)
        merging = task_group(f"merge {stage}")
        graph: dict[Any, Task] = {}
        nodes: dict[range, Any] = {}
        are_split = len(self.runs) < _RUNS_A_THREAD * executor.threads
        for some in self._from_the_leaves(tasks):
            if some in self.recalled:
                nodes[some] = executor.share(stage, self.recalled[some])
                continue
            if len(some) == 1:
                key: tuple = scanning, some[0]
                run = self.runs[some[0]]
                if are_split and len(run) > 2:
                    own = {(*key, at): each for at, each in enumerate(pairwise(run))}
                    graph |= {
                        name: Task(name, _stretch_on_worker, BUILD, state, each, *parts(*each))
                        for name, each in own.items()
                    }
                    graph[key] = Task(key, _join_on_worker, state, some, *map(TaskRef, own))
                else:
                    graph[key] = Task(key, _leaf_on_worker, BUILD, state, some, run, *parts(run[0], run[-1]))
            else:
                key = merging, some.start, some.stop
                graph[key] = Task(key, _join_on_worker, state, some, *map(nodes.get, branches_of(some)))
            nodes[some] = TaskRef(key)
        leaves = [each for each in graph if each[0] == scanning and len(each) == 2 and each != key]
        needs = {GPU_RESOURCE: 1} if self.reduction.device == "cuda" else None
        with span(stage):
            root, *futures = executor.client.get(graph, [key, *leaves], sync=False, resources=needs)
        try:
            return self._awaited(root, futures)
        finally:
            for future in (root, *futures):
                future.release()

    def _from_the_leaves(self, tasks: range) -> Iterator[range]:
        if len(tasks) > 1 and tasks not in self.recalled:
            for branch in branches_of(tasks):
                yield from self._from_the_leaves(branch)
        yield tasks

    def _awaited(self, root: Any, leaves: list[Any]) -> Branch:
        """Wait for the root, releasing finished leaves. Of several failures, raise the one in the earliest rows."""
        while not root.done():
            try:
                root.exception(timeout=_SECONDS_BETWEEN_LOOKS)
            except TimeoutError as late:
                # Dask keeps the error in a cycle, which would keep every caller's tables and temporary files.
                late.__traceback__ = None
            statuses = [leaf.status for leaf in leaves]
            for leaf, status in zip(leaves, statuses, strict=True):
                if status == "finished":
                    self._finished(leaf.key[1])
                    leaf.release()
            leaves = [leaf for leaf, status in zip(leaves, statuses, strict=True) if status != "finished"]
        for leaf in leaves:
            if root.status == "error" and (failure := leaf.exception()):
                raise failure
            self._finished(leaf.key[1])
        return root.result()


def _leaf_on_worker(build: str, reduction: Reduction, tasks: range, run: Run, *parts: Any) -> Branch:
    require_build(build)
    reuse_freed_memory()
    started = time.monotonic()
    branch = reduction.leaf(tasks, run, *parts)
    if time.monotonic() - started > _SECONDS_WORTH_A_RELEASE:
        release_freed_memory()
    return branch


def _stretch_on_worker(build: str, reduction: Reduction, stretch: Run, *parts: Any) -> Branch:
    return _leaf_on_worker(build, replace(reduction, checkpoints=None), range(0), stretch, *parts)


def _join_on_worker(reduction: Reduction, tasks: range, *branches: Branch) -> Branch:
    return reduction.join(tasks, branches)
