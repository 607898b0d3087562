"""Bertsekas's auction on a sparse graph, for any whole masses.

A row offers its mass to the column whose cost plus price is least. That mass is a *lot*, whose *limit* is the price at
which the row would do better elsewhere by more than `step`. A column that is too full raises its price, and returns the
lots with the lowest limits. So once all mass is placed, the plan is within `step` a unit of the best on the graph.
"""

from typing import NamedTuple

import numpy as np

from .arcs import Graph, least_values
from .compiled import bare, inline, kernel
from .heaps import Heap, lower, remove_first, replace_first
from .simd import prefetch

LOT = np.dtype([("limit", np.float64), ("amount", np.int64), ("arc", np.int32), ("row", np.int32)])
STALL = np.dtype([("room", np.int64), ("first", np.int32), ("count", np.int32)])
"""Of a column: the mass that it can still take, and its lots, which are a heap by their limits."""
_ROUNDING = 2.0**-50
_MANY_ARCS = 96
_ROWS_AHEAD = 4


class Market(NamedTuple):
    graph: Graph
    prices: np.ndarray
    stalls: np.ndarray
    lots: np.ndarray
    excess: np.ndarray
    """Each row's mass that no column holds."""
    step: float
    ceiling: float
    """A row keeps its mass rather than pay this much."""


@inline
def _put(market: Market, first: int, place: int, limit: float, amount: int, arc: int, row: int) -> None:
    lot = market.lots[first + place]
    lot.limit, lot.amount, lot.arc, lot.row = limit, amount, arc, row
    market.graph.arcs[arc].lot = place


