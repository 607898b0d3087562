"""Histograms of projections, fine enough to stand for the rows, with a guaranteed bound on what they lose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from ..errors import InputError
from ..execution.devices import on_gpu
from ..execution.fold import Fold
from ..execution.subsample import thinned
from ..kernels.cpu.cells import add_sparse, scatter
from ..kernels.cpu.fine import LEVELS, count_sparse, fine_cells
from ..kernels.gpu import placing, tables
from ..kernels.gpu.block import DeviceBlock
from ..kernels.gpu.runtime import cupy
from ..points.conversion import as_floats
from .cells import Edges, GpuPlacement, Placement
from .line import Line, line_distance, power_mean
from .projections import Frame, middle_and_spread

RESOLUTION = 512
_FLOAT32_ERROR = 2.0**-24
_FARTHEST = 1e30
# Only long tables repay compiling another kernel, so a process counts its first long blocks without it.
_FEWEST_SPARSE_ROWS = 2**13
_BLOCKS_BEFORE_SPARSE = 16
_sparse_blocks = count()


@dataclass(frozen=True, eq=False)
class FineCells:
    """Cells on each direction that cover the whole line.

    Within `reach` of the middle (about two standard deviations) there are 2 x `resolution` even cells. Beyond it
    they widen with the distance, so that no row overflows, and a far one moves by a small share of its distance.
    """

    frame: Frame
    directions: np.ndarray
    middles: np.ndarray
    reaches: np.ndarray
    """Like `middles`, float32 in the frame's unit, with a last entry for the rows' norms, which bound rounding."""
    resolution: int = RESOLUTION

    @classmethod
    def around(cls, sample: np.ndarray, directions: np.ndarray, resolution: int = RESOLUTION) -> "FineCells":
        frame = Frame.around(sample)
        z = np.sort(frame.project(thinned(sample, 4096), directions).clip(-_FARTHEST, _FARTHEST), axis=1)
        tail = z.shape[1] // 40
        middles, spreads = middle_and_spread(z)
        reaches = np.minimum((z[:, -1 - tail] - z[:, tail]) / 2, 6 * spreads)
        reaches = np.where(reaches > 1e-6, reaches, 1.0)
        middles = np.append(middles, 0)
        return cls(
            frame,
            directions,
            middles.astype(np.float32),
            np.append(reaches, 1).astype(np.float32),
            resolution,
        )

    @property
    def size(self) -> int:
        return 2 * LEVELS * self.resolution

    def zeros(self, labels: int = 1) -> np.ndarray:
        """An empty histogram (slices + 1, labels, cells), which counts each label's rows apart."""
        return np.zeros((len(self.middles), labels, self.size))

    def _no_rows(self, labels: int) -> np.ndarray:
        """Small counters stay in the cache, and one task has too few rows to overflow them."""
        return np.zeros((len(self.middles), labels, self.size), np.float64 if on_gpu() else np.uint32)

    def counting(
        self, name: str, step: Callable, labels: int = 1, weighted: bool = False, **options: Any
    ) -> Fold:
        """The fold whose `step(histogram, start, *blocks)` counts rows into `zeros(labels)`."""
        finish = partial(SparseHistogram.dense, shape=(len(self.middles), labels, self.size))
        zeros = partial(self.zeros if weighted else self._no_rows, labels)
        return Fold(name, step, finish=finish, zeros=zeros, pack=SparseHistogram.of, gpu=True, **options)

    @cached_property
    def _arguments(self) -> tuple[np.ndarray, float, np.ndarray, np.ndarray, np.ndarray, int]:
        axes = self.directions.astype(np.float32)
        return self.frame.centre, 1 / self.frame.unit, axes, self.middles, 1 / self.reaches, self.resolution

    def cells(self, x: np.ndarray | DeviceBlock, labels: np.ndarray | None = None) -> Any:
        """(slices + 1, at least n): each row's label times `size`, plus its cell. They lie where `x` does."""
        if isinstance(x, DeviceBlock):
            return placing.fine_cells(x, *self._arguments, labels)
        return fine_cells(as_floats(x), *self._arguments, self._offsets(x, labels))

    def _offsets(self, x: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        return np.zeros(len(x), np.float32) if labels is None else labels.astype(np.float32) * self.size

    def _is_sparse(self, x: np.ndarray) -> bool:
        """Whether `count_sparse` is the quicker for these rows."""
        is_worthwhile = len(x) >= _FEWEST_SPARSE_ROWS and len(self.directions) >= 64
        is_sparse = is_worthwhile and np.mean(x[:32] != self.frame.centre) < 0.45
        return is_sparse and next(_sparse_blocks) >= _BLOCKS_BEFORE_SPARSE

    def count(
        self,
        x: np.ndarray | DeviceBlock,
        into: np.ndarray,
        weights: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ) -> None:
        """Add finite rows to the histogram `into`."""
        table = into.reshape(len(into), -1)
        if isinstance(x, DeviceBlock):
            tables.scatter(self.cells(x, labels), weights, table)
        elif into.dtype == np.uint32 and table.shape[1] <= 2**16 and self._is_sparse(x):
            count_sparse(as_floats(x), *self._arguments, self._offsets(x, labels), table)
        else:
            scatter(self.cells(x, labels), np.ones(len(x), into.dtype) if weights is None else weights, table)

    def place(self, x: np.ndarray | DeviceBlock) -> Placement:
        """Rows at their cells' centres, for comparing two weightings of them."""
        if isinstance(x, DeviceBlock):
            return GpuPlacement(self.edges, self.cells(x)[:-1], cupy().zeros(len(x), np.float64))
        return Placement(self.edges, self.cells(x)[:-1], np.zeros(len(x)))

    @cached_property
    def edges(self) -> Edges:
        borders = _borders(self.resolution)
        gaps = np.append((borders[2:] - borders[:-2]) / 2, 0)
        return Edges(self.reaches[:-1, None].astype(np.float64) * gaps * self.frame.unit)

    def borders(self, index: int) -> np.ndarray:
        """The `size` + 1 borders of one slice's cells, as values of (x - frame.centre) . direction."""
        return (self.middles[index] + self.reaches[index] * _borders(self.resolution)) * self.frame.unit

    def distances(self, first: np.ndarray, second: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
        """W_p on each slice between two histograms (slices + 1, cells), and the most that each can be off.

        By the triangle inequality, that is how far the rows of both tables moved to reach their cells' centres.
        """
        values, bounds = np.empty((2, len(self.directions)))
        for s, ((x, x_moved), (y, y_moved)) in enumerate(self.lines(p, first, second)):
            values[s] = line_distance(x, y, p)
            bounds[s] = x_moved + y_moved
        return values, bounds

    def lines(self, p: float, *histograms: np.ndarray) -> Iterator[list[tuple[Line, float]]]:
        """For each slice, each histogram's rows at their cells' centres, and the most W_p that this moved them."""
        roundings = [self._rounding(histogram[-1], p) for histogram in histograms]
        for s, largest in enumerate(np.abs(self.directions).max(axis=1)):
            borders = self.borders(s)
            centres = (borders[1:] + borders[:-1]) / 2
            # The kernel's float32 arithmetic can put a row a hair beyond its cell.
            moves = 0.51 * np.diff(borders)
            yield [
                (Line.binned(centres, histogram[s]), rounding * largest + _mean(moves, histogram[s], p))
                for histogram, rounding in zip(histograms, roundings, strict=True)
            ]

    def halved(self, slices: int, histogram: np.ndarray) -> tuple["FineCells", np.ndarray]:
        """Cells twice as wide on the first directions alone, and a histogram on those."""
        kept = np.r_[:slices, -1]
        cells = FineCells(
            self.frame, self.directions[:slices], self.middles[kept], self.reaches[kept], self.resolution // 2
        )
        return cells, histogram[kept].reshape(len(kept), -1, 2).sum(axis=2)

    def _rounding(self, norms: np.ndarray, p: float) -> float:
        """How far float32 can have moved the projections of rows with this histogram of norms, for a weight of 1."""
        largest = self.borders(len(self.directions))[1:]
        if norms[largest > _FARTHEST * self.frame.unit].any():
            raise InputError("some rows lie over 1e30 times farther out than the rest; drop or correct them")
        return (len(self.frame.centre) + 4) * _FLOAT32_ERROR * _mean(largest, norms, p)


def _mean(values: np.ndarray, mass: np.ndarray, p: float) -> float:
    return power_mean(values, mass / mass.sum(), p)


@cache
def _borders(resolution: int) -> np.ndarray:
    def undo_log(level: np.ndarray) -> np.ndarray:
        whole = np.floor(level)
        return np.exp2(whole) * (1 + level - whole) - 1

    outward = undo_log(undo_log(np.arange(LEVELS * resolution + 1) / resolution))
    return np.concatenate([-outward[:0:-1], outward])


@dataclass(frozen=True, eq=False)
class SparseHistogram:
    """The occupied places of a histogram and their mass: a small share of it, for sending or storing."""

    places: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, histogram: np.ndarray) -> "SparseHistogram":
        places = np.flatnonzero(histogram != 0)
        return cls(places.astype(np.uint32), histogram.ravel()[places].astype(np.float64))

    def __add__(self, other: "SparseHistogram") -> "SparseHistogram":
        return SparseHistogram(*add_sparse(self.places, self.mass, other.places, other.mass))

    def dense(self, shape: tuple[int, ...]) -> np.ndarray:
        histogram = np.zeros(shape)
        histogram.ravel()[self.places] = self.mass
        return histogram
