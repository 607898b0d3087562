"""Watch a cluster during a run. Left alone, Dask waits for ever for workers that never come."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress

from dask.utils import key_split
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from otdist.errors import InputError
from otdist.execution import GPU_RESOURCE, release_freed_memory

PATIENCE_SECONDS = 120.0
_SECONDS_BETWEEN_LOOKS = 1.0


class Watch:
    """Has `check` look at each worker once, and closes the client when the run cannot go on."""

    def __init__(self, client: Client, check: Callable[[list[str]], None], needs_gpu: bool = False) -> None:
        self._needs_gpu = needs_gpu
        self._has_had_a_gpu = False
        self._client = client
        self._check = check
        self._address = client.scheduler.address
        self._known: set[str] = set()
        self._last_able = time.monotonic()
        self._stuck_since: dict[str, float] = {}
        self._failure: Exception | None = None
        self._stopped = threading.Event()

    def wait_for_a_worker(self) -> None:
        while not self._look():
            time.sleep(_SECONDS_BETWEEN_LOOKS / 4)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Whatever the cluster's failure makes the work raise, raise its cause instead."""
        threading.Thread(target=self._keep_looking, name="otdist watch", daemon=True).start()
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            if (cause := self._failure or self._cause_of(error)) is None:
                raise
            raise cause from None
        finally:
            self._stopped.set()

    def _keep_looking(self) -> None:
        try:
            while not self._stopped.wait(_SECONDS_BETWEEN_LOOKS):
                self._look()
        except (InputError, ConnectionError) as failure:
            if not self._stopped.is_set():
                self._failure = failure
                # This cancels whatever the run is waiting for.
                with suppress(OSError):
                    self._client.close()

    def _look(self) -> bool:
        """Whether there is a worker."""
        states = self._checked_workers()
        if "running" in states:
            self._last_able = time.monotonic()
        elif time.monotonic() - self._last_able > PATIENCE_SECONDS:
            lack = (
                "only workers that are short of memory"
                if "paused" in states
                else f"no {'GPU ' * self._has_had_a_gpu}workers"
            )
            raise ConnectionError(
                f"The scheduler at {self._address} has had {lack} for {PATIENCE_SECONDS:g} s"
            )
        for address, since in self._stuck_since.items():
            if time.monotonic() - since > PATIENCE_SECONDS:
                raise ConnectionError(
                    f"Worker {address} has held tasks back for {PATIENCE_SECONDS:g} s, since it is short of memory"
                )
        return bool(states)

    def _relieve(self, workers: dict[str, dict]) -> None:
        """A paused worker keeps the tasks that it was given, however many others are running."""
        paused = {address: each for address, each in workers.items() if each["status"] == "paused"}
        counts = {address: each["metrics"].get("task_counts", {}) for address, each in paused.items()}
        self._stuck_since = {
            address: self._stuck_since.get(address, time.monotonic())
            for address, own in counts.items()
            if (own.get("ready") or own.get("constrained")) and not own.get("executing")
        }
        if paused:
            self._client.run(release_freed_memory, workers=list(paused), on_error="ignore")

    def _checked_workers(self) -> set[str]:
        """The states that the workers are in."""
        client = self._client
        if client.status != "running":
            raise self._lost()
        try:
            workers = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=PATIENCE_SECONDS)[
                "workers"
            ]
            if newcomers := sorted(workers.keys() - self._known):
                self._check(newcomers)
            self._relieve(workers)
        except InputError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            # A client that is closing fails in many ways.
            raise self._lost() from error
        self._known.update(newcomers)
        with_gpu = [worker for worker in workers.values() if GPU_RESOURCE in worker["resources"]]
        # Workers are marked only once the job first uses its device.
        self._has_had_a_gpu |= self._needs_gpu and bool(with_gpu)
        return {worker["status"] for worker in (with_gpu if self._has_had_a_gpu else workers.values())}

    def _lost(self) -> ConnectionError:
        return ConnectionError(f"Lost the scheduler at {self._address}: it stopped, or the network failed")

    def _cause_of(self, error: BaseException) -> Exception | None:
        try:
            self._checked_workers()
        except (InputError, ConnectionError) as cause:
            return self._failure or cause
        if isinstance(error, KilledWorker):
            return ChildProcessError(
                f"Workers keep dying in the task {key_split(error.task)!r}, last {error.last_worker.address}. "
                "The usual cause is too little memory: compare their limit with --dry-run, and see their logs"
            )
        if isinstance(error, CancelledError | asyncio.CancelledError | CommClosedError):
            return ConnectionError(f"The cluster at {self._address} dropped this run's tasks")
        return None
