"""The one subsampler: a fold that brings some of the rows to the driver, whatever the chunking."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu.picking import keep_at_rates
from ..rows.source import Source, joined
from .fold import Fold

Chooser = Callable[..., tuple[np.ndarray, np.ndarray]]
"""From a step's arguments to the places of the rows to keep, and the chance that each had."""


class Subsample(NamedTuple):
    rows: np.ndarray
    """Their numbers, in order."""
    chances: np.ndarray
    values: list[Any]
    """From each source that was read."""


def subsampling(choose: Chooser, reads: Sequence[Source] = (), gpu: bool = False) -> Fold:
    return Fold("subsample", partial(_pick, choose), finish=_subsample, pack=end_to_end, reads=reads, gpu=gpu)


def at_rates(key: np.uint64, rates: Any) -> Chooser:
    """Each row with one chance; or, given a rate for each group, with its group's. Groups are the last source."""
    return partial(_at_rates, key, np.array(rates, np.float64, ndmin=1))


def by_weight(key: np.uint64, rate: float) -> Chooser:
    """Heavy rows are likelier to be kept, so a few of them cannot be missed. Weights are the second source."""
    return partial(_by_weight, key, rate)


def at_positions(positions: np.ndarray) -> Chooser:
    """The rows with these sorted numbers, which may repeat."""
    return partial(_at_positions, positions)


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
    return [tuple(map(joined, zip(*pieces, strict=True)))]


def _subsample(pieces: list[tuple]) -> Subsample:
    rows, chances, *values = end_to_end(pieces)[0]
    return Subsample(rows, chances, values)
