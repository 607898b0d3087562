"""Alternate a Sinkhorn plan from rows to centroids with the plan's means: on a subsample, then on every row."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ... import progress
from ...execution.executor import Executor
from ...execution.fold import Fold, run
from ...kernels.cpu.assigning import assign
from ...points.cloud import Cloud, as_cloud, block_shares, precision
from ..epsilon import PROBE
from ..geometry import Geometry
from ..sinkhorn.ascent import Point
from ..sinkhorn.loop import Loop
from ..sinkhorn.problem import Problem, between_clouds
from ..sinkhorn.sweeps import Columns
from .seeding import seed_centroids

MARGINAL_TOLERANCE = 1e-4
_FIRST_TOLERANCE = 1e-2
SWEEPS_A_PLAN = 2000
_SWEEPS_BEFORE_ASSIGNING = 10
_ASSIGNED_PAIRS = 2**23
_STEPS_ON_EVERY_ROW = 3
# A step on every row takes several passes, so another follows only a gain of this many times the tolerance.
_WORTH_MORE_PASSES = 50
# Centroids merge once epsilon passes twice a cluster's largest variance. A row's squared distance from its seed,
# over the dimensions, is about twice the mean variance, so this share of it is safely below.
_EPSILON_SHARE = 0.1
# Of the mean cost. Below it, rounding would keep the plan from its tolerance.
_LEAST_EPSILON = 5e-13


@dataclass(frozen=True, eq=False)
class Plan:
    """The entropic plan from a problem's rows to some centroids."""

    centroids: np.ndarray
    loop: Loop
    geometry: Geometry
    point: Point

    @property
    def columns(self) -> Columns:
        """In float64, which whatever is read off a plan needs."""
        return self.loop.whole.against(replace(self.geometry, dtype=np.float64), self.point.g)

    def means(self) -> np.ndarray:
        """Of the rows that each centroid receives."""
        sweeper = self.loop.whole
        columns = sweeper.against(self.geometry, self.point.g)
        step = partial(_add_rows, columns, self.centroids, sweeper.cloud.total)
        ((mass, moves),) = run(sweeper.rows, Fold("move centroids", step))
        return self.centroids + moves / np.maximum(mass, 1e-300)[:, None]


