"""Which sketches make up each period, once some parts of the table have gone and others have come.

A *piece* is the sketch of one part's rows in one period. A piece outlives its part, unless other parts have taken the
place of its rows: then it would count twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Literal, NamedTuple

import numpy as np

from ...tables.sketch.columns import TIMES, ColumnSketch
from ...tables.sketch.digests import LeastDigests
from ...tables.sketch.numbers import NumberSketch
from ...tables.sketch.table import SKIPPED, Key, TableSketch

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
    periods = by_period(each for each in pieces if each.number not in redated)
    is_purged = not changes.is_window and _is_purged(periods, changes.gone)
    for period, own in periods.items():
        new = [each._replace(state="live") for each in own if each.state == "staged"]
        gone = [each for each in own if each.state == "live" and each.part in changes.gone]
        stayed = [each for each in own if each.state == "live" and each.part not in changes.gone]
        past = [each for each in own if each.state in ("retired", "lost")]
        before = rows_of([*gone, *stayed, *past])
        earlier = held if held and period - held.period <= _LONGEST_GAP else _Held(period, 0, 0)
        is_inside = earlier.most_rows >= FEW * before > 0
        state: State = "retired"
        if gone and is_inside and not past:
            is_replaced = new or rows_of(stayed) >= FEW * before or before < FEW * earlier.rows
            gone = [] if is_replaced else gone
            state = "retired" if changes.is_window else "lost"
        elif gone and new and not past and _has_shed_copies(new, gone, sketches):
            gone = []
        elif gone and stayed and not new:
            gone = _without_copies(gone, stayed, sketches)
        elif new and _is_cut(new, [*gone, *past], sketches):
            new = []
        elif is_purged and new and gone and not past:
            is_lost = 2 * rows_of([*stayed, *new]) < before
            new, gone, state = ([], gone, "lost") if is_lost else (new, [], state)
        elif new and (gone or past):
            others = [each for each in (*gone, *past) if each.part not in changes.rewritten]
            new, others = _without_overlap(new, others, len(others) == len(gone) + len(past), sketches)
            gone, past = ([each for each in some if each in others] for some in (gone, past))
        kept += [*stayed, *new, *past, *(each._replace(state=state) for each in gone)]
        was_live = any(each.state == "live" for each in own)
        if was_live and (is_inside or 2 * rows_of([*stayed, *new]) >= before):
            held = _Held(period, before, max(before, earlier.most_rows))
        elif before:
            held = None
    return kept


def _is_purged(periods: Mapping[int, Sequence[Piece]], gone: set[str]) -> bool:
    """Whether rows have been deleted from most periods, and from one of the latest, which retention would spare."""
    are_thinned = [
        0
        < rows_of(each for each in own if each.state == "staged")
        < rows_of(each for each in own if each.state == "live" and each.part in gone)
        for own in periods.values()
        if any(each.state == "live" for each in own)
    ]
    return 2 * sum(are_thinned) > max(2, len(are_thinned)) and any(are_thinned[-2:])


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

    arrived = sketches(grown)
    places = [reduce(add, arrived), *arrived[-_LONGEST_GAP:]]
    usual = sketches(others[-_LONGEST_GAP:])
    return {
        piece.number
        for piece, own in zip(emptied, sketches(emptied), strict=True)
        if any(_has_moved(own, place, usual) for place in places)
    }


def _has_moved(own: TableSketch, place: TableSketch, usual: Sequence[TableSketch]) -> bool:
    """Whether `place` has these rows but for their times, as the `usual` periods do not.

    A column such as the day's number is corrected with the times. So the rows are also sought column by column, in
    those that vary among them.
    """

    def sample(sketch: TableSketch, key: Key | None) -> LeastDigests | None:
        return sketch.timeless if key is None else sketch.columns.get(key, ColumnSketch()).digests

    def found(key: Key | None, other: TableSketch) -> np.ndarray:
        here, there = sample(own, key), sample(other, key)
        return here.shared_with(there)[1] > 0 if here and there else np.zeros(0, bool)

    def is_telling(key: Key | None) -> bool:
        elsewhere = np.concatenate([np.zeros(0, bool), *(found(key, each) for each in usual)])
        return min(len(found(key, place)), len(elsewhere)) >= _FEWEST_LOOKED_UP and elsewhere.mean() < FEW

    def are_there(keys: Sequence[Key | None]) -> bool:
        looked_up = (found(key, place) for key in keys)
        return all(each.sum() >= _NEARLY_ALL * len(each) for each in looked_up) and any(map(is_telling, keys))

    varying = [
        key
        for key, each in own.columns.items()
        if key.content != TIMES and each.digests and len(each.digests.digests) > 1
    ]
    return are_there([None]) or are_there(varying)


def _without_copies(gone: list[Piece], stayed: list[Piece], sketches: _Sketches) -> list[Piece]:
    """A file that was loaded twice, and has been deleted, is no history to keep."""

    def is_copy(piece: Piece) -> bool:
        twins = [each for each in stayed if each.rows == piece.rows]
        return any(_share_within(*sketches([piece, twin])) == 1 for twin in twins)

    return [each for each in gone if not is_copy(each)]


def _has_shed_copies(new: Sequence[Piece], gone: Sequence[Piece], sketches: _Sketches) -> bool:
    """Whether every row is still there, but only once; or all of them so many times less often."""
    if rows_of(new) >= rows_of(gone):
        return False
    before, now = (reduce(add, sketches(each)).digests for each in (gone, new))
    if not (before and now):
        return False
    was, is_now = before.shared_with(now)
    return bool(len(was) and is_now.all() and (is_now.max() == 1 or np.ptp(was / is_now) == 0))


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
