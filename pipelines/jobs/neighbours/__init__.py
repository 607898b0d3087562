"""Each document's nearest by the Word Mover's Distance, and the label that they vote for."""

from dataclasses import replace

from otdist.jobs import Summary

from ...planning.estimates import measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from .settings import NeighboursSettings


def _stages(settings: NeighboursSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import neighbours

    return neighbours(settings, run)


def _estimate(settings: NeighboursSettings) -> Plan:
    given = [settings.tables, *([[settings.queries]] if settings.queries else [])]
    tables = [measure(urls, replace(settings.read_options(), text=())) for urls in given]
    text = sum(table.rows * table.row_bytes for table in tables)
    found = 32 * settings.k * tables[-1].rows
    # Heaps' law for the vocabulary, at 384 dimensions in float64 and float32, and a row of costs.
    vectors = int(25 * (text / 6) ** 0.5) * 5400
    return plan_for(
        tables, (1, 1), worker=2 * text + vectors, driver=12 * text + 2 * vectors + 4 * found, written=found
    )


JOB = Job("neighbours", NeighboursSettings, _stages, estimate=_estimate)
