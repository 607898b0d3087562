"""For `dask scheduler --preload`: let Kubernetes' autoscaler retire only the workers that it can replace."""

import time
from typing import Any

from distributed import Scheduler, SchedulerPlugin

QUIET_SECONDS = 60.0
# The operator names a worker after its group, and scales only the cluster's default group.
_SCALED = "-default-worker-"


class Retirement(SchedulerPlugin):
    def __init__(self) -> None:
        self._last_busy = -float("inf")

    def transition(self, *details: Any, **more: Any) -> None:
        self._last_busy = time.monotonic()

    def valid_workers_downscaling(self, scheduler: Scheduler, workers: list) -> list:
        """A job's workers all idle for a moment between its passes, which is no reason to let them go."""
        is_quiet = time.monotonic() - self._last_busy >= QUIET_SECONDS
        return [worker for worker in workers if is_quiet and _SCALED in str(worker.name)]


def dask_setup(scheduler: Scheduler) -> None:
    scheduler.add_plugin(Retirement(), name="otdist-retirement")
