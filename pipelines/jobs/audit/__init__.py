"""Test whether a sample could have been drawn at random."""

from ...planning import estimates
from ...running import Job, Run
from ...summary import Summary
from .settings import AuditSettings


def _stages(settings: AuditSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import audit

    return audit(settings, run)


JOB = Job("audit", AuditSettings, _stages, estimate=estimates.audit)
