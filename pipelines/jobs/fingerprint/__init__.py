"""The fingerprint by which a population's owner commits to it, before the auditor names a seed."""

import otdist
from otdist.jobs import Summary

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
    # Loaded late, so that help and a mistyped option do not wait for the templates.
    from ...report.page import render

    run.output([])
    found = otdist.fingerprint(settings.tables, **settings.arguments(otdist.fingerprint))
    return run.finish(found, lambda result: render("fingerprint/report.html", result=result))


def _estimate(settings: FingerprintSettings) -> Plan:
    passes = 1 + bool(settings.where)
    return plan_for([measure(settings.tables, settings.read_options())], (passes, passes), kernels=0)


JOB = Job("fingerprint", FingerprintSettings, _stages, estimate=_estimate)
