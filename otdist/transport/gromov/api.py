"""Gromov-Wasserstein transport, as users call it."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import whole
from ...errors import ConvergenceWarning, InputError
from ...execution.executor import Executor
from ...points.cloud import weighted
from ...points.conversion import as_points
from ...randomness import stream
from ..epsilon import EASY_SHARE
from ..sinkhorn.api import MAX_ITERATIONS, Settings
from ..sinkhorn.loop import Loop
from ..sinkhorn.problem import MAX_COLUMNS
from .descent import Descent, State
from .lifting import Pair
from .result import GromovResult
from .search import best_start
from .spaces import MAX_WIDTH, Side, Space, mean_product

if TYPE_CHECKING:
    from distributed import Client

# As a share of the spread of the squared distances.
_LEAST_EPSILON = 1e-12


def gromov_wasserstein(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | None = None,
    starts: int = 12,
    tolerance: float = 1e-4,
    max_iterations: int = 200,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> GromovResult:
    """The plan that best keeps the distances inside two spaces, without forming it or any matrix of distances.

    It minimises cost + epsilon KL(P | a x b), where the cost is the sum over i, j, k and l of
    (|x_i - x_k|^2 - |y_j - y_l|^2)^2 P_ij P_kl, with no factor 1/2 and no root (Peyre et al., ICML 2016; Scetbon et
    al., ICML 2022). `epsilon` and `cost` are those of POT's `entropic_gromov_wasserstein2` on `ot.dist(x)` and
    `ot.dist(y)`. The problem is not convex, so the result is the best local optimum that was found.

    Args:
        x, y: Points (n, d) and (m, e), of any two widths up to 4,096. The larger side may have any size, and the
            smaller is held in memory.
        a, b: Their weights, which are normalised; by default equal.
        epsilon: In the units of the cost, a distance to the fourth power. By default 5% of the product of the two
            sides' standard deviations of squared distance, outliers aside.
        starts: How many first alignments to try, on subsamples.
        tolerance: Stop when the L1 error of the marginals is within this, and so is the relative change that one
            more step would make to the plan's covariance of x with y.
        max_iterations: The most transport problems to solve once the start is chosen.
        seed: For the random starts, and the subsample of a large side.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto", for the Sinkhorn sweeps.

    Returns:
        The `cost` and `objective`, and the plan to read.

    Examples:
        >>> line = [[0], [1], [3]]
        >>> upright = [[5, 3], [5, 0], [5, 1]]
        >>> result = gromov_wasserstein(line, upright, epsilon=0.01)
        >>> result.best_matches().rows[:].ravel().tolist(), round(result.cost, 2)
        ([1, 2, 0], 0.0)
    """
    settings = Settings(epsilon, tolerance, max_iterations)
    starts = whole("starts", starts)
    rng = stream(seed, "gromov starts")
    clouds = [
        weighted(as_points(points, roles[0], MAX_WIDTH), weights, roles)
        for points, weights, roles in ((x, a, ("x", "a")), (y, b, ("y", "b")))
    ]
    if min(map(len, clouds)) > MAX_COLUMNS:
        raise InputError(f"both x and y have over {MAX_COLUMNS:,} points; reduce one side")
    turned = len(clouds[1]) > len(clouds[0])
    executor = Executor(client, device)
    rows, columns = (Side.of(cloud, seed, executor) for cloud in (clouds[::-1] if turned else clouds))
    pair = Pair(rows.whole, columns.whole, executor)
    # The plan is the same between the two sides at unit radius, once epsilon is rescaled with them.
    unit = (rows.radius * columns.radius) ** 2 or 1.0
    ordinary = rows.pool.ordinary_share * columns.pool.ordinary_share
    epsilon = settings.epsilon or max(EASY_SHARE * ordinary, 2 * _LEAST_EPSILON) * pair.spread * unit or 1.0
    if epsilon / unit < _LEAST_EPSILON * pair.spread:
        raise InputError(
            f"epsilon {epsilon:g} is lost in the rounding of costs of about {pair.spread * unit:.3g}"
        )
    # Against a single point there is only one plan.
    scaled = min(epsilon / unit, 1e300) if pair.spread else 1.0
    descent = Descent(pair, scaled, settings.tolerance, settings.max_iterations)
    state = descent.run(*best_start(rows, columns, pair, scaled, starts, rng))
    result = replace(_result(rows, columns, descent, state), epsilon=epsilon)
    if not result.converged:
        message = (
            f"Gromov-Wasserstein stopped after {result.iterations:,} steps at a relative change of "
            f"{state.residual:.2g} and a marginal error of {result.marginal_error:.2g}, without converging; raise "
            "max_iterations, the tolerance or epsilon"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result.transposed() if turned else result


def _result(rows: Side, columns: Side, descent: Descent, state: State) -> GromovResult:
    """The figures are those of the plan as it will be read: in float64, and with the marginals that it has."""
    pair = descent.pair
    problem = pair.lifted(state.alignment, np.float64)[0]
    # The potential is already right for all the rows, and a subsample would only move it.
    problem = replace(problem, sample=problem.rows)
    transport = Settings(descent.epsilon, descent.tolerance, MAX_ITERATIONS).solve(problem, (None, state.g))
    loop = Loop(problem, descent.tolerance, MAX_ITERATIONS)
    geometry = loop.geometry(descent.epsilon, descent.tolerance)
    g = np.asarray(transport.g)
    sweep = loop.whole(geometry, g)
    received = Space.of(pair.columns.cloud.points.read(), sweep.mass)
    first, second = rows.radius**2, columns.radius**2
    cost = max(
        0.0,
        first**2 * mean_product(pair.rows.moments)
        + second**2 * mean_product(received.moments)
        - 2 * first * second * mean_product(pair.moments(loop, geometry, g)),
    )
    entropy = max(0.0, sweep.mean_f + float(sweep.mass @ g) - sweep.cost) * first * second
    return GromovResult(
        cost,
        cost + entropy,
        converged=transport.converged and state.residual <= descent.tolerance,
        marginal_error=transport.marginal_error,
        iterations=descent.iterations,
        epsilon=descent.epsilon,
        _transport=transport,
        _points=(rows.given.points, columns.given.points),
    )
