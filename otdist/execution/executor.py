"""Run independent tasks on this process's threads or on a Dask cluster, and give their results in order."""

import os
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..arguments import one_of
from ..errors import InputError
from ..kernels.gpu.runtime import current_gpu
from .allocator import reuse_freed_memory
from .devices import DEVICES, gpu_fault, place_task, received, takes_gpu
from .preflight import BUILD, check_once, check_workers, require_build

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")

# Enough to keep every thread busy; more would only pile up results that wait for their turn.
_TASKS_AHEAD_PER_THREAD = 3
_SECONDS_BETWEEN_COUNTS = 1.0
_WORTH_A_THREAD = 100_000


def thread_count() -> int:
    """The threads used without a cluster: OTDIST_THREADS, or else the cores this process may use."""
    if setting := os.environ.get("OTDIST_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"OTDIST_THREADS must be a whole number from 1, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but none of its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix="otdist")


def split_over_threads(function: Callable[[slice], None], count: int, work: int, multiple: int = 1) -> None:
    """Call `function` on ranges that cover `count` items, on this process's threads.

    For loops on the driver, whose results must not depend on the split. `work` is about the nanoseconds it all takes.
    """
    threads = max(1, min(thread_count(), work // _WORTH_A_THREAD))
    size = multiple * -(-count // (threads * multiple))
    first, *others = (slice(start, min(start + size, count)) for start in range(0, count, size))
    futures = [_pool(thread_count(), os.getpid()).submit(function, part) for part in others]
    function(first)
    for future in futures:
        future.result()


def _on_worker(build: str, function: Callable[..., Result], *arguments: Any) -> Result:
    require_build(build)
    reuse_freed_memory()
    return function(*arguments)


def _lacks_gpu() -> str | None:
    return (fault := gpu_fault()) and f"cannot use the device 'cuda': {fault}"


def _identity(value: Any) -> Any:
    return value


class Executor:
    """Where tasks run: on `client`'s cluster, or on threads if there is none. Tasks must not start tasks."""

    def __init__(self, client: "Client | None" = None, device: str = "cpu") -> None:
        self.client, self.device = client, one_of("device", device, DEVICES)
        if client is None:
            self.device = "cuda" if takes_gpu(device) else "cpu"
        else:
            check_once(client)
            if device == "cuda":
                check_workers(client, checks=[_lacks_gpu])
        self._gpu = current_gpu() if client is None and self.device == "cuda" else None
        reuse_freed_memory()

    def local(self) -> "Executor":
        """For work too small to be worth a cluster's delays. A cluster's driver need have no GPU."""
        return self if self.client is None else Executor()

    def or_local(self) -> "Executor":
        """For a result that has outlived its client."""
        return self if self.client is None or self.client.status == "running" else self.local()

    @property
    def threads(self) -> int:
        return thread_count() if self.client is None else max(1, sum(self.client.nthreads().values()))

    def share(self, stage: str, value: Any) -> Any:
        """A handle that tasks receive as `value`, which crosses the network once a worker."""
        if self.client is None:
            return value
        # Unlike scattered data, a task's result is rebuilt when the workers that held it die.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(_identity, value, key=_key(f"{stage} state"))

    def map(
        self,
        stage: str,
        function: Callable[..., Result],
        state: Any,
        arguments: Iterable[tuple],
        alone: bool = False,
        gpu: bool = False,
    ) -> Generator[Result, None, None]:
        """Yield `function(state, *each)` for each of `arguments`, in order, holding only a few at a time.

        `alone` says that there is only one, which then needs no other thread. `gpu` says that the function can use
        one, which it learns from `devices.on_gpu`.
        """
        if gpu and self.device != "cpu":
            task = partial(place_task, self.device, self._gpu, function)
            with closing(self.map(stage, task, state, arguments, alone)) as placed:
                yield from map(received, placed)
            return
        threads = self.threads
        if self.client is None and (threads == 1 or alone):
            yield from (function(state, *each) for each in arguments)
            return
        pending: deque = deque()
        try:
            shared, counted = self.share(stage, state), time.monotonic()
            for each in arguments:
                pending.append(self._submit(stage, function, shared, *each))
                # Workers that join in mid-pass need tasks too.
                if time.monotonic() - counted > _SECONDS_BETWEEN_COUNTS:
                    threads, counted = self.threads, time.monotonic()
                if len(pending) > _TASKS_AHEAD_PER_THREAD * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _submit(self, stage: str, function: Callable, *arguments: Any) -> Any:
        if self.client is None:
            return _pool(thread_count(), os.getpid()).submit(function, *arguments)
        from distributed import span

        with span(stage):
            return self.client.submit(_on_worker, BUILD, function, *arguments, key=_key(stage))


def _key(stage: str) -> str:
    # Dask groups tasks on its dashboard by the words before the last dash. A fresh key prevents stale reads.
    return f"{stage.replace(' ', '_')}-{uuid.uuid4().hex}"
