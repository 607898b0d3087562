"""The Sinkhorn sweep: one exponential a pair, and never more than a strip of the cost matrix.

A strip holds three vectors of rows against every column, as base-2 logits `bias[j] - cost[i, j]`. Callers scale
points and costs so that this is the logit. Vectors run across rows, so a row's maximum and sum need no shuffles.
"""

from typing import Any, NamedTuple

import numpy as np

from .compiled import inline, kernel, summing
from .exponential import exp2_within_range, lowest_exponent
from .simd import (
    absolute,
    aligned,
    filled,
    lanes,
    load,
    maximum,
    multiply_add,
    prefetch_far,
    square_root,
    store,
    total,
)
from .tiles import AXES, STRIP, address_of, dots, fill_tile, new_tile, strip_rows

DOT, EUCLIDEAN, MANHATTAN, GIVEN = range(4)
"""The cost of a pair: minus the dot product; a distance; or an entry of the rows themselves."""
_FORBIDDEN = -1e30
# Column sums move from float32 vectors to float64 this often, which keeps them accurate over any number of rows.
_STRIPS_A_SUM = 32
_COLUMNS_AHEAD = 128
_FEWEST_SPARSE_COLUMNS = 1024
_FEWEST_SPARSE_DIMENSIONS = 24
# A sparse product loads a vector for each term, where a dense one shares it among several columns.
_SPARSE_SLOWNESS = 3
# Sums are lifted clear of subnormal numbers, which are very slow, and start from a normal one.
_LIFT = 2.0**60
_NEARLY_NOTHING = 2.0**-100


class Strips(NamedTuple):
    """A block of the matrix, kept so that later sweeps need not compute it again."""

    values: np.ndarray
    """(strips, padded columns, rows of a strip)."""
    offsets: np.ndarray
    """What each row's logits lack."""


class Departures(NamedTuple):
    """Columns that each differ from one point in few coordinates, as one-hot ones do, so a product has few terms."""

    base: np.ndarray
    places: np.ndarray
    """(padded columns, terms): the coordinates in which each differs, and then others as padding."""
    amounts: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, count: int) -> "Departures | None":
        """Of the first `count` lines of `y`; None unless that saves time."""
        if count < _FEWEST_SPARSE_COLUMNS or y.shape[1] < _FEWEST_SPARSE_DIMENSIONS:
            return None
        # A few rows rule out most dense points.
        for some in y[:32], y[:count]:
            least = some.min(axis=0)
            # A value that few columns have may be far out, and would cost the products their precision.
            base = np.where((some == least).mean(axis=0) >= 1 / 16, least, 0)
            terms = max(1, (some != base).sum(axis=1).max())
            if terms * _SPARSE_SLOWNESS > y.shape[1]:
                return None
        places = np.argsort(y == base, axis=1, kind="stable")[:, :terms].astype(np.uint32, order="C")
        return cls(base, places, np.take_along_axis(y, places, axis=1) - base[places])


