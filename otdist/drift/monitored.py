"""The result of `monitor`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from ..files.location import Location
from ..jobs.result import JobResult, Listing, Summary
from .archive import Archive
from .example_rows import ExampleRows, as_one_table
from .findings import Finding
from .timeline import Period, Timeline
from .watching import History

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
    """The strongest first."""
    learning: bool = field(repr=False)
    """Whether there was too little history to judge it. Such a period never alarms."""
    strength: float = field(repr=False)
    """How near its strongest statistic comes to its limit, which is 1."""
    distance: float | None = field(repr=False)
    """From like periods, such as the same weekday."""
    band: tuple[float, float] | None = field(repr=False)
    """Where that distance usually lies."""

    @classmethod
    def _of(cls, period: Period) -> "MonitoredPeriod":
        own = period.verdict
        return cls(
            period.start,
            period.rows,
            own.alarm,
            own.findings,
            own.is_learning,
            own.strength,
            own.distance,
            own.band,
        )

    def _as_json(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "rows": self.rows,
            "distance": self.distance,
            "band": self.band and list(self.band),
            "strength": self.strength,
            "learning": self.learning,
            "alarm": self.alarm,
            "findings": [each.to_json() for each in self.findings[:_RECORDED_FINDINGS]],
        }


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring(JobResult):
    """A table's periods, and which of them are unusual for it."""

    job: ClassVar[str] = "monitor"
    periods: list[MonitoredPeriod]
    """From the oldest to the newest, including those without rows."""
    _record: dict[str, Any]
    _timeline: Timeline
    _examples: list[ExampleRows]
    _retired: list[Location]

    def __repr__(self) -> str:
        alarms = sum(each.alarm for each in self.periods)
        newest = self.periods[-1].start
        return f"Monitoring(alarm={self.alarm}, {alarms:,} of {len(self.periods):,} periods alarm, up to {newest})"

    @property
    def alarm(self) -> bool:
        """Whether the newest period is unusual, for which the command exits with 3."""
        return self.periods[-1].alarm

    @property
    def examples(self) -> pa.Table:
        """What the command writes as rows.parquet: the rows behind the latest alarms, with their `id` columns."""
        return as_one_table(self._examples, _LABELS)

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
        newest = periods[-1]
        judged = sum(not each.learning for each in periods)
        facts = {f"Finding {at}": each.sentence for at, each in enumerate(newest.findings[:_TOLD], 1)}
        facts["Periods"] = f"{len(periods):,}, from {periods[0].start} to {newest.start}"
        facts["Alarms"] = f"{sum(each.alarm for each in periods):,} in {judged:,} judged periods"
        if missed := [start for start in record["new_alarms"] if start != newest.start]:
            earlier = " and earlier ones" * (len(missed) > _TOLD)
            facts["Also new since the last run"] = ", ".join(missed[-_TOLD:]) + earlier
        if record["pending_rows"]:
            facts["Not due yet"] = f"{record['pending_rows']:,} rows"
        facts["Parts read"] = f"{record['parts_read']:,} of {record['parts']:,}"
        if newest.learning:
            return Summary(f"Still learning what is usual, at {newest.start}", facts)
        if not newest.alarm:
            return Summary(f"Nothing unusual at {newest.start}", facts)
        finding = f"Alarm for {newest.start}: {newest.findings[0].sentence}"
        return Summary(f"{newest.start} is unusual for this table", facts, finding=finding)

    def _listings(self) -> Sequence[Listing]:
        alarms = [each for each in reversed(self.periods) if each.alarm]
        rows = [(each.start, each.findings[0].kind, each.findings[0].sentence) for each in alarms]
        return [(("Alarm", "Kind", "First finding"), rows)]


def monitoring_of(
    history: History,
    timeline: Timeline,
    examples: list[ExampleRows],
    archive: Archive,
    warnings: tuple[str, ...],
) -> Monitoring:
    periods = list(map(MonitoredPeriod._of, timeline.periods))
    # The alarms that earlier commands raised. To the first command, only the newest period's is news.
    reported = archive.head().get("reported")
    candidates = (
        periods[-1:] if reported is None else [each for each in periods if each.start not in reported]
    )
    record = {
        "table": ", ".join(str(Location(path)) for path in history.watch.paths) or None,
        "new_alarms": [each.start for each in candidates if each.alarm],
        "pending_rows": timeline.pending,
        "parts": sum(each.part is not None for each in history.summaries),
        "parts_read": history.parts_read,
        "statistics": len(timeline.statistics.statistics),
        "left_out": [{"name": name, "reason": why} for name, why in history.gauges.left_out.items()],
    }
    retired = [archive.location(each.file) for each in history.summaries if not each.part]
    return Monitoring(periods, record, timeline, examples, retired, warnings=warnings)


def monitoring_details(result: Monitoring) -> tuple[Timeline, list[ExampleRows], list[Location]]:
    """For the command: what its report draws, and the summaries of parts that the table no longer has."""
    return result._timeline, result._examples, result._retired
