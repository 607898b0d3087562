"""The audit job's stages, and their order."""

from dataclasses import fields
from typing import Any

from otdist.execution import Executor
from otdist.fairness.audit import (
    AuditChoices,
    AuditInputs,
    AuditResult,
    check_can_stress,
    declared_design,
    examine,
    fresh_seed,
    prepare_inputs,
    stress_test,
)
from otdist.jobs import Summary
from otdist.tables import distributions_of, load_rows

from ...output.folder import REPORT, OutputFolder
from ...runtime.run import HostedRun
from .reading import read_tables
from .report import audit_report
from .result import cautions, describe, describe_stress, headline, summary_of
from .settings import AuditSettings

_COLUMNS_DRAWN = 9


def audit(settings: AuditSettings, run: HostedRun) -> Summary:
    output = run.output([])
    seed = fresh_seed() if settings.seed is None else settings.seed
    sample, baseline = run.stage(read_tables, settings, run)
    executor = run.executor
    choices = AuditChoices(**settings.model_dump(include={each.name for each in fields(AuditChoices)}))
    inputs = run.stage(prepare_inputs, sample, baseline, settings.baseline[0], choices, executor)
    if settings.stress:
        check_can_stress(inputs)
    design = run.stage(declared_design, inputs, settings.strata, settings.weights, executor)
    found = run.stage(
        examine,
        inputs,
        design,
        settings.level,
        seed,
        executor,
        settings.min_group,
        settings.reference_group,
    )
    result = describe(settings, inputs, design, found, sample)
    if settings.stress:
        stress = run.stage(stress_test, inputs, settings.stress_sizes, settings.level, seed, executor)
        result["stress"] = describe_stress(stress)
    distributions = run.stage(compare_columns, inputs, found, executor)

    run.warn(*cautions(inputs, design, found))
    run.stage(write_report, run.record(result), found, distributions, output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def compare_columns(inputs: AuditInputs, found: AuditResult, executor: Executor) -> list[tuple]:
    """The distribution in both tables of the columns that differ by more than chance."""
    tested = dict.fromkeys(
        test.name for test in found.tests if test.family == "columns" and test.p_value <= found.level
    )
    if not (names := [name for name in tested if inputs.profile[name].can_be_binned][:_COLUMNS_DRAWN]):
        return []
    rows = load_rows(inputs.sample)
    whole = distributions_of(inputs.baseline, inputs.profile, names, executor)
    return [(each, each.of(rows)) for each in whole.values()]


def write_report(
    result: dict[str, Any], found: AuditResult, distributions: list, output: OutputFolder
) -> None:
    with output.open(REPORT) as file:
        file.write(audit_report(result, headline(result), found.tests, distributions))
