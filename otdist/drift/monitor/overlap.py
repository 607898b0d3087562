"""What two sketches of one table tell of the rows that they share."""

from collections.abc import Sequence

import numpy as np

from ...tables.sketch.columns import TIMES, ColumnSketch
from ...tables.sketch.digests import LeastDigests
from ...tables.sketch.numbers import NumberSketch
from ...tables.sketch.table import SKIPPED, Key, TableSketch
from .pieces import FEW

NEARLY_ALL = 0.95
_FEWEST_LOOKED_UP = 10
_FEWEST_KEYS = 3
_FEWEST_OF_A_LEVEL = 5


def share_within(inner: TableSketch, outer: TableSketch) -> float:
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


def share_known(inner: TableSketch, outer: TableSketch) -> float:
    """Of the distinct rows that can be looked up, however often each occurs."""
    there = inner.digests.shared_with(outer.digests)[1] if inner.digests and outer.digests else ()
    return np.count_nonzero(there) / max(1, len(there))


def are_mostly_within(inner: TableSketch, outer: TableSketch) -> bool:
    """Whether most of these rows are among the others, however often. An edited row is known by its key or its time."""
    samples = [(inner.digests, outer.digests)] + [
        (own.digests, other.digests)
        for key, own in inner.columns.items()
        if (other := outer.columns.get(key))
        and other.digests
        and other.digests.distinct >= NEARLY_ALL * outer.rows
    ]
    found = (here.shared_with(there)[1] for here, there in samples if here and there)
    return any(len(each) >= _FEWEST_KEYS and np.mean(each > 0) > 0.5 for each in found)


def has_shed_copies(now: TableSketch, before: TableSketch) -> bool:
    """Whether every row is still there, but mostly only once; or all of them so many times less often.

    Copies may differ in a time, such as that of their load.
    """

    def has_shed(was: np.ndarray, is_now: np.ndarray) -> bool:
        if not (is_now.all() and was.sum() > is_now.sum()):
            return False
        are_single = len(was) >= _FEWEST_LOOKED_UP and np.mean(is_now == 1) > 0.5
        return bool(are_single or np.all(was == is_now * (was[0] // is_now[0])))

    samples = (before.digests, now.digests), (before.timeless, now.timeless)
    return now.rows < before.rows and any(
        has_shed(*old.shared_with(new)) for old, new in samples if old and new
    )


def has_lost_a_level(now: TableSketch, before: TableSketch) -> bool:
    """Whether all the rows of a common level are gone, as when retention is shorter for one kind of row."""
    return now.rows < before.rows and any(
        rows >= _FEWEST_OF_A_LEVEL and level not in left
        for key, own in before.columns.items()
        if key in now.columns and (left := now.columns[key].levels)
        for level, rows in (own.levels or {}).items()
    )


def has_moved(own: TableSketch, place: TableSketch, usual: Sequence[TableSketch]) -> bool:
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
        return all(each.sum() >= NEARLY_ALL * len(each) for each in looked_up) and any(map(is_telling, keys))

    varying = [
        key
        for key, each in own.columns.items()
        if key.content != TIMES and each.digests and len(each.digests.digests) > 1
    ]
    return are_there([None]) or are_there(varying)


def is_cut(now: TableSketch, before: TableSketch) -> bool:
    """Whether the rows are all of the earlier ones from some time on, whatever has been edited in them."""
    for old, new in _times(before, now) if now.rows < before.rows else ():
        fewest, most = (old.counts[edge >= new.minimum].sum() for edge in old.edges)
        if old.minimum < new.minimum and old.maximum == new.maximum and fewest <= new.finite <= most:
            return True
    return False


def follow_each_other(before: TableSketch, now: TableSketch) -> bool:
    """Whether the new rows are later in every column of times that varies, as a day's later batch is.

    The same rows again, with the time of their export, are no such batch.
    """
    if before.timeless and now.timeless:
        was, is_now = before.timeless.shared_with(now.timeless)
        if len(was) and np.all(was <= is_now):
            return False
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
