"""The transport problem that one alignment of two spaces poses, and the alignment that its plan implies.

An *alignment* A stands for the sum of P_ij x_i y_j^T. The loss is a constant plus the least, over A, of
8 |A|^2 + <P, C>, where C_ij = -4 |x_i|^2 |y_j|^2 - 16 x_i^T A y_j (Zhang et al., Annals of Statistics 2024). But for
terms in one point alone, which move no mass, C is a squared distance between *lifted* points.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...points.cloud import block_shares
from ...rows.row_array import RowArray
from ...rows.source import DerivedSource
from ..geometry import Geometry, Target
from ..sinkhorn.loop import Loop
from ..sinkhorn.problem import COLUMN_BLOCK, Problem, between_points
from .spaces import AXES, SQUARE, Space


@dataclass(frozen=True, eq=False)
class Pair:
    """Two spaces, of which the first has at least as many rows."""

    rows: Space
    columns: Space
    executor: Executor

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def spread(self) -> float:
        return self.rows.spread * self.columns.spread

    @property
    def reach(self) -> float:
        """No plan's alignment has a larger norm."""
        return float(np.sqrt(np.linalg.norm(self.rows.covariance) * np.linalg.norm(self.columns.covariance)))

    def fitted(self, alignment: np.ndarray) -> np.ndarray:
        """An alignment of the leading axes, as one of them all."""
        shape = len(self.rows.covariance), len(self.columns.covariance)
        return np.pad(alignment, [(0, size - has) for size, has in zip(shape, alignment.shape, strict=True)])

    def lifted(self, alignment: np.ndarray, dtype: type) -> tuple[Problem, float]:
        """The problem, and what to add to its objective for a figure that can be compared between alignments."""
        left, strengths, right = np.linalg.svd(alignment, full_matrices=False)
        offset = 8 * float(strengths @ strengths)
        points, weights = [], []
        for space, axes in (self.rows, left), (self.columns, right.T):
            lift = np.zeros((len(space.moments), 1 + len(strengths)))
            lift[:2, 0] = np.sqrt(2) * np.array([-space.moments[0, SQUARE], 1])
            lift[AXES, 1:] = axes * np.sqrt(8 * strengths)
            offset -= float(np.sum(lift * (space.moments @ lift)))
            cloud = space.cloud
            source = DerivedSource(partial(_lift, lift, dtype), [cloud.points], lift.shape[1], dtype=dtype)
            points.append(RowArray(source))
            weights.append(cloud.weights and RowArray(cloud.weights))
        return between_points(
            points[0], points[1], weights[0], weights[1], "sqeuclidean", self.executor
        ), offset

    def moments(self, loop: Loop, geometry: Geometry, g: np.ndarray) -> np.ndarray:
        """The plan's mean of the rows' features times the columns'."""
        logits = loop.whole.against(geometry, g).logits
        lifted, features = loop.problem.columns.points.read(), self.columns.cloud.points.read()
        parts = (slice(start, start + COLUMN_BLOCK) for start in range(0, len(g), COLUMN_BLOCK))
        blocks = [
            (geometry.target(lifted[part]).shifted(logits[part], geometry.dtype), features[part])
            for part in parts
        ]
        sweeps = loop.whole.rows
        rows = Rows(
            sweeps.executor,
            self.rows.cloud.points,
            *sweeps.sources,
            block=sweeps.block,
            largest_run=sweeps.largest_run,
        )
        return run(rows, Fold("align", partial(_add_products, geometry, blocks, loop.problem.rows.total)))[0]


def _lift(lift: np.ndarray, dtype: type, features: np.ndarray) -> np.ndarray:
    return (features @ lift).astype(dtype, copy=False)


def _add_products(
    geometry: Geometry,
    blocks: list[tuple[Target, np.ndarray]],
    total: float,
    start: int,
    features: np.ndarray,
    x: np.ndarray,
    *weights: np.ndarray,
) -> np.ndarray:
    log_sums, means = zip(*(geometry.means(x, *block) for block in blocks), strict=True)
    shares = block_shares(total, x, *weights) * np.exp2(log_sums - np.logaddexp2.reduce(log_sums))
    return features.T @ np.einsum("bi,bik->ik", shares, means)
