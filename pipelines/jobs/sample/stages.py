"""The sample job's stages, and their order."""

from typing import Any

import numpy as np
import pyarrow as pa

import otdist
from otdist.execution import Executor
from otdist.sampling import Comparison, SamplingResult, compare_sample
from otdist.sampling import quotas as criteria
from otdist.tables import ColumnProfile, Leak, Table, scans, take_rows

from ...output import REPORT, OutputFolder
from ...report.sample import sample_report
from ...running import Run
from ...summary import Summary
from ...tables import read_table
from . import files
from .population import Population, check_names, survey_population
from .quota_file import quotas_from, read_quota_file
from .result import cautions, describe, summary_of
from .settings import SampleSettings

_CRITERIA = {
    "demographic-parity": criteria.demographic_parity,
    "equal-opportunity": criteria.equal_opportunity,
    "equalised-odds": criteria.equalised_odds,
}


def sample(settings: SampleSettings, run: Run) -> Summary:
    output = run.output(files.FILES)
    quota_file = (
        run.stage(read_quota_file, settings.quotas, output.scratch("quotas")) if settings.quotas else None
    )
    table = run.stage(
        read_table,
        settings.tables,
        settings.read_options(),
        output,
        lambda names: check_names(names, settings),
    )
    return sample_table(table, quota_file, settings, run, output)


def sample_table(
    table: Table,
    quota_file: pa.Table | None,
    settings: SampleSettings,
    run: Run,
    output: OutputFolder,
    warn_of_leakage: bool = True,
) -> Summary:
    executor = run.executor
    population = run.stage(survey_population, table, settings, executor)
    quotas = run.stage(set_quotas, population, quota_file, settings)
    leaks = run.stage(look_for_leakage, population, executor) if warn_of_leakage else []
    solution = run.stage(solve, population, quotas, settings, output, executor)
    positions = run.stage(draw_sample, solution, settings)
    rows = run.stage(write_sample, population, positions, output)
    comparison = run.stage(measure_distances, population, positions, int(settings.seed), executor)
    distributions = run.stage(compare_columns, population, rows, executor)

    result = describe(settings, population, quotas, rows, solution, comparison)
    run.warnings += cautions(result, population, leaks)
    run.stage(write_report, run.record(result), distributions, output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def set_quotas(population: Population, file: pa.Table | None, settings: SampleSettings) -> np.ndarray:
    if file is not None:
        return quotas_from(file, population.cells, population.counts, settings.size)
    assert settings.size is not None
    criterion = _CRITERIA[settings.quota_rule]
    return criterion(population.counts, settings.size, population.cells.group_names, settings.rate)


def look_for_leakage(population: Population, executor: Executor) -> list[Leak]:
    return scans.leaks(population.selection, population.cells, population.encoding.columns, executor)


def solve(
    population: Population,
    quotas: np.ndarray,
    settings: SampleSettings,
    output: OutputFolder,
    executor: Executor,
) -> SamplingResult:
    x, groups, counts = population.points, population.groups, quotas.ravel()
    url = files.solver_url(population.selection, output)
    shared: dict[str, Any] = {
        "seed": settings.seed,
        "out": url,
        "client": executor.client,
        "device": settings.device,
    }
    if settings.method == "case-control":
        return otdist.case_control(x, groups, counts, **shared)
    return otdist.fast_sbs(x, groups, counts, method=settings.method, **settings.solver_options(), **shared)


def draw_sample(solution: SamplingResult, settings: SampleSettings) -> np.ndarray:
    # Case-control is the baseline, so it gets no help from spreading the rows.
    return solution.draw(seed=int(settings.seed), spread=settings.method != "case-control")


def write_sample(population: Population, positions: np.ndarray, output: OutputFolder) -> pa.Table:
    selection = population.selection
    numbers = selection.table_rows(positions)
    rows = take_rows(selection.table, numbers)
    files.write_rows(rows, numbers, selection, output)
    files.finish_inclusion(selection, output)
    return rows


def measure_distances(
    population: Population, positions: np.ndarray, seed: int, executor: Executor
) -> Comparison:
    return compare_sample(
        population.points,
        population.groups,
        positions,
        seed=seed,
        client=executor.client,
        device=executor.device,
    )


def compare_columns(population: Population, rows: pa.Table, executor: Executor) -> list[tuple]:
    """The distribution in the population and in the sample, of every column that has one worth drawing."""
    names = [name for name, column in population.profile.items() if _can_be_drawn(column)]
    whole = scans.distributions(population.selection, population.profile, names, executor)
    return [(each, each.of(rows)) for each in whole.values()]


def _can_be_drawn(column: ColumnProfile) -> bool:
    return column.kind != "text" and column.finite > 0


def write_report(result: dict[str, Any], distributions: list[tuple], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(sample_report(result, distributions))