class Tilt(NamedTuple):
    """How much of its weight a row sends, by its log-sum L: F = 2**(slope (L - level)), or if `capped`, F / (1 + F)."""

    slope: float = 0.0
    level: float = 0.0
    capped: bool = False

    def exponents(self, log_sums: np.ndarray) -> np.ndarray:
        """log2 of what each row's weight is multiplied by."""
        exponents = self.slope * (log_sums - self.level)
        return -np.logaddexp2(0, -exponents) if self.capped else exponents

    def sent(self, weights: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
        return np.minimum(weights * np.exp2(np.minimum(self.exponents(log_sums), 1000)), MOST_SENT)


WHOLE_WEIGHTS = Tilt()
LEAST_TILT = -60.0
"""The exponent's floor in the kernels, which keeps them clear of subnormal numbers."""
MOST_SENT = 2.0**30
"""By one row. Only a level that is far off reaches it, and the sweep is then repeated."""


class RowSums(NamedTuple):
    """Over some rows of a sweep."""

    log_sums: float
    """Each times its row's share of the weight."""
    mean_logits: float
    """Each times what its row sends."""
    growth: float = 0.0
    """What the rows send beyond their shares."""
    log_sent: float = 0.0

    @classmethod
    def of(cls, shares: np.ndarray, tilt: Tilt, log_sums: np.ndarray, mean_logits: np.ndarray) -> "RowSums":
        sent, log_sent, growth = shares, 0.0, 0.0
        if tilt.slope:
            exponents = tilt.exponents(log_sums)
            sent = tilt.sent(shares, log_sums)
            top = exponents.max(where=shares > 0, initial=-1e300)
            log_sent = top + np.log2(max(shares @ np.exp2(np.minimum(exponents - top, 0)), 1e-320))
            growth = shares @ np.expm1(np.log(2) * np.minimum(exponents, 1000))
        if tilt.capped:
            # What a row does not send goes to one more column, whose logit is the level.
            log_sums = np.logaddexp2(log_sums, tilt.level)
        return cls(
            float(np.sum(shares * log_sums)),
            float(np.sum(sent * mean_logits)),
            float(growth),
            float(log_sent),
        )


class Room(NamedTuple):
    """What a sweep works in, and its results."""

    strip: np.ndarray
    sums: np.ndarray
    """For a strip's rows: the largest logit, the sum of powers, their moment, and two factors for sharing out."""
    received: np.ndarray
    """For each column, a vector of partial sums of its mass, and one of its echo."""
    log_sums: np.ndarray
    mean_logits: np.ndarray

    @classmethod
    def of(cls, rows: int, bias: np.ndarray) -> "Room":
        width = strip_rows(bias.dtype)
        both = aligned(2 * len(bias) + 5, width, bias.dtype, np.empty)
        received = both[len(bias) + 5 :].reshape(-1, width // STRIP)[: 2 * len(bias)]
        return cls(
            both[: len(bias)], both[len(bias) : len(bias) + 5], received, np.empty(rows), np.empty(rows)
        )


@inline
def store_three(array: np.ndarray, line: int, vectors: tuple) -> None:
    store(array, (line, 0), vectors[0])
    store(array, (line, lanes(array)), vectors[1])
    store(array, (line, 2 * lanes(array)), vectors[2])


@inline
def _keep(strip: np.ndarray, j: int, logits: tuple, tops: tuple) -> tuple:
    """Store one column's logits, and return each row's largest so far."""
    store_three(strip, j, logits)
    return maximum(logits[0], tops[0]), maximum(logits[1], tops[1]), maximum(logits[2], tops[2])


@inline
def _plus(vectors: tuple, bias: float) -> tuple:
    return vectors[0] + bias, vectors[1] + bias, vectors[2] + bias


@inline
def _load_three(array: np.ndarray, line: int) -> tuple:
    return load(array, (line, 0)), load(array, (line, lanes(array))), load(array, (line, 2 * lanes(array)))


@inline
def _fetch_ahead(strip: np.ndarray, j: int) -> None:
    for i in range(0, STRIP * lanes(strip), 64 // strip.itemsize):
        prefetch_far(strip, (j + _COLUMNS_AHEAD, i))


@inline
def _minus_distances(tile: np.ndarray, y: np.ndarray, j: int, euclidean: bool) -> tuple:
    """From differences: expanded into dot products, a short distance would lose half its digits."""
    a = b = c = filled(tile, 0)
    for k in range(len(tile)):
        u, v, w = _plus(_load_three(tile, k), -y[j, k])
        if euclidean:
            a = multiply_add(u, u, a)
            b = multiply_add(v, v, b)
            c = multiply_add(w, w, c)
        else:
            a = a + absolute(u)
            b = b + absolute(v)
            c = c + absolute(w)
    if euclidean:
        a = square_root(a)
        b = square_root(b)
        c = square_root(c)
    return 0.0 - a, 0.0 - b, 0.0 - c


@inline
def fill_strip(tile: np.ndarray, kind: int, y: np.ndarray, bias: np.ndarray, strip: np.ndarray) -> tuple:
    """Returns each row's largest logit. `y` is padded to a multiple of `AXES`, with a bias that cannot be it."""
    tops = (filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN))
    if kind == DOT:
        for first in range(0, len(y), AXES):
            products = dots(tile, 0, y, first, address_of(y) + (first + AXES) * y.strides[0])
            for j in range(AXES):
                tops = _keep(strip, first + j, _plus(products[j], bias[first + j]), tops)
    elif kind == GIVEN:
        for j in range(len(tile)):
            a, b, c = _load_three(tile, j)
            a = bias[j] - a
            b = bias[j] - b
            c = bias[j] - c
            tops = _keep(
                strip, j, (maximum(a, _FORBIDDEN), maximum(b, _FORBIDDEN), maximum(c, _FORBIDDEN)), tops
            )
    else:
        for j in range(len(y)):
            tops = _keep(strip, j, _plus(_minus_distances(tile, y, j, kind == EUCLIDEAN), bias[j]), tops)
    return tops


@inline
def _add_line(sums: tuple, tile: np.ndarray, k: int, factor: float) -> tuple:
    u, v, w = _load_three(tile, k)
    return (
        multiply_add(u, factor, sums[0]),
        multiply_add(v, factor, sums[1]),
        multiply_add(w, factor, sums[2]),
    )


@inline
def _fill_sparse_strip(tile: np.ndarray, y: Departures, bias: np.ndarray, strip: np.ndarray) -> tuple:
    tops = (filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN))
    shared = (filled(tile, 0), filled(tile, 0), filled(tile, 0))
    for k in range(len(tile)):
        shared = _add_line(shared, tile, k, y.base[k])
    for j in range(len(y.places)):
        products = shared
        for term in range(y.places.shape[1]):
            products = _add_line(products, tile, y.places[j, term], y.amounts[j, term])
        tops = _keep(strip, j, _plus(products, bias[j]), tops)
    return tops


@inline
def _raise(strip: np.ndarray, j: int, i: int, top: Any, sums: tuple) -> tuple:
    logit = maximum(load(strip, (j, i)) - top, lowest_exponent(strip))
    power = exp2_within_range(logit)
    store(strip, (j, i), power)
    return sums[0] + power, multiply_add(power, logit, sums[1])


@inline
def exponentiate(strip: np.ndarray, columns: int, sums: np.ndarray) -> None:
    """Replace logits by 2**(logit - the row's largest), given in `sums`, which gets their total and moment."""
    zero = filled(sums, 0)
    tops = _load_three(sums, 0)
    mass = moment = (zero, zero, zero)
    # Runs of columns keep float32 sums accurate over thousands of them.
    for first in range(0, columns, 128):
        a = b = c = (zero, zero)
        for j in range(first, min(first + 128, columns)):
            a = _raise(strip, j, 0, tops[0], a)
            b = _raise(strip, j, lanes(strip), tops[1], b)
            c = _raise(strip, j, 2 * lanes(strip), tops[2], c)
        mass = mass[0] + a[0], mass[1] + b[0], mass[2] + c[0]
        moment = moment[0] + a[1], moment[1] + b[1], moment[2] + c[1]
    store_three(sums, 1, mass)
    store_three(sums, 2, moment)


@inline
def write_offsets(tile: np.ndarray, kind: int, offsets: np.ndarray) -> None:
    """Minus the part of a squared distance that depends on the row alone, and so is left out of the strip."""
    for i in range(len(offsets)):
        offsets[i] = 0.0
    for k in range(len(tile) if kind == DOT else 0):
        for i in range(STRIP * lanes(tile)):
            offsets[i] -= np.float64(tile[k, i]) ** 2 / 2


@inline
def tilted(weight: float, log_sum: float, tilt: Tilt) -> tuple[float, float]:
    """What a row sends, and the share of a change in its log-sum by which it sends each column less."""
    if not tilt.slope:
        return weight, 1.0
    factor = np.exp2(min(max(tilt.slope * (log_sum - tilt.level), LEAST_TILT), 1000.0))
    if tilt.capped:
        factor /= 1 + factor
    return min(weight * factor, MOST_SENT), factor if tilt.capped else 1 - tilt.slope


@inline
def _share_out(
    offsets: np.ndarray,
    start: int,
    weights: np.ndarray,
    tilt: Tilt,
    room: Room,
    column_mass: np.ndarray,
    echo: np.ndarray,
) -> None:
    """Share the weights of a strip's rows, whose logits and their largest are in `room`."""
    strip, sums, received, log_sums, mean_logits = room
    rows = strip.shape[1]
    exponentiate(strip, len(column_mass), sums)
    for i in range(rows):
        mass = np.float64(sums[1, i])
        sent = returned = 0.0
        if start + i < len(weights):
            log_sums[start + i] = offsets[i] + sums[0, i] + np.log2(mass)
            mean_logits[start + i] = offsets[i] + sums[0, i] + sums[2, i] / mass
            sent, returned = tilted(weights[start + i], log_sums[start + i], tilt)
        sums[3, i] = sent / mass * _LIFT
        sums[4, i] = sums[3, i] / mass * returned
    for j in range(len(column_mass) if start // rows % _STRIPS_A_SUM == 0 else 0):
        store(received, (2 * j, 0), filled(strip, 0))
        store(received, (2 * j + 1, 0), filled(strip, _NEARLY_NOTHING))
    shares = _load_three(sums, 3)
    returns = _load_three(sums, 4)
    for j in range(len(column_mass)):
        powers = _load_three(strip, j)
        added = load(received, (2 * j, 0))
        echoed = load(received, (2 * j + 1, 0))
        for v in range(STRIP):
            added = multiply_add(powers[v], shares[v], added)
            echoed = multiply_add(powers[v] * returns[v], powers[v], echoed)
        store(received, (2 * j, 0), added)
        store(received, (2 * j + 1, 0), echoed)
    if (start // rows + 1) % _STRIPS_A_SUM == 0 or start + rows >= len(weights):
        for j in range(len(column_mass)):
            column_mass[j] += total(load(received, (2 * j, 0))) / _LIFT
            echo[j] += total(load(received, (2 * j + 1, 0)) - _NEARLY_NOTHING) / _LIFT


def sweep(
    x: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    column_mass: np.ndarray,
    echo: np.ndarray,
    tilt: Tilt = WHOLE_WEIGHTS,
    sparse: Departures | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Share each row's tilted weight among the columns in proportion to 2**logit, adding it to `column_mass`.

    Each weight times the square of its share is added to `echo`. Returns each row's log2 of the sum of 2**logit, and
    the mean logit under its shares. Weights are at most 1. `sparse` is `y` in another form, for dot products.
    """
    room = Room.of(len(x), bias)
    tile = new_tile(x.shape[1], y.dtype, strip_rows(y.dtype))
    offsets = np.empty(tile.shape[1])
    sweep_rows(x, weights, tilt, centre, scale, kind, y, sparse, bias, column_mass, echo, tile, offsets, room)
    return room.log_sums, room.mean_logits


@kernel
def sweep_rows(
    x: np.ndarray,
    weights: np.ndarray,
    tilt: Tilt,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    sparse: Departures | None,
    bias: np.ndarray,
    column_mass: np.ndarray,
    echo: np.ndarray,
    tile: np.ndarray,
    offsets: np.ndarray,
    room: Room,
) -> None:
    for start in range(0, len(x), tile.shape[1]):
        fill_tile(x, start, centre, scale, tile)
        write_offsets(tile, kind, offsets)
        if sparse is None:
            store_three(room.sums, 0, fill_strip(tile, kind, y, bias, room.strip))
        else:
            store_three(room.sums, 0, _fill_sparse_strip(tile, sparse, bias, room.strip))
        _share_out(offsets, start, weights, tilt, room, column_mass, echo)


def logits(
    x: np.ndarray, centre: np.ndarray, scale: float, kind: int, y: np.ndarray, bias: np.ndarray
) -> Strips:
    rows = strip_rows(y.dtype)
    count = -(-len(x) // rows)
    values = aligned(count * len(y), rows, y.dtype, np.empty).reshape(count, len(y), rows)
    strips = Strips(values, np.empty(count * rows))
    _logits(x, centre, scale, kind, y, bias, new_tile(x.shape[1], y.dtype, rows), *strips)
    return strips


@kernel
def _logits(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    tile: np.ndarray,
    strips: np.ndarray,
    offsets: np.ndarray,
) -> None:
    rows = tile.shape[1]
    for place in range(len(strips)):
        fill_tile(x, place * rows, centre, scale, tile)
        write_offsets(tile, kind, offsets[place * rows : (place + 1) * rows])
        fill_strip(tile, kind, y, bias, strips[place])


def sweep_stored(
    kept: Strips,
    factor: float,
    weights: np.ndarray,
    bias: np.ndarray,
    column_mass: np.ndarray,
    echo: np.ndarray,
    tilt: Tilt = WHOLE_WEIGHTS,
) -> tuple[np.ndarray, np.ndarray]:
    """`sweep`, on `factor` times what `logits` gave, plus `bias`."""
    room = Room.of(len(weights), bias)
    _sweep_stored(kept.values, kept.offsets * factor, factor, weights, tilt, bias, column_mass, echo, room)
    return room.log_sums, room.mean_logits


@kernel
def _sweep_stored(
    strips: np.ndarray,
    offsets: np.ndarray,
    factor: float,
    weights: np.ndarray,
    tilt: Tilt,
    bias: np.ndarray,
    column_mass: np.ndarray,
    echo: np.ndarray,
    room: Room,
) -> None:
    strip = room.strip
    for place in range(len(strips)):
        kept = strips[place]
        tops = (filled(strip, _FORBIDDEN), filled(strip, _FORBIDDEN), filled(strip, _FORBIDDEN))
        for j in range(len(column_mass)):
            _fetch_ahead(kept, j)
            a, b, c = _load_three(kept, j)
            tops = _keep(strip, j, _plus((a * factor, b * factor, c * factor), bias[j]), tops)
        store_three(room.sums, 0, tops)
        start = place * strip.shape[1]
        _share_out(offsets[start:], start, weights, tilt, room, column_mass, echo)


@summing
def moments(x: np.ndarray, weights: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The weighted sums of the squared distance from `origin`, and of each coordinate from there."""
    sums = np.zeros(1 + len(origin))
    if x.strides[0] > x.strides[1] and len(origin) >= 16:
        for i in range(len(x)):
            squared = 0.0
            for k in range(len(origin)):
                moved = weights[i] * (x[i, k] - origin[k])
                sums[1 + k] += moved
                squared = squared + moved * (x[i, k] - origin[k])
            sums[0] += squared
        return sums
    for first in range(0, len(x), 256):
        for k in range(len(origin)):
            column = x[first : first + 256, k]
            some = weights[first : first + 256]
            linear = 0.0
            squared = 0.0
            for i in range(len(column)):
                moved = some[i] * (column[i] - origin[k])
                linear = linear + moved
                squared = squared + moved * (column[i] - origin[k])
            sums[0] += squared
            sums[1 + k] += linear
    return sums


def frame_columns(y: np.ndarray, centre: np.ndarray, scale: float, out: np.ndarray) -> np.ndarray:
    """Write (y - centre) * scale, and return half of each one's squared length as written. Pieces stay in the cache."""
    half_squares = np.empty(len(y))
    step = max(1, 2**15 // max(1, y.shape[1]))
    for start in range(0, len(y), step):
        part = slice(start, min(start + step, len(y)))
        some = y[part] - centre
        some *= scale
        out[part] = some
        some[:] = out[part]
        half_squares[part] = np.einsum("ij,ij->i", some, some) / 2
    return half_squares
