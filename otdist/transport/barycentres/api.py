"""The Wasserstein barycentre of several clouds, on support points that are free to move."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import progress
from ...arguments import number, whole
from ...errors import ConvergenceWarning, InputError
from ...execution.budget import sharing_memory
from ...execution.executor import Executor
from ...execution.subsample import even_marks, positions_at, thinned
from ...points.cloud import Cloud, as_many_clouds
from ...points.conversion import as_array
from ...randomness import stream
from ..centroids.fitting import SWEEPS_A_PLAN, Fitter, solve_plan
from ..matrix.exact import least_cost
from ..sinkhorn.problem import COLUMN_BLOCK
from .line import line_barycentre

if TYPE_CHECKING:
    from distributed import Client

_USUAL_SIZE = 512
# Of the squared spacing of the support, for each dimension. Support points would merge from about 1.
_EPSILON_SHARE = 0.25
_LEAST_EPSILON = 1e-9
# Multiples of epsilon. A blurred plan has fewer local optima.
_STAGES = (2, 1)
# Where plans are this small, these stages follow at little cost, and undo what is left of the blur.
_CHEAP_PAIRS = 2**19
_SHARPER_STAGES = (1 / 4, 1 / 16)
# Sinkhorn crawls in those stages if a point has few rows, and in any stage if mass must cross a wide gap. Up to this
# many pairs, the network simplex then takes over.
_EXACT_PAIRS = 2**22
_FEW_ROWS_A_POINT = 32
_CRAWLING_SWEEPS = 120
_ROUGH = 1.5e-2
_OUTLYING = 10
_FINE = 1e-3
_STEPS_ON_EVERY_ROW = 2


@dataclass(frozen=True, eq=False)
class Barycenter:
    """Equally weighted points, whose mean squared Wasserstein distance from the clouds is locally least."""

    points: np.ndarray = field(repr=False)
    """(size, d), with the columns in the order of the first cloud."""
    objective: float
    """The weighted mean of `<P, C>` over the plans to the clouds. Any blur puts it a little above the exact one."""
    epsilon: float
    """The largest that any cloud was solved at; 0 if every plan was exact."""
    converged: bool
    steps: int


def barycenter(
    clouds: Iterable[Any],
    *,
    weights: Any = None,
    size: int | None = None,
    epsilon: float | None = None,
    row_weights: Iterable[Any] | None = None,
    tolerance: float = 1e-4,
    max_steps: int = 300,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Barycenter:
    """The `size` points that minimise the sum of weights[k] W_2(points, clouds[k])^2 (Cuturi and Doucet, ICML 2014).

    Each step solves a plan to every cloud, and moves each point to the mean of what it receives. Plans are entropic,
    and small ones end exact. The problem is not convex, so the result is a local optimum. One column has a closed
    form, which is used unless `epsilon` is given.

    Args:
        clouds: Points (n_k, d) of any sizes and kinds. They are not rescaled. Named columns are matched by name.
        weights: One for each cloud, which are normalised; by default equal.
        size: Up to 16,384. By default 512, or the rows of the largest cloud if those are fewer.
        epsilon: The plans' blur, as a squared distance. It draws the points together, so by default it is small
            beside their spacing in each cloud.
        row_weights: For each cloud, the weights of its rows, which are normalised, or None for equal ones.
        tolerance: Stop when a step gains less than this share of the part of the objective that steps can change.
        max_steps: The most steps.
        seed: Chooses the first points.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto", for the Sinkhorn sweeps.

    Returns:
        The `points` and their `objective`.

    Examples:
        >>> found = barycenter([[[0.0], [2.0]], [[10.0], [20.0]]])
        >>> np.sort(found.points.ravel()).round(2), round(found.objective)
        (array([ 5., 11.]), 53)
    """
    given = as_many_clouds(clouds, row_weights, "row_weights")
    shares = _shares(weights, len(given))
    size = min(_USUAL_SIZE, max(map(len, given))) if size is None else whole("size", size, most=COLUMN_BLOCK)
    epsilon = None if epsilon is None else number("epsilon", epsilon, strictly=True)
    tolerance = number("tolerance", tolerance, strictly=True)
    max_steps = whole("max_steps", max_steps)
    rng = stream(seed, "first support")
    kept = [_without_equal_weights(cloud) for cloud, share in zip(given, shares, strict=True) if share]
    shares, executor = shares[shares > 0], Executor(client, device)
    if given[0].points.width == 1 and not epsilon:
        points, objective = line_barycentre(kept, shares, size, executor)
        return Barycenter(points[:, None], objective, 0.0, True, 0)
    support = _Support(kept, shares, size, epsilon, rng, executor)
    settled = support.fit(tolerance, max_steps)
    objective, error = support.finish()
    if not (converged := settled and error <= _FINE):
        message = (
            f"The barycentre's plans stopped at a marginal error of {error:.2g}; raise epsilon"
            if settled
            else f"The barycentre was still moving after {max_steps:,} steps; raise max_steps or the tolerance"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    largest = epsilon or support.stages[-1] * max(
        0 if each.is_exact else each.epsilon / (each.stretch(support.points) or 1) for each in support.members
    )
    return Barycenter(support.centre + support.points, objective, float(largest), converged, support.steps)


def _shares(weights: Any, count: int) -> np.ndarray:
    shares = np.ones(count) if weights is None else as_array(weights, "weights").astype(np.float64)
    if shares.shape != (count,) or not (np.all(shares >= 0) and 0 < shares.sum() < np.inf):
        raise InputError(
            f"weights must be one number for each of {count:,} clouds, none negative and not all 0; "
            "for the weights of rows, use row_weights"
        )
    return shares / shares.sum()


def _without_equal_weights(cloud: Cloud) -> Cloud:
    weights = cloud.load_weights() if cloud.in_memory else None
    return replace(cloud, weights=None) if weights is not None and np.ptp(weights) == 0 else cloud


class _Received(NamedTuple):
    """What the support receives from one cloud."""

    means: np.ndarray
    """For each point, measured from the cloud's own mean."""
    cost: float
    error: float


