"""Where tasks run: on this process's threads, or on a Dask cluster."""

import os
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import Context, ContextVar
from functools import cache
from threading import Event, current_thread
from typing import TYPE_CHECKING, Any, TypeVar

from ..arguments import one_of
from ..errors import InputError
from ..kernels.gpu.runtime import current_gpu
from .allocator import reuse_freed_memory
from .devices import DEVICES, takes_gpu
from .preflight import check_once

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")

# Enough to keep every thread busy; more would only pile up results that wait for their turn.
_TASKS_AHEAD_PER_THREAD = 2
_WORTH_A_THREAD = 100_000
_THREAD_NAME = "otdist-task"
_abandoned: ContextVar[Event | None] = ContextVar("otdist_abandoned", default=None)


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
    return ThreadPoolExecutor(threads, thread_name_prefix=_THREAD_NAME)


def _free_threads() -> int:
    """The threads that the caller may use: only its own within a task.

    A task that waited for other tasks could leave them no thread, and a Dask worker sets its own number of threads.
    """
    return 1 if current_thread().name.startswith((_THREAD_NAME, "Dask-")) else thread_count()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """Limit BLAS to one thread, for work whose tasks already keep every core busy."""
    with suppress(ImportError):
        return _libraries().limit(limits=1, user_api="blas")
    return nullcontext()


def stop_if_abandoned() -> None:
    """For a long task to call now and then, so that a failure or Ctrl-C need not wait for its end."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def on_threads(function: Callable[[Any], Result], items: Sequence[Any]) -> Generator[Result, None, None]:
    """`map`, a few items ahead of its reader. Nothing of it is still running once it is closed."""
    threads = _free_threads()
    if threads == 1 or len(items) == 1:
        yield from map(function, items)
        return
    pending: deque[Future] = deque()
    abandoned = Event()

    def call(item: Any) -> Result:
        _abandoned.set(abandoned)
        return function(item)

    try:
        for item in items:
            pending.append(_pool(threads, os.getpid()).submit(Context().run, call, item))
            if len(pending) > _TASKS_AHEAD_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        abandoned.set()
        wait([future for future in pending if not future.cancel()])


def split_over_threads(function: Callable[[slice], None], count: int, work: int, multiple: int = 1) -> None:
    """Call `function` on ranges that cover `count` items, on this process's threads.

    For loops on the driver, whose results must not depend on the split. `work` is about the nanoseconds it all takes.
    """
    threads = max(1, min(_free_threads(), work // _WORTH_A_THREAD))
    size = multiple * -(-count // (threads * multiple))
    first, *others = (slice(start, min(start + size, count)) for start in range(0, count, size))
    futures = [_pool(thread_count(), os.getpid()).submit(function, part) for part in others]
    function(first)
    for future in futures:
        future.result()


def unchanged(value: Any) -> Any:
    return value


class Executor:
    """Where tasks run: on `client`'s cluster, or on threads if there is none."""

    def __init__(self, client: "Client | None" = None, device: str = "cpu") -> None:
        self.client = client
        self.device = one_of("device", device, DEVICES)
        if client is None:
            self.device = "cuda" if takes_gpu(device) else "cpu"
        else:
            check_once(client)
            if device == "cuda":
                from .gpu_workers import require_gpu_workers

                require_gpu_workers(client)
        self.gpu = current_gpu() if client is None and self.device == "cuda" else None
        reuse_freed_memory()

    def local(self) -> "Executor":
        """For work too small to be worth a cluster's delays. A cluster's driver need have no GPU."""
        return self if self.client is None else Executor()

    def or_local(self) -> "Executor":
        """This executor, or a local one if its client has closed. A lazy result may outlive its client."""
        return self if self.client is None or self.client.status == "running" else self.local()

    @property
    def threads(self) -> int:
        return thread_count() if self.client is None else max(1, sum(self.client.nthreads().values()))

    def share(self, stage: str, value: Any) -> Any:
        """A handle that tasks receive as `value`, which crosses the network once a worker."""
        assert self.client is not None
        # Unlike scattered data, a task's result is rebuilt when the workers that held it die.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(unchanged, value, key=(task_group(f"{stage} state"), 0))


def task_group(stage: str) -> str:
    # Dask's dashboard shows the words before the last dash. A fresh name prevents stale reads.
    return f"{stage.replace(' ', '_')}-{uuid.uuid4().hex}"
