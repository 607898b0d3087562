"""The repair command: call `repair`, and write its rows and the fitted repair."""

from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import otdist
from otdist import progress
from otdist.fairness.repair import NOTICE, headline
from otdist.files import Location
from otdist.jobs import Summary

from ...report.page import render
from ...runtime.run import HostedRun
from .settings import RepairSettings

REPAIRED = "repaired.parquet"
FITTED = "repair.otdist"


def repair(settings: RepairSettings, run: HostedRun) -> Summary:
    files = {"Table": REPAIRED} if settings.apply else {"Table": REPAIRED, "Fitted repair": FITTED}
    run.output(list(files.values()))
    if settings.apply:
        run.depend_on(Location.of(settings.apply))
    result = otdist.repair(settings.tables, **settings.arguments(otdist.repair))
    run.stage(write_table, result, run)
    if not settings.apply:
        run.stage(write_repair, result.fitted, run)
    summary = run.finish(result, _report, files)
    summary.facts["Table"] += " (altered, and labelled so)"
    return summary


def write_table(result: otdist.TableRepair, run: HostedRun) -> None:
    batches = result.row_batches()
    first = next(batches)
    # Repaired fractions hardly repeat, and looking for repeats would take most of the time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with (
        run.folder.open(REPAIRED) as file,
        pq.ParquetWriter(file, first.schema, use_dictionary=repeating) as writer,
        progress.stage("Writing rows", result.to_dict()["input"]["selected_rows"]) as advance,
    ):
        for table in chain([first], batches):
            writer.write_table(table)
            advance(len(table))


def write_repair(fitted: otdist.FittedRepair, run: HostedRun) -> None:
    with run.folder.open(FITTED) as file:
        file.write(fitted.to_bytes())


def _report(result: dict[str, Any]) -> bytes:
    return render("repair/report.html", result=result, headline=headline(result), notice=NOTICE)
