"""Find the columns that can matter to a tile of rows, and sweep only those.

A pair's density is its mass over the product of its weights. A few good columns, which act as one at their mean, the
anchor, bound each row's potential, and so its densities. Whole tiles of columns are held against the anchor by their
boxes, and then each column of the tiles that remain.
"""

from typing import NamedTuple

import numpy as np

from .boxes import TILE, Boxes, least_between, pair_cost
from .compiled import bare, inline, kernel, summing
from .softmin import DOT, EUCLIDEAN, MANHATTAN, WHOLE_WEIGHTS, Room, Tilt, sweep_rows, tilted
from .tiles import MOST_AXES

_ROUNDING = 1e-13
_FITS = 3
# In epsilons. Columns that are this much worse than the best add little to an anchor.
_ANCHOR_REACH = 3.0


class PricedTiles(NamedTuple):
    """The columns, in the order of their tiles. A pair's density falls by e for each epsilon of cost plus price."""

    points: np.ndarray
    """In Fortran's order."""
    starts: np.ndarray
    prices: np.ndarray
    lightness: np.ndarray
    """Minus epsilon times the logarithm of each one's share of the weight."""
    least_lightness: float
    epsilon: float
    boxes: Boxes


class Frame(NamedTuple):
    """How points become the sweep's, as `Geometry` has it."""

    kind: int
    row_centre: np.ndarray
    centre: np.ndarray
    scale: float
    shift: np.ndarray


@summing
def sources_of(points: np.ndarray, starts: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """For each tile, the point from which its squared distances plus prices are about level, by a linear fit."""
    sources = np.empty((len(starts) - 1, points.shape[1]))
    moved, left = np.empty((points.shape[1], TILE)), np.empty(TILE)
    for tile in range(len(sources)):
        first, count = starts[tile], starts[tile + 1] - starts[tile]
        for j in range(count):
            left[j] = prices[first + j] - prices[first]
        for k in range(points.shape[1]):
            mean = 0.0
            for j in range(count):
                mean += points[first + j, k]
            sources[tile, k] = mean / count
            for j in range(count):
                moved[k, j] = points[first + j, k] - sources[tile, k]
                left[j] += moved[k, j] ** 2
        for turn in range(_FITS * points.shape[1]):
            k = turn % points.shape[1]
            along = squares = total = 0.0
            for j in range(count):
                along += moved[k, j] * left[j]
                squares += moved[k, j] ** 2
                total += moved[k, j]
            # Where the points are equal, all that is left of them is the rounding of their mean.
            slope = along / squares if squares > 2 * total**2 else 0.0
            sources[tile, k] += slope / 2
            for j in range(count):
                left[j] -= slope * moved[k, j]
    return sources


class Search(NamedTuple):
    """What the search for one tile's columns works in."""

    rows: np.ndarray
    own: Boxes
    """Of the rows, with the anchor as their target."""
    middle: Boxes
    """Of one point, the middle of that box."""
    floors: np.ndarray
    lines: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, columns: PricedTiles) -> "Search":
        count, width = columns.points.shape
        low, high, anchor, middle = np.zeros((4, 1, width))
        boxes = Boxes(low, high, anchor, np.zeros(1)), Boxes(middle, middle, middle, np.zeros(1))
        lines = np.empty((3, TILE))
        return cls(
            np.empty((TILE, width)),
            *boxes,
            np.empty(len(columns.starts) - 1),
            lines,
            np.empty(count, np.int32),
        )


@inline
def _measure_tile(columns: PricedTiles, tile: int, kind: int, search: Search) -> tuple[int, int]:
    """Fill three lines, for each of its columns: the cost from the middle, what the box allows, and the squared
    distance from the anchor. Returns the tile's first column and its size."""
    first = columns.starts[tile]
    count = columns.starts[tile + 1] - first
    own, costs, boxed, away = search.own, search.lines[0], search.lines[1], search.lines[2]
    for j in range(count):
        costs[j] = boxed[j] = away[j] = 0.0
    for k in range(columns.points.shape[1]):
        line = columns.points.T[k][first : first + count]
        middle, anchor, half = (
            search.middle.low[0, k],
            own.targets[0, k],
            (own.high[0, k] - own.low[0, k]) / 2,
        )
        if kind == DOT:
            for j in range(count):
                value = np.float64(line[j])
                costs[j] += (value - middle) ** 2
                boxed[j] += half * abs(value - anchor)
                away[j] += (value - anchor) ** 2
        else:
            for j in range(count):
                step = abs(line[j] - middle)
                gap = max(step - half, 0.0)
                costs[j] += step if kind == MANHATTAN else step * step
                boxed[j] += gap if kind == MANHATTAN else gap * gap
    for j in range(count if kind == EUCLIDEAN else 0):
        costs[j], boxed[j] = np.sqrt(costs[j]), np.sqrt(boxed[j])
    return first, count


