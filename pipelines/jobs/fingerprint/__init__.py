"""The fingerprint by which a population's owner commits to it, before the auditor names a seed."""

from ...output.folder import REPORT
from ...planning.estimates import measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import Job, Run
from ...settings import InputSettings, JobSettings, Tables
from ...summary import Summary
from ..sample.settings import Where


class FingerprintSettings(JobSettings, InputSettings):
    tables: Tables
    where: Where = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tables


def _stages(settings: FingerprintSettings, run: Run) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.

    from ...report.page import render
    from ...runtime.tables import describe_input
    from ..sample.commitment import read_population

    output = run.output([REPORT])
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
    return Summary("Fingerprinted the population", facts, tuple(run.warnings))


def _estimate(settings: FingerprintSettings) -> Plan:
    passes = 1 + bool(settings.where)
    return plan_for([measure(settings.tables, settings.read_options())], (passes, passes), kernels=0)


JOB = Job("fingerprint", FingerprintSettings, _stages, estimate=_estimate)
