"""Whether a file holds the honest sample that a population, a seed and a size fix."""

from functools import cache
from typing import Annotated

from otdist.jobs import Summary

from ...output.folder import REPORT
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
    # Loaded late, so that help and a mistyped option do not wait for numba and Zarr.

    from otdist.jobs import describe_input

    from ...report.page import render
    from ..sample.checking import compare_rows, find_sample
    from ..sample.commitment import Commitment, draw_rows, read_population

    sample = find_sample(settings.sample)
    output = run.output([])

    @cache
    def differences_from(population: Commitment) -> list[str]:
        expected = run.stage(draw_rows, population, settings.seed, settings.size, run.executor)
        return run.stage(compare_rows, sample, expected)

    population = read_population(settings, run, explains_sample=lambda each: not differences_from(each))
    differences = differences_from(population)
    if not settings.fingerprint:
        run.warn(
            "Without --fingerprint, nothing shows that the table is as it was before the seed was named."
        )
    result = {
        "verified": not differences,
        "differences": differences,
        "size": settings.size,
        "seed": settings.seed,
        **population.describe(),
        "input": describe_input(settings.tables, population.selection),
    }
    with output.open(REPORT) as file:
        file.write(render("verify/report.html", result=run.record(result)))
    run.stage(output.publish, run.record(result))

    drawn = f"the honest sample of {settings.size:,} out of {population.selection.rows:,} rows"
    title = f"Not verified: the file is not {drawn}" if differences else f"Verified: the file is {drawn}"
    facts = {"Fingerprint": population.fingerprint, "Seed": settings.seed, "Report": output.show(REPORT)}
    return Summary(title, facts, run.warnings, "\n".join(differences) or None)


def _estimate(settings: VerifySettings) -> Plan:
    table = measure(settings.tables, settings.read_options())
    passes = 2 + bool(settings.where)
    return plan_for([table], (passes, passes), driver=drawn_bytes(table, settings.size), kernels=0)


JOB = Job("verify", VerifySettings, _stages, estimate=_estimate)
