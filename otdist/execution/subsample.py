"""Picking some of the rows: `subsampling` for rows in a pass, and `positions_at` for rows in memory.

To pick by weight, the rows' weights are laid end to end along a line from 0 to 1. A *mark* is a point on that line,
and picks the row that it falls on. Marks that are spread evenly give a better sample than independent draws do.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu.picking import keep_at_rates
from ..rows.source import Source, joined
from .fold import Fold

Chooser = Callable[..., tuple[np.ndarray, np.ndarray]]
"""Takes a block's first row number and its values. Returns the places of the rows to keep, and the chance of each."""


class Subsample(NamedTuple):
    rows: np.ndarray
    """The numbers of the rows that were kept, in order."""
    chances: np.ndarray
    """The probability with which each was kept."""
    values: list[Any]
    """Those rows of each source that was read."""


def subsampling(choose: Chooser, reads: Sequence[Source] = (), gpu: bool = False) -> Fold:
    """The fold that brings the chosen rows to the driver. They are the same however the rows are chunked."""
    return Fold("subsample", partial(_pick, choose), finish=_subsample, pack=end_to_end, reads=reads, gpu=gpu)


def at_rates(key: np.uint64, rates: Any) -> Chooser:
    """Keeps each row with one probability, or with its group's if there are several. Groups are the last source."""
    return partial(_at_rates, key, np.array(rates, np.float64, ndmin=1))


def by_weight(key: np.uint64, rate: float) -> Chooser:
    """Heavy rows are likelier to be kept, so a few of them cannot be missed. Weights are the second source."""
    return partial(_by_weight, key, rate)


def at_positions(positions: np.ndarray) -> Chooser:
    """Keeps the rows with these sorted numbers, which may repeat."""
    return partial(_at_positions, positions)


def at_marks(marks: np.ndarray, weight_before: np.ndarray, block: int) -> Chooser:
    """Keeps the rows on which sorted `marks` fall. Weights are the last source.

    `weight_before` has the sum of the weights before each `block` of rows, and lastly that of all.
    """
    return partial(_at_marks, marks * weight_before[-1], weight_before, block)


def _at_rates(key: np.uint64, rates: np.ndarray, start: int, *blocks: Any) -> tuple[np.ndarray, np.ndarray]:
    groups = blocks[-1].astype(np.uint16) if len(rates) > 1 else np.zeros(len(blocks[0]), np.uint16)
    kept = keep_at_rates(key, start, groups, rates)
    return kept, rates[groups[kept]]


def _by_weight(key: np.uint64, rate: float, start: int, x: Any, *given: Any) -> tuple[np.ndarray, np.ndarray]:
    weights = given[0].astype(np.float64) if given else np.ones(len(x))
    chances = np.minimum(1, rate * (weights / weights.mean() if weights.any() else weights))
    kept = keep_at_rates(key, start, np.arange(len(x)), chances)
    return kept, chances[kept]


def _at_positions(positions: np.ndarray, start: int, *blocks: Any) -> tuple[np.ndarray, np.ndarray]:
    kept = offsets_within(positions, start, start + len(blocks[0]))
    return kept, np.ones(len(kept))


def _at_marks(
    levels: np.ndarray, weight_before: np.ndarray, block: int, start: int, *blocks: Any
) -> tuple[np.ndarray, np.ndarray]:
    low, high = weight_before[start // block : start // block + 2]
    kept = _reaching(offsets_within(levels, low, high), np.cumsum(blocks[-1], dtype=np.float64))
    return kept, np.ones(len(kept))


def even_marks(count: int, offsets: float | np.ndarray = np.pi / 6) -> np.ndarray:
    """One mark in each of `count` equal steps, at that share of the step. For rows in a sorted or a random order.

    The default offset is irrational, which keeps the marks off the borders between rows, where rounding would decide.
    """
    return (np.arange(count) + offsets) / count


def golden_marks(count: int, first: int = 1) -> np.ndarray:
    """Multiples of the golden ratio, modulo 1. For rows in any order, since the marks follow no period in it."""
    return np.arange(first, first + count) * (np.sqrt(5) - 1) / 2 % 1


def positions_at(marks: np.ndarray, weights: np.ndarray | int, order: np.ndarray | None = None) -> np.ndarray:
    """The rows on which the `marks` fall. For equal `weights`, give the number of rows.

    With an `order`, only those rows are laid along the line, and in that order.
    """
    if order is not None:
        return order[positions_at(marks, weights[order] if isinstance(weights, np.ndarray) else len(order))]
    if not isinstance(weights, np.ndarray):
        return (marks * weights).astype(np.int64).clip(max=weights - 1)
    running = np.cumsum(weights, dtype=np.float64)
    return _reaching(marks * running[-1], running)


def _reaching(levels: np.ndarray, running: np.ndarray) -> np.ndarray:
    """The first row whose running weight exceeds each level. Rounding never leads to a row without weight."""
    return np.searchsorted(running[: np.searchsorted(running, running[-1])], levels, "right")


def thinned(x: np.ndarray, rows: int) -> np.ndarray:
    """At most `rows` rows from all over `x`, in their order."""
    return x if len(x) <= rows else taken(x, np.sort(positions_at(golden_marks(rows, first=0), len(x))))


def offsets_within(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Those of the sorted `values` from `start` up to `stop`, measured from `start`."""
    return values[slice(*np.searchsorted(values, [start, stop]))] - start


def taken(block: Any, places: np.ndarray) -> Any:
    """Rows of an array, of a block on the GPU or of a record batch."""
    if isinstance(block, np.ndarray) and block.flags.c_contiguous:
        return block.take(places, axis=0)
    return block.take(places) if hasattr(block, "schema") else block[places]


def _pick(choose: Chooser, start: int, *blocks: Any) -> list[tuple]:
    kept, chances = choose(start, *blocks)
    return [(start + kept, chances, *(taken(block, kept) for block in blocks))]


def end_to_end(pieces: list[tuple]) -> list[tuple]:
    """Join the tuples that successive blocks gave into one, field by field."""
    return [tuple(map(joined, zip(*pieces, strict=True)))]


def _subsample(pieces: list[tuple]) -> Subsample:
    rows, chances, *values = end_to_end(pieces)[0]
    return Subsample(rows, chances, values)
