"""The monitor command: call `monitor`, write its example rows, and send its new alarms."""

from functools import partial
from typing import Any

import otdist
from otdist.drift import SUMMARIES, Archive, monitoring_details
from otdist.files import Location
from otdist.jobs import Summary

from ...output.folder import REPORT
from ...report.findings import ROWS, write_rows
from ...runtime.run import HostedRun
from .report import monitor_report
from .settings import MonitorSettings

_TOLD = 5


def monitor(settings: MonitorSettings, run: HostedRun) -> Summary:
    send = _notifier(settings.notify)
    out = Location.of(settings.out)
    output = run.output([ROWS], is_own=Archive(out.at(f"{out.path}/{SUMMARIES}")).exists)
    result = otdist.monitor(settings.table, **settings.arguments(otdist.monitor))
    *_, retired = monitoring_details(result)
    output.draw_on(retired)
    run.stage(write_rows, result.examples, output)
    summary = run.finish(result, partial(monitor_report, result))
    # Only once they have been sent are alarms old, so a notice that fails is tried again by the next run.
    if send and (figures := result.to_dict())["new_alarms"]:
        run.stage(send, *_notice(figures, output.show(REPORT)))
    Archive(output.subfolder(SUMMARIES)).mark_reported([each.start for each in result.periods if each.alarm])
    return summary


def _notifier(block: str | None) -> Any:
    if block is None:
        return None
    from ...flows import notifier

    return notifier(block)


def _notice(result: dict[str, Any], report: str) -> tuple[str, str]:
    """The notice's subject and its body."""
    alarms = [each for each in result["periods"] if each["start"] in result["new_alarms"]]
    lines = [
        f"{each['start']}: {found['sentence']}"
        for each in alarms[-_TOLD:]
        for found in each["findings"][:_TOLD]
    ]
    subject = f"otdist: {len(alarms)} new alarm{'s' * (len(alarms) > 1)} in {result['table']}"
    return subject, "\n".join([*lines, f"Report: {report}"])
