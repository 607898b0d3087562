"""Test whether a sample could have been drawn at random."""

from otdist.execution import values_in_memory
from otdist.jobs import Summary

from ...planning.estimates import drawn_bytes, measure_either_way, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from .settings import AuditSettings


def _stages(settings: AuditSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import audit

    return audit(settings, run)


def _estimate(settings: AuditSettings) -> Plan:
    tables = [measure_either_way(url, settings.read_options()) for url in settings.inputs]
    drawn, baseline = tables[0], tables[-1]
    subsample = 16 * min(
        baseline.rows * baseline.dimensions(settings.features, settings.exclude), values_in_memory()
    )
    passes = (4, 10) if settings.population or settings.reference else (1, 3)
    return plan_for(tables, passes, driver=subsample + drawn_bytes(drawn, drawn.rows))


JOB = Job("audit", AuditSettings, _stages, estimate=_estimate)
