"""What the monitor job says about its work: result.json's own keys, the summary and the notice."""

from typing import Any

from otdist.drift import History, Period, Timeline
from otdist.files import Location
from otdist.jobs import Summary

from ...output.folder import REPORT, OutputFolder
from .report import headline
from .settings import MonitorSettings

_LISTED_FINDINGS = 20
_TOLD = 5


def describe(
    settings: MonitorSettings, history: History, timeline: Timeline, reported: list[str] | None
) -> dict[str, Any]:
    """`reported` lists the alarms that earlier runs raised. To a first run, only the newest period's is news."""
    periods = list(map(_period, timeline.periods))
    candidates = periods[-1:] if reported is None else periods
    return {
        "table": str(Location(settings.table)),
        "alarm": periods[-1]["alarm"],
        "learning": periods[-1]["learning"],
        "new_alarms": [
            each["start"] for each in candidates if each["alarm"] and each["start"] not in (reported or ())
        ],
        "periods": periods,
        "pending_rows": timeline.pending,
        "parts": sum(each.part is not None for each in history.summaries),
        "parts_read": history.parts_read,
        "statistics": len(timeline.statistics.statistics),
        "left_out": [{"name": name, "reason": why} for name, why in history.gauges.left_out.items()],
    }


def _period(period: Period) -> dict[str, Any]:
    verdict = period.verdict
    return {
        "start": period.start,
        "rows": period.rows,
        "distance": verdict.distance,
        "band": verdict.band,
        "strength": verdict.strength,
        "learning": verdict.is_learning,
        "alarm": verdict.alarm,
        "findings": [each.to_json() for each in verdict.findings[:_LISTED_FINDINGS]],
    }


def _new_alarms(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for each in result["periods"] if each["start"] in result["new_alarms"]]


def notice(result: dict[str, Any], output: OutputFolder) -> tuple[str, str]:
    """Its subject and its body."""
    alarms = _new_alarms(result)
    lines = [
        f"{each['start']}: {found['sentence']}"
        for each in alarms[-_TOLD:]
        for found in each["findings"][:_TOLD]
    ]
    subject = f"otdist: {len(alarms)} new alarm{'s' * (len(alarms) > 1)} in {result['table']}"
    return subject, "\n".join([*lines, f"Report: {output.show(REPORT)}"])


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    periods = result["periods"]
    newest = periods[-1]
    judged = sum(not each["learning"] for each in periods)
    facts = {f"Finding {at}": each["sentence"] for at, each in enumerate(newest["findings"][:_TOLD], 1)}
    facts["Periods"] = f"{len(periods):,}, from {periods[0]['start']} to {newest['start']}"
    facts["Alarms"] = f"{sum(each['alarm'] for each in periods):,} in {judged:,} judged periods"
    if missed := [each["start"] for each in _new_alarms(result) if each is not newest]:
        facts["Also new since the last run"] = ", ".join(missed[-_TOLD:]) + " and earlier ones" * (
            len(missed) > _TOLD
        )
    if result["pending_rows"]:
        facts["Not due yet"] = f"{result['pending_rows']:,} rows"
    facts["Parts read"] = f"{result['parts_read']:,} of {result['parts']:,}"
    facts["Report"] = output.show(REPORT)
    finding = f"Alarm for {newest['start']}: {newest['findings'][0]['sentence']}" if newest["alarm"] else None
    return Summary(headline(result), facts, tuple(result["warnings"]), finding)
