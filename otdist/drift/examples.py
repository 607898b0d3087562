"""The rows that contribute most to a finding: those with the largest gradient of its statistic in their weight."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..tables.selection.rows import ROW, Selection, as_written, glimpse
from ..tables.values import codes_of, is_missing
from .findings import Clue
from .gauges import scores_of
from .sums import Reader

SEARCHED_ROWS = 2**20


class Examples(NamedTuple):
    rows: pa.Table
    numbers: np.ndarray
    """Of the rows in their table."""


def has_rows(clue: Clue | None) -> bool:
    """What has vanished, or the table as a whole, has no rows to show."""
    if clue is None or clue.statistic.measure == "rows":
        return False
    return clue.sign > 0 or clue.statistic.measure in ("mean", "spread", "correlation", "segment mean")


def find_examples(
    selection: Selection,
    reader: Reader,
    clues: Sequence[Clue],
    count: int,
    names: Sequence[str],
    executor: Executor,
    within: Callable[[pa.RecordBatch], list[np.ndarray]] | None = None,
    most: int = SEARCHED_ROWS,
) -> list[Examples]:
    """Up to `count` for each clue, among about `most` rows. `within` gives the rows that count for each clue."""
    names = [name for name in names if not selection.table.columns[selection.table.names.index(name)].unread]
    source = glimpse(selection, most, [*selection.table.names, ROW])
    step = partial(_best, reader, clues, count, [*names, ROW], within)
    fold = Fold("finding rows", step, partial(_merge, count), resumable=False)
    return [Examples(*as_written(rows, names)) for _, rows in run(Rows(executor, source), fold)[0]]


def _best(
    reader: Reader,
    clues: Sequence[Clue],
    count: int,
    names: list[str],
    within: Callable | None,
    start: int,
    batch: pa.RecordBatch,
) -> list[tuple[np.ndarray, pa.RecordBatch]]:
    masks = within(batch) if within else [None] * len(clues)
    found = []
    for clue, mask in zip(clues, masks, strict=True):
        some = batch if mask is None else batch.filter(mask)
        found.append(
            _top(count, _pulls(reader, some, clue) if len(some) else np.empty(0), some.select(names))
        )
    return found


def _top(count: int, pulls: np.ndarray, rows: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
    known = np.flatnonzero(~np.isnan(pulls))
    order = known[np.argsort(-pulls[known], kind="stable")[:count]]
    return pulls[order], rows.take(order)


def _merge(count: int, first: list[tuple], second: list[tuple]) -> list[tuple]:
    pairs = zip(first, second, strict=True)
    return [_top(count, np.r_[a[0], b[0]], pa.concat_batches([a[1], b[1]])) for a, b in pairs]


@np.errstate(invalid="ignore", over="ignore")
def _pulls(reader: Reader, batch: pa.RecordBatch, clue: Clue) -> np.ndarray:
    """NaN for a row that has no part in it."""
    statistic = clue.statistic
    measure = statistic.measure
    nothing = np.full(len(batch), np.nan)
    if measure == "repeats":
        return _repeated(reader, batch, statistic.detail)
    if statistic.columns[0] not in reader.columns:
        return nothing
    array = batch[reader.columns[statistic.columns[0]].name]
    if "missing" in measure:
        pulls = np.where(is_missing(array), 1.0, np.nan)
    elif "level" in measure:
        pulls = np.where(codes_of(array, clue.levels) < len(clue.levels), 1.0, np.nan)
    else:
        lines = [reader.values(batch, [at]) for at in statistic.gauges]
        values = [each[0].astype(np.float64) for each in lines if each is not None]
        if len(values) < len(lines):
            return nothing
        z = [
            scores_of(reader.gauges.gauges[at], each)
            for at, each in zip(statistic.gauges, values, strict=True)
        ]
        if measure == "correlation":
            pulls = clue.sign * z[0] * z[1]
        elif measure == "spread":
            pulls = clue.sign * z[0] ** 2
        else:
            # A score rises with the value, which also settles ties.
            pulls = (statistic.detail if measure == "outliers" else clue.sign) * values[0]
    if measure.startswith("segment"):
        return np.where((reader.segments(batch) == statistic.detail).any(axis=0), pulls, np.nan)
    return pulls


def _repeated(reader: Reader, batch: pa.RecordBatch, key: str) -> np.ndarray:
    """The copies of one row get one pull, and so stand side by side."""
    digests = reader.digests(batch).get(key, ())
    if len(digests) != len(batch):
        return np.full(len(batch), np.nan)
    _, places, counts = np.unique(digests, return_inverse=True, return_counts=True)
    return np.where(counts[places] > 1, counts[places] + places / len(batch), np.nan)
