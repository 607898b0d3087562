"""The entropic transport plan between two tables, and where its mass moves."""

from otdist.execution import values_in_memory
from otdist.jobs import Summary

from ...planning.estimates import measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from .settings import SinkhornSettings


def _stages(settings: SinkhornSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import sinkhorn

    return sinkhorn(settings, run)


def _estimate(settings: SinkhornSettings) -> Plan:
    tables = [measure([url], settings.read_options()) for url in settings.inputs]
    width = tables[0].dimensions(settings.features, settings.exclude)
    fewer, more = sorted(table.rows for table in tables)
    surveys = 1 + bool(settings.where or settings.weight) + bool(settings.by) + (len(settings.by) > 1)
    if settings.minibatch:
        batches = 16 * settings.minibatch * (settings.batches or 64) * width
        return plan_for(tables, (surveys, surveys + 3), driver=batches)
    # A subsample gives a warm start only to a side that is much the larger.
    fewest, most = (2, 6) if more >= max(2**17, 1024 * fewer) else (5, 200)
    others = surveys + 2 + 2 * bool(settings.matches)
    problems = 1 + bool(settings.by) + settings.divergence
    smaller_side = 8 * min(fewer * width, values_in_memory()) + 64 * fewer
    return plan_for(
        tables,
        (others - 1 + fewest * problems, others + most * problems),
        worker=smaller_side,
        driver=smaller_side + 8 * min(more * width, values_in_memory()),
        written=8 * (fewer + more) + 16 * (settings.matches or 0) * tables[0].rows,
        many_passes=True,
    )


JOB = Job("sinkhorn", SinkhornSettings, _stages, estimate=_estimate)
