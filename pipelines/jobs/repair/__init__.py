"""Move each sensitive group's numbers toward the groups' barycentre, and label the table as repaired."""

from otdist.jobs import Summary

from ...runtime.run import HostedRun, Job
from .settings import RepairSettings


def _stages(settings: RepairSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import repair

    return repair(settings, run)


JOB = Job("repair", RepairSettings, _stages)
