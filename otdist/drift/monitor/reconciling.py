"""Which pieces make up each period, once some parts of the table have gone and others have come.

A piece outlives its part, unless other parts have taken the place of its rows: then it would count twice.
"""

import math
from collections.abc import Callable, Mapping, Sequence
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
from .pieces import FEW, Piece, State, by_period, rows_of

_NEIGHBOURS = 7

_Sketches = Callable[[Sequence[Piece]], list[TableSketch]]


class Changes(NamedTuple):
    """Of the table's parts, since the last run."""

    gone: set[str]
    rewritten: set[str]
    """Those that are gone for a part with their name and their periods."""
    is_window: bool
    """Whether the table shows only some periods by design, as a frame does."""
    longest_gap: int
    """A table that still has a period has the next too, unless that comes more periods later than this."""


class _Period(NamedTuple):
    """One period's pieces, by what has befallen their parts."""

    new: list[Piece]
    gone: list[Piece]
    stayed: list[Piece]
    past: list[Piece]
    """Those that had gone before."""

    @classmethod
    def of(cls, own: Sequence[Piece], gone: set[str]) -> "_Period":
        return cls(
            [each._replace(state="live") for each in own if each.state == "staged"],
            [each for each in own if each.state == "live" and each.part in gone],
            [each for each in own if each.state == "live" and each.part not in gone],
            [each for each in own if each.state in ("retired", "lost")],
        )


class _Held(NamedTuple):
    """A run of periods that the table still has. Retention has not reached those that follow it."""

    period: int
    rows: int
    """With `period`, of the last of them."""
    most_rows: int


def reconciled(pieces: Sequence[Piece], changes: Changes, sketches: _Sketches) -> list[Piece]:
    """The pieces that count from now on, none of which is staged.

    Where the table still has the period before, it is trusted for this one too. At its old end, what has gone is kept.
    """
    kept: list[Piece] = []
    held: _Held | None = None
    redated = _redated(pieces, changes.gone, sketches)
    dated = by_period(each for each in pieces if each.number not in redated)
    periods = {period: _Period.of(own, changes.gone) for period, own in dated.items()}
    purged = {} if changes.is_window else _purged(periods)
    lost_in = max(purged) if _have_lost_most(list(purged.values()), sketches) else None
    for period, own in periods.items():
        new, gone, stayed, past = own
        before, now = rows_of([*gone, *stayed, *past]), rows_of([*stayed, *new])
        earlier = held if held and period - held.period <= changes.longest_gap else _Held(period, 0, 0)
        is_inside = earlier.most_rows >= FEW * before > 0
        is_purged = period in purged and not past
        state: State = "retired"
        if is_purged and lost_in is not None:
            # One alarm tells of it, and in a period that retention will not soon drop.
            new, state = [], "lost" if period == lost_in else "retired"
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
        if (own.gone or stayed) and (is_inside or is_whole or is_purged):
            held = _Held(period, before, max(before, earlier.most_rows))
        elif before:
            held = None
    return kept


def _share_cut_off(new: Sequence[Piece], old: Sequence[Piece]) -> float:
    """Of the old rows' span of time, the share that lies before the new rows."""
    times = [time for each in old for time in each.times] or [0]
    span = max(times) - min(times)
    return span and (min(each.times[0] for each in new) - min(times)) / span


def _purged(periods: Mapping[int, _Period]) -> dict[int, _Period]:
    """The periods that have lost some rows, if they are most, and include a late one, which retention would spare."""
    live = [period for period, own in periods.items() if own.gone or own.stayed]
    thinned = {period: own for period, own in periods.items() if 0 < rows_of(own.new) < rows_of(own.gone)}
    return thinned if 2 * len(thinned) > max(2, len(live)) and max(thinned) >= live[-2] else {}


def _have_lost_most(periods: Sequence[_Period], sketches: _Sketches) -> bool:
    """Of their rows, and not merely copies of them."""
    now = sum(rows_of([*own.stayed, *own.new]) for own in periods)
    before = sum(rows_of([*own.stayed, *own.gone]) for own in periods)
    return 2 * now < before and not any(
        has_shed_copies(reduce(add, sketches(own.new)), reduce(add, sketches(own.gone)))
        for own in periods[-2:]
    )


def _at_the_old_end(
    new: list[Piece], old: list[Piece], changes: Changes, sketches: _Sketches
) -> tuple[list[Piece], list[Piece]]:
    """The new and the old pieces of one period that count. Their rows' digests tell how they are related."""
    latest = max(each.times[1] if each.times else math.inf for each in old)
    later = [each for each in new if each.times and each.times[0] > latest]
    if not (overlapping := [each for each in new if each not in later]):
        return new, old
    of_old = sketches(old)
    now, before = reduce(add, sketches(overlapping)), reduce(add, of_old)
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
    unmatched = [at for at, sketch in enumerate(of_old) if share_within(sketch, now) < NEARLY_ALL]
    left = [old[at] for at in unmatched]
    has_shrunk = lost > 1 - NEARLY_ALL or share_known(now, before) >= NEARLY_ALL
    if (
        left
        and is_remnant
        and has_shrunk
        and are_mostly_within(now, reduce(add, (of_old[at] for at in unmatched)))
    ):
        # The same, with some edited, late or doubled rows. To count those would count the others twice.
        return later, old
    is_corrected = others == left == old and lost <= 0.5 and not follow_each_other(before, now)
    return new, [] if is_corrected else [each for each in left if each in others]


def _redated(pieces: Sequence[Piece], gone: set[str], sketches: _Sketches) -> set[int]:
    """The numbers of the pieces whose rows have not gone, but have had their times corrected."""
    emptied, grown, others = list[Piece](), list[Piece](), list[Piece]()
    for own in by_period(pieces).values():
        new, left, stayed, _ = _Period.of(own, gone)
        if rows_of(new) > rows_of(left):
            grown += new
        elif left and not new:
            emptied += left
        else:
            others += sorted([*left, *stayed])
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


def _without_copies(gone: list[Piece], stayed: list[Piece], sketches: _Sketches) -> list[Piece]:
    """A file that was loaded twice, and has been deleted, is no history to keep."""

    def is_copy(piece: Piece) -> bool:
        twins = [each for each in stayed if each.rows == piece.rows]
        return any(share_within(*sketches([piece, twin])) == 1 for twin in twins)

    return [each for each in gone if not is_copy(each)]
