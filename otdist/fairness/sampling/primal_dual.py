"""The solver's steps, on rows held in memory.

A row's inclusion probability is sigmoid(offset of its group - the sum of its cells' potentials), so the whole
iterate is one small table. Each step is a Chambolle-Pock step in the geometry of the Bernoulli entropy.
"""

from dataclasses import dataclass

import numpy as np

from ...execution.executor import split_over_threads
from ...kernels.cpu.cells import gather
from ...kernels.cpu.inclusion import FIXED, meet_total, movement, primal_dual_step, probabilities
from ...slicing.cells import Placement
from .problem import Problem, StratifiedSample

# The first dual step takes the duals this far toward +-1.
_DUAL_STEP = 0.1
# The duals forget at the rate FRICTION / step, as in Nesterov's method. That damps the early swings, and fades.
_FRICTION = 3.0
_EXTRAPOLATION = 0.5
# Steps are stable while (primal step) x (dual step) x (curvature) < 4 / (1 + 2 x extrapolation).
_LOAD = 1.0
# The step size may double on the first steps, to a lower load: the curvature that they meet is not yet the worst.
# Later it only shrinks, since growth there ends in bursts of instability.
_WARM_UP = 6
_WARM_UP_LOAD = 0.75


@dataclass(frozen=True)
class Iterate:
    """All that is needed to give any row its probability."""

    potentials: np.ndarray
    offsets: np.ndarray
    neutral: float
    """The logit of the population's rate, toward which leaf edges pull."""
    age: float
    """The sum of the step sizes so far."""

    def probabilities(self, placed: Placement, groups: np.ndarray) -> np.ndarray:
        potential = placed.look_up(self.potentials)
        return probabilities(potential, placed.leaf, groups, self.offsets, self.neutral, self.age)


class Fit:
    """The state of the solver on a subsample, which may be the whole table."""

    def __init__(self, problem: Problem, subsample: StratifiedSample, placed: Placement) -> None:
        self.problem = problem
        self.subsample = subsample
        self.placed = placed
        self.steps = 0
        self.age = 0.0
        self.potentials = placed.edges.zeros()
        self.mu = problem.rates[subsample.groups]
        self.targets = problem.quotas.astype(np.float64)
        self.free = np.flatnonzero((problem.quotas > 0) & (problem.quotas < problem.counts))
        self.offsets = _logit(problem.rates)
        self.neutral = float(np.clip(_logit(np.float64(problem.rate)), -50, 50))
        self._tables = np.zeros((4, *self.potentials.shape))
        self._gain, self._correction, self._last_flow, self.duals = self._tables
        self._moved = 0.0
        self._step_size = 0.0
        self._choose_step_sizes()

    @property
    def can_move(self) -> bool:
        """False if case-control is the answer: no group has a choice, or it is at distance 0 already."""
        return self._step_size > 0

    def surplus(self, mu: np.ndarray | None = None) -> np.ndarray:
        return self.subsample.weights * self.problem.surplus(self.mu if mu is None else mu)

    def flows(self) -> np.ndarray:
        return self.placed.edges.flows(self.placed.histogram(self.surplus())) + self._correction

    def objective(self) -> float:
        return self.placed.edges.cost(self.flows()) + self.placed.leaf_cost(self.surplus())

    def iterate(self) -> Iterate:
        return Iterate(self.potentials.copy(), self.offsets.copy(), self.neutral, self.age)

    def _choose_step_sizes(self) -> None:
        edges = self.placed.edges
        spread = self.placed.spread(self.subsample.weights / self.problem.population)
        self._last_flow[:] = self.flows()
        extent, distance = (np.sum(edges.lengths * part) for part in (spread, np.abs(self._last_flow)))
        if len(self.free) and distance > 1e-12 * extent > 0:
            dual_step = _DUAL_STEP * extent / distance
            np.divide(dual_step, spread, out=self._gain, where=spread > 0)
            # About the stable size on one slice. Across many it can be larger, which the first steps find out.
            self._step_size = _LOAD * len(edges) / (dual_step * extent)

    def step(self) -> float:
        """Take one step, and return the objective from before it."""
        placed = self.placed
        slices = len(self.placed.edges)
        rows = len(self.mu)
        self.steps += 1
        surplus = self.surplus()
        figures = np.empty((2, slices))
        momentum = 1 - _FRICTION / (self.steps + _FRICTION + 1)
        tables = (placed.edges.lengths, placed.edges.parents, self._tables, self.potentials)
        sizes = (momentum, _EXTRAPOLATION, self._step_size / slices)

        def update(part: slice) -> None:
            primal_dual_step(part.start, part.stop, placed.cells, surplus, *tables, sizes, figures)

        split_over_threads(update, slices, slices * rows // 2 + 4 * self.potentials.size, multiple=4)
        self.age += self._step_size
        self._adapt(figures[1].mean())
        previous = self.mu
        self._find_probabilities()
        self._moved = movement(self.mu, previous, self.subsample.weights) / self.problem.size
        return float(figures[0].mean()) + placed.leaf_cost(surplus)

    def _adapt(self, answer: float) -> None:
        """Size the next step by the curvature met along the last one."""
        if self._moved > 1e-24:
            load = self._step_size * answer / self._moved
            growth, limit = (2.0, _WARM_UP_LOAD) if self.steps <= _WARM_UP else (1.0, _LOAD)
            self._step_size *= min(growth, limit / max(load, 1e-9))

    def _find_probabilities(self) -> None:
        placed = self.placed
        potential = np.zeros(len(self.mu))

        def look_up(part: slice) -> None:
            gather(placed.cells, part.start, self.potentials, potential[part])

        split_over_threads(look_up, len(potential), len(potential) * len(placed.edges) // 2)
        self.mu = self.mu.copy()
        for group in self.free:
            rows = self.subsample.members[group]
            target = self.targets[group] / self.subsample.weights[rows.start]
            self.offsets[group] = meet_total(
                potential[rows],
                placed.leaf[rows],
                self.offsets[group],
                self.neutral,
                self.age,
                target,
                self.mu[rows],
            )

    def correct(self, histogram: np.ndarray, mu: np.ndarray, totals: np.ndarray) -> None:
        """Aim at the whole table, given its surplus `histogram` and group `totals` when the subsample had `mu`.

        The subsample then only has to predict changes from there, so most of its sampling error cancels.
        """
        self._correction[:] = self.placed.edges.flows(histogram - self.placed.histogram(self.surplus(mu)))
        own = np.bincount(self.subsample.groups, self.subsample.weights * mu, len(totals))
        quotas = self.problem.quotas
        counts = self.problem.counts
        self.targets = np.clip(quotas + own - totals, quotas / 2, (quotas + counts) / 2)
        self._find_probabilities()
        self._last_flow[:] = self.flows()
        self._moved = 0.0


def _logit(rates: np.ndarray | np.float64) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.clip(np.log(rates) - np.log1p(-rates), -FIXED, FIXED)
