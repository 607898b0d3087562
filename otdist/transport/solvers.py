"""Transport on a cost matrix by any method, as users call it."""

import warnings
from typing import TYPE_CHECKING, Any

from ..arguments import one_of
from ..errors import ConvergenceWarning, InputError
from ..execution.devices import DEVICES, without_gpu
from ..execution.outputs import Location
from ..execution.tasks import Executor
from .exact import exact
from .held import Held, Matrix, Steps, read_matrix
from .problem import from_matrix
from .result import TransportResult
from .sinkhorn import CHECK_PAIRS, MAX_ITERATIONS, Settings, warned

if TYPE_CHECKING:
    from distributed import Client

# Each method's regularisers, the default first.
METHODS: dict[str, tuple[str, ...]] = {
    "sinkhorn": ("entropy",),
    "exact": (),
}


def solve(
    cost: Any,
    a: Any = None,
    b: Any = None,
    *,
    method: str = "sinkhorn",
    regulariser: str | None = None,
    epsilon: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    max_kl: float | None = None,
    warm_start: Any = None,
    out: Location | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> TransportResult:
    """As `sinkhorn`, for a given (n, m) matrix of costs. An infinite cost, or one from 1e29, forbids its pair.

    Args:
        method: "sinkhorn" reads a matrix in Zarr or Dask by rows, and alone takes `max_kl`, `warm_start`, `out`,
            `client` and a GPU. "exact", "greenkhorn", "apdagd", "smooth-dual", "smooth-semi-dual" and
            "semi-relaxed" hold the matrix in memory.
        regulariser: "entropy", which adds epsilon KL(P | a x b), or "squared", which adds epsilon / 2 |P|^2 and
            gives a sparse plan. The default is "squared" for the smooth methods and "entropy" for "apdagd".
            "semi-relaxed" keeps the column sums, and adds |P 1 - a|^2 / (2 epsilon) for "squared", its default, or
            KL(P 1 | a) / epsilon for "kl".
    """
    choices = METHODS[one_of("method", method, METHODS)]
    if method == "exact":
        steps = None if max_iterations == MAX_ITERATIONS else max_iterations
        _refuse(method, regulariser=regulariser, epsilon=epsilon, max_iterations=steps)
    elif regulariser is not None:
        one_of(f"the regulariser of {method!r}", regulariser, choices)
    if method == "sinkhorn":
        settings = Settings(epsilon, tolerance, max_iterations, max_kl, out)
        return warned(settings.solve(from_matrix(cost, a, b, Executor(client, device)), warm_start))
    _refuse(method, max_kl=max_kl, warm_start=warm_start, out=out, client=client)
    without_gpu(one_of("device", device, DEVICES), f"The method {method!r}")
    settings, given = Settings(epsilon, tolerance, max_iterations), read_matrix(cost, a, b, repr(method))
    result = _exact(given, settings)
    if not result.converged:
        message = (
            f"{method!r} stopped after {result.iterations:,} steps at a marginal error of {result.marginal_error:.2g}, "
            f"without converging; raise {'the tolerance' if method == 'exact' else _REMEDIES}{CHECK_PAIRS}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result


_REMEDIES = "max_iterations, the tolerance or epsilon"


def _refuse(method: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"the method {method!r} takes no {' or '.join(given)}")


def _exact(given: Matrix, settings: Settings) -> TransportResult:
    held = Held(given)
    solved = exact(held.reduced)
    converged = held.reduced.marginal_error(solved.plan) <= settings.tolerance
    return held.result(solved, Steps(0), 0.0, 0.0, converged)
