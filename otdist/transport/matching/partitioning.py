"""Sort both sides into matching bins on disk, and divide those among the tasks that first pair their rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...points.cloud import Cloud
from ...points.conversion import as_floats
from ...slicing.partition import PartitionTree
from ...slicing.projections import Frame, representable
from .pairs import Kind
from .rough_map import RoughMap
from .scratch import BinnedFiles
from .task_trees import bins_of


@dataclass(frozen=True, eq=False)
class PartitionedSide:
    """One side's rows in the bins of a tree. The same stretch of both sides' running mass belongs together."""

    files: BinnedFiles
    masses: np.ndarray
    """The mass before each bin, and lastly that of all."""

    def between(self, low: float, high: float) -> np.ndarray:
        """The records in that range of the running mass. One that straddles an end keeps only its part."""
        first = int(np.searchsorted(self.masses, low, "right")) - 1
        records = self.files.read(first, min(int(np.searchsorted(self.masses, high)), len(self.masses) - 1))
        after = self.masses[first] + records["mass"].cumsum()
        before = after - records["mass"]
        records["mass"] -= (low - before).clip(0) * (low > 0) + (after - high).clip(0) * (
            high < self.masses[-1]
        )
        return records[records["mass"] > 0]


def in_frame(frame: Frame, x: np.ndarray, dtype: type) -> np.ndarray:
    """The points from the frame's centre and in its unit. Points too far out to be matched are refused."""
    with np.errstate(over="ignore"):
        points = ((x - frame.centre) / frame.unit).astype(dtype)
        # Their squares must fit a float32.
        representable(points.astype(np.float32) ** 2 * np.float32(1e4))
    return points


class _Binning(NamedTuple):
    """What a task needs to write a block of rows into bins."""

    total: float
    frame: Frame
    rough_map: RoughMap | None
    tree: PartitionTree
    side: int
    files: BinnedFiles
    block: int


def partition_side(
    cloud: Cloud,
    kind: Kind,
    frame: Frame,
    rough_map: RoughMap | None,
    tree: PartitionTree,
    side: int,
    files: BinnedFiles,
    block: int,
    executor: Executor,
) -> PartitionedSide:
    """Write a checked cloud to `files`, in the bins of the `tree`, whose sample number `side` came from that cloud.

    In a plan the masses add up to 1. Otherwise each is 1.
    """
    binning = _Binning(cloud.total if kind == "plan" else 1.0, frame, rough_map, tree, side, files, block)
    fold = Fold("partitioning rows", partial(_write_block, binning), block=block, resumable=False)
    index, masses = map(np.array, zip(*run(Rows(executor, *cloud.sources), fold)[0], strict=True))
    return PartitionedSide(replace(files, index=index), np.append(0, masses.sum(axis=0).cumsum()))


def _write_block(
    binning: _Binning, start: int, x: np.ndarray, weights: np.ndarray | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    records = np.zeros(len(x), binning.files.dtype)
    records["i"] = np.arange(start, start + len(x))
    records["mass"] = (1 if weights is None else weights.astype(np.float64)) / binning.total
    records["x"] = points = in_frame(binning.frame, as_floats(x), records["x"].dtype.type)
    records["y"] = binning.rough_map(points) if binning.rough_map else points
    records = records if weights is None else records[weights > 0]
    bins = bins_of(binning.tree, records["y"], records["i"], binning.side)
    counts = np.bincount(bins, minlength=binning.tree.leaves)
    index = binning.files.write(start // binning.block, records[np.argsort(bins, kind="stable")], counts)
    return [(index, np.bincount(bins, records["mass"], binning.tree.leaves))]


def task_borders(x: PartitionedSide, y: PartitionedSide, kind: Kind, count: int) -> np.ndarray:
    """(count + 1, 2): each side's running mass at the borders of `count` tasks with about equally many rows."""
    totals = np.array([x.masses[-1], y.masses[-1]])
    if kind != "plan":
        cuts = [int(totals[1]) * at // count for at in range(count + 1)]
        return np.array([(at * int(totals[0]) // int(totals[1]), at) for at in cuts], np.float64)
    knots = np.union1d(x.masses / totals[0], y.masses / totals[1])
    rows = np.zeros(len(knots))
    for side, total in zip((x, y), totals, strict=True):
        rows += np.interp(knots, side.masses / total, np.append(0, side.files.counts.sum(axis=0).cumsum()))
    inner = np.interp(np.linspace(0, rows[-1], count + 1)[1:-1], rows, knots)
    return np.r_[0, inner, 1][:, None] * totals