class _Member:
    """One cloud, and its plan to the support.

    A shift or a change of scale alters no plan, so the support is first given the cloud's own mean and spread. Clouds
    that lie far apart then cost no digits and no sweeps.
    """

    def __init__(
        self, cloud: Cloud, size: int, may_be_exact: bool, rng: np.random.Generator, executor: Executor
    ) -> None:
        self.fitter = Fitter(cloud, size, executor)
        self.mean, self.variance = self.fitter.whole.row_moments
        sample = self.fitter.sample.rows
        # Even steps of weight through a shuffle draw each row about as often as it should be.
        chosen = positions_at(even_marks(size, 0.5), sample.shares(), rng.permutation(len(sample)))
        self.seeds = sample.points.read()[chosen] - self.mean
        spacing = _EPSILON_SHARE * _squared_spacing(self.seeds) / len(self.mean)
        self.epsilon = max(spacing or 1e-3 * self.variance, _LEAST_EPSILON * self.variance) or 1.0
        """The default, between the cloud and the support as the cloud sees it."""
        self._may_be_exact = may_be_exact and size * len(cloud) <= _EXACT_PAIRS and not self.fitter.is_sampled
        self.is_exact = False
        self._g = np.zeros(size)
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        """The points as the last entropic plan saw them, and the means that they received."""

    def sharpen(self) -> None:
        self.is_exact |= self._may_be_exact and len(self.fitter.whole.rows) <= _FEW_ROWS_A_POINT * len(
            self._g
        )

    def stretch(self, points: np.ndarray) -> float:
        return float(np.sqrt(self.variance / (_variance(points) or self.variance or 1)))

    def solve(self, points: np.ndarray, epsilon: float, tolerance: float, on_every_row: bool) -> _Received:
        seen = self.stretch(points) * points
        found = None if self.is_exact else self._blurred(seen, epsilon, tolerance, on_every_row)
        if found is None or (self._may_be_exact and found.error > tolerance):
            self.is_exact = True
            found = self._exactly(seen)
        return found._replace(cost=self._unstretched(found.cost, points))

    def _blurred(self, points: np.ndarray, epsilon: float, tolerance: float, on_every_row: bool) -> _Received:
        if self._last:
            # Each point's potential follows the change in its cost, so that it keeps its rows.
            before, means = self._last
            self._g = self._g + np.sum((points - before) * (points + before - 2 * means), axis=1)
        problem = self.fitter.whole if on_every_row else self.fitter.sample
        sweeps = _CRAWLING_SWEEPS if self._may_be_exact else SWEEPS_A_PLAN
        plan = solve_plan(problem, self.mean + points, self._g, epsilon, tolerance, sweeps)
        self._g, self._last = plan.point.g, (points, plan.means() - self.mean)
        return _Received(self._last[1], plan.point.sweep.cost, plan.point.shortfall)

    def _exactly(self, points: np.ndarray) -> _Received:
        from scipy.spatial.distance import cdist

        rows = self.fitter.whole.rows
        shares = rows.shares()
        x = rows.points.read()[shares > 0] - self.mean
        costs = cdist(points, x, "sqeuclidean")
        plan = least_cost(np.full(len(points), 1 / len(points)), shares[shares > 0], costs)[0].plan
        return _Received(len(points) * (plan @ x), float(plan.multiply(costs).sum()), 0.0)

    def _unstretched(self, cost: float, points: np.ndarray) -> float:
        """Of the same plan to the support itself, but for the gap between their means."""
        if not (self.variance and _variance(points)):
            return self.variance + _variance(points)
        gap = np.sqrt(self.variance) - np.sqrt(_variance(points))
        return float(gap**2 + max(cost, 0) / self.stretch(points))