@inline
def _set_anchor(columns: PricedTiles, kind: int, search: Search) -> float:
    """Returns a bound on the potential at the middle: the soft minimum over the columns that are best there."""
    floors, anchor = search.floors, search.own.targets
    nearest = 0
    for tile in range(len(floors)):
        floors[tile] = least_between(search.middle, 0, columns.boxes, tile, kind) + columns.boxes.floors[tile]
        nearest = tile if floors[tile] < floors[nearest] else nearest
    reach = _ANCHOR_REACH * columns.epsilon
    best, total = np.inf, 0.0
    for k in range(anchor.shape[1]):
        anchor[0, k] = 0.0
    for turn in range(len(floors)):
        tile = nearest + turn - len(floors) * (nearest + turn >= len(floors))
        if floors[tile] + columns.least_lightness > best + reach:
            continue
        first, count = _measure_tile(columns, tile, kind, search)
        for j in range(count):
            value = search.lines[0, j] + columns.prices[first + j] + columns.lightness[first + j]
            if value > best + reach:
                continue
            if value < best:
                total *= np.exp((value - best) / columns.epsilon)
                best = value
            weight = np.exp((best - value) / columns.epsilon)
            total += weight
            for k in range(anchor.shape[1]):
                anchor[0, k] += weight / total * (columns.points[first + j, k] - anchor[0, k])
    return best - columns.epsilon * np.log(total)


@bare
def near_columns(x: np.ndarray, frame: Frame, columns: PricedTiles, margin: float, search: Search) -> int:
    """List in `search.kept` all whose density with some row may be over exp(-margin / epsilon), and count them."""
    kind, rows, own, middle = frame.kind, search.rows, search.own, search.middle.low
    for k in range(x.shape[1]):
        low, high = np.inf, -np.inf
        for i in range(len(x)):
            rows[i, k] = x[i, k] - frame.shift[k]
            low, high = min(low, rows[i, k]), max(high, rows[i, k])
        own.low[0, k], own.high[0, k], middle[0, k] = low, high, (low + high) / 2
    radius = 0.0
    for i in range(len(x)):
        radius = max(radius, pair_cost(rows, i, middle, 0, kind))
    level = _set_anchor(columns, kind, search)
    to_anchor = pair_cost(middle, 0, own.targets, 0, kind)
    level += margin + _ROUNDING * (abs(level) + to_anchor + radius)
    # From the middle to a row, the potential grows by no more than the squared distance to the anchor does, by
    # Jensen's inequality. With a plain distance as the cost, it grows by no more than the way.
    level += 0.0 if kind == DOT else radius
    tile_level = level - to_anchor if kind == DOT else level

    costs, boxed, away = search.lines[0], search.lines[1], search.lines[2]
    kept = 0
    for tile in range(len(search.floors)):
        if least_between(own, 0, columns.boxes, tile, kind) + columns.boxes.floors[tile] > tile_level:
            continue
        first, count = _measure_tile(columns, tile, kind, search)
        prices = columns.prices[first : first + count]
        # The rows lie in both a box and a ball about s. With the anchor t, squared distances have
        # C(x, y) - C(x, t) = C(s, y) - C(s, t) - 2 (x - s) . (y - t).
        for j in range(count):
            cost = (1 - _ROUNDING) * costs[j]
            if kind == DOT:
                costs[j] = prices[j] + cost - 2 * min(boxed[j], np.sqrt(radius * away[j]))
            else:
                costs[j] = prices[j] + max(cost - radius, boxed[j])
        for j in range(count):
            search.kept[np.uint64(kept)] = first + j
            kept += not costs[j] > level
    return kept


