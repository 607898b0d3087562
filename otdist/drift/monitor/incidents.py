"""Alarms that tell of one matter, as one incident."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .timeline import Period, Timeline

_LONGEST_PAUSE = 14


class Incident(NamedTuple):
    places: list[int]
    """Of its periods in the timeline."""
    state: str
    """open, ended, settled or accepted."""

    def to_json(self, periods: Sequence[Period]) -> dict[str, Any]:
        first, last = periods[self.places[0]], periods[self.places[-1]]
        finding = last.verdict.findings[0]
        return {
            "start": first.start,
            "end": last.start,
            "alarms": len(self.places),
            "state": self.state,
            "kind": finding.kind,
            "columns": list(finding.columns),
            "sentence": finding.sentence,
        }


def incidents_of(timeline: Timeline) -> list[Incident]:
    """The newest first. An alarm joins the incident whose first finding it shares, unless that is long past."""
    periods = timeline.periods
    found: list[list[int]] = []
    latest: dict[str, list[int]] = {}
    for at, period in enumerate(periods):
        if period.verdict.alarm:
            subject = period.verdict.findings[0].subject
            own = latest.get(subject)
            if not own or at - own[-1] > _LONGEST_PAUSE or periods[own[-1]].verdict.has_settled:
                found.append(own := [])
            own.append(at)
            latest[subject] = own
    current = {at for at, _ in timeline.current}

    def state(last: int) -> str:
        if periods[last].verdict.has_settled:
            return "settled"
        if last in current:
            return "open"
        return (
            "accepted" if any(each.verdict.is_accepted for each in periods[last + 1 : last + 2]) else "ended"
        )

    return [Incident(own, state(own[-1])) for own in sorted(found, key=lambda own: -own[-1])]
