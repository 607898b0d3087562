"""Cut projections into cells: even bins that take any row, or one exact cell for each row held in memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import InputError
from ..execution.executor import split_over_threads
from ..execution.subsample import thinned
from ..kernels.cpu.projection import interpolate, locate, project
from ..kernels.gpu import placing as gpu
from ..kernels.gpu.block import DeviceBlock
from ..kernels.gpu.runtime import Array
from ..points.conversion import as_floats
from .cells import Edges, GpuPlacement, Placement, Slices
from .ordering import ordering

_RANGE_ROWS = 3072


@dataclass(frozen=True)
class Frame:
    """An origin and a unit near the data's own, in which float32 loses nothing that matters."""

    centre: np.ndarray
    unit: float

    @classmethod
    def around(cls, x: np.ndarray) -> "Frame":
        some = thinned(x, 256).astype(np.float64)
        centre = np.median(some, axis=0)
        reach = np.abs(some - centre).max(axis=1)
        # A power of two scales without rounding.
        return cls(centre, float(2 ** np.rint(np.log2(np.median(reach[reach > 0])))) if reach.any() else 1.0)

    def project(self, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """(slices, n) positions in this frame's unit, in the precision of `axes`."""
        z = np.empty((len(axes), len(x)), axes.dtype)
        if len(x):
            some = partial(project, as_floats(x), self.centre, 1 / self.unit, axes, z)
            split_over_threads(some, len(x), x.size * len(axes) // 400)
        return z


def middle_and_spread(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted line, its median, and the median distance from there of the values that are elsewhere."""
    n = ordered.shape[1]
    middle = ordered[:, n // 2]
    distances = np.sort(np.abs(ordered - middle[:, None]), axis=1)
    tied = np.sum(distances == 0, axis=1)
    return middle, distances[np.arange(len(ordered)), np.minimum((n + tied) // 2, n - 1)]


def bulk_range(ordered: np.ndarray, widen: float) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted line, the range of all but its rarest values, widened by that many times its length.

    A wild value would otherwise claim all the cells, and its long edge would set the solver's step size.
    """
    n = ordered.shape[1]
    middle, spread = middle_and_spread(ordered)
    rarest = max(n // 1000, min(2, n // 20))
    # Far more than a thousandth of the rows may be wild: a code such as 99999 for "unknown".
    low = np.maximum(ordered[:, rarest], middle - 40 * spread)
    high = np.minimum(ordered[:, -1 - rarest], middle + 40 * spread)
    margin = np.where(high > low, widen * (high - low), np.inf)
    return np.maximum(low - margin, ordered[:, 0] - margin / 8), np.minimum(
        high + margin, ordered[:, -1] + margin / 8
    )


class Grid(Slices):
    """Even bins on each direction. A row beyond them hangs from the last bin by a leaf edge."""

    def __init__(self, sample: np.ndarray, directions: np.ndarray, bins: int = 1024) -> None:
        self.frame = Frame.around(sample)
        self.directions = directions
        self.bins = bins
        self.axes = directions.astype(np.float32)
        ordered = np.sort(self.frame.project(thinned(sample, _RANGE_ROWS), self.axes), axis=1)
        low, high = bulk_range(representable(ordered), 0.5)
        # Where nearly all rows are tied, the few others set the range.
        self.low = np.where(np.isfinite(low), low, ordered[:, 0])
        high = np.where(np.isfinite(high), high, ordered[:, -1])
        self.high = np.where(high > self.low, high, self.low + np.maximum(1, np.abs(self.low)))
        lengths = np.zeros((len(directions), bins))
        lengths[:, :-1] = (self.high.astype(np.float64) - self.low)[:, None] * self.frame.unit / (bins - 1)
        self.edges = Edges(lengths)

    def place(self, x: np.ndarray | DeviceBlock) -> Placement:
        frame = self.frame
        if isinstance(x, DeviceBlock):
            found = gpu.locate(x, frame.centre, frame.unit, self.axes, self.low, self.high, self.bins)
            return placed_on_gpu(self.edges, *found)
        cells, outside = locate(
            as_floats(x), frame.centre, 1 / frame.unit, self.axes, self.low, self.high, self.bins
        )
        return Placement(self.edges, cells, representable(outside).astype(np.float64) * frame.unit)

    def certify(self, x: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Interpolated, the potential is 1-Lipschitz on the whole line, so the bins cost the bound nothing.
        potential = np.zeros(len(x))
        low = self.low.astype(np.float64)
        high = self.high.astype(np.float64)
        for first in range(0, len(table), 32):
            part = slice(first, first + 32)
            potential += interpolate(
                self.frame.project(x, self.directions[part]), low[part], high[part], table[part]
            )
        return potential, np.zeros(len(x))


def ranked(x: np.ndarray, directions: np.ndarray, widen: float = np.inf) -> Placement:
    """Give each row its own cell, at its exact place; rows beyond `bulk_range` hang from its end."""
    frame = Frame.around(x)
    cells = np.empty((len(directions), len(x)), np.uint16 if len(x) <= 2**16 else np.uint32)
    lengths = np.zeros(cells.shape)
    outside = np.zeros(cells.shape if widen < np.inf else (1, len(x)))

    def rank(part: slice) -> None:
        z = frame.project(x, directions[part])
        ordered = np.empty_like(z)
        for positions, line, ranks in zip(z, ordered, cells[part], strict=True):
            line[:], order = ordering(positions)
            ranks[order] = np.arange(len(x))
        if widen < np.inf:
            low, high = (end[:, None] for end in bulk_range(ordered, widen))
            outside[part] = np.abs(z - z.clip(low, high))
            ordered = ordered.clip(low, high)
        lengths[part, :-1] = np.diff(ordered, axis=1) * frame.unit

    split_over_threads(rank, len(directions), 30 * cells.size)
    return Placement(Edges(lengths), cells, outside.mean(axis=0) * frame.unit)


def placed_on_gpu(edges: Edges, cells: Array, leaf: Array) -> GpuPlacement:
    lengths = DeviceBlock(leaf.reshape(-1, 1))
    if (row := lengths.first_not_finite()) is not None:
        representable(lengths[[row]])
    return GpuPlacement(edges, cells, leaf)


def representable(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError("some rows lie over 1e35 times farther out than the rest; drop or correct them")
    return values
