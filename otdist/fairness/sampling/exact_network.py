"""Exact SBS as one transport problem, solved on the few arcs that matter.

Each row supplies its weight and demands K/N of it. What a group must hold back goes to a sink of its own, which is
free for its rows and closed to the others. The simplex sees only some of the arcs between rows. Its duals then
price every pair, and those that would lower the cost are added, until there is none.
"""

from typing import NamedTuple

import numpy as np

from ...execution.executor import Executor
from ...kernels.cpu.arcs import pair_costs
from ...kernels.cpu.softmin import DOT, EUCLIDEAN
from ...transport.exact.pricing import price
from ...transport.exact.sides import Side
from ...transport.matrix.simplex import Arcs, Flow, network_simplex, power_of_two

# Arcs for each node: at the start, added in a round, and kept between rounds.
_FIRST_ARCS = 6
_NEW_ARCS = 8
_KEPT_ARCS = 10
_DEAR = 64
# Shares of the cost: a saving not worth another round, and the widest gap to the bound that counts as optimal.
_NEGLIGIBLE = 1e-9
_CERTIFIED = 1e-6
_CRUMB = 1e-14
"""A flow below this share of all mass is the rounding of a subsample's weights."""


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
    unit = power_of_two(float(np.abs(x).max()))
    network = _Network(np.asarray(x, np.float64, order="C") / unit, groups, counts, quotas, squared)
    flow, bound, rounds = _optimise(network)
    scale = (unit * unit if squared else unit) / float(counts.sum() * quotas.sum())
    converged = _is_certified(flow, bound)
    return Optimum(network.inclusion(flow), flow.cost * scale, bound * scale, converged, rounds)


def _optimise(network: "_Network") -> tuple[Flow, float, int]:
    """The optimal flow, a cost that no flow goes below, and the number of simplex runs."""
    arcs = network.first_arcs()
    best = np.inf
    rounds = 0
    while True:
        offered = network.with_costs(arcs)
        flow = network.solve(offered)
        rounds = rounds + 1
        if not flow.cost:
            return flow, 0.0, rounds
        reduced = offered.costs - flow.f[offered.sources] - flow.g[offered.sinks]
        # A saving within the duals' own rounding is no saving.
        margin = 2 * max(0.0, -reduced.min()) + _NEGLIGIBLE * flow.cost / network.supply.sum()
        wanted, bound = network.price(flow, margin)
        wanted = np.setdiff1d(_union(wanted), arcs, assume_unique=True)
        progressed = flow.cost < best * (1 - _NEGLIGIBLE)
        best = min(best, flow.cost)
        if not len(wanted) and (_is_certified(flow, bound) or not progressed):
            return flow, min(bound, flow.cost), rounds
        # Dropping arcs only after progress keeps the rounds from cycling.
        arcs = _union(
            wanted, network.worth_keeping(arcs, offered.costs, reduced, flow) if progressed else arcs
        )


def _is_certified(flow: Flow, bound: float) -> bool:
    return flow.cost - bound <= _CERTIFIED * flow.cost


