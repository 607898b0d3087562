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
from ...tables.sketch.table import SKIPPED, TableSketch

FEW = 0.1
"""A share of a period's rows that is no more than some late or misdated rows."""
_LONGEST_GAP = 7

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


def reconciled(
    pieces: Sequence[Piece], changes: Changes, sketches: Callable[[Sequence[Piece]], list[TableSketch]]
) -> list[Piece]:
    """The pieces that count from now on, none of which is staged.

    Where the table still has the period before, it is trusted for this one too. At its old end, what has gone is kept.
    """
    kept: list[Piece] = []
    held = None
    for period, own in by_period(pieces).items():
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


def _without_overlap(
    new: list[Piece],
    old: list[Piece],
    may_replace: bool,
    sketches: Callable[[Sequence[Piece]], list[TableSketch]],
) -> tuple[list[Piece], list[Piece]]:
    """The new and the old pieces of one period that count. Their rows' digests tell how they are related."""
    if not old:
        return new, old
    own = sketches([*new, *old])
    now, before = reduce(add, own[: len(new)]), reduce(add, own[len(new) :])
    if now.rows < before.rows and _share_within(now, before) >= 0.95:
        # The rest of a period that a sliding window has cut.
        return [], old
    left = [
        piece for piece, sketch in zip(old, own[len(new) :], strict=True) if _share_within(sketch, now) < 0.95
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
    if any(key.content == SKIPPED for key in inner.columns.keys() ^ outer.columns.keys()):
        # Rows that were read with another choice of columns have other digests, so each column must tell.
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


def _follow_each_other(before: TableSketch, now: TableSketch) -> bool:
    """Whether the new rows are later in every column of times that varies, as a day's later batch is."""
    pairs = [
        (own.numbers, now.columns[key].numbers)
        for key, own in before.columns.items()
        if key.content == TIMES and key in now.columns
    ]
    varying = [(old, new) for old, new in pairs if old.finite and new.finite and old.minimum != new.maximum]
    return bool(varying) and all(old.maximum < new.minimum for old, new in varying)
