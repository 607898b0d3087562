"""The sinkhorn command: call `sinkhorn_tables`, which writes the per-row results, and report on its plan."""

from functools import partial

import otdist
from otdist.jobs import Summary
from otdist.table_transport import group_names

from ...runtime.run import HostedRun
from .log_relay import showing_estimates
from .report import sinkhorn_report
from .settings import SinkhornSettings


def sinkhorn(settings: SinkhornSettings, run: HostedRun) -> Summary:
    groups = group_names(
        not settings.minibatch, bool(settings.matches), bool(settings.relax or settings.mass)
    )
    folder = run.output(groups)
    arguments = settings.arguments(otdist.sinkhorn_tables)
    arguments["out"] = folder.url_of_all(groups) if groups else None
    with showing_estimates():
        result = otdist.sinkhorn_tables(settings.reference, settings.current, **arguments)
    return run.finish(result, partial(sinkhorn_report, result))
