"""The Sinkhorn sweep: one exponential a pair, and never more than a strip of the cost matrix.

A strip holds three vectors of rows against every column, as base-2 logits `bias[j] - cost[i, j]`. Callers scale
points and costs so that this is the logit. Vectors run across rows, so a row's maximum and sum need no shuffles.
"""

import numpy as np

from .compiled import inline, kernel, summing
from .exponential import exp2_within_range, lowest_exponent
from .projection import dots, store_three
from .simd import absolute, filled, lanes, load, maximum, multiply_add, square_root, store, total

DOT, EUCLIDEAN, MANHATTAN, GIVEN = range(4)
"""The cost of a pair: minus the dot product; a distance; or an entry of the rows themselves."""
_FORBIDDEN = -1e30
# Column sums move from float32 vectors to float64 this often, which keeps them accurate over any number of rows.
_STRIPS_A_SUM = 32


@inline
def _fill_tile(
    x: np.ndarray, start: int, count: int, centre: np.ndarray, scale: float, tile: np.ndarray
) -> None:
    """Rows as columns of `tile`. The last repeats past the end, so that every lane holds a real row."""
    for i in range(tile.shape[1]):
        row = start + min(i, count - 1)
        for k in range(len(tile)):
            tile[k, i] = (x[row, k] - centre[k]) * scale


@inline
def _keep(strip: np.ndarray, j: int, logits: tuple, tops: tuple) -> tuple:
    """Store one column's logits, and return each row's largest so far."""
    store_three(strip, j, 0, lanes(strip), logits)
    return maximum(logits[0], tops[0]), maximum(logits[1], tops[1]), maximum(logits[2], tops[2])


@inline
def _plus(vectors: tuple, bias: float) -> tuple:
    return vectors[0] + bias, vectors[1] + bias, vectors[2] + bias


@inline
def _load_three(array: np.ndarray, line: int) -> tuple:
    return load(array, (line, 0)), load(array, (line, lanes(array))), load(array, (line, 2 * lanes(array)))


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
def _fill_strip(tile: np.ndarray, kind: int, y: np.ndarray, bias: np.ndarray, strip: np.ndarray) -> tuple:
    """Returns each row's largest logit. `y` is padded to a multiple of four, with a bias that cannot be it."""
    tops = (filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN), filled(tile, _FORBIDDEN))
    if kind == DOT:
        for j in range(0, len(y), 4):
            z0, z1, z2, z3 = dots(tile, 0, y, j, filled(tile, 0))
            tops = _keep(strip, j, _plus(z0, bias[j]), tops)
            tops = _keep(strip, j + 1, _plus(z1, bias[j + 1]), tops)
            tops = _keep(strip, j + 2, _plus(z2, bias[j + 2]), tops)
            tops = _keep(strip, j + 3, _plus(z3, bias[j + 3]), tops)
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
def _exponentiate(strip: np.ndarray, columns: int, sums: np.ndarray) -> None:
    """Replace logits by 2**(logit - the row's largest), given in `sums`, which gets their total and moment."""
    sums[1:3] = 0
    # Runs of columns stay in the first-level cache, and keep float32 sums accurate over thousands of them.
    for first in range(0, columns, 128):
        for i in range(0, strip.shape[1], lanes(strip)):
            top = load(sums, (0, i))
            mass = filled(strip, 0)
            moment = filled(strip, 0)
            for j in range(first, min(first + 128, columns)):
                logit = maximum(load(strip, (j, i)) - top, lowest_exponent(strip))
                power = exp2_within_range(logit)
                store(strip, (j, i), power)
                mass = mass + power
                moment = multiply_add(power, logit, moment)
            store(sums, (1, i), load(sums, (1, i)) + mass)
            store(sums, (2, i), load(sums, (2, i)) + moment)


@inline
def _row_cost(tile: np.ndarray, i: int, kind: int) -> float:
    """The part of a squared distance that depends on the row alone, and so is left out of the strip."""
    half_square = 0.0
    for k in range(len(tile) if kind == DOT else 0):
        half_square += np.float64(tile[k, i]) ** 2 / 2
    return half_square


@kernel
def sweep(
    x: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    column_mass: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Share each row's weight among the columns in proportion to 2**logit, adding it to `column_mass`.

    Returns each row's log2 of the sum of 2**logit, and the mean logit under its shares. Weights are at most 1.
    """
    width = lanes(y)
    columns = len(column_mass)
    tile = np.empty((x.shape[1], 3 * width), y.dtype)
    strip = np.empty((len(y), 3 * width), y.dtype)
    sums = np.empty((4, 3 * width), y.dtype)
    received = np.zeros((columns, width), y.dtype)
    log_sums = np.empty(len(x))
    mean_logits = np.empty(len(x))
    for start in range(0, len(x), 3 * width):
        count = min(3 * width, len(x) - start)
        _fill_tile(x, start, count, centre, scale, tile)
        store_three(sums, 0, 0, width, _fill_strip(tile, kind, y, bias, strip))
        _exponentiate(strip, columns, sums)
        sums[3] = 0
        for i in range(count):
            top = sums[0, i] - _row_cost(tile, i, kind)
            mass = np.float64(sums[1, i])
            log_sums[start + i] = top + np.log2(mass)
            mean_logits[start + i] = top + sums[2, i] / mass
            # Lifted clear of subnormal numbers, which are very slow.
            sums[3, i] = weights[start + i] / mass * 2.0**60
        share_a, share_b, share_c = _load_three(sums, 3)
        for j in range(columns):
            a, b, c = _load_three(strip, j)
            added = multiply_add(a, share_a, multiply_add(b, share_b, load(received, (j, 0))))
            store(received, (j, 0), multiply_add(c, share_c, added))
        if (start // (3 * width) + 1) % _STRIPS_A_SUM == 0 or start + count == len(x):
            for j in range(columns):
                column_mass[j] += total(load(received, (j, 0))) * 2.0**-60
                store(received, (j, 0), filled(y, 0))
    return log_sums, mean_logits


@kernel
def logits(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write out the logits of a small block, (rows, columns)."""
    rows = 3 * lanes(y)
    tile = np.empty((x.shape[1], rows), y.dtype)
    strip = np.empty((len(y), rows), y.dtype)
    for start in range(0, len(x), rows):
        count = min(rows, len(x) - start)
        _fill_tile(x, start, count, centre, scale, tile)
        _fill_strip(tile, kind, y, bias, strip)
        for i in range(count):
            own = _row_cost(tile, i, kind)
            line = out[start + i]
            for j in range(len(line)):
                line[j] = strip[j, i] - own


@summing
def moments(x: np.ndarray, weights: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The weighted sums of the squared distance from `origin`, and of each coordinate from there."""
    sums = np.zeros(1 + len(origin))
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
