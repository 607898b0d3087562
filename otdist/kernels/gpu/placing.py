"""Place rows on projections and trees. Arguments are as for the CPU's kernels, and results stay on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .block import DeviceBlock
from .runtime import Array, cupy, kernels, upload

AXES_AT_ONCE = 16


def grouped(axes: np.ndarray, dtype: Any = np.float32) -> Array:
    """Directions as the kernels take them: in groups, each of which is one line a column."""
    padded = np.pad(axes, [(0, -len(axes) % AXES_AT_ONCE), (0, 0)])
    return upload(padded.reshape(-1, AXES_AT_ONCE, axes.shape[1]).transpose(0, 2, 1), dtype)


def locate(
    x: DeviceBlock,
    centre: np.ndarray,
    unit: float,
    axes: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    bins: int,
) -> tuple[Array, Array]:
    """Cells (slices, n), and each row's mean distance outside the bins, in the points' own unit."""
    cells = cupy().empty((len(axes), len(x)), np.uint16)
    leaf = cupy().empty(len(x), np.float64)
    limits = upload(np.column_stack([low, high, (bins - 1) / (high - low).astype(np.float64)]), np.float32)
    rows = x.framed(centre, 1 / unit, np.float32), *x.shape
    kernels("placing").each("locate", len(x), *rows, grouped(axes), len(axes), limits, unit, cells, leaf)
    return cells, leaf


def fine_cells(
    x: DeviceBlock,
    centre: np.ndarray,
    scale: float,
    axes: np.ndarray,
    middles: np.ndarray,
    densities: np.ndarray,
    resolution: int,
    labels: np.ndarray | None,
) -> Array:
    cells = cupy().empty((len(axes) + 1, len(x)), np.uint32)
    rows = x.framed(centre, scale, np.float32), *x.shape
    layout = grouped(axes), len(axes), upload(middles, np.float32), upload(densities, np.float32), resolution
    offsets = None if labels is None else upload(labels, np.int32)
    kernels("placing").each("fine_cells", len(x), *rows, *layout, offsets, cells)
    return cells


def route(x: DeviceBlock, centre: np.ndarray, unit: float, trees: Sequence, root: int) -> tuple[Array, Array]:
    """Cells (trees, n), and each row's mean distance from its last clusters, in the points' own unit."""
    cells = cupy().empty((len(trees), len(x)), np.uint32)
    leaf = cupy().zeros(len(x), np.float64)
    rows = x.framed(centre, 1 / unit, np.float64), *x.shape
    for k, tree in enumerate(trees):
        nodes = (
            upload(tree.children, np.int32),
            upload(tree.centres.T, np.float64),
            upload(tree.means, np.float64),
        )
        kernels("placing").each("route", len(x), *rows, *nodes, root, unit / len(trees), cells[k], leaf)
    return cells, leaf
