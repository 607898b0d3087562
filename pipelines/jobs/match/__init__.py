"""Pair the rows of two tables of any size, so that partners lie close."""

from ...runtime.run import Job, Run
from ...summary import Summary
from .settings import MatchSettings


def _stages(settings: MatchSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import match

    return match(settings, run)


JOB = Job("match", MatchSettings, _stages)
