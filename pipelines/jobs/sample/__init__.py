"""A deliberately biased sample that meets fairness quotas and stays close to the population; or an honest one."""

from otdist.execution import values_in_memory
from otdist.jobs import Summary

from ...planning.estimates import drawn_bytes, measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from .settings import SampleSettings


def _stages(settings: SampleSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import sample

    return sample(settings, run)


def _estimate(settings: SampleSettings) -> Plan:
    table = measure(settings.tables, settings.read_options())
    drawn = drawn_bytes(table, settings.size or 0)
    if settings.honest:
        passes = 2 + bool(settings.where) + bool(settings.sensitive)
        return plan_for(
            [table], (passes, passes + 2 * bool(settings.sensitive)), driver=drawn, written=drawn // 2
        )
    width = table.dimensions(settings.features, settings.exclude)
    if settings.method == "paper":
        subsample = 16 * table.rows * (width + (settings.slices or 10))
    else:
        subsample = 16 * min(table.rows * width, values_in_memory())
    return plan_for(
        [table], (3, 9), driver=subsample + drawn, written=8 * table.rows + drawn // 2, many_passes=True
    )


JOB = Job("sample", SampleSettings, _stages, estimate=_estimate)
