"""Place projections in cells that cover the whole line: even ones near its middle, ever wider ones beyond."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .compiled import inline, kernel
from .projection import TILE, aligned_zeros, fill_tile, project_four
from .simd import (
    absolute,
    copy_sign,
    floor,
    lanes,
    linear_log2,
    load_like,
    load_pair,
    minimum,
    multiply_add,
    store,
    wide,
)

LEVELS = 7
"""log2 taken twice maps every float32 below this."""
_LARGEST = 2.0**126


@inline
def _cell(z: Any, middle: Any, density: Any, resolution: int) -> Any:
    position = (z - middle) * density
    level = linear_log2(linear_log2(minimum(absolute(position), _LARGEST) + 1.0) + 1.0)
    return floor(multiply_add(copy_sign(level, position), resolution, LEVELS * resolution))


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
    zero = wide(z)
    for i in range(0, count, lanes(zero)):
        cell = _cell(load_like(z, (line, i), zero), middle, density, resolution)
        store(out, start + i, cell + load_like(z, (4, i), zero))


@inline
def _write_norms(tile: np.ndarray, count: int, z: np.ndarray) -> None:
    for i in range(0, count, lanes(wide(z))):
        norm = wide(z)
        for k in range(len(tile)):
            norm += absolute(load_like(tile, (k, i), norm))
        store(z, (0, i), norm)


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
    n = len(x)
    slices = len(axes)
    cells = np.empty((slices + 1, n + 16), np.uint32)
    tile = aligned_zeros(x.shape[1], TILE, axes)
    z = aligned_zeros(5, TILE, axes)
    for start in range(0, n, TILE):
        count = min(TILE, n - start)
        fill_tile(x, start, count, centre, scale, tile)
        for i in range(count):
            z[4, i] = offsets[start + i]
        for first in range(0, slices, 4):
            project_four(tile, count, axes, first, z)
            for s in range(first, min(first + 4, slices)):
                _write_cells(z, s - first, count, middles[s], densities[s], resolution, cells[s], start)
        _write_norms(tile, count, z)
        _write_cells(z, 0, count, middles[slices], densities[slices], resolution, cells[slices], start)
    return cells


@inline
def _add_three(lines: np.ndarray, k: int, s: int, value: float, sums: tuple) -> tuple:
    a, b, c = sums
    return (
        multiply_add(load_like(lines, (k, s), a), value, a),
        multiply_add(load_like(lines, (k, s + lanes(a)), a), value, b),
        multiply_add(load_like(lines, (k, s + 2 * lanes(a)), a), value, c),
    )


@inline
def _write_three(
    sums: tuple, lines: np.ndarray, s: int, resolution: int, offset: float, cells: np.ndarray, row: int
) -> None:
    zero = wide(lines)
    for j in range(3):
        at = s + j * lanes(zero)
        middles = load_like(lines, (len(lines) - 2, at), zero)
        densities = load_like(lines, (len(lines) - 1, at), zero)
        store(
            cells,
            (np.uint64(at) // np.uint64(lanes(zero)), row, 0),
            _cell(sums[j], middles, densities, resolution) + offset,
        )


@inline
def _place_row(
    tile: np.ndarray,
    used: np.ndarray,
    i: int,
    lines: np.ndarray,
    resolution: int,
    offset: float,
    cells: np.ndarray,
    row: int,
) -> None:
    """Nine vectors of slices at a time, from the row's values that are not 0."""
    zero = wide(tile)
    three = 3 * lanes(zero)
    for s in range(0, lines.shape[1], 3 * three):
        first = second = third = (zero, zero, zero)
        for word in range(len(used)):
            bits = used[word, i]
            while bits:
                k = np.uint64(64 * word) + np.uint64(trailing_zeros(bits))  # type: ignore[call-arg]
                bits &= bits - np.uint64(1)
                value = tile[k, np.uint64(i)]
                first = _add_three(lines, k, s, value, first)
                second = _add_three(lines, k, s + three, value, second)
                third = _add_three(lines, k, s + 2 * three, value, third)
        _write_three(first, lines, s, resolution, offset, cells, row)
        _write_three(second, lines, s + three, resolution, offset, cells, row)
        _write_three(third, lines, s + 2 * three, resolution, offset, cells, row)


@inline
def _count_cells(cells: np.ndarray, slices: int, rows: int, table: np.ndarray) -> None:
    """As `scatter` does: four slices and two rows at a time."""
    width = cells.shape[2]
    whole = slices - slices % 4
    for s in range(0, whole, 4):
        t0 = table[s]
        t1 = table[s + 1]
        t2 = table[s + 2]
        t3 = table[s + 3]
        group, lane = divmod(s, width)
        for pair in range(rows // 2):
            a0, a1 = load_pair(cells, (group, 2 * pair, lane))
            a2, a3 = load_pair(cells, (group, 2 * pair, lane + 2))
            b0, b1 = load_pair(cells, (group, 2 * pair + 1, lane))
            b2, b3 = load_pair(cells, (group, 2 * pair + 1, lane + 2))
            t0[a0] += 1
            t1[a1] += 1
            t2[a2] += 1
            t3[a3] += 1
            t0[b0] += 1
            t1[b1] += 1
            t2[b2] += 1
            t3[b3] += 1
    for s in range(slices):
        for i in range(rows - rows % 2 if s < whole else 0, rows):
            table[s, cells[s // width, i, s % width]] += 1


@kernel
def count_sparse(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    middles: np.ndarray,
    densities: np.ndarray,
    resolution: int,
    offsets: np.ndarray,
    table: np.ndarray,
) -> None:
    """Count each row at its `fine_cells`, for rows that lie at the centre in most dimensions, as one-hot ones do.

    It leaves out the products with 0 and adds the others in the same order, so the cells are the very same.
    """
    slices, dimensions = axes.shape
    width = lanes(wide(axes))
    # The axes as columns, and then their middles and densities.
    lines = aligned_zeros(dimensions + 2, slices + -slices % (9 * width), axes)
    for s in range(slices):
        for k in range(dimensions):
            lines[k, s] = axes[s, k]
        lines[dimensions, s] = middles[s]
        lines[dimensions + 1, s] = densities[s]
    cells = np.empty((lines.shape[1] // width, len(x) + 3, width), np.uint16)
    tile = aligned_zeros(dimensions, TILE, axes)
    z = aligned_zeros(5, TILE, axes)
    by_norm = np.empty(TILE, np.uint32)
    used = np.empty(((dimensions + 63) // 64, TILE), np.uint64)
    for start in range(0, len(x), TILE):
        count = min(TILE, len(x) - start)
        fill_tile(x, start, count, centre, scale, tile)
        used[:] = 0
        for k in range(dimensions):
            words = used[k // 64]
            values = tile[k]
            for i in range(count):
                words[i] |= np.uint64(values[i] != 0) << np.uint64(k % 64)
        _write_norms(tile, count, z)
        _write_cells(z, 0, count, middles[slices], densities[slices], resolution, by_norm, 0)
        for i in range(count):
            _place_row(tile, used, i, lines, resolution, offsets[start + i], cells, start + i)
            table[slices, np.uint32(offsets[start + i]) + by_norm[i]] += 1
    _count_cells(cells, slices, len(x), table)
