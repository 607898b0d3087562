"""How far a table has moved from a reference, and what moved."""

from otdist.files import Location
from otdist.jobs import Summary

from ...planning.estimates import measure, plan_for
from ...planning.plan import MB, Plan
from ...runtime.run import HostedRun, Job
from .settings import DistanceSettings


def _stages(settings: DistanceSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.
    from .stages import distance

    return distance(settings, run)


def _estimate(settings: DistanceSettings) -> Plan:
    stored = str(Location(settings.reference)).endswith(".otdist")
    tables = [
        measure([url], settings.read_options(), where=settings.where) for url in settings.inputs[stored:]
    ]
    width = tables[0].dimensions(settings.features, settings.exclude)
    # Two halves of about 10,000 cells a direction, in float64.
    histogram = min(160_000 * ((settings.slices or 128) + width) * (4 if settings.by else 1), 128 * MB)
    passes = 1 + bool(settings.where)
    # A worker holds another while it merges them.
    return plan_for(tables, (passes, passes + 1), worker=2 * histogram, driver=4 * histogram)


JOB = Job("distance", DistanceSettings, _stages, estimate=_estimate)
