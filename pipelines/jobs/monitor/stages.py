"""The monitor command: call `monitor`, write its example rows, and send its new findings."""

from collections.abc import Callable
from functools import partial

import otdist
from otdist.drift import History, mark_reported, monitoring_details
from otdist.files import Location
from otdist.jobs import Summary

from ...output.folder import REPORT
from ...report.findings import ROWS, write_rows
from ...runtime.run import HostedRun
from .notices import notices
from .report import monitor_report
from .settings import MonitorSettings


def monitor(settings: MonitorSettings, run: HostedRun) -> Summary:
    send = _notifier(settings.notify)
    output = run.output([ROWS], is_own=settings.forget or History.within(Location.of(settings.out)).exists)
    result = otdist.monitor(settings.table, **settings.arguments(otdist.monitor))
    run.warn(*result.warnings)
    details = monitoring_details(result)
    output.draw_on([details.history.location()])
    run.stage(write_rows, result.examples, output)
    mark_reported(details.history, details.old_news)
    summary = run.finish(result, partial(monitor_report, result))
    # A finding is old only once it has been sent, so a notice that fails is tried again by the next run.
    for notice in notices(details.news, str(Location(settings.table)), output.show(REPORT)):
        if send:
            run.stage(send, notice.subject, notice.body)
        mark_reported(details.history, notice.news)
    return summary


def _notifier(block: str | None) -> Callable[[str, str], None] | None:
    if block is None:
        return None
    from ...flows import notifier

    return notifier(block)
