"""Improve a matching within blocks of pairs, by Bertsekas's auction on a matrix of costs that stays in the cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .compiled import inline, kernel
from .simd import (
    LANE,
    MOST_LANES,
    Memory,
    Vector,
    aligned,
    filled,
    intrinsic,
    lanes,
    load,
    multiply_add,
    repeated,
    store,
)

# In the mean cost of a block's pairs. Each cycle of changes is kept only if it gains, so the auction can be coarse.
_FIRST_STEP = 0.5
_STEP_FACTOR = 6.0
_PHASES = 3
_MOST_BIDS_A_ROW = 200
_LARGEST_FIRST_BID = 1024
_PAD = 4 * MOST_LANES
_INDEX = ir.IntType(64)


@intrinsic
def _two_least(typing: Any, costs: Any, row: Any, prices: Any, count: Any) -> Any:
    """Where the row's cost plus the price is least, that sum, and the next least."""
    kind = Vector(costs.dtype)
    width = kind.lanes
    result = types.Tuple([types.int64, costs.dtype, costs.dtype])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, line = (Memory(context, builder, signature.args[at], arguments[at]) for at in (0, 2))
        whole = ir.VectorType(LANE, width)
        far = ir.Constant(context.get_value_type(kind), [float("inf")] * width)
        least, second, place = (
            cgutils.alloca_once_value(builder, each) for each in (far, far, ir.Constant(whole, None))
        )

        def smaller(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), a, b)

        def smallest(vector: Any) -> Any:
            for step in (2**stage for stage in range(width.bit_length() - 1)):
                partners = ir.Constant(whole, [lane ^ step for lane in range(width)])
                vector = smaller(vector, builder.shuffle_vector(vector, vector, partners))
            return vector

        with cgutils.for_range_slice(builder, _INDEX(0), arguments[3], _INDEX(width)) as (j, _):
            sums = builder.fadd(matrix.load([arguments[1], j], width), line.load([j], width))
            before = builder.load(least)
            is_less = builder.fcmp_ordered("<", sums, before)
            builder.store(smaller(builder.select(is_less, before, sums), builder.load(second)), second)
            builder.store(builder.select(is_less, sums, before), least)
            here = repeated(builder, builder.trunc(j, LANE), width)
            builder.store(builder.select(is_less, here, builder.load(place)), place)
        by_lane = builder.load(least)
        best = smallest(by_lane)
        holders = builder.bitcast(builder.fcmp_unordered("==", by_lane, best), ir.IntType(width))
        lane = builder.cttz(builder.zext(holders, LANE), ir.IntType(1)(0))
        is_own = builder.icmp_signed(
            "==", ir.Constant(whole, list(range(width))), repeated(builder, lane, width)
        )
        runner_up = smallest(builder.select(is_own, builder.load(second), by_lane))
        column = builder.sext(builder.add(builder.extract_element(builder.load(place), lane), lane), _INDEX)
        values = [builder.extract_element(each, LANE(0)) for each in (best, runner_up)]
        return context.make_tuple(builder, result, [column, *values])

    return result(costs, types.intp, prices, types.intp), generate


