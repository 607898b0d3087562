"""The entropic transport plan between two tables, and where its mass moves."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import SinkhornSettings


def _stages(settings: SinkhornSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import sinkhorn

    return sinkhorn(settings, run)


JOB = Job("sinkhorn", SinkhornSettings, _stages, estimate=estimates.sinkhorn)
