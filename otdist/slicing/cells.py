"""Slices as trees of cells. A projection is a path, so one pair of sweeps serves projections and trees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.cpu.cells import absolute_dot, gather, scatter, sweep_down, sweep_up
from ..kernels.gpu import tables as gpu
from ..kernels.gpu.block import DeviceBlock


@dataclass(frozen=True)
class Edges:
    """For each slice and cell, the edge from that cell to its parent. The last cell is the root."""

    lengths: np.ndarray
    parents: np.ndarray | None = None
    """None for paths, where the parent is the next cell."""

    def __len__(self) -> int:
        return len(self.lengths)

    def zeros(self) -> np.ndarray:
        return np.zeros(self.lengths.shape)

    def flows(self, histogram: np.ndarray) -> np.ndarray:
        """The mass below each edge."""
        flows = histogram.copy()
        sweep_up(flows, self.parents)
        return flows

    def cost(self, flows: np.ndarray) -> float:
        return absolute_dot(self.lengths.ravel(), flows.ravel()) / len(self)

    def distance(self, histogram: np.ndarray) -> float:
        """The mean W1 over slices, from the difference of two histograms."""
        flows = self.flows(histogram)
        # What rounding leaves of the total must not be carried along the long, empty edges past the last row.
        return self.cost(flows if self.parents is not None else _without_remainder(flows, histogram))

    def distances(self, histogram: np.ndarray) -> np.ndarray:
        """W1 on each slice, from the difference of two histograms."""
        return np.sum(self.lengths * np.abs(self.flows(histogram)), axis=1)

    def potentials(self, duals: np.ndarray) -> np.ndarray:
        """Each cell's share of the mean potential, from one dual in [-1, 1] an edge."""
        table = self.lengths * duals / len(self)
        sweep_down(table, self.parents)
        return table


def _without_remainder(flows: np.ndarray, histogram: np.ndarray) -> np.ndarray:
    """Flows on paths, each summed from its nearer end, so that no rounding error is left to cross the outer edges."""
    moved = np.cumsum(np.abs(histogram), axis=1)
    return np.where(moved > moved[:, -1:] / 2, flows - flows[:, -1:], flows)


@dataclass(frozen=True)
class Placement:
    """Where some rows lie on every slice."""

    edges: Edges
    cells: np.ndarray
    """(slices, at least n)."""
    leaf: np.ndarray
    """The mean length of the edge that joins each row to its cell."""

    def histogram(self, mass: np.ndarray | None, into: np.ndarray | None = None) -> np.ndarray:
        """Without a `mass`, each row counts as 1."""
        table = self.edges.zeros() if into is None else into
        scatter(self.cells, np.ones(len(self.leaf)) if mass is None else mass, table)
        return table

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """Each row's sum over slices of its cell's entry."""
        values = np.zeros(len(self.leaf))
        gather(self.cells, 0, table, values)
        return values

    def spread(self, shares: np.ndarray) -> np.ndarray:
        """sqrt(m (1 - m)) for the share m below each edge: the scale of chance flows across it."""
        below = self.edges.flows(self.histogram(shares))
        spread = np.sqrt(np.maximum(below * (1 - below), 0))
        # An edge with no rows on one side carries nothing but rounding errors.
        return np.where(spread > 0.5 * np.sqrt(shares.min()), spread, 0)

    def leaf_cost(self, surplus: np.ndarray) -> float:
        return absolute_dot(self.leaf, surplus)

    def distance(self, surplus: np.ndarray) -> float:
        """The mean W1 between two weightings of the rows, from their difference."""
        return self.edges.distance(self.histogram(surplus)) + self.leaf_cost(surplus)

    def subgradient(self, surplus: np.ndarray) -> np.ndarray:
        """A subgradient of `distance`, taking sign(0) as +1."""
        duals = np.where(self.edges.flows(self.histogram(surplus)) >= 0, 1.0, -1.0)
        return self.look_up(self.edges.potentials(duals)) + np.where(surplus >= 0, self.leaf, -self.leaf)


class GpuPlacement(Placement):
    """Cells and leaf edges that lie on the GPU. Masses may lie there too."""

    def histogram(self, mass: Any, into: np.ndarray | None = None) -> np.ndarray:
        table = self.edges.zeros() if into is None else into
        gpu.scatter(self.cells, mass, table)
        return table

    def leaf_cost(self, surplus: Any) -> float:
        return gpu.absolute_dot(self.leaf, surplus)


class Slices(ABC):
    """Cells chosen on a subsample, small enough to send to workers, on which any row can be placed."""

    edges: Edges

    @abstractmethod
    def place(self, x: np.ndarray | DeviceBlock) -> Placement: ...

    @abstractmethod
    def certify(self, x: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's potential from `table`, and its leaf edge, such that they bound the true distance from below."""
