"""Each row's few cheapest columns, at the columns' prices.

Pairs are screened in float32, about each tile's own centre, with room for every rounding error. The few that pass are
worked out in float64, so the answer is that of float64 on all pairs. Coordinates must be under about 2**40.
"""

from typing import Any, NamedTuple

import numpy as np

from .boxes import TILE, Boxes, floor_term, least_between, pair_cost
from .compiled import bare, inline, summing
from .simd import absolute, aligned, filled, lanes, lanes_at_most, load, lowest_bit, maximum, minimum, store
from .softmin import DOT, EUCLIDEAN, MANHATTAN, store_three
from .tiles import AXES, STRIP, address_of, dots

_SINGLE = 2.0**-23
_NEVER = 1e37
_TINY = 1e-30


class Points(NamedTuple):
    """One side, in tiles."""

    points: np.ndarray
    ranges: np.ndarray
    """(points, calipers, 2), float32. A pair is allowed if its two ranges overlap under every caliper."""
    prices: np.ndarray
    boxes: Boxes


class _Room(NamedTuple):
    """A tile of rows against a tile of columns, in float32."""

    rows: np.ndarray
    """A line for each coordinate."""
    ranges: np.ndarray
    limits: np.ndarray
    """Line 0 has what a row's screened value must not exceed. Line 1 has its squared length."""
    columns: np.ndarray
    biases: np.ndarray
    """Line 0 has each column's part of a screened value. Line 1 has its squared length."""
    screened: np.ndarray
    centres: np.ndarray
    """In float64: the rows' origin, the columns' origin, and twice the step from the first to the second."""
    offsets: np.ndarray
    """In float64: each row's part of its values, which the screen leaves out."""
    visitors: np.ndarray
    """For each tile of columns, the last tile of rows that has looked at it."""


