"""The duals of transport with entropy or the squared norm, over all pairs. A point x is f and then g."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import kl_div

from ...kernels.cpu.annealing import LEAST_STRANDED, early_stages, extrapolated
from ...kernels.cpu.exponential import LOG2_E
from ...kernels.cpu.plans import dense_sums
from .lbfgs import Slope
from .problem import Matrix, Solution, Steps, c_transform

NOISE = 2e-15
# The kernels' exponential stops just short of this, even for a forbidden pair.
_NO_MASS = 2.0**-890
# A step in proportion to a smaller weight would throw its potential far away, unnoticed by the value.
_LEAST_MASS = 1e-10
_NO_PLAN = np.empty((0, 0))


class Dual:
    """Minus the dual objective at one epsilon."""

    entropic: bool

    def __init__(self, problem: Matrix, epsilon: float) -> None:
        self.problem = problem
        self.epsilon = epsilon
        self.weights = np.r_[problem.a, problem.b]
        self.rows, self.columns = problem.costs.shape
        self._rate = (LOG2_E if self.entropic else 1) / epsilon
        self._bias = np.log2(self.weights) if self.entropic else 0

    @staticmethod
    def unit(problem: Matrix) -> float:
        """The epsilon that blurs about as much as entropy does at 1."""
        raise NotImplementedError

    def penalty(self, plan: Any) -> float:
        raise NotImplementedError

    def at(self, x: np.ndarray) -> Slope:
        raise NotImplementedError

    def tidy(self, plan: np.ndarray) -> Any:
        """A plan from `blank_plan`, as users get it."""
        raise NotImplementedError

    def start(self, g: np.ndarray) -> np.ndarray:
        """A point with this g, where no row is far from its weight."""
        return np.r_[c_transform(self.problem.costs, g), g]

    def blank_plan(self) -> np.ndarray:
        return np.zeros(self.problem.padded.shape)

    def sums(
        self, x: np.ndarray, average: np.ndarray = _NO_PLAN, share: float = 0.0
    ) -> tuple[np.ndarray, float]:
        """The plan's two marginals and its sum of squares. `average` moves a `share` of the way to the plan."""
        costs = self.problem.padded
        rows = self.rows
        scaled, sums = np.zeros((2, rows + costs.shape[1]))
        scaled[: len(x)] = x * self._rate + self._bias
        squares = dense_sums(
            costs,
            scaled[:rows],
            scaled[rows:],
            self._rate,
            self.entropic,
            sums[:rows],
            sums[rows:],
            average,
            share,
        )
        return sums[: len(x)], squares

    def solution(self, x: np.ndarray, plan: np.ndarray | None = None) -> Solution:
        if plan is None:
            self.sums(x, plan := self.blank_plan(), 1.0)
        return Solution(self.tidy(plan), x[: self.rows], x[self.rows :])


class Entropy(Dual):
    """For epsilon KL(P | a x b), where P = a b exp((f + g - C) / epsilon)."""

    entropic = True

    @staticmethod
    def unit(problem: Matrix) -> float:
        return 1.0

    def penalty(self, plan: np.ndarray) -> float:
        independent = np.maximum(np.outer(self.problem.a, self.problem.b), _NO_MASS)
        return self.epsilon * float(kl_div(plan, independent).sum())

    def at(self, x: np.ndarray) -> Slope:
        sums, _ = self.sums(x)
        value = self.epsilon * (sums[: self.rows].sum() - 1) - self.weights @ x
        noise = NOISE * (self.epsilon + self.weights @ np.abs(x))
        curvature = (np.maximum(sums, self.weights) + _LEAST_MASS) / self.epsilon
        return Slope(x, value, noise, sums - self.weights, curvature)

    def tidy(self, plan: np.ndarray) -> np.ndarray:
        plan = plan[:, : self.columns]
        return np.where(plan > _NO_MASS, plan, 0)

    def start(self, g: np.ndarray) -> np.ndarray:
        x = super().start(g)
        x[: self.rows] += self.epsilon * np.log(self.problem.a / self.sums(x)[0][: self.rows])
        return x

    def swept(self, g: np.ndarray) -> np.ndarray:
        """g after a sweep of Sinkhorn's, which settles even the points too light to show in the marginal error."""
        return g + self.epsilon * np.log(self.problem.b / self.sums(self.start(g))[0][self.rows :])


class Squared(Dual):
    """For epsilon / 2 |P|^2, where P = max(f + g - C, 0) / epsilon."""

    entropic = False

    @staticmethod
    def unit(problem: Matrix) -> float:
        # The plan's entries shrink as the points grow in number.
        return max(problem.costs.shape)

    def penalty(self, plan: Any) -> float:
        return self.epsilon / 2 * float(plan.data @ plan.data)

    def at(self, x: np.ndarray) -> Slope:
        sums, squares = self.sums(x)
        return self.slope(x, sums, squares, np.ones(len(x)))

    def slope(self, x: np.ndarray, sums: np.ndarray, squares: float, counts: np.ndarray) -> Slope:
        """From a plan's marginals, its sum of squares, and how many pairs carry each marginal."""
        value = self.epsilon / 2 * squares - self.weights @ x
        noise = NOISE * (self.weights @ np.abs(x))
        return Slope(x, value, noise, sums - self.weights, np.maximum(counts, 1) / self.epsilon)

    def tidy(self, plan: np.ndarray) -> Any:
        return csr_array(plan[:, : self.columns])


Solver = Callable[[Any, np.ndarray, float, Steps], Solution]
"""From a dual, a first g, a tolerance and the steps so far."""


def in_stages(
    solver: Solver,
    dual: Dual,
    tolerance: float,
    steps: Steps,
    shortfall: Callable[[Any, float, float], float],
) -> Solution:
    """Lower epsilon from an easy one, until `shortfall(plan, epsilon, leniency)` is within the tolerance."""
    problem = dual.problem
    stages = early_stages(dual.unit(problem) * problem.first_epsilon(), dual.epsilon, tolerance)
    g, before = np.zeros(dual.columns), None
    for epsilon, goal in [*stages, (dual.epsilon, tolerance)]:
        strictest = max(tolerance, LEAST_STRANDED)
        aim = goal = min(goal, strictest) if problem.huge else goal
        while True:
            solved = solver(type(dual)(problem, epsilon), g, aim, steps)
            g, error = solved.g, problem.marginal_error(solved.plan)
            short = shortfall(solved.plan, epsilon, goal / strictest)
            if short <= goal or not steps.left or not NOISE < error <= aim:
                break
            # The solvers see only the marginals, so they are asked for better ones.
            aim = max(error * goal / short / 2, NOISE)
        g, before = extrapolated(g, before), g
    return solved
