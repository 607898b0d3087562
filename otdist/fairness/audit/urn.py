"""The urn's rows, as far as the driver holds them, and its exact histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import at_positions, at_rates, subsampling
from ...rows.source import Source
from .layout import Layout

URN_SAMPLE_ROWS = 2**16
_LEAST_OF_A_STRATUM = 64

LabelledPoints = tuple[Source, ...]
"""A table's points, a whole number for each of them, and perhaps their strata."""


@dataclass(frozen=True, eq=False)
class UrnSample:
    """All the rows of a small urn, or a sample of a large one's that is uniform within strata."""

    x: np.ndarray
    labels: np.ndarray
    urn_rows: int
    strata: np.ndarray | None = None
    urn_sizes: np.ndarray | None = None
    """The urn's rows in each stratum."""

    @property
    def members(self) -> list[np.ndarray]:
        """The places of each stratum's rows."""
        if self.urn_sizes is None:
            return [np.arange(len(self.x))]
        return [np.flatnonzero(self.strata == stratum) for stratum in range(len(self.urn_sizes))]

    @property
    def is_whole(self) -> bool:
        return len(self.x) == self.urn_rows


def sample_urn(
    parts: Sequence[LabelledPoints], most: int, rng: np.random.Generator, executor: Executor
) -> UrnSample:
    total = sum(len(x) for x, _ in parts)
    chosen = np.sort(
        rng.choice(total, min(total, most, 2 * values_in_memory() // parts[0][0].width), replace=False)
    )
    pieces = []
    for part in parts:
        pieces.append(run(_rows(part, executor), subsampling(at_positions(chosen)))[0].values)
        chosen = chosen - len(part[0])
    x, labels = map(np.concatenate, zip(*pieces, strict=True))
    return UrnSample(np.ascontiguousarray(x), labels, total)


def sample_strata(
    parts: Sequence[LabelledPoints],
    sizes: np.ndarray,
    urn_sizes: np.ndarray,
    rng: np.random.Generator,
    executor: Executor,
) -> UrnSample:
    """In proportion to the sample's `sizes`, unless all the rows fit."""
    most = min(URN_SAMPLE_ROWS, 2 * values_in_memory() // parts[0][0].width)
    wanted = (
        urn_sizes if urn_sizes.sum() <= most else np.maximum(most * sizes / sizes.sum(), _LEAST_OF_A_STRATUM)
    )
    rates = np.minimum(1, wanted / np.maximum(urn_sizes, 1))
    pieces = [
        run(_rows(part, executor), subsampling(at_rates(rng.integers(2**64, dtype=np.uint64), rates)))[
            0
        ].values
        for part in parts
    ]
    x, labels, strata = map(np.concatenate, zip(*pieces, strict=True))
    return UrnSample(np.ascontiguousarray(x), labels, int(urn_sizes.sum()), strata, urn_sizes)


def stratum_weights(sizes: np.ndarray, urn_sizes: np.ndarray) -> np.ndarray:
    """With these, the urn's rows have the shares that the design gives its strata."""
    return sizes / sizes.sum() * urn_sizes.sum() / np.maximum(urn_sizes, 1)


def histogram_of(
    parts: Sequence[LabelledPoints], layout: Layout, executor: Executor, weights: np.ndarray | None = None
) -> np.ndarray:
    """The labels of `parts` are their sensitive groups. `weights` are by stratum."""
    fold = Fold("count rows", partial(_count, layout, weights), zeros=partial(np.zeros, layout.size))
    return np.sum([run(_rows(part, executor), fold)[0] for part in parts], axis=0)


def _rows(part: LabelledPoints, executor: Executor) -> Rows:
    return Rows(executor.local() if len(part[0]) <= URN_SAMPLE_ROWS else executor, *part)


def _count(
    layout: Layout,
    weights: np.ndarray | None,
    histogram: np.ndarray,
    start: int,
    x: np.ndarray,
    groups: np.ndarray,
    *strata: np.ndarray,
) -> None:
    layout.count(x, groups, histogram, None if weights is None else weights[strata[0]])
