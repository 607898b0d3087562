"""Where an entropic plan sends rows: the mean of the columns, in the shares that a sweep would give them."""

import numpy as np

from .compiled import kernel
from .simd import aligned
from .softmin import DOT, exponentiate, fill_strip, store_three
from .tiles import AXES, address_of, dots, fill_tile, new_tile, store_strip, strip_rows


def mean_columns(
    x: np.ndarray, centre: np.ndarray, scale: float, y: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """(rows, d), scaled as `y` is, for the squared Euclidean cost."""
    rows = strip_rows(y.dtype)
    lines = np.vstack([y.T, np.ones(len(y), y.dtype)]).copy()
    out = np.empty((len(lines), len(x)), y.dtype)
    room = new_tile(x.shape[1], y.dtype, rows), aligned(len(y), rows, y.dtype), aligned(3, rows, y.dtype)
    _weighted_sums(x, centre, scale, y, bias, lines, out, *room)
    return (out[:-1] / out[-1]).T


@kernel
def _weighted_sums(
    x: np.ndarray,
    centre: np.ndarray,
    scale: float,
    y: np.ndarray,
    bias: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    tile: np.ndarray,
    strip: np.ndarray,
    sums: np.ndarray,
) -> None:
    for start in range(0, len(x), tile.shape[1]):
        fill_tile(x, start, centre, scale, tile)
        store_three(sums, 0, fill_strip(tile, DOT, y, bias, strip))
        exponentiate(strip, len(y), sums)
        for first in range(0, len(lines), AXES):
            products = dots(strip, 0, lines, first, address_of(lines))
            for j in range(AXES):
                if first + j < len(lines):
                    store_strip(out, first + j, start, products[j])
