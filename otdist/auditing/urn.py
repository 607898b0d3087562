"""The urn's rows, as far as the driver holds them, and its exact histogram."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Blocks, Rows
from ..rows.source import Source
from .layout import Layout

URN_SAMPLE_ROWS = 2**16
_URN_SAMPLE_VALUES = 2**25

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
        rng.choice(total, min(total, most, _URN_SAMPLE_VALUES // parts[0][0].width), replace=False)
    )
    pieces = []
    for part in parts:
        pieces += _rows(part, executor).fold("draw from the population", _pick, chosen)
        chosen = chosen - len(part[0])
    x, labels = map(np.concatenate, zip(*pieces, strict=True))
    return UrnSample(np.ascontiguousarray(x), labels, total)


def histogram_of(parts: Sequence[LabelledPoints], layout: Layout, executor: Executor) -> np.ndarray:
    """The labels of `parts` are their sensitive groups."""
    return np.sum([_rows(part, executor).fold("count rows", _count, layout) for part in parts], axis=0)


def _rows(part: LabelledPoints, executor: Executor) -> Rows:
    return Rows(executor.local() if len(part[0]) <= URN_SAMPLE_ROWS else executor, *part)


def _pick(chosen: np.ndarray, blocks: Blocks) -> list[tuple[np.ndarray, np.ndarray]]:
    pieces = []
    for start, x, labels in blocks:
        here = chosen[slice(*np.searchsorted(chosen, [start, start + len(x)]))] - start
        pieces.append((x[here], labels[here]))
    return pieces


def _count(layout: Layout, blocks: Blocks) -> np.ndarray:
    histogram = np.zeros(layout.size)
    for _, x, groups in blocks:
        layout.count(x, groups, histogram)
    return histogram
