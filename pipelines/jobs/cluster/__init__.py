"""Split a table's rows into clusters of equal size, and say what distinguishes each."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import ClusterSettings


def _stages(settings: ClusterSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import cluster

    return cluster(settings, run)


JOB = Job("cluster", ClusterSettings, _stages, estimate=estimates.cluster)
