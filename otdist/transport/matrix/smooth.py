"""The smoothed dual and semi-dual, by L-BFGS (Blondel et al., AISTATS 2018)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...kernels.cpu.plans import fill_rows, largest_rise, list_pairs, listed_sums
from .lbfgs import Slope, minimise
from .problem import Solution, Steps, c_transform
from .regularised import NOISE, Dual, Squared

# Pairs of the matrix that can be screened in the time of one visit to a listed pair.
_PRICE_OF_A_VISIT = 3


class Screen:
    """The plan max(f + g - C, 0) / gamma, read from a list of the few pairs that can carry mass.

    The list holds every pair within a margin of doing so, and is made again before the potentials have risen by
    that margin. So the sums are exact.
    """

    def __init__(self, costs: np.ndarray, gamma: float, f: np.ndarray, g: np.ndarray) -> None:
        self.costs = costs
        self.gamma = gamma
        # Only the part of these that is written takes memory.
        self._pairs = (
            np.zeros(len(costs) + 1, np.uint64),
            np.empty(costs.size, np.uint32),
            np.empty(costs.size),
        )
        self._margin = gamma / max(costs.shape)
        self._visits = 0
        self._list(f, g)

    def _list(self, f: np.ndarray, g: np.ndarray) -> None:
        list_pairs(self.costs, f, g, self._margin, *self._pairs)
        self._f = f.copy()
        self._g = g.copy()
        self._visits = 0

    def _refresh(self, f: np.ndarray, g: np.ndarray) -> bool:
        """List the pairs again if that is needed or would pay, with a margin that evens out the two kinds of work."""
        length = int(self._pairs[0][-1])
        self._visits += length
        work = _PRICE_OF_A_VISIT * self._visits / self.costs.size
        if work < 16 and largest_rise(f, self._f) + largest_rise(g, self._g) <= self._margin:
            return False
        self._margin *= 1.5 if work < 1 else 0.5 if work > 2 else 1
        self._list(f, g)
        return True

    def fill_rows(self, f: np.ndarray, g: np.ndarray, a: np.ndarray) -> None:
        """Move f until the rows add up to a. On too short a list it comes out too high, so a second is enough."""
        fill_rows(*self._pairs, f, g, self.gamma * a)
        if self._refresh(f, g):
            fill_rows(*self._pairs, f, g, self.gamma * a)

    def sums(self, f: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The plan's two marginals, its sum of squares, and how many pairs carry each marginal."""
        self._refresh(f, g)
        sums = np.zeros(len(f) + len(g))
        counts = np.zeros(len(f) + len(g))
        squares = listed_sums(*self._pairs, f, g, sums, counts)
        return sums / self.gamma, squares / self.gamma / self.gamma, counts

    def plan(self, f: np.ndarray, g: np.ndarray) -> Any:
        self._refresh(f, g)
        starts = self._pairs[0].astype(np.int64)
        columns = self._pairs[1][: starts[-1]].astype(np.int64)
        costs = self._pairs[2][: starts[-1]]
        excess = np.repeat(f, np.diff(starts)) - (costs - g[columns])
        plan = csr_array((np.maximum(excess, 0) / self.gamma, columns, starts), self.costs.shape)
        plan.eliminate_zeros()
        return plan


def smooth_dual(dual: Dual, g: np.ndarray, tolerance: float, steps: Steps) -> Solution:
    x = dual.start(g)
    rows = dual.rows
    if not isinstance(dual, Squared):
        return dual.solution(minimise(dual.at, x, dual.epsilon, tolerance, steps))
    screen = Screen(dual.problem.costs, dual.epsilon, x[:rows], g)
    screen.fill_rows(x[:rows], g, dual.problem.a)
    x = minimise(lambda x: dual.slope(x, *screen.sums(x[:rows], x[rows:])), x, dual.epsilon, tolerance, steps)
    return Solution(screen.plan(x[:rows], x[rows:]), x[:rows], x[rows:])


class Demand(NamedTuple):
    """The columns' concave term of the dual, at some g."""

    value: float
    wanted: np.ndarray
    """Its gradient: the mass that each column asks for."""
    curvature: np.ndarray | float


def smooth_semi_dual(dual: Squared, g: np.ndarray, tolerance: float, steps: Steps) -> Solution:
    """The rows add up to their weights exactly."""
    problem = dual.problem
    semi_dual = SemiDual(problem.costs, problem.a, dual.epsilon, partial(_fixed, problem.b), g)
    return semi_dual.solution(minimise(semi_dual.at, g, dual.epsilon, tolerance, steps))


def _fixed(b: np.ndarray, g: np.ndarray) -> Demand:
    return Demand(b @ g, b, 0.0)


class SemiDual:
    """Minus the squared norm's dual as a function of g, where f gives each row its weight."""

    def __init__(
        self,
        costs: np.ndarray,
        a: np.ndarray,
        gamma: float,
        demand: Callable[[np.ndarray], Demand],
        g: np.ndarray,
    ) -> None:
        self.a = a
        self.gamma = gamma
        self.demand = demand
        self._f = c_transform(costs, g)
        self._screen = Screen(costs, gamma, self._f, g)

    def at(self, g: np.ndarray) -> Slope:
        f = self._f
        demand = self.demand(g)
        self._screen.fill_rows(f, g, self.a)
        sums, squares, counts = self._screen.sums(f, g)
        value = self.gamma / 2 * squares - self.a @ f - demand.value
        noise = NOISE * (self.a @ np.abs(f) + sums[len(f) :] @ np.abs(g))
        curvature = np.maximum(counts[len(f) :], 1) / self.gamma + demand.curvature
        return Slope(g, value, noise, sums[len(f) :] - demand.wanted, curvature)

    def solution(self, g: np.ndarray) -> Solution:
        self._screen.fill_rows(self._f, g, self.a)
        return Solution(self._screen.plan(self._f, g), self._f.copy(), g)