@inline
def _centre(x: np.ndarray, y: np.ndarray, members: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Moving either side as a whole changes no choice, and leaves float32 its digits for those that matter."""
    for k in range(len(first)):
        origin = np.float64(x[members[0], k])
        move = 0.0
        for row in members:
            move += np.float64(y[row, k]) - x[row, k]
        for i in range(len(members)):
            first[k, i] = x[members[i], k] - origin
            second[k, i] = y[members[i], k] - origin - move / len(members)


@inline
def _fill_costs(first: np.ndarray, second: np.ndarray, count: int, costs: np.ndarray) -> None:
    width = lanes(costs)
    for j in range(0, count, 4 * width):
        for i in range(count):
            a = b = c = d = filled(costs, 0)
            for k in range(len(first)):
                value = first[k, i]
                gap_a = load(second, (k, j)) - value
                gap_b = load(second, (k, j + width)) - value
                gap_c = load(second, (k, j + 2 * width)) - value
                gap_d = load(second, (k, j + 3 * width)) - value
                a = multiply_add(gap_a, gap_a, a)
                b = multiply_add(gap_b, gap_b, b)
                c = multiply_add(gap_c, gap_c, c)
                d = multiply_add(gap_d, gap_d, d)
            store(costs, (i, j), a)
            store(costs, (i, j + width), b)
            store(costs, (i, j + 2 * width), c)
            store(costs, (i, j + 3 * width), d)


@inline
def _auction(
    costs: np.ndarray, count: int, step: float, prices: np.ndarray, owners: np.ndarray, waiting: np.ndarray
) -> bool:
    """Give each column an owner. False if the bids run out first."""
    for j in range(len(prices)):
        prices[j] = 0.0 if j < count else np.inf
    bids = _MOST_BIDS_A_ROW * count
    for _ in range(_PHASES):
        for j in range(count):
            owners[j] = -1
            waiting[j] = j
        left = count
        while left and bids:
            bidders = left
            left = 0
            for place in range(min(bidders, bids)):
                row = waiting[place]
                column, least, second = _two_least(costs, row, prices, count)
                if column >= count:
                    return False
                # A bid of the full margin, from a far pair, would leave its price no digits for the next.
                prices[column] += min(second - least, max(prices[column], _LARGEST_FIRST_BID * step)) + step
                waiting[left] = outbid = owners[column]
                owners[column] = row
                left += outbid >= 0
            bids = max(bids - bidders, 0)
        step /= _STEP_FACTOR
    return bids > 0


@inline
def _keep_gains(
    costs: np.ndarray, owners: np.ndarray, members: np.ndarray, y: np.ndarray, partners: np.ndarray
) -> None:
    """Column j goes to the row `owners[j]`, in each cycle of such moves that lowers the cost."""
    for start in range(len(members)):
        if owners[start] < 0:
            continue
        before = after = 0.0
        j = start
        while True:
            before += costs[j, j]
            after += costs[owners[j], j]
            j = owners[j]
            if j == start:
                break
        gains = after < before * (1 - 1e-5)
        here = members[start]
        j = owners[start]
        owners[start] = -1
        while j != start:
            there = members[j]
            if gains:
                partners[here], partners[there] = partners[there], partners[here]
                for k in range(y.shape[1]):
                    y[here, k], y[there, k] = y[there, k], y[here, k]
            following = owners[j]
            owners[j] = -1
            j = following


@inline
def _usual_cost(costs: np.ndarray, count: int) -> float:
    """The mean over the present pairs, less any so far apart that they would make the auction coarse for the rest."""
    mean = np.inf
    for _ in range(2):
        most = 64 * mean
        total = 0.0
        for i in range(count):
            total += costs[i, i] if costs[i, i] <= most else 0.0
        mean = total / count if total else mean
    return mean


def improve_blocks(x: np.ndarray, y: np.ndarray, partners: np.ndarray, order: np.ndarray, size: int) -> None:
    """Exchange rows of `y`, and their `partners` numbers, within each run of `size` pairs in `order`."""
    padded = size + -size % _PAD
    # A line of a power of two would put all the rows in the same places of the cache.
    costs = aligned(size, padded + MOST_LANES, np.float32, np.empty)
    first, second, prices = (
        aligned(count, padded + MOST_LANES, np.float32) for count in (x.shape[1], x.shape[1], 1)
    )
    _improve_blocks(x, y, partners, order, costs, first, second, prices[0], *np.empty((2, size), np.int64))


@kernel
def _improve_blocks(
    x: np.ndarray,
    y: np.ndarray,
    partners: np.ndarray,
    order: np.ndarray,
    costs: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    prices: np.ndarray,
    owners: np.ndarray,
    waiting: np.ndarray,
) -> None:
    for start in range(0, len(order), len(costs)):
        members = order[start : start + len(costs)]
        count = len(members)
        _centre(x, y, members, first, second)
        _fill_costs(first, second, count, costs)
        mean = _usual_cost(costs, count)
        if count > 1 and mean < 1e30 and _auction(costs, count, _FIRST_STEP * mean, prices, owners, waiting):
            _keep_gains(costs, owners, members, y, partners)
