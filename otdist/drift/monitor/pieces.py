"""A *piece* is the sketch of one part's rows in one period."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

FEW = 0.1
"""A share of a period's rows that is no more than some late or misdated rows."""

State = Literal["staged", "live", "retired", "lost"]
"""Read by an unfinished run; in the table; dropped from its old end; or gone from amid periods that it has."""


class Piece(NamedTuple):
    number: int
    period: int
    rows: int
    part: str
    file: str
    state: State
    breaches: dict[str, int]
    """The rows that fail each rule that they were checked against."""
    times: Sequence[int] = ()
    """The earliest and the latest, in microseconds on the wall clock. A migrated piece has none."""


def rows_of(pieces: Iterable[Piece]) -> int:
    return sum(each.rows for each in pieces)


def by_period(pieces: Iterable[Piece]) -> dict[int, list[Piece]]:
    found = defaultdict(list)
    for each in sorted(pieces):
        found[each.period].append(each)
    return dict(sorted(found.items()))


def departed_times(pieces: Iterable[Piece], staying: Collection[str]) -> dict[int, tuple[int, int]]:
    """By period, the earliest and the latest time of the rows that count, but whose part is not `staying`."""
    departed = by_period(
        each
        for each in pieces
        if each.state != "staged" and (each.state != "live" or each.part not in staying)
    )
    return {
        period: (min(each.times[0] for each in own), max(each.times[1] for each in own))
        for period, own in departed.items()
        if all(each.times for each in own)
    }
