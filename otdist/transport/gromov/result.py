"""What `gromov_wasserstein` returns."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...files.location import PathOrUrl
from ...rows.row_array import RowArray
from ...rows.source import Source
from ..plan.result import Matches, TransportResult
from ..plan.sides import Block, PlanReduction


@dataclass(frozen=True, eq=False)
class GromovResult:
    """A plan P between two spaces, which is never formed unless `plan` is called.

    Methods that give a result for each point of x take `out=`, a new Zarr array to write it to.
    """

    cost: float
    """The sum over i, j, k and l of (|x_i - x_k|^2 - |y_j - y_l|^2)^2 P_ij P_kl."""
    objective: float
    """The cost plus epsilon KL(P | a x b)."""
    converged: bool
    """Whether the plan is stationary, and has its marginals, within the tolerance. It may be a local optimum."""
    marginal_error: float
    """The L1 distance of the plan's two marginals from a and b."""
    iterations: int
    """The transport problems solved after the start was chosen."""
    epsilon: float
    _transport: TransportResult = field(repr=False)
    _points: tuple[Source, Source] = field(repr=False)

    def transposed(self) -> "GromovResult":
        """The same plan from y to x, whose methods give a result for each point of y."""
        return replace(self, _transport=self._transport.transposed(), _points=self._points[::-1])

    def plan(self, sparse: bool = False) -> Any:
        """P itself, as an (n, m) array, or as a SciPy sparse array. Refused if it would not fit in memory."""
        return self._transport.plan(sparse)

    def apply(self, v: Any, out: PathOrUrl | None = None) -> RowArray:
        """P v, for `v` of shape (m,) or (m, k)."""
        return self._transport.apply(v, out)

    def best_matches(self, k: int = 1, out: PathOrUrl | None = None) -> Matches:
        """Two arrays (n, k): the rows of y that take most of each point's mass, and their shares."""
        return self._transport.best_matches(k, out)

    def barycentric_map(self, out: PathOrUrl | None = None) -> RowArray:
        """Where each point of x goes on average, in the space of y."""
        y = self._points[1]
        # Offsets from a nearby point keep distant data's digits.
        origin = y.read(0, 1)[0].astype(np.float64)
        reduction = PlanReduction(partial(_offsets, origin), partial(_mean, origin), y.width)
        return self._transport._read("barycentric map", reduction, out, y)


def _offsets(origin: np.ndarray, rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    return np.column_stack([rows.sum(axis=1), rows @ (other.values - origin)])


def _mean(origin: np.ndarray, sums: np.ndarray, own: Block) -> np.ndarray:
    return origin + sums[:, 1:] / np.maximum(sums[:, :1], 1e-300)
