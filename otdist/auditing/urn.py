"""The urn's rows, as far as the driver holds them, and its exact histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..execution.budget import values_in_memory
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import at_positions, subsampling
from ..rows.source import Source
from .layout import Layout

URN_SAMPLE_ROWS = 2**16

LabelledPoints = tuple[Source, Source]
"""A table's points, and a whole number for each of them."""


@dataclass(frozen=True, eq=False)
class UrnSample:
    """All the rows of a small urn, or a uniform sample of a large one's."""

    x: np.ndarray
    labels: np.ndarray
    urn_rows: int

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


def histogram_of(parts: Sequence[LabelledPoints], layout: Layout, executor: Executor) -> np.ndarray:
    """The labels of `parts` are their sensitive groups."""
    fold = Fold("count rows", partial(_count, layout), zeros=partial(np.zeros, layout.size))
    return np.sum([run(_rows(part, executor), fold)[0] for part in parts], axis=0)


def _rows(part: LabelledPoints, executor: Executor) -> Rows:
    return Rows(executor.local() if len(part[0]) <= URN_SAMPLE_ROWS else executor, *part)


def _count(layout: Layout, histogram: np.ndarray, start: int, x: np.ndarray, groups: np.ndarray) -> None:
    layout.count(x, groups, histogram)
