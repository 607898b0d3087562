"""Project rows on directions, and find the cells that they fall in."""

import numpy as np

from .compiled import inline, kernel
from .simd import absolute, filled, lanes, load, maximum, minimum, multiply_add, store

# Rows a tile. A power of two would map every column of a tile to the same lines of the cache.
TILE = 528


@inline
def fill_tile(
    x: np.ndarray, start: int, count: int, centre: np.ndarray, scale: float, tile: np.ndarray
) -> None:
    """Copy rows into `tile`, one line a column, centring and scaling them before they lose any precision."""
    for k in range(x.shape[1]):
        column, line, middle = x[start : start + count, k], tile[k], centre[k]
        for i in range(count):
            line[i] = (column[i] - middle) * scale


@inline
def project_four(tile: np.ndarray, count: int, axes: np.ndarray, first: int, z: np.ndarray) -> None:
    """z[j] = axes[first + j] . tile for four axes, in eight accumulators. The last axis repeats past the end."""
    width, last = lanes(tile), len(axes) - 1
    s0, s1, s2, s3 = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    for i in range(0, count, 2 * width):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = filled(tile, 0)
        for k in range(len(tile)):
            a, b = load(tile, (k, i)), load(tile, (k, i + width))
            a0, b0 = multiply_add(a, axes[s0, k], a0), multiply_add(b, axes[s0, k], b0)
            a1, b1 = multiply_add(a, axes[s1, k], a1), multiply_add(b, axes[s1, k], b1)
            a2, b2 = multiply_add(a, axes[s2, k], a2), multiply_add(b, axes[s2, k], b2)
            a3, b3 = multiply_add(a, axes[s3, k], a3), multiply_add(b, axes[s3, k], b3)
        for j, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
            store(z, (j, i), a)
            store(z, (j, i + width), b)


@kernel
def project(x: np.ndarray, centre: np.ndarray, scale: float, axes: np.ndarray, out: np.ndarray) -> None:
    """out[s, i] = axes[s] . (x[i] - centre) * scale, in the precision of `axes`."""
    tile, z = np.zeros((x.shape[1], TILE), axes.dtype), np.empty((4, TILE), axes.dtype)
    for start in range(0, len(x), TILE):
        count = min(TILE, len(x) - start)
        fill_tile(x, start, count, centre, scale, tile)
        for first in range(0, len(axes), 4):
            project_four(tile, count, axes, first, z)
            for j in range(min(4, len(axes) - first)):
                line = out[first + j, start:]
                for i in range(count):
                    line[i] = z[j, i]


@kernel
def locate(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    bins: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest of `bins` even steps from `low` to `high` on each axis, and its mean distance outside.

    The cells come as (slices, at least n): lines are padded to whole vectors.
    """
    n = len(x)
    cells, outside = np.empty((len(axes), n + 16), np.uint16), np.zeros(n + 16, axes.dtype)
    tile, z = np.zeros((x.shape[1], TILE), axes.dtype), np.empty((4, TILE), axes.dtype)
    for start in range(0, n, TILE):
        count = min(TILE, n - start)
        fill_tile(x, start, count, centre, scale, tile)
        for first in range(0, len(axes), 4):
            project_four(tile, count, axes, first, z)
            for s in range(first, min(first + 4, len(axes))):
                bottom, top = filled(z, low[s]), filled(z, high[s])
                density = filled(z, (bins - 1) / (high[s] - low[s]))
                for i in range(0, count, lanes(z)):
                    position = load(z, (s - first, i))
                    inside = minimum(maximum(position, bottom), top)
                    store(cells, (s, start + i), multiply_add(inside - bottom, density, 0.5))
                    store(outside, start + i, load(outside, start + i) + absolute(position - inside))
    return cells, outside[:n] / np.float32(len(axes))


@kernel
def interpolate(z: np.ndarray, low: np.ndarray, high: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Sum over slices the values of `table`, given at even steps from `low` to `high`, interpolated at `z`."""
    out, last = np.zeros(z.shape[1]), table.shape[1] - 1
    for s in range(len(z)):
        line, bottom, density = table[s], low[s], last / (high[s] - low[s])
        for i in range(len(out)):
            position = min(max((z[s, i] - bottom) * density, 0.0), last)
            cell = np.uint32(min(position, last - 1))
            out[i] += line[cell] + (position - cell) * (line[cell + np.uint32(1)] - line[cell])
    return out
