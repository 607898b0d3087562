"""How far a table has moved from a reference, and what moved."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import DistanceSettings


def _stages(settings: DistanceSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import distance

    return distance(settings, run)


JOB = Job("distance", DistanceSettings, _stages, estimate=estimates.distance)
