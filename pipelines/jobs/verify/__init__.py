"""Whether a file holds the honest sample that a population, a seed and a size fix."""

from typing import Annotated

import otdist
from otdist.jobs import Summary

from ...planning.estimates import drawn_bytes, measure, plan_for
from ...planning.plan import Plan
from ...runtime.run import HostedRun, Job
from ...settings import InputSettings, JobSettings, Tables, Url, option
from ..sample.settings import Fingerprint, Where


class VerifySettings(JobSettings, InputSettings):
    tables: Tables
    sample: Annotated[Url, option("FILE", "The sample.parquet or sample.csv to check.")]
    # Never taken from the sample's own metadata, which its maker chose.
    seed: Annotated[str, option("TEXT", "The seed that the auditor named.", pattern=r"\S")]
    size: Annotated[int, option("K", "The number of rows that the auditor asked for.", ge=1)]
    fingerprint: Fingerprint = None
    where: Where = ()

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, self.sample)


def _stages(settings: VerifySettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for the templates.
    from ...report.page import render

    run.output([])
    found = otdist.verify(settings.tables, **settings.arguments(otdist.verify))
    return run.finish(found, lambda result: render("verify/report.html", result=result))


def _estimate(settings: VerifySettings) -> Plan:
    table = measure(settings.tables, settings.read_options())
    passes = 2 + bool(settings.where)
    return plan_for([table], (passes, passes), driver=drawn_bytes(table, settings.size), kernels=0)


JOB = Job("verify", VerifySettings, _stages, estimate=_estimate)