def cheapest_columns(
    kind: int, rows: Points, homes: np.ndarray, columns: Points, count: int, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `count` least values of cost plus price that are under the `ceiling`, in order, and their columns.

    Where there are fewer, the value is the ceiling and the column -1. `homes` has a likely column for each row.
    """
    width = rows.points.shape[1]
    room = _Room(
        aligned(width, TILE + 16, np.float32),
        aligned(2 * rows.ranges.shape[1], TILE, np.float32),
        aligned(2, TILE, np.float32),
        aligned(TILE, width, np.float32),
        aligned(2, TILE, np.float32),
        aligned(AXES, TILE, np.float32),
        np.empty((3, width)),
        np.empty(TILE),
        np.full(len(columns.boxes.floors), -1),
    )
    values = np.full((len(rows.points), count), ceiling)
    partners = np.full(values.shape, -1, np.int32)
    _cheapest(kind, rows, homes, columns, values, partners, room)
    return values, partners


@bare
def _cheapest(
    kind: int,
    rows: Points,
    homes: np.ndarray,
    columns: Points,
    values: np.ndarray,
    partners: np.ndarray,
    room: _Room,
) -> None:
    tiles = len(columns.boxes.floors)
    visitors = room.visitors
    for own in range(len(rows.boxes.floors)):
        first = own * TILE
        count = min(TILE, len(homes) - first)
        origin = _take_rows(kind, rows, first, count, columns, homes[first + count // 2], values, room)
        floor = -np.inf
        # The likely tiles come first, so that most pairs of the others fail the screen.
        for turn in range(count + tiles):
            other = (
                homes[first + turn] // TILE if turn < count else (homes[first] // TILE + turn - count) % tiles
            )
            if visitors[other] == own:
                continue
            visitors[other] = own
            if (
                floor
                + columns.boxes.floors[other]
                + least_between(rows.boxes, own, columns.boxes, other, kind)
                > 0
            ):
                continue
            _take_columns(kind, columns, other * TILE, origin, room)
            if (
                _screen(kind, rows, first, count, columns, other * TILE, values, partners, room)
                or floor == -np.inf
            ):
                floor = np.inf
                for i in range(first, first + count):
                    dearest = values[i, -1] + 1e-13 * abs(values[i, -1])
                    floor = min(floor, floor_term(rows.points, i, rows.boxes.targets, own, kind) - dearest)


@inline
def _error(room: _Room) -> float:
    """Of a float32 sum over the coordinates, as a share of its terms."""
    return (len(room.rows) + 8) * _SINGLE


@inline
def _set_limit(room: _Room, i: int, dearest: float) -> None:
    limit = dearest - room.offsets[i]
    room.limits[0, i] = min(limit + 4 * _SINGLE * abs(limit) + 1e-15 * abs(dearest) + _TINY, _NEVER / 2)


@inline
def _take_rows(
    kind: int,
    rows: Points,
    first: int,
    count: int,
    columns: Points,
    home: int,
    values: np.ndarray,
    room: _Room,
) -> float:
    """Returns the price from which the columns' own are measured."""
    centres = room.centres
    apart = 0.0
    for k in range(len(room.rows)):
        centres[0, k] = rows.points[first + count // 2, k]
        centres[1, k] = columns.points[home, k] if kind == DOT else centres[0, k]
        centres[2, k] = 2 * (centres[1, k] - centres[0, k])
        apart += centres[2, k] ** 2 / 4
    origin = columns.prices[home]
    for i in range(TILE):
        row = first + min(i, count - 1)
        squares = length = along = 0.0
        for k in range(len(room.rows)):
            value = rows.points[row, k] - centres[0, k]
            room.rows[k, i] = value if kind == MANHATTAN else -2 * value
            squares += value * value
            length += abs(value)
            along += value * centres[2, k]
        if kind == DOT:
            offset = squares - along + apart - _error(room) * (squares + 2**-29 * apart)
        else:
            offset = -_error(room) * length * (kind == MANHATTAN)
        room.offsets[i] = offset + origin - 1e-15 * abs(origin)
        room.limits[1, i] = squares * (1 - 2 * _error(room)) - _TINY
        _set_limit(room, i, values[row, -1] if i < count else -_NEVER)
        for k in range(len(room.ranges)):
            room.ranges[k, i] = rows.ranges[row, k // 2, k % 2]
    return origin


@summing
def _take_columns(kind: int, columns: Points, first: int, origin: float, room: _Room) -> None:
    points, framed, centres, biases = columns.points, room.columns, room.centres, room.biases
    error = _error(room)
    count = min(TILE, len(points) - first)
    for j in range(count):
        squares = along = 0.0
        for k in range(points.shape[1]):
            value = points[first + j, k] - centres[1, k]
            framed[j, k] = value
            squares += value * value
            along += value * centres[2, k]
        bias = columns.prices[first + j] - origin
        if kind == DOT:
            bias += squares * (1 - error) + along
        elif kind == MANHATTAN:
            bias -= error * np.sqrt(squares * points.shape[1])
        biases[0, j] = bias - 4 * _SINGLE * abs(bias)
        biases[1, j] = squares * (1 - 2 * error)
    for j in range(count, TILE):
        biases[0, j] = _NEVER


@inline
def _three(array: np.ndarray, line: int, i: int) -> tuple:
    width = lanes(array)
    return load(array, (line, i)), load(array, (line, i + width)), load(array, (line, i + 2 * width))


@inline
def _beyond_reach(products: Any, squares: Any, limits: Any, room: _Room, j: int) -> Any:
    """Positive where the distance is more than the limit less the price. Comparing squares spares the root."""
    reach = minimum(limits - room.biases[0, j], 1e18)
    return maximum(products + squares + room.biases[1, j] - reach * reach, 0.0 - reach)


@inline
def _manhattan(room: _Room, i: int, j: int) -> tuple:
    a = b = c = filled(room.rows, room.biases[0, j])
    for k in range(len(room.rows)):
        u, v, w = _three(room.rows, k, i)
        a += absolute(u - room.columns[j, k])
        b += absolute(v - room.columns[j, k])
        c += absolute(w - room.columns[j, k])
    return a, b, c


@inline
def _may_pass(kind: int, room: _Room, i: int, first: int, ahead: int) -> bool:
    """Screen a strip of rows against `AXES` columns. If any pair passes, `screened` is at most 0 at those that do."""
    limits = _three(room.limits, 0, i)
    a = b = c = filled(room.rows, np.inf)
    if kind == MANHATTAN:
        for j in range(AXES):
            u, v, w = _manhattan(room, i, first + j)
            u, v, w = u - limits[0], v - limits[1], w - limits[2]
            store_three(room.screened, j, (u, v, w))
            a, b, c = minimum(a, u), minimum(b, v), minimum(c, w)
        return lanes_at_most(minimum(minimum(a, b), c), 0.0) != 0
    products = dots(room.rows, i, room.columns, first, ahead)
    if kind == EUCLIDEAN:
        squares = _three(room.limits, 1, i)
        for j in range(AXES):
            u = _beyond_reach(products[j][0], squares[0], limits[0], room, first + j)
            v = _beyond_reach(products[j][1], squares[1], limits[1], room, first + j)
            w = _beyond_reach(products[j][2], squares[2], limits[2], room, first + j)
            store_three(room.screened, j, (u, v, w))
            a, b, c = minimum(a, u), minimum(b, v), minimum(c, w)
        return lanes_at_most(minimum(minimum(a, b), c), 0.0) != 0
    for j in range(AXES):
        bias = room.biases[0, first + j]
        a, b, c = (
            minimum(a, products[j][0] + bias),
            minimum(b, products[j][1] + bias),
            minimum(c, products[j][2] + bias),
        )
    if not lanes_at_most(a, limits[0]) | lanes_at_most(b, limits[1]) | lanes_at_most(c, limits[2]):
        return False
    for j in range(AXES):
        for part in range(STRIP):
            own = products[j][part] + room.biases[0, first + j] - limits[part]
            store(room.screened, (j, part * lanes(room.rows)), own)
    return True


@inline
def _passing(room: _Room, i: int, line: int, ranges: np.ndarray, column: int) -> int:
    """A bit for each row of the strip that has passed the screen, and that no caliper forbids."""
    passing = 0
    for part in range(STRIP):
        at = part * lanes(room.rows)
        bits = lanes_at_most(load(room.screened, (line, at)), 0.0)
        for k in range(ranges.shape[1]):
            bits &= lanes_at_most(load(room.ranges, (2 * k, i + at)), ranges[column, k, 1])
            bits &= lanes_at_most(ranges[column, k, 0], load(room.ranges, (2 * k + 1, i + at)))
        passing |= bits << at
    return passing


@inline
def _screen(
    kind: int,
    rows: Points,
    first_row: int,
    count: int,
    columns: Points,
    first_column: int,
    values: np.ndarray,
    partners: np.ndarray,
    room: _Room,
) -> bool:
    """Whether any row has found a cheaper column in the tile."""
    x, y, prices = rows.points, columns.points, columns.prices
    has_found = False
    size = min(TILE, len(y) - first_column)
    last = values.shape[1] - 1
    for i in range(0, count, STRIP * lanes(room.rows)):
        for first in range(0, size, AXES):
            ahead = address_of(y) + (first_column + TILE + first) * y.strides[0]
            if not _may_pass(kind, room, i, first, ahead):
                continue
            for j in range(min(AXES, size - first)):
                column = first_column + first + j
                passing = _passing(room, i, j, columns.ranges, column)
                while passing:
                    own = i + lowest_bit(passing)
                    passing &= passing - 1
                    row = first_row + min(own, count - 1)
                    value = pair_cost(x, row, y, column, kind) + prices[column]
                    if own >= count or not value < values[row, last]:
                        continue
                    place = last
                    while place and values[row, place - 1] > value:
                        values[row, place], partners[row, place] = (
                            values[row, place - 1],
                            partners[row, place - 1],
                        )
                        place -= 1
                    values[row, place], partners[row, place] = value, column
                    _set_limit(room, own, values[row, last])
                    has_found = True
    return has_found
