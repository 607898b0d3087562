"""What the batch solvers return."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class BatchResult:
    """One entry for each problem, with the meanings that `TransportResult` gives them."""

    cost: np.ndarray
    objective: np.ndarray
    converged: np.ndarray
    marginal_error: np.ndarray
    iterations: np.ndarray
    epsilon: np.ndarray
    mass: np.ndarray | None = None
    """With `relax` or `mass`, the sum of each plan."""
    unmatched: list[np.ndarray] | None = None
    """With `relax` or `mass`, each problem's `unmatched()`, for the points of its x."""

    def __repr__(self) -> str:
        counts = f"{len(self.cost):,} problems, {self.converged.sum():,} converged"
        return f"BatchResult({counts}, mean cost {self.cost.mean():.6g})"


@dataclass(frozen=True, eq=False)
class MinibatchResult:
    """Means over random pairs of batches. They are biased: see `bias`."""

    cost: float
    objective: float
    standard_error: float
    """Of `cost`, from the choice of batches. It does not cover the bias."""
    epsilon: float
    converged: bool
    batch_size: int
    batches: BatchResult = field(repr=False)
    bias: str = (
        "Transport between small batches costs more on average than between the whole tables, even between a table "
        "and itself. More batches do not reduce this bias; larger batches do."
    )
