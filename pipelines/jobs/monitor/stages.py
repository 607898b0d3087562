"""The monitor job's stages, and their order."""

from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from otdist.drift import (
    Archive,
    History,
    Timeline,
    Watch,
    duration,
    judge_periods,
    rows_of_alarms,
    summarise_periods,
)
from otdist.files import Location
from otdist.jobs import Summary
from otdist.tables import column_names, find_inputs, resolve

from ...output.folder import REPORT, OutputFolder
from ...report.findings import ROWS, Evidence, write_rows
from ...runtime.run import HostedRun
from .report import monitor_report
from .result import describe, notice, summary_of
from .settings import MonitorSettings

SUMMARIES = "summaries"
_LABELS = pa.schema({"period": pa.string(), "finding": pa.int64(), "part": pa.string()})


def monitor(settings: MonitorSettings, run: HostedRun) -> Summary:
    watch = Watch(
        settings.table,
        settings.time,
        settings.every,
        settings.timezone,
        settings.features or (),
        settings.exclude,
        settings.where,
        settings.read_options(),
        settings.seed,
    )
    calendar = watch.calendar
    due = (
        None
        if settings.wait is None
        else calendar.last_ended(datetime.now(UTC), duration(settings.wait, "wait"))
    )
    if settings.id:
        names = column_names(find_inputs([settings.table])[-1:], watch.options)
        for name in settings.id:
            resolve(name, names, "--id")
    send = _notifier(settings.notify)
    out = Location.of(settings.out)
    output = run.output([ROWS], is_own=Archive(out.at(f"{out.path}/{SUMMARIES}")).exists)
    archive = Archive(output.subfolder(SUMMARIES))
    archive.narrow_access()
    history = run.stage(summarise_periods, watch, archive, run.executor, settings.overwrite)
    output.draw_on([archive.location(each.file) for each in history.summaries if not each.part])
    timeline = run.stage(judge_periods, history, settings.false_alarms, due)
    evidence = run.stage(find_rows, history, timeline, archive, settings, run)
    result = describe(settings, history, timeline, archive.head().get("reported"))
    run.stage(write_report, run.record(result), timeline, evidence, output)
    run.stage(output.publish, run.record(result))
    # Only once they have been sent are alarms old, so a notice that fails is tried again by the next run.
    if send and result["new_alarms"]:
        run.stage(send, *notice(result, output))
    archive.write_head(
        archive.head() | {"reported": [each["start"] for each in result["periods"] if each["alarm"]]}
    )
    return summary_of(run.record(result), output)


def _notifier(block: str | None) -> Any:
    if block is None:
        return None
    from ...flows import notifier

    return notifier(block)


def find_rows(
    history: History, timeline: Timeline, archive: Archive, settings: MonitorSettings, run: HostedRun
) -> list[Evidence]:
    periods = {each.number: each for each in timeline.periods}
    evidence = []
    for (number, place), rows in sorted(
        rows_of_alarms(history, timeline, settings.id, archive, run.executor).items()
    ):
        labels = {
            "period": periods[number].start,
            "finding": place,
            "part": rows.schema.metadata[b"part"].decode(),
        }
        evidence.append(Evidence(labels, periods[number].verdict.findings[place], rows))
    write_rows(evidence, _LABELS, run.folder)
    return evidence


def write_report(
    result: dict[str, Any], timeline: Timeline, evidence: list[Evidence], output: OutputFolder
) -> None:
    with output.open(REPORT) as file:
        file.write(monitor_report(result, timeline, evidence))
