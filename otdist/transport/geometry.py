"""Costs between points, in the form that the kernels take.

A problem has *rows*, its larger side, which is only ever streamed, and *columns*. For a cost matrix, the rows are
the matrix's own, and the columns have no coordinates.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..execution.sending import SentOnce
from ..kernels.cpu import softmin
from ..kernels.cpu.barycentric import mean_values
from ..kernels.cpu.exponential import LOG2_E
from ..kernels.cpu.near_columns import Frame
from ..kernels.cpu.tiles import MOST_AXES
from ..kernels.gpu import softmin as gpu
from ..kernels.gpu.block import DeviceBlock
from ..points.conversion import as_floats

KINDS = {
    "sqeuclidean": softmin.DOT,
    "euclidean": softmin.EUCLIDEAN,
    "l1": softmin.MANHATTAN,
    "cosine": softmin.DOT,
}
MATRIX = "matrix"
FLAT = 1e7
"""At this many times the mean cost, the plan is a x b to seven digits. A larger epsilon only adds rounding errors."""
FORBIDDING = 1e29
# A cost of this many times the next below it stands clear of the others.
_CLEAR = 8
_COSINE_LENGTH = 0.5**0.5
_WIDEST = 1e153


@dataclass(frozen=True, eq=False)
class Target(SentOnce):
    """Some columns, scaled and padded for the kernels."""

    y: np.ndarray
    bias: np.ndarray
    size: int
    sparse: softmin.Departures | None = None

    def shifted(self, logits: np.ndarray, dtype: type) -> "Target":
        """With each column's `logits` added to its bias."""
        bias = self.bias.copy()
        bias[: self.size] += logits
        return replace(self, bias=bias.astype(dtype))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A cost at one epsilon and precision. Logits are in base 2: a cost times `rate`."""

    cost: str
    centre: np.ndarray
    epsilon: float = LOG2_E
    dtype: type = np.float64
    shift: np.ndarray | None = None
    """From the columns to the rows. Costs are those of the rows moved back by it, which changes no balanced plan."""

    @property
    def rate(self) -> float:
        return LOG2_E / self.epsilon

    @property
    def kind(self) -> int:
        return KINDS.get(self.cost, softmin.GIVEN)

    @property
    def _scale(self) -> float:
        return float(np.sqrt(2 * self.rate)) if self.kind == softmin.DOT else self.rate

    @property
    def _row_centre(self) -> np.ndarray:
        return self.centre if self.shift is None else self.centre + self.shift

    @property
    def frame(self) -> Frame:
        shift = np.zeros(len(self.centre)) if self.shift is None else self.shift
        return Frame(self.kind, self._row_centre, self.centre, self._scale, shift)

    def turned(self) -> "Geometry":
        """With the rows in the place of the columns."""
        return self if self.shift is None else replace(self, centre=self._row_centre, shift=-self.shift)

    def target(self, y: np.ndarray) -> Target:
        count = len(y)
        padded = len(y) + -len(y) % MOST_AXES
        scaled: np.ndarray = np.zeros((padded, y.shape[1]), self.dtype)
        bias = np.where(np.arange(padded) < count, 0, -np.inf)
        if self.cost != MATRIX:
            half_squares = softmin.frame_columns(prepared(y, self.cost), self.centre, self._scale, scaled)
            bias[:count] -= half_squares * (self.kind == softmin.DOT)
        return Target(scaled, bias, count)

    def sweep_target(self, y: np.ndarray) -> Target:
        """With the sparse form of one-hot points, which is slow to find and serves only a sweep."""
        target = self.target(y)
        sparse = softmin.Departures.of(target.y, target.size) if self.kind == softmin.DOT else None
        return replace(target, sparse=sparse)

    def sweep(
        self,
        x: np.ndarray | DeviceBlock,
        weights: np.ndarray,
        target: Target,
        mass: np.ndarray,
        echo: np.ndarray | None = None,
        tilt: softmin.Tilt = softmin.WHOLE_WEIGHTS,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A GPU leaves `echo` as it is."""
        if isinstance(x, DeviceBlock):
            return gpu.sweep(self.on_device(x, target), weights, mass, tilt)
        arguments = weights, self._row_centre, self._scale, self.kind, target.y, target.bias, mass
        echo = np.zeros(len(mass)) if echo is None else echo
        return softmin.sweep(prepared(x, self.cost), *arguments, echo, tilt, target.sparse)

    def on_device(self, x: DeviceBlock, target: Target) -> gpu.Pairs:
        length = _COSINE_LENGTH * (self.cost == "cosine")
        return gpu.Pairs(x, self._row_centre, self._scale, self.kind, target.y, target.bias, length)

    def means(self, x: np.ndarray, target: Target, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-sum, and the mean under its shares of `values` (columns, k), which should lie near 0."""
        return mean_values(
            prepared(x, self.cost), self._row_centre, self._scale, self.kind, target.y, target.bias, values
        )

    def mean_columns(self, x: np.ndarray, target: Target) -> np.ndarray:
        """The plan's barycentric map, for the squared Euclidean cost."""
        return self.means(x, target, target.y[: target.size])[1] / self._scale + self.centre

    def strips(self, x: np.ndarray, target: Target) -> softmin.Strips:
        return softmin.logits(
            prepared(x, self.cost), self._row_centre, self._scale, self.kind, target.y, target.bias
        )

    def logits(self, x: np.ndarray, target: Target) -> np.ndarray:
        """(rows, columns): the target's logits less each pair's cost."""
        values, offsets = self.strips(x, target)
        out = np.empty((len(values), values.shape[2], target.size))
        np.add(values[:, : target.size].transpose(0, 2, 1), offsets.reshape(len(values), -1, 1), out=out)
        return out.reshape(-1, target.size)[: len(x)]


def prepared(x: np.ndarray, cost: str) -> np.ndarray:
    """Points as the kernels take them. The cosine cost is a squared distance between points of length 1/sqrt(2)."""
    return unit_vectors(x) * _COSINE_LENGTH if cost == "cosine" else as_floats(x)


def unit_vectors(x: np.ndarray) -> np.ndarray:
    largest = np.abs(x.astype(np.float64)).max(axis=1, keepdims=True)
    if not largest.all():
        raise InputError("the cosine cost is not defined for a point at the origin; drop such rows")
    x = x / largest
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def check_extent(extent: float) -> None:
    """Of how far apart points lie. Every solver sums the squares of such lengths."""
    if extent and not 1 / _WIDEST < extent < _WIDEST:
        raise InputError(f"the costs {'underflow' if extent < 1 else 'overflow'}; rescale the points")


def check_costs(block: np.ndarray, start: int) -> None:
    """A cost may be +infinity, which forbids the pair."""
    if not (allowed := block > -np.inf).all():
        row, column = np.argwhere(~allowed)[0]
        raise InputError(
            f"cost has {block[row, column]} in row {start + row}, column {column}; only +inf forbids a pair"
        )


def is_ordinary(costs: np.ndarray) -> np.ndarray:
    """False for the costs that forbid their pairs, or are so huge that they must be meant to."""
    sizes = np.abs(costs)
    if not (positive := np.unique(sizes[(sizes > 0) & (sizes < FORBIDDING)])).size:
        return sizes == 0
    # Such costs stand clear of the others. So do the others of a rounding error, of which a row has one or so.
    gaps = np.flatnonzero(positive[1:] > _CLEAR * positive[:-1])
    gaps = gaps[gaps + 1 >= min(len(positive) / 2, 2 * len(costs))]
    return sizes <= positive[gaps[-1] if gaps.size else -1]
