"""The audit job's stages, and their order."""

from dataclasses import fields
from typing import Any

import numpy as np

from otdist.auditing.case import Case, Question, open_case
from otdist.auditing.examination import AuditResult, examine, fresh_seed
from otdist.auditing.stress import check_can_stress, stress_test
from otdist.data.opening import take_rows
from otdist.execution import scans
from otdist.execution.tasks import Executor

from ...output import REPORT, OutputFolder
from ...report.audit import audit_report
from ...running import Run
from ...summary import Summary
from . import figures
from .reading import read_tables
from .settings import AuditSettings

_COLUMNS_DRAWN = 9


def audit(settings: AuditSettings, run: Run) -> Summary:
    output = run.output([REPORT])
    seed = fresh_seed() if settings.seed is None else settings.seed
    sample, baseline = run.stage(read_tables, settings, output)
    executor = run.executor
    question = Question(**settings.model_dump(include={each.name for each in fields(Question)}))
    case = run.stage(open_case, sample, baseline, settings.baseline[0], question, executor)
    if settings.stress:
        check_can_stress(case)
    found = run.stage(examine, case, settings.level, seed, executor)
    result = figures.describe(settings, case, found, sample)
    if settings.stress:
        stress = run.stage(stress_test, case, settings.stress_sizes, settings.level, seed, executor)
        result["stress"] = figures.describe_stress(stress)
    distributions = run.stage(compare_columns, case, found, executor)

    run.warnings += figures.cautions(case, found.tests)
    run.stage(write_report, run.record(result), found, distributions, output)
    run.stage(output.publish, run.record(result))
    return figures.summarise(run.record(result), output)


def compare_columns(case: Case, found: AuditResult, executor: Executor) -> list[tuple]:
    """The distribution in both tables of the columns that differ most."""
    tested = dict.fromkeys(test.name for test in found.tests if test.family == "columns")
    if not (names := [name for name in tested if case.profile[name].finite][:_COLUMNS_DRAWN]):
        return []
    rows = take_rows(case.sample.table, case.sample.table_rows(np.arange(case.sample.rows)))
    whole = scans.distributions(case.baseline, case.profile, names, executor)
    return [(each, each.of(rows)) for each in whole.values()]


def write_report(
    result: dict[str, Any], found: AuditResult, distributions: list, output: OutputFolder
) -> None:
    with output.open(REPORT) as file:
        file.write(audit_report(result, found.tests, distributions))