class _Network:
    """Identical rows are one sink, and one source for each group. An arc is `source * sinks + sink`."""

    def __init__(
        self, x: np.ndarray, groups: np.ndarray, counts: np.ndarray, quotas: np.ndarray, squared: bool
    ) -> None:
        whole_rows = x.view(np.dtype((np.void, x[0].nbytes))).ravel()
        _, firsts, sink_of = np.unique(whole_rows, return_index=True, return_inverse=True)
        pairs, self.source_of = np.unique(sink_of * len(counts) + groups, return_inverse=True)
        self.homes, self.groups = np.divmod(pairs, len(counts))
        self.y = x[firsts]
        self.kind = DOT if squared else EUCLIDEAN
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

    def first_arcs(self) -> np.ndarray:
        near, _ = self._cheapest(np.zeros(len(self.x)), np.zeros(len(self.y)), np.inf, _FIRST_ARCS)
        return _union(near, self._skeleton())

    def with_costs(self, arcs: np.ndarray) -> Arcs:
        sources, sinks = np.divmod(arcs, len(self.y))
        return Arcs(sources, sinks, pair_costs(self.x, self.y, self.kind, sources, sinks))

    def solve(self, arcs: Arcs) -> Flow:
        """The best flow along `arcs`, without what goes to the groups' own sinks."""
        free = self.holders, self.holds, np.zeros(len(self.holds))
        every = Arcs(*map(np.concatenate, zip(arcs, free, strict=True)))
        flow = network_simplex(self.supply, np.r_[self.demand, self.held_back], every)
        moves = (flow.sinks < len(self.y)) & (flow.amounts > _CRUMB * self.supply.sum())
        sources = flow.sources[moves]
        sinks = flow.sinks[moves]
        amounts = flow.amounts[moves]
        cost = np.sum(amounts * pair_costs(self.x, self.y, self.kind, sources, sinks))
        return Flow(sources, sinks, amounts, float(cost), flow.f, flow.g)

    def price(self, flow: Flow, margin: float) -> tuple[np.ndarray, float]:
        """Arcs that would save more than `margin` a unit, and a cost that no flow along any arcs goes below."""
        wanted, least = self._cheapest(flow.f, flow.g[: len(self.y)], -margin, _NEW_ARCS)
        f = flow.f + least
        f[self.holders] = np.minimum(f[self.holders], -flow.g[self.holds])
        bound = np.sum(self.supply * f) + np.sum(np.r_[self.demand, self.held_back] * flow.g)
        return wanted, max(0.0, float(bound))

    def worth_keeping(
        self, arcs: np.ndarray, costs: np.ndarray, reduced: np.ndarray, flow: Flow
    ) -> np.ndarray:
        """The arcs in use and those nearest to it, but none so dear, as to an outlier, that it blurs the duals."""
        used = np.searchsorted(arcs, flow.sources * len(self.y) + flow.sinks)
        last = min(_KEPT_ARCS * (len(self.x) + len(self.y)), len(arcs) - 1)
        kept = (reduced <= np.partition(reduced, last)[last]) & (costs <= _DEAR * costs[used].max())
        kept[used] = True
        return arcs[kept]

    def inclusion(self, flow: Flow) -> np.ndarray:
        sent = np.bincount(flow.sources, flow.amounts, len(self.x))
        return np.clip(sent / self.supply, 0, 1)[self.source_of]

    def _cheapest(
        self, f: np.ndarray, g: np.ndarray, ceiling: float, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's `count` arcs of least reduced cost below `ceiling`, and a floor to each source's."""
        x, y = (Side.of(each, np.zeros(0)) for each in (self.x, self.y))
        by_source, by_sink = (
            price(self.kind, own, other, -potential, None, count, Executor())
            for own, other, potential in ((x, y, g), (y, x, f))
        )
        sources, sinks = (
            np.arange(len(own)).repeat(each.partners.shape[1]) for own, each in ((x, by_source), (y, by_sink))
        )
        sources, sinks = np.r_[sources, by_sink.partners.ravel()], np.r_[by_source.partners.ravel(), sinks]
        reduced = pair_costs(self.x, self.y, self.kind, sources, sinks) - f[sources] - g[sinks]
        return (sources * len(y) + sinks)[reduced < ceiling], np.minimum(by_source.least - f, ceiling)

    def _skeleton(self) -> np.ndarray:
        """Arcs that can carry the case-control sample, matched in order along the widest column."""
        along = self.y[:, np.argmax(self.y.var(axis=0))]
        sources = np.argsort(along[self.homes], kind="stable")
        sinks = np.argsort(along, kind="stable")
        sent = np.cumsum((self.supply * self.rates)[sources])[:-1]
        taken = np.cumsum(self.demand[sinks])[:-1]
        # A staircase from the first pair to the last, which steps to the next source or sink as each runs out.
        is_source = np.r_[False, np.argsort(np.r_[sent, taken], kind="stable") < len(sent)]
        return sources[np.cumsum(is_source)] * len(self.y) + sinks[np.cumsum(~is_source) - 1]


def _union(*arcs: np.ndarray) -> np.ndarray:
    # Many times quicker than `np.union1d`, which hashes.
    ordered = np.sort(np.concatenate(arcs))
    return ordered[np.diff(ordered, prepend=-1) > 0]
