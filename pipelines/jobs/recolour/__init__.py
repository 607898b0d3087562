"""Give one picture the colours of another."""

from otdist.errors import InputError
from otdist.jobs import Summary

from ...runtime.run import HostedRun, Job
from .settings import RecolourSettings


def _stages(settings: RecolourSettings, run: HostedRun) -> Summary:
    if settings.scheduler or settings.workers:
        raise InputError("recolour solves one small problem, so leave out --scheduler and --workers")
    # Loaded late, so that help and a mistyped option do not wait for numba and SciPy.
    from .stages import recolour

    return recolour(settings, run)


JOB = Job("recolour", RecolourSettings, _stages)
