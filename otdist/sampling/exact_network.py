"""Exact SBS as one transport problem, solved on the few arcs that matter.

Each row supplies its weight and demands K/N of it. What a group must hold back goes to a sink of its own, which is
free for its rows and closed to the others. The simplex sees only some of the arcs between rows. Its duals then
price every pair, and those that would lower the cost are added, until there is none.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.cpu.pricing import cheapest_pairs, pair_costs
from ..transport.simplex import Arcs, Flow, network_simplex

_NEIGHBOURS = 8
_NEW_ARCS = 8
_CLOSE_ENOUGH = 1e-10
_CERTIFIED = 1e-6
_BLOCK_ROWS = 128


class Optimum(NamedTuple):
    mu: np.ndarray
    cost: float
    lower_bound: float
    converged: bool
    rounds: int


def optimal_inclusion(
    x: np.ndarray, groups: np.ndarray, counts: np.ndarray, quotas: np.ndarray, squared: bool
) -> Optimum:
    """Solve SBS on rows that stand for `counts` rows of each group, which may be all of them."""
    network = _Network(x, groups, counts, quotas, squared)
    arcs, best, rounds = network.first_arcs(), np.inf, 0
    while True:
        flow, rounds = network.solve(arcs), rounds + 1
        wanted, bound = network.price(flow)
        if flow.cost - bound <= _CLOSE_ENOUGH * flow.cost:
            break
        kept = network.worth_keeping(arcs, flow) if flow.cost < best else arcs
        following = np.union1d(kept, wanted)
        if np.array_equal(following, arcs):
            break
        arcs, best = following, min(best, flow.cost)
    converged = flow.cost - bound <= _CERTIFIED * flow.cost
    moved = float(counts.sum() * quotas.sum())
    return Optimum(
        network.inclusion(flow), flow.cost / moved, min(bound, flow.cost) / moved, converged, rounds
    )


class _Network:
    """Identical rows are one sink, and one source for each group. An arc is `source * sinks + sink`."""

    def __init__(
        self, x: np.ndarray, groups: np.ndarray, counts: np.ndarray, quotas: np.ndarray, squared: bool
    ) -> None:
        x = np.ascontiguousarray(x, np.float64)
        whole_rows = x.view(np.dtype((np.void, x.strides[0]))).ravel()
        _, firsts, sink_of = np.unique(whole_rows, return_index=True, return_inverse=True)
        pairs, self.source_of = np.unique(sink_of * len(counts) + groups, return_inverse=True)
        self.homes, self.groups = np.divmod(pairs, len(counts))
        self.y, self.squared = x[firsts], squared
        self.x = self.y[self.homes]
        # Masses are counted in Nths of a row. For a whole table they are then whole numbers, and add up exactly.
        weights = counts[groups] / np.bincount(groups)[groups]
        self.supply = np.bincount(self.source_of, weights) * counts.sum()
        self.demand = np.bincount(sink_of, weights) * quotas.sum()
        self.rates = (quotas / np.maximum(counts, 1))[self.groups]
        held_back = (counts - quotas) * float(counts.sum())
        self.held_back = held_back[held_back > 0]
        self.holders = np.flatnonzero(held_back[self.groups] > 0)
        self.holds = len(self.y) + (np.cumsum(held_back > 0) - 1)[self.groups[self.holders]]
        self.floors = _cost_floors(self.x, self.y, squared)

    def first_arcs(self) -> np.ndarray:
        near, _ = self._cheapest(np.zeros(len(self.y)), np.full(len(self.x), np.inf), _NEIGHBOURS)
        return np.union1d(near, self._skeleton())

    def solve(self, arcs: np.ndarray) -> Flow:
        sources, sinks, costs = self._with_costs(arcs)
        every = Arcs(np.r_[sources, self.holders], np.r_[sinks, self.holds], np.r_[costs, 0.0 * self.holds])
        return network_simplex(self.supply, np.r_[self.demand, self.held_back], every)

    def price(self, flow: Flow) -> tuple[np.ndarray, float]:
        """The arcs that would lower the cost most, and a cost that no flow along any arcs goes below."""
        wanted, f = self._cheapest(flow.g[: len(self.y)], flow.f, _NEW_ARCS)
        f[self.holders] = np.minimum(f[self.holders], -flow.g[self.holds])
        return wanted, max(0.0, float(self.supply @ f + np.r_[self.demand, self.held_back] @ flow.g))

    def worth_keeping(self, arcs: np.ndarray, flow: Flow) -> np.ndarray:
        return arcs

    def inclusion(self, flow: Flow) -> np.ndarray:
        sent = np.bincount(flow.sources, flow.amounts * (flow.sinks < len(self.y)), len(self.x))
        return np.clip(sent / self.supply, 0, 1)[self.source_of]

    def _with_costs(self, arcs: np.ndarray) -> Arcs:
        sources, sinks = np.divmod(arcs, len(self.y))
        return Arcs(sources, sinks, pair_costs(self.x, self.y, self.squared, sources, sinks))

    def _cheapest(self, g: np.ndarray, ceilings: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        sinks, least = cheapest_pairs(self.x, self.y, self.squared, self.floors, g, ceilings, count)
        return (np.arange(len(self.x))[:, None] * len(self.y) + sinks)[sinks >= 0], least

    def _skeleton(self) -> np.ndarray:
        """Arcs that can carry the case-control sample, matched in order along the widest column."""
        along = self.y[:, np.argmax(self.y.var(axis=0))]
        sources, sinks = np.argsort(along[self.homes], kind="stable"), np.argsort(along, kind="stable")
        sent, taken = np.cumsum((self.supply * self.rates)[sources])[:-1], np.cumsum(self.demand[sinks])[:-1]
        # A staircase from the first pair to the last, which steps to the next source or sink as each runs out.
        is_source = np.r_[False, np.argsort(np.r_[sent, taken], kind="stable") < len(sent)]
        return sources[np.cumsum(is_source)] * len(self.y) + sinks[np.cumsum(~is_source) - 1]


def _cost_floors(x: np.ndarray, y: np.ndarray, squared: bool) -> np.ndarray:
    """Every pair's cost from a matrix product, less the most that rounding can have added."""
    centre = np.median(y, axis=0)
    x, y = x - centre, y - centre
    shrink = 1 - 4 * (x.shape[1] + 4) * np.finfo(float).eps
    left = np.c_[-2 * x, shrink * (x**2).sum(axis=1), np.ones(len(x))]
    right = np.c_[y, np.ones(len(y)), shrink * (y**2).sum(axis=1)]
    floors = np.empty((len(x), len(y)), np.float32)
    for start in range(0, len(x), _BLOCK_ROWS):
        block = np.maximum(left[start : start + _BLOCK_ROWS] @ right.T, 0)
        floors[start : start + _BLOCK_ROWS] = (block if squared else np.sqrt(block)) * (1 - 2**-23)
    return floors
