"""Place projections in cells that cover the whole line: even ones near its middle, ever wider ones beyond."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .compiled import inline, kernel
from .projection import project_tile
from .simd import (
    MOST_LANES,
    VECTOR_BYTES,
    absolute,
    aligned,
    copy_sign,
    filled,
    floor,
    lanes,
    linear_log2,
    load,
    load_pair,
    minimum,
    multiply_add,
    prefetch_far,
    store,
)
from .tiles import AXES, fill_tile, new_tile

LEVELS = 7
"""log2 taken twice maps every float32 below this."""
_LARGEST = 2.0**126


@inline
def _cell(z: Any, middle: Any, density: Any, resolution: int) -> Any:
    position = (z - middle) * density
    level = linear_log2(linear_log2(minimum(absolute(position), _LARGEST) + 1.0) + 1.0)
    return floor(multiply_add(copy_sign(level, position), resolution, LEVELS * resolution))


@inline
def _write_norms(tile: np.ndarray, z: np.ndarray, line: int) -> None:
    for i in range(0, tile.shape[1], lanes(z)):
        norm = filled(z, 0)
        for k in range(len(tile)):
            norm += absolute(load(tile, (k, i)))
        store(z, (line, i), norm)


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
    cells = np.empty((len(axes) + 1, len(x) + MOST_LANES), np.uint32)
    padded = np.zeros(cells.shape[1], np.float32)
    padded[: len(x)] = offsets
    tile = new_tile(x.shape[1], axes.dtype)
    z = aligned(AXES, tile.shape[1], axes.dtype)
    _fine_cells(x, centre, scale, axes, middles, densities, resolution, padded, cells, tile, z)
    return cells


@kernel
def _fine_cells(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    middles: np.ndarray,
    densities: np.ndarray,
    resolution: int,
    offsets: np.ndarray,
    cells: np.ndarray,
    tile: np.ndarray,
    z: np.ndarray,
) -> None:
    for start in range(0, len(x), tile.shape[1]):
        fill_tile(x, start, centre, scale, tile)
        for s in range(len(cells)):
            if s == len(axes):
                _write_norms(tile, z, s % AXES)
            elif s % AXES == 0:
                project_tile(tile, axes, s, z)
            middle = middles[s]
            density = densities[s]
            for i in range(0, min(tile.shape[1], len(x) - start), lanes(z)):
                prefetch_far(cells, (s, start + tile.shape[1] + i))
                cell = _cell(load(z, (s % AXES, i)), middle, density, resolution)
                store(cells, (s, start + i), cell + load(offsets, start + i))


@inline
def _add_three(lines: np.ndarray, k: int, s: int, value: float, sums: tuple) -> tuple:
    a, b, c = sums
    return (
        multiply_add(load(lines, (k, s)), value, a),
        multiply_add(load(lines, (k, s + lanes(a))), value, b),
        multiply_add(load(lines, (k, s + 2 * lanes(a))), value, c),
    )


@inline
def _write_three(
    sums: tuple, lines: np.ndarray, s: int, resolution: int, offset: float, cells: np.ndarray, row: int
) -> None:
    for j in range(3):
        at = s + j * lanes(lines)
        middles = load(lines, (len(lines) - 2, at))
        densities = load(lines, (len(lines) - 1, at))
        store(
            cells,
            (np.uint64(at) // np.uint64(lanes(lines)), row, 0),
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
    zero = filled(tile, 0)
    three = 3 * lanes(lines)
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
    width = VECTOR_BYTES // axes.itemsize
    # The axes as columns, and then their middles and densities.
    lines = aligned(x.shape[1] + 2, len(axes) + -len(axes) % (9 * width), axes.dtype)
    lines[:, : len(axes)] = np.vstack([axes.T, middles[:-1], densities[:-1]])
    cells = np.empty((lines.shape[1] // width, len(x) + 3, width), np.uint16)
    tile = new_tile(x.shape[1], axes.dtype)
    norms = aligned(1, tile.shape[1], axes.dtype)
    used = np.empty((-(-x.shape[1] // 64), tile.shape[1]), np.uint64)
    of_norms = middles[-1], densities[-1]
    _count_sparse(x, centre, scale, lines, of_norms, resolution, offsets, table, cells, tile, norms, used)


@kernel
def _count_sparse(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    lines: np.ndarray,
    of_norms: tuple,
    resolution: int,
    offsets: np.ndarray,
    table: np.ndarray,
    cells: np.ndarray,
    tile: np.ndarray,
    norms: np.ndarray,
    used: np.ndarray,
) -> None:
    rows = tile.shape[1]
    for start in range(0, len(x), rows):
        fill_tile(x, start, centre, scale, tile)
        for k in range(len(tile)):
            words = used[k // 64]
            values = tile[k]
            kept = np.uint64(k % 64 != 0)
            for i in range(rows):
                words[i] = (words[i] & -kept) | np.uint64(values[i] != 0) << np.uint64(k % 64)
        _write_norms(tile, norms, 0)
        for i in range(0, rows, lanes(norms)):
            store(norms, (0, i), _cell(load(norms, (0, i)), of_norms[0], of_norms[1], resolution))
        for i in range(min(rows, len(x) - start)):
            _place_row(tile, used, i, lines, resolution, offsets[start + i], cells, start + i)
            table[-1, np.uint32(offsets[start + i] + norms[0, i])] += 1
    _count_cells(cells, len(table) - 1, len(x), table)
