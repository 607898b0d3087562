"""The fingerprint by which a population's owner commits to it, before the auditor names a seed."""

from otdist.jobs import Summary

from ...output.folder import REPORT
from ...planning.estimates import measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from ...settings import InputSettings, JobSettings, Tables
from ..sample.settings import Where


class FingerprintSettings(JobSettings, InputSettings):
    tables: Tables
    where: Where = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tables


def _stages(settings: FingerprintSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.

    from otdist.jobs import describe_input

    from ...report.page import render
    from ..sample.commitment import read_population

    output = run.output([])
    population = read_population(settings, run)
    result = population.describe() | {"input": describe_input(settings.tables, population.selection)}
    with output.open(REPORT) as file:
        file.write(render("fingerprint/report.html", result=run.record(result)))
    run.stage(output.publish, run.record(result))
    facts = {
        "Rows": f"{population.selection.rows:,}",
        "Fingerprint": population.fingerprint,
        "Report": output.show(REPORT),
    }
    return Summary("Fingerprinted the population", facts, run.warnings)


def _estimate(settings: FingerprintSettings) -> Plan:
    passes = 1 + bool(settings.where)
    return plan_for([measure(settings.tables, settings.read_options())], (passes, passes), kernels=0)


JOB = Job("fingerprint", FingerprintSettings, _stages, estimate=_estimate)
