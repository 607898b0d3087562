"""The sample job's stages, and their order."""

from typing import Any

import numpy as np
import pyarrow as pa

import otdist
from otdist.execution import Executor
from otdist.fairness.sampling import SamplingResult, TableSample, sample_table
from otdist.fairness.sampling import quotas as criteria
from otdist.jobs import Summary, read_table
from otdist.tables import Leak, Selection, Table, binning, finding_leaks

from ...output.folder import REPORT, OutputFolder
from ...runtime.run import HostedRun
from . import files
from .population import Population, check_names, survey_population
from .quota_file import quotas_from, read_quota_file
from .report import sample_report
from .result import cautions, describe, summary_of
from .settings import SampleSettings

_CRITERIA = {
    "demographic-parity": criteria.demographic_parity,
    "equal-opportunity": criteria.equal_opportunity,
    "equalised-odds": criteria.equalised_odds,
}


def sample(settings: SampleSettings, run: HostedRun) -> Summary:
    output = run.output(files.FILES)
    quota_file = (
        run.stage(read_quota_file, settings.quotas, output.scratch("quotas")) if settings.quotas else None
    )
    table = run.stage(
        read_table,
        settings.tables,
        settings.read_options(),
        run,
        lambda names: check_names(names, settings),
    )
    return biased_sample(table, quota_file, settings, run, output)


def biased_sample(
    table: Table,
    quota_file: pa.Table | None,
    settings: SampleSettings,
    run: HostedRun,
    output: OutputFolder,
    warn_of_leakage: bool = True,
) -> Summary:
    executor = run.executor
    population = run.stage(survey_population, table, settings, executor)
    quotas = run.stage(set_quotas, population, quota_file, settings)
    solution = run.stage(solve, population, quotas, settings, executor)
    drawn, distributions, leaks = run.stage(
        draw_sample, solution, population, settings, output, warn_of_leakage
    )
    run.stage(write_sample, drawn, population.selection, output, executor)

    result = describe(settings, population, quotas, drawn.rows, solution, drawn.comparison)
    run.warn(*cautions(result, population, leaks))
    run.stage(write_report, run.record(result), distributions, output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def set_quotas(population: Population, file: pa.Table | None, settings: SampleSettings) -> np.ndarray:
    if file is not None:
        return quotas_from(file, population.cells, population.counts, settings.size)
    assert settings.size is not None
    criterion = _CRITERIA[settings.quota_rule]
    return criterion(population.counts, settings.size, population.cells.group_names, settings.rate)


def solve(
    population: Population, quotas: np.ndarray, settings: SampleSettings, executor: Executor
) -> SamplingResult:
    groups = population.cells.source(population.selection, population.counts)
    shared: dict[str, Any] = {"seed": settings.seed, "client": executor.client, "device": settings.device}
    if settings.method == "case-control":
        return otdist.case_control(population.points, groups, quotas.ravel(), **shared)
    if settings.method != "paper" and settings.slicing == "projections":
        # Beside reading a table, the library's quick fit for wide rows saves too little to pay for its distance.
        shared["directions"] = "spread"
    return otdist.fast_sbs(
        population.points,
        groups,
        quotas.ravel(),
        method=settings.method,
        **settings.solver_options(),
        **shared,
    )


def draw_sample(
    solution: SamplingResult,
    population: Population,
    settings: SampleSettings,
    output: OutputFolder,
    find_leakage: bool,
) -> tuple[TableSample, list[tuple], list[Leak]]:
    """Also each column's distribution in the population and in the sample, and the features that leak the outcome."""
    selection = population.selection
    names = [name for name, column in population.profile.items() if column.can_be_binned]
    others = [binning(selection, population.profile, names)]
    if find_leakage:
        outcomes = population.counts.reshape(-1, 2).sum(axis=0)
        others.append(
            finding_leaks(selection, population.cells.outcome, outcomes, population.encoding.columns)
        )
    url = files.solver_url(selection, output)
    drawn, (whole, *leaks) = sample_table(
        solution, population, int(settings.seed), settings.is_spread, url, others
    )
    return drawn, [(each, each.of(drawn.rows)) for each in whole.values()], leaks[0] if leaks else []


def write_sample(drawn: TableSample, selection: Selection, output: OutputFolder, executor: Executor) -> None:
    files.write_rows(drawn.rows, drawn.row_numbers, selection, output)
    files.finish_inclusion(drawn.inclusion, selection, output, executor)


def write_report(result: dict[str, Any], distributions: list[tuple], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(sample_report(result, distributions))
