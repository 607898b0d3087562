"""What Sinkhorn k-means returns, and how it assigns any rows."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import number, one_of
from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.outputs import check_output, deliver, kept_if_small
from ..files.location import PathOrUrl
from ..points.cloud import as_clouds
from ..points.conversion import as_floats, as_points, require_finite
from ..rows.row_array import RowArray
from ..rows.source import DerivedSource, MemorySource, Source
from ..transport.geometry import Geometry
from ..transport.sinkhorn.sweeps import Columns

if TYPE_CHECKING:
    from distributed import Client

CONDITIONALS = ("sinkhorn", "softmax")
_PAIRS_A_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class Assigner:
    """All that is needed to assign a row, and nothing of the rows that were fitted."""

    centroids: np.ndarray
    potential: np.ndarray
    epsilon: float
    names: tuple[str, ...] | None

    def checked(self, x: Any, executor: Executor) -> Source:
        if (width := as_points(x).width) != self.centroids.shape[1]:
            raise InputError(f"x has {width} columns, but the centroids have {self.centroids.shape[1]}")
        points = as_clouds(MemorySource(self.centroids, self.names), x, None, None)[1].points
        run(Rows(executor, points), Fold("check rows", partial(_check, points.names)))
        return points

    def shares(self, points: Source, kind: str, temperature: float | None = None) -> Source:
        function = partial(_shares, self._columns(kind, temperature))
        k = len(self.centroids)
        return DerivedSource(function, [points], k, block=self._block)

    def likeliest(self, points: Source, kind: str) -> Source:
        function = partial(_likeliest, self._columns(kind, None))
        return DerivedSource(function, [points], dtype=np.int32, block=self._block)

    @property
    def _block(self) -> int:
        return _PAIRS_A_BLOCK >> (len(self.centroids) - 1).bit_length()

    def _columns(self, kind: str, temperature: float | None) -> Columns:
        geometry = Geometry("sqeuclidean", self.centroids.mean(axis=0), self.epsilon)
        potential = self.potential * (one_of("kind", kind, CONDITIONALS) == "sinkhorn")
        if temperature is not None:
            if kind != "softmax":
                raise InputError("only the softmax takes a temperature; the Sinkhorn conditional has epsilon")
            geometry = replace(geometry, epsilon=number("temperature", temperature, strictly=True))
        return Columns(geometry, geometry.sweep_target(self.centroids), geometry.rate * potential)


def _check(names: tuple[str, ...] | None, start: int, x: np.ndarray) -> None:
    require_finite(x, start, "x", names)


def _logits(columns: Columns, x: np.ndarray) -> np.ndarray:
    logits = columns.logits_of(as_floats(x))
    if not np.isfinite(logits).all():
        raise InputError("the costs overflow; rescale the points, or raise the temperature")
    return logits


def _shares(columns: Columns, x: np.ndarray) -> np.ndarray:
    logits = _logits(columns, x)
    powers = np.exp2(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _likeliest(columns: Columns, x: np.ndarray) -> np.ndarray:
    return _logits(columns, x).argmax(axis=1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Centroids, and a cluster for each row."""

    centroids: np.ndarray = field(repr=False)
    labels: RowArray
    sizes: np.ndarray = field(repr=False)
    inertia: float
    """The sum over rows of the squared distance to the centroid of their label."""
    epsilon: float
    converged: bool
    """Whether the centroids settled, and the last plan met its marginals."""
    steps: int
    _assigner: Assigner = field(repr=False)

    def conditional(
        self,
        x: Any,
        kind: str = "sinkhorn",
        *,
        temperature: float | None = None,
        out: PathOrUrl | None = None,
        client: "Client | None" = None,
    ) -> RowArray:
        """(rows, k): each row's chance of each cluster, for the rows that were fitted or for new ones.

        "sinkhorn" is the plan's normalised row, which favours no cluster over the fitted rows as a whole.
        "softmax" is that of -|x - c|^2 / temperature, which is epsilon by default.
        """
        check_output(out)
        executor = Executor(client)
        shares = self._assigner.shares(self._assigner.checked(x, executor), kind, temperature)
        return deliver("write conditional", shares, executor, out)

    def predict(
        self, x: Any, kind: str = "sinkhorn", *, out: PathOrUrl | None = None, client: "Client | None" = None
    ) -> RowArray:
        """Each row's likeliest cluster by that conditional; for "softmax", the nearest. Sizes are not enforced."""
        check_output(out)
        executor = Executor(client)
        points = self._assigner.checked(x, executor)
        return delivered_labels(self._assigner.likeliest(points, kind), points, executor, out)


def delivered_labels(labels: Source, points: Source, executor: Executor, out: PathOrUrl | None) -> RowArray:
    if out is None:
        labels = kept_if_small("label rows", labels, executor, [points])
    return deliver("write labels", labels, executor, out, [points])
