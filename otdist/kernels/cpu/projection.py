"""Project rows on directions, and find the cells that they fall in."""

from typing import Any

import numpy as np

from .compiled import inline, kernel
from .simd import absolute, lanes, load_like, maximum, minimum, multiply_add, store, wide

# Rows a tile. A power of two would map every column of a tile to the same lines of the cache.
TILE = 240


@inline
def aligned_zeros(lines: int, length: int, like: np.ndarray) -> np.ndarray:
    """It starts on a cache line, since a wide load that straddles two takes twice as long."""
    flat = np.zeros(lines * length + 16, like.dtype)
    first = -np.int64(flat.ctypes.data) % 64 // flat.itemsize
    return flat[first : first + lines * length].reshape((lines, length))


@inline
def fill_tile(
    x: np.ndarray, start: int, count: int, centre: np.ndarray, scale: float, tile: np.ndarray
) -> None:
    """Copy rows into `tile`, one line a column, centring and scaling them before they lose any precision."""
    for k in range(x.shape[1]):
        column = x[start : start + count, k]
        line = tile[k]
        middle = centre[k]
        for i in range(count):
            line[i] = (column[i] - middle) * scale


@inline
def dots(tile: np.ndarray, i: int, axes: np.ndarray, first: int, zero: Any) -> tuple:
    """Three vectors of rows from `i`, times four axes from `first`: as many sums as there are registers for.

    The last axis repeats past the end.
    """
    width = lanes(zero)
    last = len(axes) - 1
    s0 = first
    s1 = min(first + 1, last)
    s2 = min(first + 2, last)
    s3 = min(first + 3, last)
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = zero
    for k in range(len(tile)):
        a = load_like(tile, (k, i), zero)
        b = load_like(tile, (k, i + width), zero)
        c = load_like(tile, (k, i + 2 * width), zero)
        a0, b0, c0 = _add_products(a, b, c, axes[np.uint64(s0), k], a0, b0, c0)
        a1, b1, c1 = _add_products(a, b, c, axes[np.uint64(s1), k], a1, b1, c1)
        a2, b2, c2 = _add_products(a, b, c, axes[np.uint64(s2), k], a2, b2, c2)
        a3, b3, c3 = _add_products(a, b, c, axes[np.uint64(s3), k], a3, b3, c3)
    return (a0, b0, c0), (a1, b1, c1), (a2, b2, c2), (a3, b3, c3)


@inline
def _add_products(a: Any, b: Any, c: Any, factor: float, sum_a: Any, sum_b: Any, sum_c: Any) -> tuple:
    return multiply_add(a, factor, sum_a), multiply_add(b, factor, sum_b), multiply_add(c, factor, sum_c)


@inline
def store_three(array: np.ndarray, line: int, i: int, width: int, vectors: tuple) -> None:
    store(array, (line, i), vectors[0])
    store(array, (line, i + width), vectors[1])
    store(array, (line, i + 2 * width), vectors[2])


@inline
def project_four(tile: np.ndarray, count: int, axes: np.ndarray, first: int, z: np.ndarray) -> None:
    """z[j] = axes[first + j] . tile, for four axes."""
    width = lanes(wide(tile))
    for i in range(0, count, 3 * width):
        z0, z1, z2, z3 = dots(tile, i, axes, first, wide(tile))
        store_three(z, 0, i, width, z0)
        store_three(z, 1, i, width, z1)
        store_three(z, 2, i, width, z2)
        store_three(z, 3, i, width, z3)


@kernel
def project(x: np.ndarray, centre: np.ndarray, scale: float, axes: np.ndarray, out: np.ndarray) -> None:
    """out[s, i] = axes[s] . (x[i] - centre) * scale, in the precision of `axes`."""
    tile = aligned_zeros(x.shape[1], TILE, axes)
    z = aligned_zeros(4, TILE, axes)
    for start in range(0, len(x), TILE):
        count = min(TILE, len(x) - start)
        fill_tile(x, start, count, centre, scale, tile)
        for first in range(0, len(axes), 4):
            project_four(tile, count, axes, first, z)
            for j in range(min(4, len(axes) - first)):
                line = out[first + j, start:]
                for i in range(count):
                    line[i] = z[j, i]


@inline
def _bin_four(
    z: np.ndarray, count: int, limits: np.ndarray, cells: np.ndarray, start: int, outside: np.ndarray
) -> None:
    for i in range(0, count, lanes(wide(z))):
        beyond = load_like(outside, start + i, wide(z))
        for j in range(4):
            position = load_like(z, (j, i), wide(z))
            inside = minimum(maximum(position, limits[np.uint64(j), 0]), limits[np.uint64(j), 1])
            store(
                cells,
                (j, start + i),
                multiply_add(inside - limits[np.uint64(j), 0], limits[np.uint64(j), 2], 0.5),
            )
            beyond += absolute(position - inside)
        store(outside, start + i, beyond)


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
    slices = len(axes)
    padded = slices + -slices % 4
    cells = np.empty((padded, n + 16), np.uint16)
    outside = np.zeros(n + 16, axes.dtype)
    tile = aligned_zeros(x.shape[1], TILE, axes)
    z = aligned_zeros(4, TILE, axes)
    limits = np.zeros((padded, 3), axes.dtype)
    limits[slices:, 0] = -1e38
    limits[slices:, 1] = 1e38
    for s in range(slices):
        limits[s, 0] = low[s]
        limits[s, 1] = high[s]
        limits[s, 2] = (bins - 1) / (high[s] - low[s])
    for start in range(0, n, TILE):
        count = min(TILE, n - start)
        fill_tile(x, start, count, centre, scale, tile)
        for first in range(0, slices, 4):
            project_four(tile, count, axes, first, z)
            _bin_four(z, count, limits[first : first + 4], cells[first : first + 4], start, outside)
    return cells[:slices], outside[:n] / np.float32(slices)


@kernel
def interpolate(z: np.ndarray, low: np.ndarray, high: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Sum over slices the values of `table`, given at even steps from `low` to `high`, interpolated at `z`."""
    out = np.zeros(z.shape[1])
    last = table.shape[1] - 1
    for s in range(len(z)):
        line = table[s]
        bottom = low[s]
        density = last / (high[s] - low[s])
        for i in range(len(out)):
            position = min(max((z[s, i] - bottom) * density, 0.0), last)
            cell = np.uint32(min(position, last - 1))
            out[i] += line[cell] + (position - cell) * (line[cell + np.uint32(1)] - line[cell])
    return out
