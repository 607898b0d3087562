"""Which pieces make up each period, once some parts of the table have gone and others have come.

A piece outlives its part, unless other parts have taken the place of its rows: then it would count twice.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from ...tables.sketch.table import TableSketch
from .overlap import (
    NEARLY_ALL,
    are_mostly_within,
    follow_each_other,
    has_lost_a_level,
    has_moved,
    has_shed_copies,
    is_cut,
    share_known,
    share_within,
)
from .pieces import FEW, Piece, Sketches, State, by_period, rows_of

_NEIGHBOURS = 7


class Changes(NamedTuple):
    """Of the table's parts, since the last run."""

    gone: set[str]
    rewritten: set[str]
    """Those that are gone for a part with their name and their periods."""
    is_window: bool
    """Whether the table shows only some periods by design, as a frame does."""
    longest_gap: int
    """A table that still has a period has the next too, unless that comes more periods later than this."""


class _Held(NamedTuple):
    """A run of periods that the table still has. Retention has not reached those that follow it."""

    period: int
    rows: int
    """With `period`, of the last of them."""
    most_rows: int


def reconciled(pieces: Sequence[Piece], changes: Changes, sketches: Sketches) -> list[Piece]:
    """The pieces that count from now on, none of which is staged.

    Where the table still has the period before, it is trusted for this one too. At its old end, what has gone is kept.
    """
    kept: list[Piece] = []
    held: _Held | None = None
    redated = _redated(pieces, changes.gone, sketches)
    periods = by_period(each for each in pieces if each.number not in redated)
    purged = [] if changes.is_window else _purged(periods, changes.gone)
    is_gutted = _have_lost_most([periods[each] for each in purged], changes.gone, sketches)
    for period, own in periods.items():
        new = [each._replace(state="live") for each in own if each.state == "staged"]
        gone = [each for each in own if each.state == "live" and each.part in changes.gone]
        stayed = [each for each in own if each.state == "live" and each.part not in changes.gone]
        past = [each for each in own if each.state in ("retired", "lost")]
        before, now = rows_of([*gone, *stayed, *past]), rows_of([*stayed, *new])
        earlier = held if held and period - held.period <= changes.longest_gap else _Held(period, 0, 0)
        is_inside = earlier.most_rows >= FEW * before > 0
        is_purged = period in purged and not past
        state: State = "retired"
        if is_purged and is_gutted:
            # One alarm tells of it, and in a period that retention will not soon drop.
            new, state = [], "lost" if period == purged[-1] else "retired"
        elif gone and is_inside and not past:
            is_replaced = new or rows_of(stayed) >= FEW * before or before < FEW * earlier.rows
            gone = [] if is_replaced else gone
            state = "retired" if changes.is_window else "lost"
        elif is_purged and not kept and _share_cut_off(new, gone) <= FEW:
            gone = []
        elif gone and stayed and not new:
            gone = _without_copies(gone, stayed, sketches)
        elif new and (gone or past):
            new, old = _at_the_old_end(new, [*gone, *past], changes, sketches)
            gone, past = ([each for each in some if each in old] for some in (gone, past))
        kept += [*stayed, *new, *past, *(each._replace(state=state) for each in gone)]
        is_whole = now >= NEARLY_ALL * before or 2 * rows_of([*stayed, *new]) >= before
        if any(each.state == "live" for each in own) and (is_inside or is_whole or is_purged):
            held = _Held(period, before, max(before, earlier.most_rows))
        elif before:
            held = None
    return kept


def _totals(sketches: Sketches, *groups: Sequence[Piece]) -> list[TableSketch]:
    return [reduce(add, sketches(each)) for each in groups]


def _share_cut_off(new: Sequence[Piece], old: Sequence[Piece]) -> float:
    """Of the old rows' span of time, the share that lies before the new rows."""
    times = [time for each in old for time in each.times] or [0]
    span = max(times) - min(times)
    return span and (min(each.times[0] for each in new) - min(times)) / span


def _purged(periods: Mapping[int, Sequence[Piece]], gone: set[str]) -> list[int]:
    """The periods that have lost some rows, if they are most, and include a late one, which retention would spare."""
    live = [period for period, own in periods.items() if any(each.state == "live" for each in own)]
    thinned = [
        period
        for period in live
        if 0
        < rows_of(each for each in periods[period] if each.state == "staged")
        < rows_of(each for each in periods[period] if each.state == "live" and each.part in gone)
    ]
    return thinned if 2 * len(thinned) > max(2, len(live)) and thinned[-1] >= live[-2] else []


