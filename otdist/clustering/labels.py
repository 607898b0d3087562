"""Hard labels that give every cluster the same number of rows, for a table of any size.

Each block of rows gets a quota for each cluster: the mass that the plan sends there from it, rounded so that the
quotas add up to equal sizes. Blocks are then assigned exactly and apart, whatever their order or duplicates.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..kernels.cpu.assigning import assign
from ..rows.source import Source
from ..transport.centroids.fitting import equal_sizes
from ..transport.sinkhorn.sweeps import Columns

_PAIRS_A_BLOCK = 2**22
_ROWS_OF_ONE_BLOCK = 2**16


class _BalancedLabels(Source):
    def __init__(self, points: Source, columns: Columns, size: int, quotas: np.ndarray) -> None:
        self.points = points
        self.columns = columns
        self.size = size
        self.quotas = quotas
        self.shape = (len(points),)
        self.dtype = np.dtype(np.int32)
        self.chunk_rows = max(size, points.chunk_rows)
        self.on_driver = points.on_driver

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        starts = range(start - start % self.size, stop, self.size)
        blocks = self.points.blocks(starts.start, min(stop + -stop % self.size, len(self)), self.size)
        for first, x in zip(starts, blocks, strict=True):
            labels, _ = assign(self.columns.logits_of(x), self.quotas[first // self.size])
            yield labels[max(0, start - first) : stop - first]


def balanced_labels(points: Source, columns: Columns, mass: np.ndarray, executor: Executor) -> Source:
    count = len(points)
    k = len(mass)
    sizes = equal_sizes(len(points), mass)
    if count <= min(_ROWS_OF_ONE_BLOCK, _PAIRS_A_BLOCK // k):
        return _BalancedLabels(points, columns, count, sizes[None])
    rows = Rows(executor, points, block=_PAIRS_A_BLOCK // k)
    (masses,) = run(rows, Fold("share out blocks", partial(_block_mass, columns), finish=np.array))
    return _BalancedLabels(points, columns, rows.block, _quotas(masses, sizes))


def _block_mass(columns: Columns, start: int, x: np.ndarray) -> list[np.ndarray]:
    mass = np.zeros(len(columns.logits))
    columns.share_out(x, np.ones(len(x)), mass)
    return [mass]


def _quotas(masses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whole numbers near `masses`, with the same sum for each block and `sizes` for the clusters.

    A cluster's error so far is made up in proportion to its mass, and so by the blocks that have rows near it.
    """
    masses = np.maximum(masses, 1e-30)
    to_come = masses[::-1].cumsum(axis=0)[::-1]
    room = sizes.copy()
    quotas = np.zeros(masses.shape, np.int64)
    for quota, mass, rest in zip(quotas, masses, to_come, strict=True):
        wanted = mass * room / np.maximum(rest, 1)
        while missing := round(mass.sum()) - int(quota.sum()):
            quota += _apportioned(missing, np.where(quota < room, np.maximum(wanted, 1e-30), 0))
            np.minimum(quota, room, out=quota)
        room -= quota
    return quotas


def _apportioned(total: int, weights: np.ndarray) -> np.ndarray:
    """By largest remainders."""
    exact = total * weights / weights.sum()
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