@inline
def _settle(market: Market, column: int, place: int, limit: float, amount: int, arc: int, row: int) -> None:
    """Put a lot where it belongs in its column's heap, starting from a place that is free."""
    lots, first, count = market.lots, market.stalls[column].first, market.stalls[column].count
    while place and lots[first + (place - 1) // 2].limit > limit:
        above = lots[first + (place - 1) // 2]
        _put(market, first, place, above.limit, above.amount, above.arc, above.row)
        place = (place - 1) // 2
    while 2 * place + 1 < count:
        child = 2 * place + 1
        child += child + 1 < count and lots[first + child + 1].limit < lots[first + child].limit
        below = lots[first + child]
        if below.limit >= limit:
            break
        _put(market, first, place, below.limit, below.amount, below.arc, below.row)
        place = child
    _put(market, first, place, limit, amount, arc, row)


@inline
def _add_lot(market: Market, row: int, arc: int, amount: int, limit: float) -> None:
    column = market.graph.arcs[arc].column
    stall = market.stalls[column]
    stall.room -= amount
    market.excess[row] -= amount
    place = np.int64(market.graph.arcs[arc].lot)
    if place < 0:
        place = np.int64(stall.count)
        stall.count += 1
    else:
        amount += market.lots[stall.first + place].amount
    _settle(market, column, place, limit, amount, arc, row)


@inline
def _two_least(market: Market, row: int) -> tuple[int, float, float]:
    """The row's best arc, its cost plus price, and the next least."""
    arcs, prices = market.graph.arcs, market.prices
    best, least, second = 0, np.inf, np.inf
    for at in range(market.graph.starts[row], market.graph.starts[row + 1]):
        arc = arcs[np.uint64(at)]
        value = arc.cost + prices[np.uint32(arc.column)]
        second = min(second, max(value, least))
        best = at if value < least else best
        least = min(least, value)
    return best, least, second


@inline
def _step(market: Market, value: float, price: float) -> float:
    """A step that rounding swallowed would let two rows outbid each other for ever."""
    return max(market.step, _ROUNDING * (abs(value) + abs(price)))


@inline
def _limit(market: Market, arc: int, value: float, alternative: float, most: float) -> float:
    price = market.prices[market.graph.arcs[arc].column]
    step = _step(market, value, price)
    return price + max(min(min(alternative, market.ceiling) - value, most) + step, 0.0)


def seat(market: Market, starts: np.ndarray, columns: np.ndarray, amounts: np.ndarray, most: float) -> None:
    """Make lots of a plan's entries, which are listed by row."""
    _seat(market, starts, columns, amounts, most, np.zeros(len(market.prices), np.int64))


@bare
def _seat(
    market: Market,
    starts: np.ndarray,
    columns: np.ndarray,
    amounts: np.ndarray,
    most: float,
    held: np.ndarray,
) -> None:
    arcs = market.graph.arcs
    for row in range(len(market.excess)):
        for at in range(starts[row], starts[row + 1]):
            held[columns[at]] = amounts[at]
        best, least, second = _two_least(market, row)
        for arc in range(market.graph.starts[row], market.graph.starts[row + 1]):
            arcs[arc].lot = -1
            amount = held[arcs[arc].column]
            if amount:
                held[arcs[arc].column] = 0
                value = arcs[arc].cost + market.prices[arcs[arc].column]
                _add_lot(
                    market,
                    row,
                    arc,
                    amount,
                    _limit(market, arc, value, second if arc == best else least, most),
                )


@inline
def _offer(market: Market, row: int, arc: int, limit: float, waiting: np.ndarray, end: int) -> int:
    """Offer all of a row's excess. Other rows that get mass back join the `waiting`, whose new `end` is returned."""
    _add_lot(market, row, arc, market.excess[row], limit)
    column = market.graph.arcs[arc].column
    stall = market.stalls[column]
    while stall.room < 0:
        lot = market.lots[stall.first]
        returned = min(lot.amount, -stall.room)
        if not market.excess[lot.row] and lot.row != row:
            waiting[end & (len(waiting) - 1)] = lot.row
            end += 1
        market.excess[lot.row] += returned
        stall.room += returned
        lot.amount -= returned
        if not lot.amount:
            market.graph.arcs[lot.arc].lot = -1
            stall.count -= 1
            last = market.lots[stall.first + stall.count]
            _settle(market, column, 0, last.limit, last.amount, last.arc, last.row)
    if not stall.room:
        market.prices[column] = max(market.prices[column], market.lots[stall.first].limit)
    return end


def bid(market: Market, heap: Heap, most: float, budget: int) -> None:
    """Until no row has mass to offer, or about `budget` arcs have been read. `most` bounds a rise in price."""
    _bid(market, heap, most, budget, np.zeros(1 << len(market.excess).bit_length(), np.int32))


@bare
def _bid(market: Market, heap: Heap, most: float, budget: int, waiting: np.ndarray) -> None:
    """`waiting` is a ring, whose length is a power of two."""
    starts, arcs, excess = market.graph.starts, market.graph.arcs, market.excess
    size = len(waiting)
    turn = end = 0
    for row in range(len(excess)):
        waiting[end] = row
        end += excess[row] > 0
    while turn < end and budget > 0:
        row = waiting[turn & (size - 1)]
        following = waiting[(turn + _ROWS_AHEAD) & (size - 1)]
        for at in range(starts[following], min(starts[following] + 48, starts[following + 1]), 4):
            prefetch(arcs, at)
        turn += 1
        count = starts[row + 1] - starts[row]
        budget -= count + 8
        best, least, second = _two_least(market, row)
        if least < market.ceiling:
            end = _offer(market, row, best, _limit(market, best, least, second, most), waiting, end)
        else:
            excess[row] = 0
        if excess[row] and count > _MANY_ARCS:
            # A heavy row fills many columns, and must not read all its arcs for each.
            for at in range(count):
                lower(
                    heap, at, at, arcs[starts[row] + at].cost + market.prices[arcs[starts[row] + at].column]
                )
            while excess[row] and heap.keys[0] < market.ceiling and budget > 0:
                best = starts[row] + heap.items[0]
                limit = _limit(market, best, heap.keys[0], min(heap.keys[1], heap.keys[2]), most)
                end = _offer(market, row, best, limit, waiting, end)
                replace_first(heap, count, heap.items[0], arcs[best].cost + market.prices[arcs[best].column])
                budget -= 16
            for at in range(count):
                heap.places[at] = -1
        if excess[row]:
            waiting[end & (size - 1)] = row
            end += 1


def raise_prices(market: Market, by_column: Graph, heap: Heap, negligible: int) -> None:
    """At once, as far as the bids would have to, so that each row's excess has a straight way to some room.

    This is Goldberg's global update: Dijkstra's search, back from the columns that have room.
    """
    levels = least_values(market.graph, market.prices)
    _raise_prices(market, by_column, levels, heap, negligible, np.full(len(heap.keys), np.inf))


@bare
def _raise_prices(
    market: Market, by_column: Graph, levels: np.ndarray, heap: Heap, negligible: int, rises: np.ndarray
) -> None:
    """In the heap and in `rises`, the columns are numbered after the rows."""
    starts, arcs, prices = market.graph.starts, market.graph.arcs, market.prices
    rows = len(levels)
    size = 0
    unreached = 0
    for row in range(rows):
        unreached += market.excess[row]
        if market.ceiling < np.inf and levels[row] < np.inf:
            rises[row] = max(0.0, market.ceiling - levels[row])
            size = lower(heap, size, row, rises[row])
    for column in range(len(prices)):
        if market.stalls[column].room:
            rises[rows + column] = 0.0
            size = lower(heap, size, rows + column, 0.0)
    reach = 0.0
    while size and unreached > negligible:
        node, reach = heap.items[0], heap.keys[0]
        size = remove_first(heap, size)
        if node < rows:
            unreached -= market.excess[node]
            for at in range(starts[node], starts[node + 1]):
                if arcs[at].lot >= 0:
                    column = arcs[at].column
                    value = arcs[at].cost + prices[column]
                    rise = reach + max(0.0, levels[node] - value + _step(market, value, prices[column]))
                    if rise < rises[rows + column]:
                        rises[rows + column] = rise
                        size = lower(heap, size, rows + column, rise)
            continue
        for at in range(by_column.starts[node - rows], by_column.starts[node - rows + 1]):
            other = np.uint32(by_column.arcs[at].column)
            rise = reach + max(0.0, by_column.arcs[at].cost + prices[node - rows] - levels[other])
            if rise < rises[other]:
                rises[other] = rise
                size = lower(heap, size, np.int64(other), rise)
    for at in range(size):
        heap.places[heap.items[at]] = -1
    for column in range(len(prices)):
        prices[column] += min(rises[rows + column], reach)


@kernel
def placed(market: Market) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The lots, by row: where each row's start, and their columns, amounts and costs."""
    count = 0
    for column in range(len(market.stalls)):
        count += market.stalls[column].count
    starts = np.zeros_like(market.graph.starts)
    columns, amounts, costs = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count)
    count = 0
    for row in range(len(market.excess)):
        for at in range(market.graph.starts[row], market.graph.starts[row + 1]):
            arc = market.graph.arcs[at]
            if arc.lot >= 0:
                columns[count], costs[count] = arc.column, arc.cost
                amounts[count] = market.lots[market.stalls[arc.column].first + arc.lot].amount
                count += 1
        starts[row + 1] = count
    return starts, columns, amounts, costs
