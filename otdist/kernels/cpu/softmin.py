"""The Sinkhorn sweep: one exponential a pair, and never more than a strip of the cost matrix.

A strip holds two vectors of rows against every column, as base-2 logits `bias[j] - cost[i, j]`. Callers scale
points and costs so that this is the logit. Vectors run across rows, so a row's maximum and sum need no shuffles.
"""

import numpy as np

from .compiled import inline, kernel
from .exponential import exp2_within_range, lowest_exponent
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
def _dot_logits(tile: np.ndarray, y: np.ndarray, bias: np.ndarray, strip: np.ndarray) -> None:
    """Four columns at a time, in eight accumulators. `y` is padded to a multiple of four."""
    width = lanes(tile)
    for j in range(0, len(y), 4):
        a0 = b0 = filled(tile, bias[j])
        a1 = b1 = filled(tile, bias[j + 1])
        a2 = b2 = filled(tile, bias[j + 2])
        a3 = b3 = filled(tile, bias[j + 3])
        for k in range(len(tile)):
            a, b = load(tile, (k, 0)), load(tile, (k, width))
            a0, b0 = multiply_add(a, y[j, k], a0), multiply_add(b, y[j, k], b0)
            a1, b1 = multiply_add(a, y[j + 1, k], a1), multiply_add(b, y[j + 1, k], b1)
            a2, b2 = multiply_add(a, y[j + 2, k], a2), multiply_add(b, y[j + 2, k], b2)
            a3, b3 = multiply_add(a, y[j + 3, k], a3), multiply_add(b, y[j + 3, k], b3)
        for step, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
            store(strip, (j + step, 0), a)
            store(strip, (j + step, width), b)


@inline
def _distance_logits(
    tile: np.ndarray, y: np.ndarray, bias: np.ndarray, strip: np.ndarray, euclidean: bool
) -> None:
    """From differences: expanded into dot products, a short distance would lose half its digits."""
    width = lanes(tile)
    for j in range(0, len(y), 2):
        a0 = a1 = b0 = b1 = filled(tile, 0)
        for k in range(len(tile)):
            a, b = load(tile, (k, 0)), load(tile, (k, width))
            c0, d0, c1, d1 = a - y[j, k], b - y[j, k], a - y[j + 1, k], b - y[j + 1, k]
            if euclidean:
                a0, b0 = multiply_add(c0, c0, a0), multiply_add(d0, d0, b0)
                a1, b1 = multiply_add(c1, c1, a1), multiply_add(d1, d1, b1)
            else:
                a0, b0, a1, b1 = a0 + absolute(c0), b0 + absolute(d0), a1 + absolute(c1), b1 + absolute(d1)
        for step, (a, b) in enumerate(((a0, b0), (a1, b1))):
            store(strip, (j + step, 0), bias[j + step] - (square_root(a) if euclidean else a))
            store(strip, (j + step, width), bias[j + step] - (square_root(b) if euclidean else b))


@inline
def _fill_strip(tile: np.ndarray, kind: int, y: np.ndarray, bias: np.ndarray, strip: np.ndarray) -> None:
    if kind == DOT:
        _dot_logits(tile, y, bias, strip)
    elif kind == EUCLIDEAN:
        _distance_logits(tile, y, bias, strip, True)
    elif kind == MANHATTAN:
        _distance_logits(tile, y, bias, strip, False)
    else:
        for j in range(len(tile)):
            for i in range(0, tile.shape[1], lanes(tile)):
                store(strip, (j, i), maximum(bias[j] - load(tile, (j, i)), _FORBIDDEN))


@inline
def _exponentiate(strip: np.ndarray, columns: int, sums: np.ndarray) -> None:
    """Replace logits by 2**(logit - the row's largest). `sums` gets each row's largest, total and moment."""
    width = lanes(strip)
    top_a, top_b = load(strip, (0, 0)), load(strip, (0, width))
    for j in range(1, columns):
        top_a, top_b = maximum(load(strip, (j, 0)), top_a), maximum(load(strip, (j, width)), top_b)
    store(sums, (0, 0), top_a)
    store(sums, (0, width), top_b)
    for i, top in ((0, top_a), (width, top_b)):
        mass = moment = filled(strip, 0)
        for first in range(0, columns, 256):
            # Summing in runs keeps float32 accurate over tens of thousands of columns.
            run_mass = run_moment = filled(strip, 0)
            for j in range(first, min(first + 256, columns)):
                logit = maximum(load(strip, (j, i)) - top, lowest_exponent(strip))
                power = exp2_within_range(logit)
                store(strip, (j, i), power)
                run_mass, run_moment = run_mass + power, multiply_add(power, logit, run_moment)
            mass, moment = mass + run_mass, moment + run_moment
        store(sums, (1, i), mass)
        store(sums, (2, i), moment)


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
    width, columns = lanes(y), len(column_mass)
    tile, strip = np.empty((x.shape[1], 2 * width), y.dtype), np.empty((len(y), 2 * width), y.dtype)
    sums, received = np.empty((4, 2 * width), y.dtype), np.zeros((columns, width), y.dtype)
    log_sums, mean_logits = np.empty(len(x)), np.empty(len(x))
    for start in range(0, len(x), 2 * width):
        count = min(2 * width, len(x) - start)
        _fill_tile(x, start, count, centre, scale, tile)
        _fill_strip(tile, kind, y, bias, strip)
        _exponentiate(strip, columns, sums)
        sums[3] = 0
        for i in range(count):
            top, mass = sums[0, i] - _row_cost(tile, i, kind), np.float64(sums[1, i])
            log_sums[start + i], mean_logits[start + i] = top + np.log2(mass), top + sums[2, i] / mass
            # Lifted clear of subnormal numbers, which are very slow.
            sums[3, i] = weights[start + i] / mass * 2.0**60
        share_a, share_b = load(sums, (3, 0)), load(sums, (3, width))
        for j in range(columns):
            added = multiply_add(load(strip, (j, 0)), share_a, load(received, (j, 0)))
            store(received, (j, 0), multiply_add(load(strip, (j, width)), share_b, added))
        if (start // (2 * width) + 1) % _STRIPS_A_SUM == 0 or start + count == len(x):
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
    rows = 2 * lanes(y)
    tile, strip = np.empty((x.shape[1], rows), y.dtype), np.empty((len(y), rows), y.dtype)
    for start in range(0, len(x), rows):
        count = min(rows, len(x) - start)
        _fill_tile(x, start, count, centre, scale, tile)
        _fill_strip(tile, kind, y, bias, strip)
        for i in range(count):
            own, line = _row_cost(tile, i, kind), out[start + i]
            for j in range(len(line)):
                line[j] = strip[j, i] - own
