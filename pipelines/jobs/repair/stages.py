"""The repair command: call `repair`, and write its rows and the fitted repair."""

from typing import Any

import otdist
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
    with run.folder.open(REPAIRED) as file:
        result.write_parquet(file)


def write_repair(fitted: otdist.FittedRepair, run: HostedRun) -> None:
    with run.folder.open(FITTED) as file:
        file.write(fitted.to_bytes())


def _report(result: dict[str, Any]) -> bytes:
    return render("repair/report.html", result=result, headline=headline(result), notice=NOTICE)
