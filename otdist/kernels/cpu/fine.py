"""Place projections in cells that cover the whole line: even ones near its middle, ever wider ones beyond."""

import numpy as np

from .compiled import inline, kernel
from .projection import TILE, fill_tile, project_four
from .simd import absolute, copy_sign, filled, floor, lanes, linear_log2, load, minimum, multiply_add, store

LEVELS = 7
"""log2 taken twice maps every float32 below this."""
_LARGEST = 2.0**126


@inline
def _write_cells(
    z: np.ndarray,
    line: int,
    count: int,
    middle: float,
    density: float,
    resolution: int,
    out: np.ndarray,
    start: int,
) -> None:
    """Write the cell of each position in one line of `z`, plus the offset in its last line."""
    for i in range(0, count, lanes(z)):
        position = (load(z, (line, i)) - middle) * density
        level = linear_log2(linear_log2(minimum(absolute(position), _LARGEST) + 1.0) + 1.0)
        cell = floor(multiply_add(copy_sign(level, position), resolution, LEVELS * resolution))
        store(out, start + i, cell + load(z, (4, i)))


@kernel
def fine_cells(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    middles: np.ndarray,
    densities: np.ndarray,
    resolution: int,
    offsets: np.ndarray,
) -> np.ndarray:
    """Each row's offset plus its cell on each axis, and lastly by its L1 norm, as (slices + 1, at least n).

    A position t = (z - middle) * density lies in cell resolution * (LEVELS + sign(t) * log2(1 + log2(1 + |t|))),
    rounded down, where log2 is linear between powers of two.
    """
    n, slices = len(x), len(axes)
    cells = np.empty((slices + 1, n + 16), np.uint32)
    tile, z = np.zeros((x.shape[1], TILE), np.float32), np.zeros((5, TILE), np.float32)
    for start in range(0, n, TILE):
        count = min(TILE, n - start)
        fill_tile(x, start, count, centre, scale, tile)
        for i in range(count):
            z[4, i] = offsets[start + i]
        for first in range(0, slices, 4):
            project_four(tile, count, axes, first, z)
            for s in range(first, min(first + 4, slices)):
                _write_cells(z, s - first, count, middles[s], densities[s], resolution, cells[s], start)
        for i in range(0, count, lanes(z)):
            norm = filled(z, 0)
            for k in range(len(tile)):
                norm += absolute(load(tile, (k, i)))
            store(z, (0, i), norm)
        _write_cells(z, 0, count, middles[slices], densities[slices], resolution, cells[slices], start)
    return cells
