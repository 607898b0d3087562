"""The sparse problem: the best plan on the arcs that have been found so far."""

import time
from typing import NamedTuple

import numpy as np

from ...kernels.cpu.arcs import Graph, extended, least_values, turned
from ...kernels.cpu.bidding import LOT, STALL, Market, bid, placed, raise_prices, seat
from ...kernels.cpu.heaps import Heap
from .plans import Plan, totals

_READS_BETWEEN_RISES = 12
"""The bids read each arc about this often before all prices are raised at once, which takes as long as four reads."""
_RISES_BEFORE_A_STALL = 8


class Flow(NamedTuple):
    plan: Plan
    costs: np.ndarray
    """Of the plan's entries."""
    prices: np.ndarray
    """Of the columns: minus their potential."""


class Network:
    """Rows send all their mass. If the columns have room for more, those that are not full end at a price of 0."""

    def __init__(
        self, graph: Graph, supply: np.ndarray, capacity: np.ndarray, negligible: int, deadline: float
    ) -> None:
        """`negligible` units may stay unplaced. They are rounding errors, and not worth any price."""
        self.graphs = [graph, turned(graph, len(capacity))]
        """By row, and by column."""
        self.masses = supply, capacity
        self.has_room = bool(capacity.sum() > supply.sum())
        self._unit = np.gcd.reduce(np.append(supply, capacity))
        self._negligible = negligible
        self._deadline = deadline

    def add(self, side: int, starts: np.ndarray, partners: np.ndarray, points: tuple, kind: int) -> int:
        """Arcs from the rows, or for side 1 from the columns. Returns how many are new."""
        own = self.graphs[side]
        # The other listing is dropped first, so that there are never three.
        self.graphs.clear()
        before = len(own.arcs)
        own = extended(own, starts, partners, points[side], points[1 - side], kind)
        self.graphs = [own, turned(own, len(self.masses[1 - side]))][:: -1 if side else 1]
        return len(own.arcs) - before

    def room(self, plan: Plan) -> np.ndarray:
        return self.masses[1] - totals(plan.columns, plan.amounts, len(self.masses[1]))

    def improve(self, flow: Flow, step: float, most: float) -> Flow:
        """To within `step` a unit of the best. No bid raises a price by over `most`. It may raise `TimeoutError`."""
        plan, costs, prices = flow
        levels = least_values(self.graphs[0], prices)
        plan = plan.only(costs + prices[plan.columns] - levels[plan.rows] <= step)
        # A column that has lost mass may be far too dear, and all other prices would have to rise to its own.
        prices = np.where(self.room(plan) > 0, self._lowest_prices(levels), prices)
        flow = self._auction(0, plan, prices, step, most)
        if not self.has_room:
            return flow._replace(prices=flow.prices - np.median(flow.prices))
        # Now the columns bid for rows, until each is full or its price is down to 0.
        back = self._auction(1, flow.plan.turned(), -least_values(self.graphs[0], flow.prices), step, most)
        order = np.argsort(back.plan.columns, kind="stable")
        columns, rows, amounts = back.plan.only(order)
        return Flow(Plan(rows, columns, amounts), back.costs[order], self._lowest_prices(-back.prices))

    def _lowest_prices(self, levels: np.ndarray) -> np.ndarray:
        """At which no row finds a column cheaper than its level."""
        prices = -least_values(self.graphs[1], -levels)
        return np.maximum(prices, 0) if self.has_room else prices

    def _auction(self, side: int, plan: Plan, prices: np.ndarray, step: float, most: float) -> Flow:
        graph, by_column = self.graphs[side], self.graphs[1 - side]
        supply, capacity = self.masses[side], self.masses[1 - side]
        # A column holds a lot for each arc or each unit at most, and one more while it is too full.
        sizes = np.minimum(np.diff(by_column.starts), capacity // self._unit + 1)
        stalls = np.zeros(len(capacity), STALL)
        stalls["room"], stalls["first"] = capacity, sizes.cumsum() - sizes
        lots = np.empty(sizes.sum() + 1, LOT)
        market = Market(graph, prices, stalls, lots, supply.copy(), step, 0.0 if side else np.inf)
        nodes = len(supply) + len(capacity)
        heap = Heap(np.empty(nodes), np.empty(nodes, np.int64), np.full(nodes, -1, np.int64))
        seat(market, plan.starts(len(supply)), plan.columns, plan.amounts, most)
        rises = 0
        while time.time() < self._deadline:
            bid(market, heap, most, _READS_BETWEEN_RISES * (len(graph.arcs) + nodes))
            if market.excess.sum() <= self._negligible:
                starts, columns, amounts, costs = placed(market)
                return Flow(
                    Plan(np.arange(len(supply)).repeat(np.diff(starts)), columns, amounts), costs, prices
                )
            raise_prices(market, by_column, heap, self._negligible)
            if (rises := rises + 1) >= _RISES_BEFORE_A_STALL:
                _renew_limits(market, capacity, most)
        raise TimeoutError


def _renew_limits(market: Market, capacity: np.ndarray, most: float) -> None:
    """Under stale limits, a crumb of mass can go round a cycle of heavy lots until it has turned them all."""
    excess = market.excess.copy()
    starts, columns, amounts, _ = placed(market)
    market.stalls["room"], market.stalls["count"] = capacity, 0
    seat(market, starts, columns, amounts, most)
    market.excess[:] = excess