def _have_lost_most(periods: Sequence[Sequence[Piece]], gone: set[str], sketches: Sketches) -> bool:
    """Of their rows, and not merely copies of them."""
    new = [[each for each in own if each.state == "staged"] for own in periods]
    left = [[each for each in own if each.state == "live" and each.part in gone] for own in periods]
    stayed = rows_of(
        each for own in periods for each in own if each.state == "live" and each.part not in gone
    )
    if 2 * sum(map(rows_of, new)) + stayed >= sum(map(rows_of, left)):
        return False
    return not any(
        has_shed_copies(*_totals(sketches, *pair)) for pair in zip(new[-2:], left[-2:], strict=True)
    )


def _at_the_old_end(
    new: list[Piece], old: list[Piece], changes: Changes, sketches: Sketches
) -> tuple[list[Piece], list[Piece]]:
    """The new and the old pieces of one period that count. Their rows' digests tell how they are related."""
    latest = max(each.times[1] if each.times else math.inf for each in old)
    later = [each for each in new if each.times and each.times[0] > latest]
    if not (overlapping := [each for each in new if each not in later]):
        return new, old
    now, before = _totals(sketches, overlapping, old)
    if is_cut(now, before):
        return later, old
    states = {each.state for each in old}
    cut_off, lost = _share_cut_off(overlapping, old), 1 - now.rows / before.rows
    is_remnant = lost > 0.5 or "retired" in states or cut_off > FEW
    # A window may creep, and rows that are lost at random leave the start nearly where it was.
    may_be_retention = is_remnant or 0 < lost < 4 * cut_off or has_lost_a_level(now, before)
    others = [each for each in old if each.part not in changes.rewritten]
    is_rewritten = not (others or may_be_retention)
    is_restored = "lost" in states and not is_remnant
    if is_rewritten or is_restored or (states == {"live"} and has_shed_copies(now, before)):
        return new, []
    if lost > 0 and share_within(now, before) >= NEARLY_ALL:
        # What is left of a period, or a part of it that has been restored.
        return later, old
    pairs = zip(old, sketches(old), strict=True)
    left = [piece for piece, sketch in pairs if share_within(sketch, now) < NEARLY_ALL]
    has_shrunk = lost > 1 - NEARLY_ALL or share_known(now, before) >= NEARLY_ALL
    if left and is_remnant and has_shrunk and are_mostly_within(now, *_totals(sketches, left)):
        # The same, with some edited, late or doubled rows. To count those would count the others twice.
        return later, old
    is_corrected = others == left == old and lost <= 0.5 and not follow_each_other(before, now)
    return new, [] if is_corrected else [each for each in left if each in others]


def _redated(pieces: Sequence[Piece], gone: set[str], sketches: Sketches) -> set[int]:
    """The numbers of the pieces whose rows have not gone, but have had their times corrected."""
    emptied, grown, others = list[Piece](), list[Piece](), list[Piece]()
    for own in by_period(pieces).values():
        new = [each for each in own if each.state == "staged"]
        old = [each for each in own if each.state == "live"]
        left = [each for each in old if each.part in gone]
        if rows_of(new) > rows_of(left):
            grown += new
        elif left and not new:
            emptied += left
        else:
            others += old
    # Retention drops what came first, and a timetable's new rows may be just like those.
    first = min(others, default=None)
    emptied = [
        each for each in emptied if first and (each.number > first.number or each.period > first.period)
    ]
    if not (emptied and grown):
        return set()

    arrived = sketches(grown)
    places = [reduce(add, arrived), *arrived[-_NEIGHBOURS:]]
    usual = sketches(others[-_NEIGHBOURS:])
    return {
        piece.number
        for piece, own in zip(emptied, sketches(emptied), strict=True)
        if any(has_moved(own, place, usual) for place in places)
    }


def _without_copies(gone: list[Piece], stayed: list[Piece], sketches: Sketches) -> list[Piece]:
    """A file that was loaded twice, and has been deleted, is no history to keep."""

    def is_copy(piece: Piece) -> bool:
        twins = [each for each in stayed if each.rows == piece.rows]
        return any(share_within(*sketches([piece, twin])) == 1 for twin in twins)

    return [each for each in gone if not is_copy(each)]
