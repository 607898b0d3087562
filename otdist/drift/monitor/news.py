"""Which findings a team has yet to be told of."""

from collections.abc import Iterable

from ..findings.finding import Finding
from .history import Head, History
from .timeline import Timeline

News = tuple[str, Finding]
"""A period's start, and one of its findings."""


def unreported(timeline: Timeline, head: Head) -> tuple[list[News], list[News]]:
    """The new findings; and, on a first run, those that are too old to be news."""
    periods = timeline.periods
    found = [
        (at, finding)
        for at, each in enumerate(periods)
        if each.verdict.alarm
        for finding in each.verdict.findings
    ]
    reported, through = set(head.reported or ()), head.reported_through
    new: list[News] = []
    old: list[News] = []
    for at, finding in found:
        is_recent = (at, finding) in timeline.current if through is None else periods[at].number > through
        if _key(news := (periods[at].start, finding)) not in reported:
            (new if is_recent or head.reported is not None else old).append(news)
    return new, old


def mark_reported(history: History, news: Iterable[News]) -> None:
    history.head.reported = sorted({*(history.head.reported or ()), *map(_key, news)})
    history.save()


def _key(news: News) -> str:
    return f"{news[0]} {news[1].subject}"
