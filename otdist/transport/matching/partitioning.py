"""Deal both sides onto shelves, in an order in which equal shares of the two belong together."""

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
from .rough_map import Guide
from .scratch import Shelf
from .task_trees import bins_of


@dataclass(frozen=True, eq=False)
class Side:
    shelf: Shelf
    masses: np.ndarray
    """Before each bin, and lastly in all."""

    def between(self, low: float, high: float) -> np.ndarray:
        """The records in that range of the running mass. One that straddles an end keeps only its part."""
        first = int(np.searchsorted(self.masses, low, "right")) - 1
        records = self.shelf.read(first, min(int(np.searchsorted(self.masses, high)), len(self.masses) - 1))
        after = self.masses[first] + records["mass"].cumsum()
        before = after - records["mass"]
        records["mass"] -= (low - before).clip(0) * (low > 0) + (after - high).clip(0) * (
            high < self.masses[-1]
        )
        return records[records["mass"] > 0]


def framed(frame: Frame, x: np.ndarray, dtype: type) -> np.ndarray:
    with np.errstate(over="ignore"):
        points = ((x - frame.centre) / frame.unit).astype(dtype)
        # Their squares must fit a float32.
        representable(points.astype(np.float32) ** 2 * np.float32(1e4))
    return points


class _Dealer(NamedTuple):
    total: float
    frame: Frame
    guide: Guide | None
    tree: PartitionTree
    side: int
    shelf: Shelf
    block: int


def deal(
    cloud: Cloud,
    kind: Kind,
    frame: Frame,
    guide: Guide | None,
    tree: PartitionTree,
    side: int,
    shelf: Shelf,
    block: int,
    executor: Executor,
) -> Side:
    """The cloud's rows must have been checked. In a plan the masses add up to 1. Otherwise each is 1."""
    dealer = _Dealer(cloud.total if kind == "plan" else 1.0, frame, guide, tree, side, shelf, block)
    fold = Fold("dealing rows", partial(_deal, dealer), block=block, resumable=False)
    index, masses = map(np.array, zip(*run(Rows(executor, *cloud.sources), fold)[0], strict=True))
    return Side(replace(shelf, index=index), np.append(0, masses.sum(axis=0).cumsum()))


def _deal(
    dealer: _Dealer, start: int, x: np.ndarray, weights: np.ndarray | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    records = np.zeros(len(x), dealer.shelf.dtype)
    records["i"] = np.arange(start, start + len(x))
    records["mass"] = (1 if weights is None else weights.astype(np.float64)) / dealer.total
    records["x"] = points = framed(dealer.frame, as_floats(x), records["x"].dtype.type)
    records["y"] = dealer.guide(points) if dealer.guide else points
    records = records if weights is None else records[weights > 0]
    bins = bins_of(dealer.tree, records["y"], records["i"], dealer.side)
    counts = np.bincount(bins, minlength=dealer.tree.leaves)
    index = dealer.shelf.write(start // dealer.block, records[np.argsort(bins, kind="stable")], counts)
    return [(index, np.bincount(bins, records["mass"], dealer.tree.leaves))]


def shares(x: Side, y: Side, kind: Kind, count: int) -> np.ndarray:
    """(count + 1, 2): each side's running mass at the cuts between pieces of about equal numbers of rows."""
    totals = np.array([x.masses[-1], y.masses[-1]])
    if kind != "plan":
        cuts = [int(totals[1]) * at // count for at in range(count + 1)]
        return np.array([(at * int(totals[0]) // int(totals[1]), at) for at in cuts], np.float64)
    knots = np.union1d(x.masses / totals[0], y.masses / totals[1])
    rows = np.zeros(len(knots))
    for side, total in zip((x, y), totals, strict=True):
        rows += np.interp(knots, side.masses / total, np.append(0, side.shelf.counts.sum(axis=0).cumsum()))
    inner = np.interp(np.linspace(0, rows[-1], count + 1)[1:-1], rows, knots)
    return np.r_[0, inner, 1][:, None] * totals