def _add_rows(
    columns: Columns, centroids: np.ndarray, total: float, start: int, x: np.ndarray, *weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Once the rows' potential is known, the centroids' means are the barycentric map of the plan turned round."""
    geometry = columns.geometry
    shares = block_shares(total, x, *weights)
    mass = np.zeros(len(centroids))
    log_sums, _ = columns.share_out(x, shares, mass)
    rows = geometry.target(x).shifted(np.log2(np.maximum(shares, 1e-300)) - log_sums, geometry.dtype)
    return mass, mass[:, None] * (geometry.mean_columns(centroids, rows) - centroids)


@dataclass(frozen=True, eq=False)
class Fit:
    centroids: np.ndarray
    plan: Plan
    """The last, whose means the centroids are."""
    steps: int
    settled: bool


class Fitter:
    """Checks every row, keeps a subsample, and then fits centroids as often as asked."""

    def __init__(self, cloud: Cloud, k: int, executor: Executor) -> None:
        # Any points among the data can stand in for the centroids while the rows are checked.
        stand_ins = np.resize(cloud.glimpse(k), (min(k, len(cloud)), cloud.points.width))
        stand_ins = stand_ins.clip(*np.quantile(cloud.glimpse(PROBE), [0.05, 0.95], axis=0))
        self.whole = between_clouds(
            cloud, as_cloud(stand_ins.astype(precision(cloud)), None), "sqeuclidean", executor
        )
        self.k = k
        self._usual_cost = 0.0
        """Of a middling row, once there are seeds."""
        self.is_sampled = self.whole.sample is not self.whole.rows
        kept = self.whole.sample
        sample = Cloud.of(kept.points.read(), None if cloud.weights is None else kept.load_weights())
        self.sample = replace(self.whole, executor=executor.local(), rows=sample, sample=sample)

    def seeds(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        centroids, self._usual_cost = seed_centroids(self.sample.rows.points.read(), self.k, rng)
        epsilon = _EPSILON_SHARE * self._usual_cost / centroids.shape[1]
        mean_cost = self.whole.scale.typical
        epsilon = max(epsilon or 1e-3 * mean_cost, _LEAST_EPSILON * mean_cost)
        # Centroids that start at one place would take the same shares of every row, and never part.
        nudges = rng.normal(0, 0.1 * np.sqrt(epsilon / centroids.shape[1]), centroids.shape)
        return centroids + nudges, epsilon or 1.0

    def on_sample(self, centroids: np.ndarray, epsilon: float, tolerance: float, steps: int) -> Fit:
        return _descend(self.sample, centroids, np.zeros(self.k), epsilon, tolerance, steps, self._usual_cost)

    def finish(self, fit: Fit, epsilon: float, tolerance: float) -> tuple[Plan, int]:
        """The plan from every row to the final centroids, and the steps taken in all."""
        steps = fit.steps
        g = fit.plan.point.g
        if self.is_sampled:
            looser = _WORTH_MORE_PASSES * tolerance
            fit = _descend(
                self.whole, fit.centroids, g, epsilon, looser, _STEPS_ON_EVERY_ROW, self._usual_cost
            )
            steps += fit.steps
        elif fit.settled and fit.plan.point.shortfall <= MARGINAL_TOLERANCE:
            return fit.plan, steps
        return solve_plan(self.whole, fit.centroids, fit.plan.point.g, epsilon, MARGINAL_TOLERANCE), steps


def equal_sizes(rows: int, mass: np.ndarray) -> np.ndarray:
    """The clusters that a plan gives most `mass` take the rows that are left over."""
    sizes = np.full(len(mass), rows // len(mass))
    sizes[np.argsort(-mass, kind="stable")[: rows % len(mass)]] += 1
    return sizes


def solve_plan(
    problem: Problem,
    centroids: np.ndarray,
    g: np.ndarray,
    epsilon: float,
    tolerance: float,
    sweeps: int = SWEEPS_A_PLAN,
) -> Plan:
    problem = replace(problem, columns=Cloud.of(centroids))
    rows = len(problem.rows)
    k = len(centroids)

    def sweeps_from(g: np.ndarray, most: int) -> Plan:
        loop = Loop(problem, tolerance, most)
        return Plan(centroids, loop, *loop.solve(epsilon, g))

    if problem.sample is problem.rows and problem.rows.weights is None and k <= rows <= _ASSIGNED_PAIRS // k:
        plan = sweeps_from(g, _SWEEPS_BEFORE_ASSIGNING)
        if plan.point.shortfall <= tolerance:
            return plan
        g = plan.point.g
        # Sinkhorn crawls when mass must cross a gap far wider than epsilon. An exact assignment's prices cross it
        # at once, though slowly if many rows must move among few clusters.
        if plan.point.error * rows <= 50 * k**2:
            scores = plan.columns.logits_of(problem.rows.points.read())
            g = g - assign(scores, equal_sizes(rows, plan.point.sweep.mass))[1] / plan.geometry.rate
    return sweeps_from(g, sweeps)


def _descend(
    problem: Problem,
    centroids: np.ndarray,
    g: np.ndarray,
    epsilon: float,
    tolerance: float,
    steps: int,
    usual_cost: float,
) -> Fit:
    allowed = _FIRST_TOLERANCE
    with progress.stage("Centroid steps") as advance:
        for step in range(1, steps + 1):
            plan = solve_plan(problem, centroids, g, epsilon, allowed)
            centroids = plan.means()
            g = plan.point.g
            advance(1)
            # Moving to the means lowers the plan's cost by the mean squared move.
            gains = np.square(centroids - plan.centroids).sum(axis=1)
            gain = gains.mean()
            # An outlier can make up nearly all of the cost, so the middling centroid must have settled too.
            settled = bool(
                gain <= tolerance * max(plan.point.sweep.cost, epsilon)
                and np.median(gains) <= tolerance * max(usual_cost, epsilon)
            )
            if settled or step == steps:
                break
            # Mass that a plan misplaces moves the means too, and must do so by less than the steps themselves.
            noise = np.sqrt(gain / (problem.scale.typical or 1)) / 2
            allowed = float(np.clip(noise, MARGINAL_TOLERANCE, allowed))
    return Fit(centroids, plan, step, settled)
