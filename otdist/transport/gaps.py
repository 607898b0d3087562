"""What it would cost to put right the mass that a plan has misplaced.

A marginal error of 1e-4 says little of the cost when points lie far apart: the missing mass may be all that a far
point has. So the columns are joined by a spanning tree, whose long edges are the gaps between them. Errors on one
side of an edge cancel, and what is left of them would have to cross it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu import spanning
from ..kernels.cpu.costs import pair_costs
from ..rows.source import Source
from .geometry import FORBIDDING, KINDS, prepared

COST_TOLERANCES = 10
"""A converged cost is right to about this many times the tolerance, as a share of the cost plus epsilon."""
_MOST_ROUNDING = 0.02
# In epsilons.
_WIDE_GAP = 32
_HUBS = 64
# Wide points get fewer hubs, so that the tree costs far less than a sweep.
_FEWEST_HUBS = 12
_VALUES_VISITED = 2**24
_BLOCK = 2**14


def sure_tolerance(tolerance: float, cost: Any, epsilon: Any, dearest: Any) -> Any:
    """The marginal error at which a solver without a tree can be sure of its cost.

    It supposes the worst: that all the misplaced mass belongs on the dearest pair. Real errors cost far less, so this
    bound may be ten times the usual one.
    """
    room = 10 * COST_TOLERANCES * (np.abs(cost) + np.minimum(epsilon, dearest))
    return tolerance * np.divide(room, dearest, out=np.ones(np.shape(room)), where=room < dearest)


class Misplaced(NamedTuple):
    """The mass that would have to cross each edge of the tree."""

    mass: np.ndarray
    lengths: np.ndarray

    def shortfall(
        self, error: float, cost: float, epsilon: float, mean_cost: float, leniency: float
    ) -> float:
        """What must come within the tolerance: the marginal `error`, or more while the cost is less sure than that.

        An early stage has `leniency` times the final tolerance. Mass behind a wide gap gets none of that slack, since
        it would hardly cross the gap at any smaller epsilon.
        """
        share = np.sum(self.mass * self.lengths) / (abs(cost) + (min(epsilon, mean_cost) or epsilon))
        # Across the very widest gaps, float64 sets a far point's mass only roughly.
        rounding = min(np.finfo(np.float64).eps * self.lengths.max() / epsilon, _MOST_ROUNDING)
        stranded = self.mass.sum(where=self.lengths > _WIDE_GAP * epsilon) if leniency > 1 else 0.0
        return float(max(error, (share - rounding) / COST_TOLERANCES, leniency * stranded))


@dataclass(frozen=True, eq=False)
class ColumnTree:
    """Each column hangs from a hub, and the hubs form a tree. Lengths are in the units of the cost."""

    owners: np.ndarray
    """Each column's hub."""
    leaves: np.ndarray
    """The length from each column to its hub; 0 for a column without weight."""
    order: np.ndarray
    parents: np.ndarray
    lengths: np.ndarray
    """From each hub to its parent."""
    shares: np.ndarray

    @classmethod
    def of_points(cls, points: Source, shares: np.ndarray, cost: str) -> "ColumnTree":
        kind = KINDS[cost]
        owners, leaves = np.zeros(len(shares), np.int64), np.zeros(len(shares))
        hubs: list[np.ndarray] = []
        for start, block in zip(
            range(0, len(shares), _BLOCK), points.blocks(0, len(shares), _BLOCK), strict=True
        ):
            if (kept := np.flatnonzero(shares[start : start + _BLOCK])).size:
                y = np.ascontiguousarray(prepared(block[kept], cost), np.float64)
                most = int(np.clip(_VALUES_VISITED // y.size, _FEWEST_HUBS, _HUBS))
                chosen, own, leaves[start + kept] = spanning.farthest_hubs(y, kind, most)
                owners[start + kept] = len(hubs) + own
                hubs.extend(y[chosen])
        y = np.array(hubs)
        if len(y) > _HUBS:
            chosen, own, further = spanning.farthest_hubs(y, kind, _HUBS)
            y, owners, leaves = y[chosen], own[owners], leaves + further[owners] * (shares > 0)
        return cls._joined(owners, leaves, pair_costs(y, y, kind), shares)

    @classmethod
    def of_matrix(cls, costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> "ColumnTree":
        """The columns that are cheapest from one row share a hub."""
        rows, columns = np.flatnonzero(a), np.flatnonzero(b)
        owners, leaves = np.zeros(len(b), np.int64), np.zeros(len(b))
        least, leaves[columns], best_rows = spanning.cheapest_rows(costs, rows, columns)
        hubs, owners[columns] = np.unique(best_rows, return_inverse=True)
        links = spanning.links_by_rows(costs, least, rows, columns, owners[columns], len(hubs))
        return cls._joined(owners, leaves, np.minimum(links, links.T), b)

    @classmethod
    def _joined(
        cls, owners: np.ndarray, leaves: np.ndarray, links: np.ndarray, shares: np.ndarray
    ) -> "ColumnTree":
        order, parents, lengths = spanning.least_spanning_tree(links, np.bincount(owners, shares).argmax())
        # No mass can cross a forbidden gap, so an error there shows in the marginals alone.
        leaves, lengths = (np.where(each < FORBIDDING / 2, each, 0) for each in (leaves, lengths))
        return cls(owners, leaves, order, parents, lengths, shares)

    @cached_property
    def widest_gap(self) -> float:
        return float(max(self.leaves.max(), self.lengths.max()))

    @cached_property
    def mean_depth(self) -> float:
        """From a column to the root, by weight. Potentials grow this large, even if no estimate saw the gaps."""
        return float(np.dot(*self.misplaced(self.shares)))

    def has_wide_gap(self, epsilon: float) -> bool:
        return self.widest_gap > _WIDE_GAP * epsilon

    def misplaced(self, excess: np.ndarray, spare: np.ndarray | None = None) -> Misplaced:
        """If each column's `excess` mass went along the tree to the columns that lack it.

        A column can give up its `spare` mass to any other, without crossing an edge.
        """
        below = self._below(excess)
        own, crossing = np.abs(excess), np.abs(below)
        if spare is not None:
            inside = self._below(spare)
            own = (own - np.where(excess > 0, spare, spare.sum() - spare)).clip(0)
            crossing = (crossing - np.where(below > 0, inside, spare.sum() - inside)).clip(0)
        return Misplaced(np.append(own, crossing), np.append(self.leaves, self.lengths))

    def _below(self, values: np.ndarray) -> np.ndarray:
        return spanning.subtree_sums(values, self.owners, self.order, self.parents)
