"""Which sketches make up each period, once some parts of the table have gone and others have come.

A *piece* is the sketch of one part's rows in one period. A piece outlives its part, unless other parts have taken the
place of its rows: then it would count twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from ...tables.sketch.columns import TIMES
from ...tables.sketch.digests import LeastDigests
from ...tables.sketch.numbers import NumberSketch
from ...tables.sketch.table import SKIPPED, TableSketch

FEW = 0.1
"""A share of a period's rows that is no more than some late or misdated rows."""
_LONGEST_GAP = 7
_NEARLY_ALL = 0.95
_FEWEST_LOOKED_UP = 10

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


_Sketches = Callable[[Sequence[Piece]], list[TableSketch]]


def rows_of(pieces: Iterable[Piece]) -> int:
    return sum(each.rows for each in pieces)


def by_period(pieces: Iterable[Piece]) -> dict[int, list[Piece]]:
    found = defaultdict(list)
    for each in sorted(pieces):
        found[each.period].append(each)
    return dict(sorted(found.items()))


class Changes(NamedTuple):
    """Of the table's parts, since the last run."""

    gone: set[str]
    rewritten: set[str]
    """Those that are gone for a part with their name and their periods."""
    is_window: bool
    """Whether the table shows only some periods by design, as a frame does."""


def reconciled(pieces: Sequence[Piece], changes: Changes, sketches: _Sketches) -> list[Piece]:
    """The pieces that count from now on, none of which is staged.

    Where the table still has the period before, it is trusted for this one too. At its old end, what has gone is kept.
    """
    kept: list[Piece] = []
    held = None
    redated = _redated(pieces, changes.gone, sketches)
    for period, own in by_period(each for each in pieces if each.number not in redated).items():
        new = [each._replace(state="live") for each in own if each.state == "staged"]
        gone = [each for each in own if each.state == "live" and each.part in changes.gone]
        stayed = [each for each in own if each.state == "live" and each.part not in changes.gone]
        past = [each for each in own if each.state in ("retired", "lost")]
        before = rows_of([*gone, *stayed, *past])
        is_inside = held is not None and period - held[0] <= _LONGEST_GAP and held[1] >= FEW * before
        state: State = "retired"
        if gone and is_inside and not past:
            is_replaced = new or rows_of(stayed) >= FEW * before or before < FEW * held[1]  # type: ignore[index]
            gone = [] if is_replaced else gone
            state = "retired" if changes.is_window else "lost"
        elif gone and stayed and not new:
            gone = _without_copies(gone, stayed, sketches)
        elif new and _is_cut(new, [*gone, *past], sketches):
            new = []
        elif new and (gone or past):
            others = [each for each in (*gone, *past) if each.part not in changes.rewritten]
            new, others = _without_overlap(new, others, len(others) == len(gone) + len(past), sketches)
            gone, past = ([each for each in some if each in others] for some in (gone, past))
        kept += [*stayed, *new, *past, *(each._replace(state=state) for each in gone)]
        was_live = any(each.state == "live" for each in own)
        if (was_live and 2 * rows_of([*stayed, *new]) >= before) or (gone and is_inside):
            held = period, before
        elif before:
            held = None
    return kept


def _redated(pieces: Sequence[Piece], gone: set[str], sketches: _Sketches) -> set[int]:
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

    def timeless(some: Sequence[Piece]) -> LeastDigests | None:
        known = [each.timeless for each in sketches(some) if each.timeless]
        return reduce(add, known) if known else None

    def share(own: LeastDigests | None, other: LeastDigests | None) -> float:
        there = own.shared_with(other)[1] if own and other else ()
        return np.count_nonzero(there) / len(there) if len(there) >= _FEWEST_LOOKED_UP else np.nan

    arrived, usual = timeless(grown), timeless(others[-_LONGEST_GAP:])
    return {
        piece.number
        for piece, own in zip(emptied, sketches(emptied), strict=True)
        if share(own.timeless, arrived) >= _NEARLY_ALL and share(own.timeless, usual) < FEW
    }


def _without_copies(gone: list[Piece], stayed: list[Piece], sketches: _Sketches) -> list[Piece]:
    """A file that was loaded twice, and has been deleted, is no history to keep."""

    def is_copy(piece: Piece) -> bool:
        twins = [each for each in stayed if each.rows == piece.rows]
        return any(_share_within(*sketches([piece, twin])) == 1 for twin in twins)

    return [each for each in gone if not is_copy(each)]


def _without_overlap(
    new: list[Piece], old: list[Piece], may_replace: bool, sketches: _Sketches
) -> tuple[list[Piece], list[Piece]]:
    """The new and the old pieces of one period that count. Their rows' digests tell how they are related."""
    if not old:
        return new, old
    own = sketches([*new, *old])
    now, before = reduce(add, own[: len(new)]), reduce(add, own[len(new) :])
    if now.rows < before.rows and _share_within(now, before) >= _NEARLY_ALL:
        # What is left of a period, or a part of it that has been restored.
        return [], old
    left = [
        piece
        for piece, sketch in zip(old, own[len(new) :], strict=True)
        if _share_within(sketch, now) < _NEARLY_ALL
    ]
    is_corrected = (
        may_replace and left == old and 2 * now.rows >= before.rows and not _follow_each_other(before, now)
    )
    return new, [] if is_corrected else left


def _share_within(inner: TableSketch, outer: TableSketch) -> float:
    """Of the rows that can be looked up."""
    if inner.is_rough or outer.is_rough or not (inner.digests and outer.digests):
        return 0.0
    samples = [(inner.digests, outer.digests)]
    read = [{key.name for key in each.columns if key.content != SKIPPED} for each in (inner, outer)]
    if read[0] != read[1]:
        # Rows with a column more or less have other digests, so each column must tell.
        shared = [
            (own.digests, outer.columns[key].digests)
            for key, own in inner.columns.items()
            if key in outer.columns
        ]
        samples = [(here, there) for here, there in shared if here and there]
    counts = [here.shared_with(there) for here, there in samples]
    return min(
        (np.minimum(here, there).sum() / here.sum() for here, there in counts if here.any()), default=0.0
    )


def _is_cut(new: Sequence[Piece], old: Sequence[Piece], sketches: _Sketches) -> bool:
    """Whether the new rows are all of the old ones from some time on, whatever has been edited in them."""
    if rows_of(new) >= rows_of(old):
        return False
    for before, now in _times(*(reduce(add, sketches(each)) for each in (old, new))):
        fewest, most = (before.counts[edge >= now.minimum].sum() for edge in before.edges)
        if before.minimum < now.minimum and before.maximum == now.maximum and fewest <= now.finite <= most:
            return True
    return False


def _follow_each_other(before: TableSketch, now: TableSketch) -> bool:
    """Whether the new rows are later in every column of times that varies, as a day's later batch is."""
    varying = [(old, new) for old, new in _times(before, now) if old.minimum != new.maximum]
    return bool(varying) and all(old.maximum < new.minimum for old, new in varying)


def _times(before: TableSketch, now: TableSketch) -> list[tuple[NumberSketch, NumberSketch]]:
    """Of each column of times that both have."""
    pairs = (
        (own.numbers, now.columns[key].numbers)
        for key, own in before.columns.items()
        if key.content == TIMES and key in now.columns
    )
    return [(old, new) for old, new in pairs if old.finite and new.finite]
