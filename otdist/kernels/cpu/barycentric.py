"""Where an entropic plan sends rows: the mean of values on the columns, in the shares that a sweep would give them."""

import numpy as np

from .compiled import kernel
from .simd import aligned
from .softmin import exponentiate, fill_strip, store_three, write_offsets
from .tiles import AXES, address_of, dots, fill_tile, new_tile, store_strip, strip_rows


def mean_values(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-sum, and its mean (rows, k) of `values` (columns, k), in the precision of `y`."""
    rows = strip_rows(y.dtype)
    lines = np.zeros((values.shape[1] + 1, len(y)), y.dtype)
    lines[:-1, : len(values)] = values.T
    lines[-1, : len(values)] = 1
    out = np.empty((len(lines), len(x)), y.dtype)
    tops = np.empty(len(x) + -len(x) % rows)
    room = new_tile(x.shape[1], y.dtype, rows), aligned(len(y), rows, y.dtype), aligned(3, rows, y.dtype)
    _weighted_sums(x, centre, scale, kind, y, bias, lines, out, tops, *room)
    return tops[: len(x)] + np.log2(out[-1], dtype=np.float64), (out[:-1] / out[-1]).T


@kernel
def _weighted_sums(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    tops: np.ndarray,
    tile: np.ndarray,
    strip: np.ndarray,
    sums: np.ndarray,
) -> None:
    rows = tile.shape[1]
    for start in range(0, len(x), rows):
        fill_tile(x, start, centre, scale, tile)
        write_offsets(tile, kind, tops[start : start + rows])
        store_three(sums, 0, fill_strip(tile, kind, y, bias, strip))
        for i in range(rows):
            tops[start + i] += sums[0, i]
        exponentiate(strip, len(y), sums)
        for first in range(0, len(lines), AXES):
            products = dots(strip, 0, lines, first, address_of(lines))
            for j in range(AXES):
                if first + j < len(lines):
                    store_strip(out, first + j, start, products[j])
