"""The repair job's stages, and their order."""

import json
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from otdist import progress
from otdist.errors import InputError
from otdist.execution import Executor
from otdist.fairness.repair import TableRepair, repair_table
from otdist.jobs import Summary, read_table, require_columns
from otdist.tables import FeatureChoice, Groups, Survey, Table, choose_groups, survey_table

from ...output.folder import REPORT, OutputFolder
from ...report.page import render
from ...runtime.run import HostedRun
from ..sample.files import notice_column, numbered
from .result import NOTICE, REPAIRED, cautions, describe, headline, summary_of
from .settings import RepairSettings


def repair(settings: RepairSettings, run: HostedRun) -> Summary:
    output = run.output([REPAIRED])
    table = run.stage(
        read_table, settings.tables, settings.read_options(), run, partial(_check_names, settings)
    )
    survey, groups = run.stage(survey_rows, table, settings, run.executor)
    scratch = output.scratch("repaired.zarr")
    named = require_columns(settings.named_columns, table.names)["features"]
    found = run.stage(
        repair_table, survey, groups, settings.amount, settings.seed, scratch, run.executor, named
    )
    result = describe(settings, survey, groups, found)
    run.stage(write_table, found, result, output)
    run.warn(*cautions(result))
    run.stage(write_report, run.record(result), output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def _check_names(settings: RepairSettings, columns: list[str]) -> None:
    require_columns(settings.named_columns, columns)


def survey_rows(table: Table, settings: RepairSettings, executor: Executor) -> tuple[Survey, Groups]:
    named = require_columns(settings.named_columns, table.names)
    if clash := set(named["features"]) & set(named["sensitive"]):
        raise InputError(f"Column {min(clash)!r} makes the groups, so leave it out of --features")
    # A copy of a column would give the group away as well as the column did.
    choice = FeatureChoice(
        settings.features, [*settings.exclude, *settings.sensitive], settings.outcome, for_comparing=True
    )
    survey = survey_table(table, executor, choice, settings.where, also=named["sensitive"])
    return survey, choose_groups(survey.profile, settings.sensitive)


def write_table(found: TableRepair, result: dict[str, Any], output: OutputFolder) -> None:
    label = {
        "format_version": 1,
        "repaired": True,
        "notice": NOTICE,
        "fingerprint": result["input"]["fingerprint"],
    }
    label |= {name: result[name] for name in ("amount", "sensitive")} | {
        "columns": [each.name for each in found.features]
    }
    is_whole = found.selection.rows == found.selection.table.rows
    notice = pa.array([f"repaired by {', '.join(result['sensitive'])}, amount {result['amount']:g}"])

    def labelled(rows: pa.Table, numbers: Any) -> pa.Table:
        rows = rows if is_whole else numbered(rows, numbers)
        # A column, because most readers of Parquet drop its metadata.
        notices = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), len(rows)), notice)
        return rows.append_column(notice_column(rows.column_names), notices)

    tables = (labelled(*each) for each in found.tables())
    first = next(tables)
    schema = first.schema.with_metadata({"otdist": json.dumps(label)})
    # Repaired fractions hardly repeat, and looking for repeats would take most of the time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with (
        output.open(REPAIRED) as file,
        pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer,
        progress.stage("Writing rows", found.selection.rows) as advance,
    ):
        for table in chain([first], tables):
            writer.write_table(table)
            advance(len(table))


def write_report(result: dict[str, Any], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(render("repair/report.html", result=result, headline=headline(result), notice=NOTICE))
