"""Transport on a cost matrix by any method, as users call it."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from ...arguments import one_of
from ...errors import ConvergenceWarning, InputError
from ...execution.devices import DEVICES, without_gpu
from ...execution.executor import Executor
from ...files.location import PathOrUrl
from ..geometry import FLAT
from ..plan.result import TransportResult
from ..sinkhorn.api import CHECK_PAIRS, MAX_ITERATIONS, Settings, warned
from ..sinkhorn.problem import from_matrix
from ..sinkhorn.relaxation import Relaxation
from .apdagd import apdagd
from .approximate import sinkhorn_in_memory
from .exact import least_cost
from .greenkhorn import greenkhorn
from .problem import Matrix, Presolve, Steps, read_matrix
from .regularised import Entropy, Solver, Squared, in_stages
from .relaxed import Penalty, default_gamma, semi_relaxed
from .smooth import smooth_dual, smooth_semi_dual
from .sparse import SparseProblem

if TYPE_CHECKING:
    from distributed import Client

# Each method's regularisers, the default first.
METHODS: dict[str, tuple[str, ...]] = {
    "sinkhorn": ("entropy",),
    "exact": (),
    "greenkhorn": ("entropy",),
    "apdagd": ("entropy", "squared"),
    "smooth-dual": ("squared", "entropy"),
    "smooth-semi-dual": ("squared", "entropy"),
    "semi-relaxed": ("squared", "kl"),
}
_SOLVERS: dict[str, Solver] = {
    "greenkhorn": greenkhorn,
    "apdagd": apdagd,
    "smooth-dual": smooth_dual,
    "smooth-semi-dual": smooth_semi_dual,
}
# A solver adds up its own error in another order than the result does.
_AIM = 0.999


def solve(
    cost: Any,
    a: Any = None,
    b: Any = None,
    *,
    method: str = "sinkhorn",
    regulariser: str | None = None,
    epsilon: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int | None = None,
    relax: Any = None,
    mass: float | None = None,
    max_kl: float | None = None,
    warm_start: Any = None,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> TransportResult:
    """As `sinkhorn`, for a given (n, m) matrix of costs. An infinite cost, or one from 1e29, forbids its pair.

    Greenkhorn is from Altschuler et al. (NeurIPS 2017), APDAGD from Dvurechensky et al. (ICML 2018), and the smooth
    and semi-relaxed problems from Blondel et al. (AISTATS 2018). "exact" is POT's network simplex.

    Args:
        cost: In a SciPy sparse matrix, a pair that is not stored is forbidden, and a stored zero is free. Only
            "exact" keeps it sparse.
        method: "sinkhorn" reads a matrix in Zarr or Dask by rows, and alone takes `relax`, `mass`, `max_kl`,
            `warm_start`, `out`, `client` and a GPU. "exact", "greenkhorn", "apdagd", "smooth-dual",
            "smooth-semi-dual" and "semi-relaxed" hold the matrix in memory.
        regulariser: "entropy", which adds epsilon KL(P | a x b), or "squared", which adds epsilon / 2 |P|^2 and
            gives a sparse plan. The default is "squared" for the smooth methods and "entropy" for "apdagd".
            "semi-relaxed" keeps the column sums, and adds |P 1 - a|^2 / (2 epsilon) for "squared", its default, or
            KL(P 1 | a) / epsilon for "kl".
        max_iterations: The most steps, by default 20,000. For "exact", the most pivots, by default unlimited;
            at the limit it warns, and its plan may leave mass unmoved.
        a, b, epsilon, tolerance, relax, mass, max_kl, warm_start, out, client, device: As for `sinkhorn`.

    Returns:
        The `cost`, the `objective` with its regulariser, the potentials, and methods that read the plan.

    Examples:
        >>> solve([[1, 2], [3, 1]], method="exact").plan()
        array([[0.5, 0. ],
               [0. , 0.5]])
    """
    choices = METHODS[one_of("method", method, METHODS)]
    if method == "exact":
        _refuse(method, regulariser=regulariser, epsilon=epsilon)
    elif regulariser is not None:
        one_of(f"the regulariser of {method!r}", regulariser, choices)
    steps = MAX_ITERATIONS if max_iterations is None else max_iterations
    if method == "sinkhorn":
        settings = Settings(epsilon, tolerance, steps, max_kl, out, relaxation := Relaxation.of(relax, mass))
        may_stay = relaxation.may_stay if relaxation else (False, False)
        cost = _dense(cost, a, b, method, must_balance=not any(may_stay))
        return warned(settings.solve(from_matrix(cost, a, b, Executor(client, device), may_stay), warm_start))
    _refuse(method, relax=relax, mass=mass, max_kl=max_kl, warm_start=warm_start, out=out, client=client)
    without_gpu(one_of("device", device, DEVICES), f"The method {method!r}")
    settings = Settings(epsilon, tolerance, steps)
    if method == "exact":
        return _exact(
            cost, a, b, settings.tolerance, None if max_iterations is None else settings.max_iterations
        )
    cost = _dense(cost, a, b, method, must_balance=method != "semi-relaxed")
    given = read_matrix(cost, a, b, repr(method))
    # A line search may try a point that overflows, and then steps back.
    with np.errstate(over="ignore", invalid="ignore"):
        if method == "semi-relaxed":
            result = _relaxed(given, regulariser == "kl", settings)
        else:
            result = _regularised(given, method, regulariser or choices[0], settings)
    return _checked(method, result)


def _dense(cost: Any, a: Any, b: Any, method: str, must_balance: bool) -> Any:
    """`cost`, with infinity in its gaps if it is sparse."""
    if not issparse(cost):
        return cost
    problem = SparseProblem(cost, a, b)
    costs = problem.dense(f"On a sparse cost, {method!r}")
    if must_balance:
        problem.check_feasible()
    return costs


def _checked(method: str, result: TransportResult) -> TransportResult:
    if not result.converged:
        stop = f"stopped after {result.iterations:,} steps"
        error = f"a marginal error of {result.marginal_error:.2g}"
        message = (
            f"{stop} without converging; raise max_iterations or the tolerance"
            if method == "semi-relaxed"
            else f"{stop} at {error}, without converging in both marginals and cost; "
            f"raise max_iterations, the tolerance or epsilon{CHECK_PAIRS}"
        )
        warnings.warn(f"The method {method!r} {message}", ConvergenceWarning, stacklevel=3)
    return result


def _refuse(method: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"the method {method!r} takes no {' or '.join(given)}")


def _exact(cost: Any, a: Any, b: Any, tolerance: float, pivots: int | None) -> TransportResult:
    if issparse(cost):
        result = SparseProblem(cost, a, b).exact(pivots)
    else:
        presolve = Presolve(read_matrix(cost, a, b, "'exact'"))
        reduced = presolve.reduced
        solved, finished = least_cost(reduced.a, reduced.b, reduced.costs, pivots)
        result = presolve.result(solved, Steps(0), 0.0, 0.0, finished)
    if result.converged and result.marginal_error <= tolerance:
        return result
    error = f"a marginal error of {result.marginal_error:.2g}"
    message = (
        f"left {error}, which is over the tolerance; give the weights in float64"
        if result.converged
        else f"stopped after {pivots:,} pivots at {error}, so its cost is not the optimum; raise max_iterations"
    )
    warnings.warn(f"The method 'exact' {message}", ConvergenceWarning, stacklevel=3)
    return replace(result, converged=False, mass=1 - float(np.sum(result.unmatched())))


def _regularised(given: Matrix, method: str, regulariser: str, settings: Settings) -> TransportResult:
    presolve = Presolve(given)
    steps = Steps(settings.max_iterations)
    solver = _SOLVERS[method]
    kind = Entropy if regulariser == "entropy" else Squared
    epsilon = settings.epsilon or kind.unit(given) * given.default_epsilon()
    if epsilon < max(1e-15 * presolve.reduced.typical, 1e-290):
        raise InputError(f"epsilon {epsilon:g} is lost in the rounding of costs of about {given.scale:.3g}")
    # The semi-dual keeps the sums of the caller's columns, and the kernels work by rows.
    turned = method == "smooth-semi-dual"
    problem = presolve.reduced.transposed() if turned else presolve.reduced
    # Past this, the entropic plan is a x b, and a larger epsilon only adds rounding errors.
    flat = FLAT * problem.costs.max() if kind is Entropy else 0
    dual = kind(problem, min(epsilon, flat or epsilon))
    # Sinkhorn's own loop ascends the entropic semi-dual, and faster than L-BFGS.
    solver = sinkhorn_in_memory if turned and kind is Entropy else solver

    def shortfall(plan: Any, epsilon: float, leniency: float = 1.0) -> float:
        return presolve.shortfall(plan.T if turned else plan, epsilon / kind.unit(problem), leniency)

    solved = in_stages(solver, dual, _AIM * settings.tolerance, steps, shortfall)
    penalty = dual.penalty(solved.plan)
    result = presolve.result(solved.transposed() if turned else solved, steps, epsilon, penalty, False)
    return replace(result, converged=shortfall(solved.plan, dual.epsilon) <= settings.tolerance)


def _relaxed(given: Matrix, is_kl: bool, settings: Settings) -> TransportResult:
    # Under the squared penalty, a row without weight may still take mass.
    presolve = Presolve(given, shift_rows=False, every_row=not is_kl)
    steps = Steps(settings.max_iterations)
    gamma = settings.epsilon or default_gamma(presolve.reduced.scale, len(presolve.rows), is_kl)
    penalty = Penalty(presolve.reduced.a, gamma, is_kl)
    solved, converged = semi_relaxed(presolve.reduced.transposed(), penalty, settings.tolerance, steps)
    return presolve.result(solved.transposed(), steps, gamma, penalty(solved.plan.sum(axis=0)), converged)