@inline
def _gather(
    points: np.ndarray, logits: np.ndarray, some: np.ndarray, frame: Frame, y: np.ndarray, bias: np.ndarray
) -> int:
    """As `Geometry.target` would. Returns their number with the padding."""
    for j in range(len(some)):
        column = np.uint64(some[j])
        squares = 0.0
        for k in range(y.shape[1]):
            y[j, k] = (points[column, k] - frame.centre[k]) * frame.scale
            squares += np.float64(y[j, k]) ** 2
        bias[j] = logits[column] - (squares / 2 if frame.kind == DOT else 0.0)
    padded = len(some) + -len(some) % MOST_AXES
    for j in range(len(some), padded):
        bias[j] = -np.inf
        for k in range(y.shape[1]):
            y[j, k] = 0.0
    return padded


class Totals(NamedTuple):
    """What a sweep over tiles finds."""

    mass: np.ndarray
    echo: np.ndarray
    log_sums: np.ndarray
    """They start from minus infinity, and all else from 0."""
    mean_logits: np.ndarray
    between: np.ndarray
    """The mass from each island of rows to each island of columns."""


@inline
def _scatter(
    some: np.ndarray,
    mass: np.ndarray,
    echo: np.ndarray,
    has_echo: bool,
    islands: np.ndarray,
    totals: Totals,
    island: int,
) -> None:
    run = 0.0
    for j in range(len(some)):
        column = np.uint64(some[j])
        totals.mass[column] += mass[j]
        totals.echo[column] += echo[j] * has_echo
        run += mass[j]
        if j + 1 == len(some) or islands[some[j + 1]] != islands[column]:
            totals.between[island, islands[column]] += run
            run = 0.0


@kernel
def sweep_tiles(
    x: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    row_islands: np.ndarray,
    tilt: Tilt,
    frame: Frame,
    columns: PricedTiles,
    logits: np.ndarray,
    islands: np.ndarray,
    margin: float,
    search: Search,
    y: np.ndarray,
    bias: np.ndarray,
    lines: np.ndarray,
    room: Room,
    totals: Totals,
) -> None:
    """`softmin.sweep` for each tile of rows, against its near columns. `y` and `bias` are room for a part of those."""
    most = len(y)
    mass, echo, offsets = np.empty(most), np.empty(most), np.empty(lines.shape[1])
    sent = np.empty(TILE)
    by_part = np.empty((-(-len(logits) // most), TILE))
    for tile in range(len(starts) - 1):
        first, size = starts[tile], starts[tile + 1] - starts[tile]
        rows = x[first : first + size]
        count = near_columns(rows, frame, columns, margin, search)
        parts = -(-count // most)
        log_sums, mean_logits = totals.log_sums[first:], totals.mean_logits[first:]
        # A row's whole sum must be known before a part's share of it is, so several parts are each visited twice.
        for visit in range(-parts if parts > 1 else 0, parts):
            part = visit % parts
            some = search.kept[part * most : min((part + 1) * most, count)]
            padded = _gather(columns.points, logits, some, frame, y, bias)
            for j in range(len(some)):
                mass[j] = echo[j] = 0.0
            for i in range(size):
                sent[i] = weights[first + i] if parts == 1 else 0.0
                if parts > 1 and visit >= 0:
                    share = np.exp2(by_part[part, i] - log_sums[i])
                    sent[i] = tilted(weights[first + i], log_sums[i], tilt)[0] * share
            sweep_rows(
                rows, sent[:size], tilt if parts == 1 else WHOLE_WEIGHTS, frame.row_centre, frame.scale, frame.kind,
                y[:padded], None, bias[:padded], mass[: len(some)], echo[: len(some)], lines, offsets, room,
            )  # fmt: skip
            for i in range(size):
                if visit < 0 or parts == 1:
                    by_part[part, i] = room.log_sums[i]
                    log_sums[i] = np.logaddexp2(log_sums[i], room.log_sums[i])
                if visit >= 0:
                    mean_logits[i] += np.exp2(by_part[part, i] - log_sums[i]) * room.mean_logits[i]
            if visit >= 0:
                _scatter(some, mass, echo, parts == 1, islands, totals, row_islands[tile])
