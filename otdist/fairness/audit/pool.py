"""The pool: the rows that an honest sample would be a random part of.

That is the population or, beside a reference, the reference and the sample together. The driver holds a subsample of
the pool, to draw honest samples from. The pool's histogram is counted over all its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import at_positions, at_rates, subsampling
from ...rows.source import Source
from .binning import Binning

POOL_SAMPLE_ROWS = 2**16
_LEAST_OF_A_STRATUM = 64

LabelledPoints = tuple[Source, ...]
"""A table's points, a whole number for each of them, and perhaps their strata."""


@dataclass(frozen=True, eq=False)
class PoolSample:
    """All the rows of a small pool, or a sample of a large one's that is uniform within strata."""

    x: np.ndarray
    labels: np.ndarray
    pool_rows: int
    strata: np.ndarray | None = None
    pool_sizes: np.ndarray | None = None
    """The pool's rows in each stratum."""

    @property
    def members(self) -> list[np.ndarray]:
        """The places of each stratum's rows."""
        if self.pool_sizes is None:
            return [np.arange(len(self.x))]
        return [np.flatnonzero(self.strata == stratum) for stratum in range(len(self.pool_sizes))]

    @property
    def is_whole(self) -> bool:
        return len(self.x) == self.pool_rows


def sample_pool(
    parts: Sequence[LabelledPoints], most: int, rng: np.random.Generator, executor: Executor
) -> PoolSample:
    total = sum(len(x) for x, _ in parts)
    chosen = np.sort(
        rng.choice(total, min(total, most, 2 * values_in_memory() // parts[0][0].width), replace=False)
    )
    pieces = []
    for part in parts:
        pieces.append(run(_rows(part, executor), subsampling(at_positions(chosen)))[0].values)
        chosen = chosen - len(part[0])
    x, labels = map(np.concatenate, zip(*pieces, strict=True))
    return PoolSample(np.ascontiguousarray(x), labels, total)


def sample_strata(
    parts: Sequence[LabelledPoints],
    sizes: np.ndarray,
    pool_sizes: np.ndarray,
    rng: np.random.Generator,
    executor: Executor,
) -> PoolSample:
    """In proportion to the sample's `sizes`, unless all the rows fit."""
    most = min(POOL_SAMPLE_ROWS, 2 * values_in_memory() // parts[0][0].width)
    wanted = (
        pool_sizes
        if pool_sizes.sum() <= most
        else np.maximum(most * sizes / sizes.sum(), _LEAST_OF_A_STRATUM)
    )
    rates = np.minimum(1, wanted / np.maximum(pool_sizes, 1))
    pieces = [
        run(_rows(part, executor), subsampling(at_rates(rng.integers(2**64, dtype=np.uint64), rates)))[
            0
        ].values
        for part in parts
    ]
    x, labels, strata = map(np.concatenate, zip(*pieces, strict=True))
    return PoolSample(np.ascontiguousarray(x), labels, int(pool_sizes.sum()), strata, pool_sizes)


def stratum_weights(sizes: np.ndarray, pool_sizes: np.ndarray) -> np.ndarray:
    """A weight for each stratum's rows, which gives the strata the same shares in the pool as in the sample."""
    return sizes / sizes.sum() * pool_sizes.sum() / np.maximum(pool_sizes, 1)


def histogram_of(
    parts: Sequence[LabelledPoints], binning: Binning, executor: Executor, weights: np.ndarray | None = None
) -> np.ndarray:
    """The labels of `parts` are their sensitive groups. `weights` are by stratum."""
    fold = Fold("count rows", partial(_count, binning, weights), zeros=partial(np.zeros, binning.size))
    return np.sum([run(_rows(part, executor), fold)[0] for part in parts], axis=0)


def _rows(part: LabelledPoints, executor: Executor) -> Rows:
    return Rows(executor.local() if len(part[0]) <= POOL_SAMPLE_ROWS else executor, *part)


def _count(
    binning: Binning,
    weights: np.ndarray | None,
    histogram: np.ndarray,
    start: int,
    x: np.ndarray,
    groups: np.ndarray,
    *strata: np.ndarray,
) -> None:
    binning.count(x, groups, histogram, None if weights is None else weights[strata[0]])
