"""The rows that contribute most to a finding: those with the largest gradient of its statistic in their weight."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...kernels.cpu.sketching import SHAPES
from ...tables.names import simplified
from ...tables.selection.rows import ROW, Selection, as_written
from ...tables.sketch.columns import WORDS, Spelling, content_of, hours_of, wall_clock
from ...tables.sketch.digests import sampled_form
from ...tables.sketch.table import Sketcher, TableSketch, facets_of
from ...tables.values import codes_of, is_missing, numbers
from ...tables.where import Condition
from .finding import Finding
from .measures import MEASURES, Statistic
from .statistics import QUARTERS

_OF_WORDS = "shape", "length"
_OF_ANYTHING = "missing", "segment missing", "level", "new levels", "commonest", "repeated values"
_MOST_DIGESTS = 50
_GLIMPSED_PULLS = 8192


class Clue(NamedTuple):
    """Which rows a finding is about."""

    statistic: Statistic
    sign: int
    levels: tuple[str, ...]
    means: tuple[float, ...]
    """Of its columns."""
    digests: np.ndarray
    """Of some values that repeat."""
    rule: Condition | None = None


class Examples(NamedTuple):
    rows: pa.Table
    """The last column is `ROW`, which has their numbers in the table."""
    pulls: np.ndarray


def clue_for(finding: Finding, sketch: TableSketch) -> Clue | None:
    """What has vanished, or concerns the table as a whole, has no rows to show."""
    statistic = finding.statistic
    has_vanished = finding.sign < 0 and statistic.measure in ("missing", "level")
    if (
        not finding.sign
        or has_vanished
        or statistic.measure in ("rows", "recurring", "recurring rows", "distribution")
    ):
        return None
    facet = statistic.level if statistic.measure == "spread" else ""
    columns = {key.name: own for key, own in sketch.columns.items() if own.present and key.facet == facet}
    means = tuple(
        columns[name].numbers.mean if name in columns else 0.0 for name in (statistic.column, statistic.other)
    )
    sample = columns[statistic.column].digests if statistic.column in columns else sketch.digests
    repeated = sample.digests[sample.counts > 1][:_MOST_DIGESTS] if sample else np.empty(0, np.int64)
    return Clue(statistic, finding.sign, finding.levels, means, repeated)


def find_examples(
    selection: Selection,
    sketcher: Sketcher,
    clues: Sequence[Clue],
    count: int,
    names: Sequence[str],
    executor: Executor,
    within: Callable[[pa.RecordBatch], list[np.ndarray]] | None = None,
    also: Sequence[str] = (),
) -> list[Examples]:
    """Up to `count` for each clue, with the named columns. `within` picks a clue's rows, by the columns `also`."""
    names = [name for name in names if not selection.table.columns[selection.table.names.index(name)].unread]
    needed = [
        name
        for each in clues
        for name in (_own_names(sketcher, each.statistic) if each.statistic.column else sketcher.names)
    ]
    step = partial(_best, sketcher, clues, count, [*names, ROW], within)
    fold = Fold("finding rows", step, partial(_merge, count), resumable=False)
    (found,) = run(Rows(executor, selection.columns([*names, *needed, *also, ROW])), fold)
    return [
        Examples(as_written(rows, names)[0].append_column(ROW, rows[ROW]), pulls) for pulls, rows in found
    ]


def _own_names(sketcher: Sketcher, statistic: Statistic) -> list[str]:
    """Those of the statistic's columns that the table has, as it spells them."""
    own = {simplified(name): name for name in sketcher.names}
    names = (
        name if name in sketcher.columns else own.get(simplified(name))
        for name in (statistic.column, statistic.other)
        if name
    )
    return [name for name in names if name in sketcher.names]


