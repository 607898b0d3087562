"""New findings as messages that any channel takes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from otdist.drift import News

# Discord takes 2,000 characters, the fewest among the usual channels. A block may add a few of its own.
_LONGEST = 1900
_LONGEST_LINE = 300
_MOST_NOTICES = 5


class Notice(NamedTuple):
    subject: str
    body: str
    news: Sequence[News]
    """What it tells, or counts."""


def notices(news: Sequence[News], table: str, report: str) -> list[Notice]:
    """Every period's first finding comes before any second one, and the newest period first."""
    ranks: dict[str, list[News]] = {}
    for each in news:
        ranks.setdefault(each[0], []).append(each)
    left = sorted(
        sorted(news, key=lambda each: each[0], reverse=True), key=lambda each: ranks[each[0]].index(each)
    )
    subject = _inert(f"otdist: {len(ranks)} new alarm{'s' * (len(ranks) > 1)} in {table}")
    found: list[Notice] = []
    while left:
        is_last = len(found) + 1 == _MOST_NOTICES
        ending = [_inert(f"Report: {report}")]
        room = _LONGEST - len(subject) - len(ending[0]) - len("And 1,000,000 more findings.\n")
        lines: list[str] = []
        for start, finding in left:
            if (room := room - 1 - len(line := _inert(f"{start}: {finding.sentence}"))) < 0:
                break
            lines.append(line)
        told, left = (left, []) if is_last else (left[: len(lines)], left[len(lines) :])
        more = [f"And {len(told) - len(lines):,} more findings."] * (len(told) > len(lines))
        found.append(Notice(subject, "\n".join([*lines, *more, *ending]), told))
    return found


def _inert(text: str) -> str:
    """A table's values must not become a chat's mentions or links."""
    text = re.sub(r"([<@\[])", "\\1\u200b", text)
    return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 101]}…{text[-100:]}"
