"""Each document's nearest by the Word Mover's Distance, and the label that they vote for."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import NeighboursSettings


def _stages(settings: NeighboursSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import neighbours

    return neighbours(settings, run)


JOB = Job("neighbours", NeighboursSettings, _stages, estimate=estimates.neighbours)