def _best(
    sketcher: Sketcher,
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
        some = batch if mask is None or mask.all() else batch.filter(mask)
        found.append(
            _top(count, _pulls(sketcher, some, clue) if len(some) else np.empty(0), some.select(names))
        )
    return found


def _top(count: int, pulls: np.ndarray, rows: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
    # At least `count` rows reach the `count`-th largest of some of them, so only those need sorting.
    some = np.sort(np.fmax(pulls[:: 1 + len(pulls) // _GLIMPSED_PULLS], -np.inf))
    least = some[-count] if len(some) >= count else -np.inf
    known = np.r_[np.flatnonzero(pulls > least), np.flatnonzero(pulls == least)[:count]]
    order = known[np.argsort(-pulls[known], kind="stable")[:count]]
    return pulls[order], rows.take(order)


def _merge(count: int, first: list[tuple], second: list[tuple]) -> list[tuple]:
    pairs = zip(first, second, strict=True)
    return [_top(count, np.r_[a[0], b[0]], pa.concat_batches([a[1], b[1]])) for a, b in pairs]


@np.errstate(invalid="ignore", over="ignore")
def _pulls(sketcher: Sketcher, batch: pa.RecordBatch, clue: Clue) -> np.ndarray:
    """NaN for a row that has no part in it."""
    statistic = clue.statistic
    measure = statistic.measure
    names = _own_names(sketcher, statistic)
    if measure == "rule" and clue.rule:
        return np.where(clue.rule.fails(batch), 1.0, np.nan)
    if measure == "repeated rows":
        return _among(sketcher.row_digests(batch), clue.digests)
    if len(names) < 1 + bool(statistic.other):
        return np.full(len(batch), np.nan)
    column, array = sketcher.columns[names[0]], batch[names[0]]
    if measure not in _OF_ANYTHING and (content_of(column) == WORDS) != (measure in _OF_WORDS):
        return np.full(len(batch), np.nan)
    if "missing" in measure:
        pulls = np.where(is_missing(array), 1.0, np.nan)
    elif "level" in measure:
        pulls = np.where(codes_of(array, clue.levels) < len(clue.levels), 1.0, np.nan)
    elif measure in ("commonest", "repeated values"):
        digests = sketcher.value_digests(batch, names[0])
        pulls = _of_the_commonest(digests) if measure == "commonest" else _among(digests, clue.digests)
    elif measure in _OF_WORDS:
        spelling = Spelling.of(array, np.uint64(0))
        if measure == "length":
            return clue.sign * spelling.by_row(spelling.lengths, np.nan)
        has_shape = (spelling.shapes >> SHAPES.index(statistic.level) & 1) == (clue.sign > 0)
        pulls = spelling.by_row(np.where(has_shape, 1.0, np.nan), np.nan)
    else:
        values = (
            facets_of(array, column.width, sketcher.seed)[statistic.level] if column.width else numbers(array)
        )
        pulls = _pulls_of_numbers(values.astype(np.float64), array, batch[names[-1]], clue)
    if measure.startswith("segment"):
        return np.where(codes_of(batch[names[1]], [statistic.level]) == 0, pulls, np.nan)
    return pulls


def _pulls_of_numbers(values: np.ndarray, array: pa.Array, other: pa.Array, clue: Clue) -> np.ndarray:
    measure, level = clue.statistic.measure, clue.statistic.level
    if measure == "correlation":
        return clue.sign * (values - clue.means[0]) * (numbers(other) - clue.means[1])
    if measure == "order":
        excess = (values - numbers(other)) * (1 if level == "above" else -1)
        return np.where(excess > 0, excess, np.nan)
    if measure == "spread":
        return clue.sign * np.abs(values - clue.means[0])
    if measure == "size":
        return np.where(values != 0, clue.sign * np.abs(values), np.nan)
    if not MEASURES[measure].phrase or "outliers" in measure:
        return values * (-1 if measure == "low outliers" else clue.sign)
    if measure == "hours":
        is_counted = hours_of(wall_clock(array, values)) // 6 == QUARTERS.index(level)
    else:
        is_counted = {
            "zeros": values == 0,
            "negatives": values < 0,
            "whole": values % 1 == 0,
            "infinite": np.isinf(values),
        }[measure]
    return np.where((is_counted == (clue.sign > 0)) & ~np.isnan(values), 1.0, np.nan)


def _of_the_commonest(digests: np.ndarray) -> np.ndarray:
    """Its rows pull by their number, so that they outweigh those of another batch's commonest value."""
    _, places, counts = np.unique(digests, return_inverse=True, return_counts=True)
    copies = counts[places] * (digests > 0)
    return np.where(copies >= copies.max(initial=1), copies, np.nan)


def _among(digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The copies of one value get one pull, and so stand side by side."""
    own = sampled_form(digests)
    return np.where(np.isin(own, wanted), -np.searchsorted(wanted, own).astype(np.float64), np.nan)
