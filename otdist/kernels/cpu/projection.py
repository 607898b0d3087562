"""Project rows on directions, and find the cells that they fall in."""

import numpy as np

from .compiled import inline, kernel
from .simd import (
    MOST_LANES,
    absolute,
    aligned,
    lanes,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch_far,
    store,
)
from .tiles import AXES, STRIP, address_of, dots, fill_tile, new_tile, store_strip


@inline
def project_tile(tile: np.ndarray, axes: np.ndarray, first: int, z: np.ndarray) -> None:
    """z[j] = axes[first + j] . tile, for `AXES` axes."""
    for i in range(0, tile.shape[1], STRIP * lanes(tile)):
        products = dots(tile, i, axes, first, address_of(tile))
        for j in range(AXES):
            store_strip(z, j, i, products[j])


def project(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    out: np.ndarray,
    rows: slice = slice(None),
) -> None:
    """out[s, i] = axes[s] . (x[i] - centre) * scale, in the precision of `axes`, for `rows` and up to a tile more."""
    _project(x, *rows.indices(len(x))[:2], centre, scale, axes, out, new_tile(x.shape[1], axes.dtype))


@kernel
def _project(
    x: np.ndarray,
    begin: int,
    end: int,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    out: np.ndarray,
    tile: np.ndarray,
) -> None:
    rows = tile.shape[1]
    for start in range(begin, end, rows):
        fill_tile(x, start, centre, scale, tile)
        # The next rows arrive from memory while these are multiplied.
        ahead = address_of(x) + (start + rows) * x.strides[0]
        farthest = ahead + rows * x.strides[0]
        for first in range(0, len(axes), AXES):
            for i in range(0, rows, STRIP * lanes(tile)):
                products = dots(tile, i, axes, first, ahead)
                ahead = min(ahead + 64 * len(tile), farthest)
                for j in range(AXES):
                    if first + j < len(axes):
                        store_strip(out, first + j, start + i, products[j])
                        for v in range(STRIP):
                            prefetch_far(out, (first + j, start + rows + i + v * lanes(tile)))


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
    cells = np.empty((len(axes), len(x) + MOST_LANES), np.uint16)
    outside = np.zeros(len(x) + MOST_LANES, axes.dtype)
    densities = ((bins - 1) / (high - low).astype(np.float64)).astype(axes.dtype)
    tile = new_tile(x.shape[1], axes.dtype)
    z = aligned(AXES, tile.shape[1], axes.dtype)
    _locate(x, centre, scale, axes, low, high, densities, cells, outside, tile, z)
    return cells, outside[: len(x)] / np.float32(len(axes))


@kernel
def _locate(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    densities: np.ndarray,
    cells: np.ndarray,
    outside: np.ndarray,
    tile: np.ndarray,
    z: np.ndarray,
) -> None:
    for start in range(0, len(x), tile.shape[1]):
        fill_tile(x, start, centre, scale, tile)
        for s in range(len(axes)):
            if s % AXES == 0:
                project_tile(tile, axes, s, z)
            bottom = low[s]
            top = high[s]
            density = densities[s]
            for i in range(0, min(tile.shape[1], len(x) - start), lanes(z)):
                # The processor follows too few streams to foresee the next tile's cells.
                prefetch_far(cells, (s, start + tile.shape[1] + i))
                position = load(z, (s % AXES, i))
                inside = minimum(maximum(position, bottom), top)
                store(cells, (s, start + i), multiply_add(inside - bottom, density, 0.5))
                store(outside, start + i, load(outside, start + i) + absolute(position - inside))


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
