"""The samplers that are compared, with their published settings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import otdist
from otdist.fairness.sampling import SamplingResult, demographic_parity

from .datasets import DataSet, People

METHODS = ("case-control", "sbs", "fastsbs", "fastsbs-tree", "otdist")
_SLICES = 10
_DEPTH = 5


@dataclass(frozen=True)
class Samplers:
    """Ways to meet the quotas of demographic parity at the positive rate `alpha`, in one population."""

    data: DataSet
    population: People
    alpha: float
    seed: int
    bootstrap: int | None = None

    @cached_property
    def _problem(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = 2 * self.population.sensitive + self.population.outcome
        counts = np.bincount(groups, minlength=4).reshape(2, 2)
        quotas = demographic_parity(counts, self.data.size, ["s = 0", "s = 1"], self.alpha)
        return self.population.x, groups, quotas.ravel()

    def solve(self, method: str, **changes: Any) -> SamplingResult:
        published = {"method": "paper", "slices": _SLICES, "tolerance": self.data.epsilon}
        trees = {"slicing": "trees", "depth": _DEPTH, "children": self.data.children}
        solvers: dict[str, tuple[Any, dict[str, Any]]] = {
            "case-control": (otdist.case_control, {}),
            "sbs": (otdist.exact_sbs, {"bootstrap": self.bootstrap if self.data.bootstrapped else None}),
            "fastsbs": (otdist.fast_sbs, published),
            "fastsbs-fresh": (otdist.fast_sbs, published | {"fresh_slices": True}),
            "fastsbs-tree": (otdist.fast_sbs, published | trees),
            "otdist": (otdist.fast_sbs, {}),
        }
        solver, options = solvers[method]
        return solver(*self._problem, seed=self.seed, **options | changes)
