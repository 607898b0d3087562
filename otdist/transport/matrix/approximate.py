"""A feasible plan whose cost is proved to be near the optimum (Altschuler et al., NeurIPS 2017)."""

import warnings
from typing import Any

import numpy as np

from ...arguments import number, one_of, whole
from ...errors import ConvergenceWarning
from ...execution.executor import Executor
from ..plan.result import CertifiedResult
from ..sinkhorn.api import MAX_ITERATIONS, Settings
from ..sinkhorn.problem import from_matrix
from .apdagd import apdagd
from .greenkhorn import greenkhorn
from .problem import Matrix, Presolve, Solution, Steps, c_transform, read_matrix
from .regularised import NOISE, Entropy, Solver
from .rounding import rounded

_LEAST_EPSILON = 1e-12


def sinkhorn_in_memory(dual: Entropy, g: np.ndarray, tolerance: float, steps: Steps) -> Solution:
    problem = dual.problem
    settings = Settings(dual.epsilon, tolerance, max(steps.left, 1))
    streamed = from_matrix(problem.costs, problem.a, problem.b, Executor())
    result = settings.solve(streamed, (c_transform(problem.costs, g), g))
    for sweep in result.history[: steps.left]:
        steps.record(sweep.epsilon, sweep.marginal_error)
    return dual.solution(np.r_[np.asarray(result.f), np.asarray(result.g)])


_SOLVERS: dict[str, Solver] = {"sinkhorn": sinkhorn_in_memory, "greenkhorn": greenkhorn, "apdagd": apdagd}


def approximate_ot(
    cost: Any,
    a: Any = None,
    b: Any = None,
    *,
    accuracy: float,
    method: str = "sinkhorn",
    max_iterations: int = MAX_ITERATIONS,
) -> CertifiedResult:
    """A plan with the marginals a and b, whose cost is within `accuracy` of the least possible.

    It solves with entropy, rounds the plan, and lowers epsilon only until the potentials prove that accuracy
    (Altschuler, Weed and Rigollet, NeurIPS 2017).

    Args:
        cost, a, b: As for `solve`. The matrix is held in memory.
        accuracy: In the units of the cost.
        method: "sinkhorn", "greenkhorn" or "apdagd".
        max_iterations: The most steps, over all epsilons.

    Returns:
        The plan, its `cost`, and a `lower_bound` on the optimum. It warns if they end more than `accuracy` apart.

    Examples:
        >>> near = approximate_ot([[1.0, 2.0], [3.0, 1.0]], accuracy=0.01)
        >>> round(near.cost, 1), near.cost - near.lower_bound <= 0.01
        (1.0, True)
    """
    solver = _SOLVERS[one_of("method", method, _SOLVERS)]
    accuracy = number("accuracy", accuracy, strictly=True)
    steps = Steps(whole("max_iterations", max_iterations))
    presolve = Presolve(read_matrix(cost, a, b, "approximate_ot"))
    solved, gap, epsilon = _tighten(solver, presolve.reduced, accuracy, steps)
    result = presolve.result(solved, steps, epsilon, 0.0, gap <= accuracy)
    if not result.converged:
        message = (
            f"approximate_ot stopped after {result.iterations:,} steps, with a feasible plan that is proved only "
            f"within {gap:.2g} of the optimum; raise max_iterations or accuracy, or use solve with method='exact'"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return CertifiedResult(**vars(result), gap=gap)


def _tighten(solver: Solver, problem: Matrix, accuracy: float, steps: Steps) -> tuple[Solution, float, float]:
    """The cheapest plan with the best potentials, the gap between them, and the last epsilon."""
    epsilon = problem.first_epsilon()
    g = np.zeros(len(problem.b))
    upper = np.inf
    lower = 0.0
    potentials = (np.zeros(len(problem.a)), g)
    while True:
        dual = Entropy(problem, epsilon)
        # At this tolerance, rounding costs less than the entropy does.
        plan, _, g = solver(dual, g, epsilon / problem.scale / 4, steps)
        plan = rounded(plan, problem)
        g = dual.swept(g)
        if (cost := problem.cost_of(plan)) < upper:
            upper = cost
            cheapest = plan
        f = c_transform(problem.costs, g)
        feasible = f, c_transform(problem.costs.T, f)
        # Across a wide gap the potentials are huge and nearly cancel, so their rounding counts against the bound.
        terms = np.r_[problem.a * f, problem.b * feasible[1]]
        if (bound := terms.sum() - NOISE * np.abs(terms).sum()) > lower:
            lower = bound
            potentials = feasible
        gap = max(float(upper - lower), 0.0)
        if gap <= accuracy or not steps.left or epsilon < _LEAST_EPSILON * problem.scale:
            return Solution(cheapest, *potentials), gap, epsilon
        epsilon *= float(np.clip(0.9 * accuracy / gap, 0.25, 0.8))
