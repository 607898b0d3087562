"""The result of `monitor`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from ...files.location import Location
from ...jobs.result import JobResult, Listing, Summary
from ..findings.example_rows import ExampleRows, as_one_table
from ..findings.finding import Finding
from .evidence import Evidence
from .history import History
from .incidents import Incident, incidents_of
from .news import News, unreported
from .timeline import Period, Timeline
from .updating import Updated

_LABELS = pa.schema({"period": pa.string(), "finding": pa.int64(), "part": pa.string()})
_RECORDED_FINDINGS = 20
_TOLD = 5


@dataclass(frozen=True)
class MonitoredPeriod:
    """One period of a table, as it was judged against the periods before it."""

    start: str
    """On the wall clock, such as "2025-03-30", or "2025-03-30T06:00:00" for periods shorter than a day."""
    rows: int
    alarm: bool
    findings: list[Finding]
    """The most telling first."""
    learning: bool = field(repr=False)
    """Whether there was too little history to judge it. Such a period never alarms."""
    strength: float = field(repr=False)
    """How near its strongest statistic comes to its limit, which is 1."""
    distance: float | None = field(repr=False)
    """How far that statistic lies from its forecast, in its usual misses."""
    band: tuple[float, float] | None = field(repr=False)
    """How far it may lie without an alarm."""
    accepted: bool = field(repr=False)

    @classmethod
    def _of(cls, period: Period) -> "MonitoredPeriod":
        own = period.verdict
        limit = own.distance / own.strength if own.distance and own.strength else None
        strength, distance, limit = (
            each and float(f"{each:.4g}") for each in (own.strength, own.distance, limit)
        )
        band = (0.0, limit) if limit else None
        return cls(
            period.start,
            period.rows,
            own.alarm,
            own.findings,
            own.is_learning,
            strength or 0.0,
            distance,
            band,
            own.is_accepted,
        )

    def _as_json(self) -> dict[str, Any]:
        findings = [each.to_json() for each in self.findings[:_RECORDED_FINDINGS]]
        return vars(self) | {"band": self.band and list(self.band), "findings": findings}


class MonitoringDetails(NamedTuple):
    """What the command needs, beyond the result's public fields."""

    timeline: Timeline
    incidents: list[Incident]
    evidence: dict[tuple[int, int], Evidence]
    news: list[News]
    old_news: list[News]
    history: History


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring(JobResult):
    """A table's periods, and which of them are unusual for it."""

    job: ClassVar[str] = "monitor"
    periods: list[MonitoredPeriod]
    """From the oldest to the newest, including those without rows."""
    _record: dict[str, Any]
    _details: MonitoringDetails

    def __repr__(self) -> str:
        alarms = sum(each.alarm for each in self.periods)
        newest = self.periods[-1].start
        return f"Monitoring(alarm={self.alarm}, {alarms:,} of {len(self.periods):,} periods alarm, up to {newest})"

    @property
    def alarm(self) -> bool:
        """Whether the newest period is unusual; or the one before, if that is unfinished or empty as usual."""
        return bool(self._details.timeline.current)

    @property
    def examples(self) -> pa.Table:
        """What the command writes as rows.parquet: the rows behind the latest alarms."""
        found = [
            ExampleRows(
                {"period": self.periods[at].start, "finding": rank, "part": part},
                self.periods[at].findings[rank],
                rows,
            )
            for (at, rank), evidence in self._details.evidence.items()
            for part, rows in evidence.rows
        ]
        return as_one_table(found, _LABELS)

    def _figures(self) -> dict[str, Any]:
        periods = [each._as_json() for each in self.periods]
        return {
            "alarm": self.alarm,
            "learning": self.periods[-1].learning,
            **self._record,
            "periods": periods,
        }

    def _summarise(self) -> Summary:
        periods, record = self.periods, self._record
        current = self._details.timeline.current
        newest = periods[current[0][0] if current else -1]
        judged = sum(not each.learning for each in periods)
        findings = [finding for _, finding in current] or newest.findings
        facts = {f"Finding {at}": each.sentence for at, each in enumerate(findings[:_TOLD], 1)}
        if current and findings[0].since != newest.start:
            facts["Since"] = str(findings[0].since)
        facts["Periods"] = f"{len(periods):,}, from {periods[0].start} to {periods[-1].start}"
        facts["Alarms"] = f"{sum(each.alarm for each in periods):,} in {judged:,} judged periods"
        if missed := [start for start in record["new_alarms"] if start != newest.start]:
            earlier = " and earlier ones" * (len(missed) > _TOLD)
            facts["Also new since the last run"] = ", ".join(missed[-_TOLD:]) + earlier
        if record["pending_rows"]:
            facts["Not due yet"] = f"{record['pending_rows']:,} rows"
        facts["Parts read"] = f"{record['parts_read']:,} of {record['parts']:,}"
        if current:
            return Summary(
                f"{newest.start} is unusual for this table",
                facts,
                finding=f"Alarm for {newest.start}: {findings[0].sentence}",
            )
        return Summary(
            f"{'Still learning what is usual,' if newest.learning else 'Nothing unusual'} at {newest.start}",
            facts,
        )

    def _listings(self) -> Sequence[Listing]:
        names = "start", "end", "state", "kind", "sentence"
        return [
            (
                ("From", "To", "State", "Kind", "Finding"),
                [[each[name] for name in names] for each in self._record["incidents"]],
            )
        ]


def monitoring_of(
    updated: Updated,
    timeline: Timeline,
    evidence: dict[tuple[int, int], Evidence],
    history: History,
    warnings: tuple[str, ...],
) -> Monitoring:
    news, old_news = unreported(timeline, history.head)
    incidents = incidents_of(timeline)
    record = {
        "table": ", ".join(str(Location(path)) for path in updated.watch.paths) or None,
        "new_alarms": list(dict.fromkeys(start for start, _ in news)),
        "incidents": [each.to_json(timeline.periods) for each in incidents],
        "pending_rows": timeline.pending,
        "parts": len(updated.parts),
        "parts_read": updated.parts_read,
        "statistics": timeline.judged_statistics,
        "left_out": [{"name": name, "reason": why} for name, why in timeline.left_out.items()],
    }
    details = MonitoringDetails(timeline, incidents, evidence, news, old_news, history)
    # The remarks answer what the caller asked, so they are listed without being raised as warnings.
    return Monitoring(
        list(map(MonitoredPeriod._of, timeline.periods)),
        record,
        details,
        warnings=(*warnings, *timeline.remarks),
    )


def monitoring_details(result: Monitoring) -> MonitoringDetails:
    return result._details
