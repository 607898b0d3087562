"""Watch a table over time, and raise an alarm when a period is unusual for it."""

from otdist.jobs import Summary

from ...runtime.run import HostedRun, Job
from .settings import MonitorSettings


def _stages(settings: MonitorSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba.
    from .stages import monitor

    return monitor(settings, run)


JOB = Job("monitor", MonitorSettings, _stages)
