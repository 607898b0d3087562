"""Pair the rows of two tables of any size, so that partners lie close."""

from otdist.jobs import Summary

from ...runtime.run import HostedRun, Job
from .settings import MatchSettings


def _stages(settings: MatchSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import match

    return match(settings, run)


JOB = Job("match", MatchSettings, _stages)
