"""One side of a transport problem, and the pass that checks it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..execution.budget import values_in_memory
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import by_weight, subsampling
from ..points.cloud import Cloud, checked_weights
from ..points.conversion import as_floats
from ..randomness import row_key
from ..rows.source import MemorySource, Source

Inspect = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""Checks a block, given its weights and the number of its first row, and returns some weighted sums."""


@dataclass(frozen=True)
class Side:
    """Points, or the rows of a cost matrix, with their weights."""

    points: Source
    weights: Source | None
    total: float
    """What the weights add up to; the number of rows, if they are equal."""

    def __len__(self) -> int:
        return len(self.points)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.points,) if self.weights is None else (self.points, self.weights)

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None) -> "Side":
        if weights is None:
            return cls(MemorySource(x), None, len(x))
        return cls(MemorySource(x), MemorySource(weights), float(weights.sum()))

    def shares(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        return shares_of(
            stop - start, [] if self.weights is None else [self.weights.read(start, stop)], self.total
        )


def shares_of(rows: int, weights: list[np.ndarray], total: float) -> np.ndarray:
    """A block's normalised weights, from a list that holds its own, if it has any."""
    return weights[0].astype(np.float64) / total if weights else np.full(rows, 1 / total)


class Survey(NamedTuple):
    whole: Side
    sample: Side
    """In memory. It is `whole` itself, if that is small."""
    means: np.ndarray
    """Of what the inspection summed."""


def survey(executor: Executor, cloud: Cloud, hold: int, inspect: Inspect) -> Survey:
    """One pass that inspects every row, adds up the weights and keeps about `hold` rows."""
    small = len(cloud) * cloud.points.width <= values_in_memory()
    if small:
        # A copy, so that the result stays true if the caller goes on to change the array.
        points, weights = as_floats(cloud.points.read()).copy(order="K"), cloud.load_weights()
        held = MemorySource(points, cloud.points.names)
        cloud = Cloud(held, None if weights is None else MemorySource(weights), cloud.roles)
    # A subsample that is not much smaller than the whole would save nothing.
    rate = 0.0 if small and len(cloud) < 4 * hold else hold / len(cloud)
    rows = Rows(executor.local() if small else executor, *cloud.sources)
    checking = Fold("check rows", partial(_inspect, inspect, cloud.roles[1]))
    (total, sums), some = run(rows, checking, subsampling(by_weight(row_key(0, "warm start"), rate)))
    whole = sample = Side(cloud.points, cloud.weights, cloud.label.checked_total(total))
    if rate:
        x, *kept = some.values
        sample = Side.of(as_floats(x), (kept[0] if kept else 1) / some.chances)
    return Survey(whole, sample, sums / total)


def _inspect(inspect: Inspect, role: str, start: int, x: np.ndarray, *given: np.ndarray) -> tuple:
    weights = checked_weights(given[0], start, role) if given else np.ones(len(x))
    return float(weights.sum()), inspect(x, weights, start)
