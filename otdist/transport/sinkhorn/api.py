"""Entropic transport between points, as users call it."""

import logging
import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import number, whole
from ...errors import ConvergenceWarning, InputError
from ...execution.executor import Executor
from ...execution.outputs import check_output, deliver, within
from ...files.location import PathOrUrl
from ...points.conversion import as_column, require_finite
from ...rows.row_array import RowArray
from ...rows.source import DerivedSource, MemorySource
from ..geometry import MATRIX, Geometry, default_epsilon
from ..plan.coupling import Coupling, Marginal
from ..plan.result import Divergence, TransportResult
from .ascent import Point
from .constrained import within_kl
from .loop import Loop, log
from .problem import COLUMN_BLOCK, Problem, between_points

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
    max_kl: float | None = None,
    warm_start: Any = None,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> TransportResult:
    """The plan that minimises <P, C> + epsilon KL(P | a x b), without forming C or P (Cuturi, NeurIPS 2013).

    Args:
        x, y: Points (n, d) and (m, d). The larger side may have any size, and the smaller 4,194,304 points.
        a, b: Their weights, which are normalised; by default equal.
        epsilon: In the units of the cost. By default 5% of the mean cost, which for "euclidean" and
            "l1" is estimated on 65,536 pairs.
        cost: "sqeuclidean" (with no factor 1/2), "euclidean", "l1" or "cosine" (1 - the cosine).
        tolerance: The L1 error of the marginals at which to stop.
        max_iterations: The most sweeps.
        max_kl: Instead of epsilon, Cuturi's constraint KL(P | a x b) <= max_kl. `cost` is then his distance, and
            `epsilon` the one that was found for it.
        warm_start: An earlier result, or its pair (f, g). Only the smaller side's potential is used, so the other
            side may be different points.
        out: A new folder for `f` and `g`, as Zarr arrays.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".
    """
    settings = Settings(epsilon, tolerance, max_iterations, max_kl, out)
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

    Arguments are as for `sinkhorn`. Each side is also solved against itself, so neither may be huge.
    """
    settings = Settings(epsilon, tolerance, max_iterations)
    executor = Executor(client, device)
    pairs = [(x, y, a, b), (x, x, a, a), (y, y, b, b)]
    across, *selves = (between_points(*pair, cost, executor) for pair in pairs)
    between = settings.solve(across)
    results = [between, *map(Settings(between.epsilon, tolerance, max_iterations).solve, selves)]
    warned(max(results, key=lambda each: (not each.converged, each.marginal_error)))
    value = between.objective - (results[1].objective + results[2].objective) / 2
    return Divergence(value, between.epsilon, all(each.converged for each in results), between)


def warned(result: TransportResult) -> TransportResult:
    if not result.converged:
        forbidden = CHECK_PAIRS * (result._coupling.cost == MATRIX)
        message = (
            f"Sinkhorn stopped after {result.iterations:,} sweeps at a marginal error of {result.marginal_error:.2g}, "
            f"without converging; raise max_iterations, the tolerance or epsilon{forbidden}"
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
    ) -> None:
        if epsilon is not None and max_kl is not None:
            raise InputError("give epsilon or max_kl, not both: each decides the other")
        self.epsilon = None if epsilon is None else number("epsilon", epsilon, strictly=True)
        self.max_kl = None if max_kl is None else number("max_kl", max_kl)
        self.tolerance = number("tolerance", tolerance, strictly=True)
        self.max_iterations = whole("max_iterations", max_iterations)
        self.out = out
        check_output(out)

    def solve(self, problem: Problem, warm_start: Any = None) -> TransportResult:
        loop = Loop(problem, self.tolerance, self.max_iterations)
        epsilon = self.epsilon or default_epsilon(problem.scale.typical)
        g = _starting_potential(problem, warm_start)
        if problem.executor.device == "cpu" and (
            len(problem.rows) * len(problem.columns) * (problem.columns.points.width + 16)
            >= _WORTH_AN_ESTIMATE
        ):
            _announce(loop, epsilon)
        solved = loop.solve(epsilon, g) if self.max_kl is None else within_kl(loop, epsilon, g, self.max_kl)
        result = _result(loop, *solved, out=self.out)
        # A huge epsilon is solved as a smaller one that gives the same plan.
        return replace(result, epsilon=self.epsilon or result.epsilon)


def _starting_potential(problem: Problem, warm_start: Any) -> np.ndarray | None:
    if warm_start is None:
        return None
    pair = (warm_start.f, warm_start.g) if isinstance(warm_start, TransportResult) else warm_start
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError("warm_start must be an earlier result, or a pair of potentials (f, g)")
    role = f"warm_start's {'f' if problem.turned else 'g'}"
    potential = as_column(pair[not problem.turned], len(problem.columns), role).read()
    require_finite(potential, 0, role)
    return potential.astype(np.float64)


def _announce(loop: Loop, epsilon: float) -> None:
    """Log how long a sweep will take, from the time that a small block of it does."""
    problem = loop.problem
    geometry = loop.geometry(epsilon, loop.tolerance)
    x = problem.sample.points.read(0, 256)
    y = problem.columns.points.read(0, None if geometry.cost == MATRIX else COLUMN_BLOCK)
    target = geometry.target(y).shifted(np.zeros(len(y)), geometry.dtype)
    for _ in range(2):  # the first call may compile
        started = time.perf_counter()
        geometry.sweep(x, np.zeros(len(x)), target, np.zeros(len(y)))
    pairs = len(problem.rows) * len(problem.columns)
    visits = pairs * (2 if len(y) < len(problem.columns) else 1)
    seconds = (time.perf_counter() - started) / (len(x) * len(y)) * visits / problem.executor.threads
    usual = "20 to 200" if loop.coarse is loop.whole else "2 to 6"
    message = "A sweep over %.1e pairs will take about %.3g s, and %s sweeps are usual"
    log.log(logging.WARNING if seconds > 10 else logging.INFO, message, pairs, seconds, usual)


def _result(loop: Loop, geometry: Geometry, point: Point, out: PathOrUrl | None) -> TransportResult:
    problem = loop.problem
    sweep = point.sweep
    shares = loop.whole.shares
    # In float32 the potential of a far row can be percents off, so whatever is read off the plan uses float64.
    precise = DerivedSource(
        loop.whole.against(replace(geometry, dtype=np.float64), point.g).potential,
        [problem.rows.points],
        gpu=True,
    )
    f = MemorySource(np.concatenate(sweep.f)) if sweep.f else precise
    # No marginal pins the potential of a column without weight, so it takes the value that would be optimal.
    settled = point.g + loop.dual(loop.whole, geometry).sinkhorn_step(point)
    g = MemorySource(np.where(shares > 0, point.g, settled))
    names = "gf" if problem.turned else "fg"
    written: list[RowArray] = [
        deliver("write potentials", each, problem.executor, within(out, name))
        for each, name in zip((f, g), names, strict=True)
    ]
    marginals = (
        Marginal(problem.rows, precise if sweep.f and geometry.dtype == np.float32 else written[0].source),
        Marginal(problem.columns, g),
    )
    result = TransportResult(
        sweep.cost,
        point.value,
        written[0],
        written[1],
        converged=bool(point.error + loop.rounding(geometry) <= loop.tolerance),
        marginal_error=point.error,
        iterations=loop.iterations,
        passes=loop.whole.rows.passes,
        epsilon=geometry.epsilon,
        history=tuple(loop.history),
        _coupling=Coupling(problem.executor, geometry, *marginals, own_are_rows=True),
    )
    return result.transposed() if problem.turned else result