def _variance(points: np.ndarray) -> float:
    return float(points.var(axis=0).sum())


def _squared_spacing(points: np.ndarray) -> float:
    """The median, from a point to the nearest other one. 0 if they all coincide."""
    from scipy.spatial.distance import cdist

    distances = cdist(thinned(points, 256), points, "sqeuclidean")
    nearest = distances.min(axis=1, where=distances > 0, initial=np.inf)
    return float(np.median(nearest)) if np.isfinite(nearest).all() else 0.0


class _Support:
    """The barycentre's points, measured from its centre, as they are fitted."""

    def __init__(
        self,
        clouds: Sequence[Cloud],
        shares: np.ndarray,
        size: int,
        epsilon: float | None,
        rng: np.random.Generator,
        executor: Executor,
    ) -> None:
        with sharing_memory(len(clouds)):
            self.members = [_Member(cloud, size, not epsilon, rng, executor) for cloud in clouds]
        self.shares = shares
        self.epsilon = epsilon
        first = self.members[0].mean
        self.centre = first + shares @ [each.mean - first for each in self.members]
        spreads = shares * np.sqrt([each.variance for each in self.members])
        widest = self.members[spreads.argmax()]
        # Points that start at one place would take the same shares of every row, and never part.
        nudges = rng.normal(0, 0.3 * np.sqrt(widest.epsilon / len(first)), widest.seeds.shape)
        points = widest.seeds + nudges
        self.points = (points - points.mean(axis=0)) * spreads.sum() / np.sqrt(_variance(points) or 1)
        self.steps = 0
        is_cheap = size * max(len(each.fitter.sample.rows) for each in self.members) <= _CHEAP_PAIRS
        self.stages = _STAGES + _SHARPER_STAGES * (is_cheap and not epsilon)

    def fit(self, tolerance: float, max_steps: int) -> bool:
        """On each cloud's subsample. Returns whether the points settled."""
        settled = False
        with progress.stage("Barycentre steps") as advance:
            for factor in self.stages:
                for each in self.members if factor < 1 else ():
                    each.sharpen()
                settled = False
                allowed = _ROUGH
                while not settled and self.steps < max_steps:
                    gain, share = self._step(factor, allowed, False)
                    settled = share <= tolerance * max(1, factor**2)
                    # Mass that a plan misplaces moves the points too, and must do so by less than the steps themselves.
                    allowed = float(
                        np.clip(np.sqrt(gain / (_variance(self.points) or 1)) / 2, _FINE / 10, allowed)
                    )
                    advance(1)
        return settled

    def finish(self) -> tuple[float, float]:
        """Correct the points by every row. Returns the objective, and the largest marginal error of its plans."""
        for _ in range(_STEPS_ON_EVERY_ROW):
            self._step(self.stages[-1], 3 * _FINE, True)
        received = self._solve(self.stages[-1], _FINE, True)
        gaps = [np.sum((each.mean - self.centre) ** 2) for each in self.members]
        objective = self.shares @ np.add([each.cost for each in received], gaps)
        return float(objective), max(each.error for each in received)

    def _solve(self, factor: float, tolerance: float, on_every_row: bool) -> list[_Received]:
        received = []
        for each in self.members:
            epsilon = self.epsilon * (each.stretch(self.points) or 1) if self.epsilon else each.epsilon
            received.append(each.solve(self.points, factor * epsilon, tolerance, on_every_row))
        return received

    def _step(self, factor: float, tolerance: float, on_every_row: bool) -> tuple[float, float]:
        """Returns the gain, and that as a share of the cost."""
        received = self._solve(factor, tolerance, on_every_row)
        cost = float(self.shares @ [each.cost for each in received])
        moved = np.tensordot(self.shares, [each.means for each in received], 1)
        moved -= moved.mean(axis=0)
        # Moving to the means lowers the plans' cost by the mean squared move.
        gains = np.square(moved - self.points).sum(axis=1)
        share = gains.mean() / (max(cost, 1e-6 * _variance(moved)) or 1)
        # An outlier can make up nearly all of the cost, so the median point must have settled too. A point's own cost
        # is about its distance from the means that it receives, plus the spacing of the points.
        from_means = self.shares @ [np.square(each.means - moved).sum(axis=1) for each in received]
        if median_cost := min(cost, _OUTLYING * (np.median(from_means) + _squared_spacing(moved))):
            share = max(share, np.median(gains) / max(median_cost, 1e-16 * _variance(moved)))
        self.points = moved
        self.steps += 1
        return float(gains.mean()), float(share)
