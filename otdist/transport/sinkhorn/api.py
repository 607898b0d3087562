"""Entropic transport between points, as users call it."""

import logging
import time
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import number, whole
from ...errors import ConvergenceWarning, InputError
from ...execution.executor import Executor
from ...execution.outputs import check_output
from ...files.location import PathOrUrl
from ...points.conversion import as_column, require_finite
from ..geometry import MATRIX
from ..plan.result import Divergence, TransportResult
from .constrained import within_kl
from .loop import Loop, log
from .problem import COLUMN_BLOCK, Problem, between_points
from .relaxation import Relaxation
from .solution import result_of, shift_in_g

if TYPE_CHECKING:
    from distributed import Client

MAX_ITERATIONS = 20_000
CHECK_PAIRS = ", or check that the allowed pairs can carry the weights"
# In multiplications a sweep, counting an exponential as 16: about a second on one core.
_WORTH_AN_ESTIMATE = 2**34


def sinkhorn(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | None = None,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    relax: Any = None,
    mass: float | None = None,
    max_kl: float | None = None,
    warm_start: Any = None,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> TransportResult:
    """The plan that minimises `<P, C> + epsilon KL(P | a x b)`, without forming C or P (Cuturi, NeurIPS 2013).

    Args:
        x, y: Points (n, d) and (m, d). The larger side may have any size, and the smaller 4,194,304 points, or up
            to 67 million values where a small epsilon lets sweeps skip most pairs.
        a, b: Their weights, which are normalised unless `relax` is given; by default equal, with a sum of 1.
        epsilon: The blur, in the units of the cost. By default 4% of what two rows typically gain or lose by swapping
            partners. It follows neither a shift nor outliers, unless they are so far that float64 runs out.
        cost: "sqeuclidean" (with no factor 1/2), "euclidean", "l1" or "cosine" (1 - the cosine).
        tolerance: The L1 error of the marginals at which to stop, once the cost is also sure to about ten times
            that share.
        max_iterations: The most sweeps.
        relax: Unbalanced transport (Chizat et al., 2018). A number rho adds rho KL(marginal | weights) for each
            side, in place of its constraint. In a pair (rho_x, rho_y), None holds that side exactly.
        mass: Partial transport: move only this share of the mass, and no more from a point than its weight.
        max_kl: Instead of epsilon, Cuturi's constraint KL(P | a x b) <= max_kl. `cost` is then his distance, and
            `epsilon` the one that was found for it.
        warm_start: An earlier result, or its pair (f, g). Only the smaller side's potential is used, so the other
            side may be different points.
        out: A new folder for `f` and `g`, as Zarr arrays.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".

    Returns:
        The `cost` `<P, C>`, the `objective`, the potentials, and methods that read the plan.

    Examples:
        >>> round(sinkhorn([[0.0], [1.0]], [[3.0], [4.0]], epsilon=0.01).cost, 2)
        9.0
        >>> result = sinkhorn([[0.0], [1.0], [9.0]], [[0.0], [1.0]], epsilon=0.01, relax=1.0)
        >>> result.moved_share()[:].round(2)
        array([1.22, 1.22, 0.  ])
    """
    settings = Settings(epsilon, tolerance, max_iterations, max_kl, out, Relaxation.of(relax, mass))
    return warned(settings.solve(between_points(x, y, a, b, cost, Executor(client, device)), warm_start))


def sinkhorn_divergence(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | None = None,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Divergence:
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2, which is 0 between a table and its copy (Feydy et al., AISTATS 2019).

    Each OT is `sinkhorn`'s `objective`, entropy included, with no root. Each side is also solved against itself, so
    both must be within its limit for the smaller side.

    Args:
        x, y, a, b, epsilon, cost, tolerance, max_iterations, client, device: As for `sinkhorn`.

    Returns:
        The `value`, and the problem `between` x and y.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> round(sinkhorn_divergence(x, x + [3, 4]).value, 2)
        25.0
    """
    settings = Settings(epsilon, tolerance, max_iterations)
    executor = Executor(client, device)
    pairs = [(x, y, a, b), (x, x, a, a), (y, y, b, b)]
    across, *selves = (between_points(*pair, cost, executor) for pair in pairs)
    between = settings.solve(across)
    results = [between, *map(settings.at(between.epsilon).solve, selves)]
    warned(max(results, key=lambda each: (not each.converged, each.marginal_error)))
    value = between.objective - (results[1].objective + results[2].objective) / 2
    return Divergence(value, between.epsilon, all(each.converged for each in results), between)


def warned(result: TransportResult) -> TransportResult:
    if not result.converged:
        forbidden = CHECK_PAIRS * (result._coupling.cost == MATRIX)
        message = (
            f"Sinkhorn stopped after {result.iterations:,} sweeps at a marginal error of {result.marginal_error:.2g}, "
            f"without converging in both marginals and cost; raise max_iterations, the tolerance or epsilon{forbidden}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result


class Settings:
    """The solver's arguments, checked before any data is read."""

    def __init__(
        self,
        epsilon: float | None,
        tolerance: float,
        max_iterations: int,
        max_kl: float | None = None,
        out: PathOrUrl | None = None,
        relaxation: Relaxation | None = None,
    ) -> None:
        if relaxation and max_kl is not None:
            raise InputError("max_kl is for balanced transport; with relax or mass, give epsilon")
        self.relaxation = relaxation
        if epsilon is not None and max_kl is not None:
            raise InputError("give epsilon or max_kl, not both: each decides the other")
        self.epsilon = None if epsilon is None else number("epsilon", epsilon, strictly=True)
        self.max_kl = None if max_kl is None else number("max_kl", max_kl)
        self.tolerance = number("tolerance", tolerance, strictly=True)
        self.max_iterations = whole("max_iterations", max_iterations)
        self.out = out
        check_output(out)

    def at(self, epsilon: float | None) -> "Settings":
        return Settings(epsilon, self.tolerance, self.max_iterations, relaxation=self.relaxation)

    def solve(self, problem: Problem, warm_start: Any = None) -> TransportResult:
        relaxation = self.relaxation and (self.relaxation.turned() if problem.turned else self.relaxation)
        if relaxation and not relaxation.is_partial:
            _check_masses(problem, any(relaxation.may_stay))
        problem = problem if relaxation else problem.centred()
        loop = Loop(problem, self.tolerance, self.max_iterations, relaxation)
        epsilon = self.epsilon or problem.default_epsilon(relaxation)
        g = _starting_potential(problem, warm_start)
        if g is not None and relaxation and relaxation.is_partial:
            g = np.append(g, 0)
        if problem.executor.device == "cpu" and (
            len(problem.rows) * len(problem.columns) * (problem.columns.points.width + 16)
            >= _WORTH_AN_ESTIMATE
        ):
            _announce(loop, epsilon)
        solved = loop.solve(epsilon, g) if self.max_kl is None else within_kl(loop, epsilon, g, self.max_kl)
        return result_of(loop, *solved, self.epsilon or solved[0].epsilon, self.out)


def _check_masses(problem: Problem, may_differ: bool) -> None:
    first, second = problem.masses[::-1] if problem.turned else problem.masses
    if not np.isfinite(first + second):
        raise InputError("the sum of the weights overflows; rescale them")
    if not (may_differ or np.isclose(first, second, rtol=1e-6, atol=0)):
        raise InputError(
            f"relax holds both sides exactly, but a adds up to {first:g} and b to {second:g}; relax one of them"
        )


def _starting_potential(problem: Problem, warm_start: Any) -> np.ndarray | None:
    if warm_start is None:
        return None
    pair = (warm_start.f, warm_start.g) if isinstance(warm_start, TransportResult) else warm_start
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("warm_start must be an earlier result, or a pair of potentials (f, g)")
    role = f"warm_start's {'f' if problem.turned else 'g'}"
    potential = as_column(pair[not problem.turned], len(problem.columns), role).read()
    require_finite(potential, 0, role)
    return potential.astype(np.float64) - shift_in_g(problem)


def _announce(loop: Loop, epsilon: float) -> None:
    """Log how long a sweep will take, from the time that a small block of it does."""
    problem = loop.problem
    geometry = loop.prepare(epsilon)
    x = problem.sample.points.read(0, 256)
    y = problem.columns.points.read(0, None if geometry.cost == MATRIX else COLUMN_BLOCK)
    target = geometry.sweep_target(y).shifted(np.zeros(len(y)), geometry.dtype)
    for _ in range(2):  # the first call may compile
        started = time.perf_counter()
        geometry.sweep(x, np.zeros(len(x)), target, np.zeros(len(y)))
    pairs = len(problem.rows) * len(problem.columns)
    visits = pairs * (2 if len(y) < len(problem.columns) else 1) * (loop.tiling.visited if loop.tiling else 1)
    seconds = (time.perf_counter() - started) / (len(x) * len(y)) * visits / problem.executor.threads
    usual = "20 to 200" if loop.coarse is loop.whole else "2 to 6"
    message = "A sweep over %.1e pairs will take about %.3g s, and %s sweeps are usual"
    log.log(logging.WARNING if seconds > 10 else logging.INFO, message, pairs, seconds, usual)
