"""Split a table's rows into clusters of equal size, and say what distinguishes each."""

from otdist.execution import values_in_memory
from otdist.jobs import Summary

from ...planning.estimates import measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from .settings import ClusterSettings


def _stages(settings: ClusterSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import cluster

    return cluster(settings, run)


def _estimate(settings: ClusterSettings) -> Plan:
    table = measure(settings.tables, settings.read_options())
    values = table.rows * table.dimensions(settings.features, settings.exclude)
    # A table that the driver can hold is read once for the whole fit.
    fewest, most = (3, 3) if values <= values_in_memory() else (12, 25)
    filtering = bool(settings.where)
    scores = 16 * min(table.rows * settings.clusters, 2**22)
    return plan_for(
        [table],
        (fewest - 1 + filtering, most + filtering),
        worker=scores,
        driver=scores + 8 * min(values, values_in_memory()),
        written=4 * table.rows,
        many_passes=True,
    )


JOB = Job("cluster", ClusterSettings, _stages, estimate=_estimate)
