"""Semi-relaxed transport, which keeps one marginal and penalises the other (Blondel et al., AISTATS 2018).

The paper's projected gradient visits every pair, and converges slowly. This takes proximal steps instead: adding
sigma / 2 |P - last P|^2 makes each a smoothed semi-dual, which is screened. Here the rows are the side that is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import kl_div

from ..epsilon import EASY_SHARE
from .lbfgs import minimise
from .problem import Matrix, Solution, Steps, c_transform
from .regularised import Squared
from .smooth import Demand, SemiDual

_SIGMA_FACTOR = 3.0
_LEAST_SIGMA = 1e-4
_FIRST_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Penalty:
    """KL(sums | b) / gamma, or |sums - b|^2 / (2 gamma)."""

    b: np.ndarray
    gamma: float
    is_kl: bool

    def __call__(self, sums: np.ndarray) -> float:
        misses = kl_div(sums, self.b) if self.is_kl else (sums - self.b) ** 2 / 2
        return float(misses.sum()) / self.gamma

    def demand(self, g: np.ndarray) -> Demand:
        if not self.is_kl:
            return Demand(self.b @ g - self.gamma / 2 * (g @ g), self.b - self.gamma * g, self.gamma)
        exponent = np.minimum(-self.gamma * g, 300)
        wanted = self.b * np.exp(exponent)
        return Demand(-(self.b @ np.expm1(exponent)) / self.gamma, wanted, self.gamma * wanted)


def default_gamma(scale: float, count: int, is_kl: bool) -> float:
    """At which a potential of `scale` changes the mass of each of `count` points by about 5%."""
    return EASY_SHARE / scale / (1 if is_kl else count)


def semi_relaxed(problem: Matrix, penalty: Penalty, tolerance: float, steps: Steps) -> tuple[Solution, bool]:
    """A solution, and whether both its duality gap, as a share of its objective, and its residual are in tolerance."""
    plan = csr_array(problem.costs.shape)
    g = np.zeros(len(problem.b))
    costs = problem.costs.copy()
    sigma = first = EASY_SHARE * problem.scale * Squared.unit(problem)
    goal = _FIRST_TOLERANCE
    while True:
        last = plan.tocoo()
        costs[last.row, last.col] -= sigma * last.data
        step = SemiDual(costs, problem.a, sigma, penalty.demand, g)
        plan, _, g = step.solution(minimise(step.at, g, penalty.gamma, goal, steps))
        costs[last.row, last.col] = problem.costs[last.row, last.col]

        f = c_transform(costs, g)
        sums = plan.sum(axis=0)
        demand = penalty.demand(g)
        objective = problem.cost_of(plan) + penalty(sums)
        residual = float(np.abs(sums - demand.wanted).sum())
        gap = objective - problem.a @ f - demand.value
        converged = residual <= tolerance and gap <= tolerance * max(objective, 1e-4 * problem.scale)
        if steps.left:
            steps.record(penalty.gamma, residual)
        if converged or not steps.left:
            return Solution(plan, f, g), converged
        sigma = max(sigma / _SIGMA_FACTOR, _LEAST_SIGMA * first)
        goal = max(goal / _SIGMA_FACTOR, 1e-12)
