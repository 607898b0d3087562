"""Many entropic problems at once, each stopping by itself."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import one_of
from ...errors import ConvergenceWarning, InputError
from ...execution.devices import without_gpu
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...points.cloud import as_clouds
from ...points.conversion import as_array, as_source
from ...rows.source import MemorySource, Source
from ..geometry import KINDS
from ..matrix.problem import Matrix
from ..sinkhorn.api import MAX_ITERATIONS, Settings
from ..sinkhorn.problem import Problem, between_points, from_matrix
from ..sinkhorn.relaxation import Relaxation
from .clouds import QUICK_STEPS, checked_weights, solve_clouds
from .result import BatchResult
from .shared_cost import SharedCost, checked_costs

if TYPE_CHECKING:
    from distributed import Client

_PROBLEMS_A_BLOCK = 32
_PROBED_PROBLEMS = 9


def sinkhorn_batch(
    xs: Any,
    ys: Any,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: Any = None,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    relax: Any = None,
    mass: float | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> BatchResult:
    """`sinkhorn` for each pair of clouds in two batches (Cuturi, NeurIPS 2013).

    Args:
        xs, ys: Arrays (batch, n, d) and (batch, m, d), which may lie in Zarr or Dask; or lists of arrays (n, d)
            and (m, d) whose n and m vary.
        a, b: Weights (batch, n) and (batch, m), or lists of them; or one set for all problems.
        epsilon: One for all, or one a problem. By default each problem's own, as in `sinkhorn`.
        cost, tolerance, max_iterations, relax, mass, client, device: As for `sinkhorn`.

    Returns:
        Arrays with each problem's `cost`, `objective` and `converged`. Each problem stops by itself.

    Examples:
        >>> xs = np.zeros((2, 5, 1))
        >>> sinkhorn_batch(xs, xs + [[[1.0]], [[3.0]]]).cost.round(3)
        array([1., 9.])
    """
    one_of("cost", cost, KINDS)
    executor = Executor(client, device)
    settings = Settings(None, tolerance, max_iterations, relaxation=Relaxation.of(relax, mass))
    clouds = [_as_batch(xs, "xs", 2), _as_batch(_named_alike(xs, ys), "ys", 2)]
    count = _common_length(xs=clouds[0], ys=clouds[1])
    sources = [
        *clouds,
        *(_weights(each, count, role) for each, role in ((a, "a"), (b, "b"))),
        _epsilons(epsilon, count),
    ]
    if settings.relaxation:
        fold = Fold("solve problems", partial(_solve_in_full, cost, settings))
        *figures, unmatched = zip(
            *run(Rows(executor, *sources, block=_PROBLEMS_A_BLOCK), fold)[0], strict=True
        )
        entries: list[Any] = [*map(np.array, figures), list(unmatched)]
        return _warned(BatchResult(*entries), 3)
    fold = Fold("solve problems", partial(solve_clouds, cost, settings), gpu=True)
    (figures,) = run(Rows(executor, *sources, block=_PROBLEMS_A_BLOCK), fold)
    return _finish(figures, sources, settings, lambda x, y, a, b: between_points(x, y, a, b, cost, executor))


def solve_batch(
    cost: Any,
    a: Any,
    b: Any,
    *,
    epsilon: float | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    client: "Client | None" = None,
    device: str = "cpu",
) -> BatchResult:
    """`solve` for many pairs of histograms on one cost matrix, as matrix products (Cuturi, NeurIPS 2013).

    Args:
        cost: An (n, m) matrix.
        a, b: Histograms (batch, n) and (batch, m), which may lie in Zarr or Dask; or one histogram for all.
        epsilon: By default the median of what `solve` would take, on up to nine of the problems.
        tolerance, max_iterations, client, device: As for `sinkhorn`.

    Returns:
        Arrays with each problem's `cost`, `objective` and `converged`.

    Examples:
        >>> solve_batch([[0, 1], [1, 0]], a=[[1, 0], [1, 1]], b=[0, 1]).cost.round(3)
        array([1. , 0.5])
    """
    executor = Executor(client, without_gpu(device, "solve_batch"))
    settings = Settings(epsilon, tolerance, max_iterations)
    costs = checked_costs(as_array(cost, "cost"))
    pairs = zip("ab", (a, b), costs.shape, strict=True)
    given = {role: as_source(np.ones(size) if each is None else each, role) for role, each, size in pairs}
    count = _common_length(**{role: each for role, each in given.items() if len(each.shape) == 2})
    sources = [_weights(each, count, role) for role, each in given.items()]
    for (role, source), size in zip(zip("ab", sources, strict=True), costs.shape, strict=True):
        if source.shape[1:] != (size,):
            raise InputError(
                f"{role} must have {size} weights a problem, as cost does, but has shape {given[role].shape}"
            )
    shared = SharedCost(costs, settings.epsilon or _shared_default(costs, sources))
    fold = Fold("solve problems", partial(_solve_histograms, shared, settings))
    (figures,) = run(Rows(executor, *sources, block=256), fold)
    sources.append(_epsilons(shared.epsilon, count))
    return _finish(figures, sources, settings, lambda a, b: from_matrix(shared.costs, a, b, executor))


def _shared_default(costs: np.ndarray, histograms: Sequence[Source]) -> float:
    defaults = []
    for k in np.unique(np.linspace(0, len(histograms[0]) - 1, _PROBED_PROBLEMS).astype(int)).tolist():
        a, b = (
            checked_weights(k, source.read(k, k + 1)[0], np.array([0, source.width]), role)
            for source, role in zip(histograms, "ab", strict=True)
        )
        defaults.append(Matrix(costs, a / a.sum(), b / b.sum()).default_epsilon())
    return float(np.median(defaults))


def _named_alike(xs: Any, ys: Any) -> Any:
    """`ys`, with the columns of any data frames in the order of their partners'."""
    if not (isinstance(xs, list | tuple) and isinstance(ys, list | tuple) and len(xs) == len(ys)):
        return ys
    return [
        as_clouds(x, y, None, None)[1].points.read() if hasattr(x, "columns") and hasattr(y, "columns") else y
        for x, y in zip(xs, ys, strict=True)
    ]


def _as_batch(given: Any, role: str, dimensions: int) -> Source:
    """One entry a problem. Entries of varying shape are held as objects."""
    if isinstance(given, list | tuple):
        entries = np.empty(len(given), object)
        for index, entry in enumerate(given):
            entries[index] = as_array(entry, f"{role}[{index}]")
            if entries[index].ndim != dimensions:
                raise InputError(
                    f"{role}[{index}] must have {dimensions} dimensions, but has shape {entries[index].shape}"
                )
        return MemorySource(entries)
    source = as_source(given, role)
    if len(source.shape) != dimensions + 1:
        raise InputError(
            f"{role} must have {dimensions + 1} dimensions, the batch first, but has shape {source.shape}"
        )
    return source


def _common_length(**batches: Source) -> int:
    lengths = {role: len(batch) for role, batch in batches.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        raise InputError(f"the batches must hold equally many problems, and some, but hold {lengths}")
    return next(iter(lengths.values()), 1)


def _weights(given: Any, count: int, role: str) -> Source:
    if given is None:
        return MemorySource(np.full(count, None))
    if not (isinstance(given, list | tuple) and len(given) and np.ndim(given[0])):
        source = as_source(given, role)
        given = np.broadcast_to(source.read(), (count, len(source))) if len(source.shape) == 1 else source
    if len(batch := _as_batch(given, role, 1)) != count:
        raise InputError(f"{role} has weights for {len(batch):,} problems, but there are {count:,}")
    return batch


def _epsilons(given: Any, count: int) -> Source:
    """0 stands for the default."""
    values = as_array(0.0 if given is None else given, "epsilon").astype(np.float64)
    if values.shape not in ((), (count,)) or not (
        given is None or np.all((values > 0) & np.isfinite(values))
    ):
        raise InputError(f"epsilon must be one positive number, or one for each of the {count:,} problems")
    return MemorySource(np.broadcast_to(values, count))


def _solve_in_full(cost: str, settings: Settings, start: int, *blocks: np.ndarray) -> list[tuple]:
    """Each problem's entries of a `BatchResult`."""
    found = []
    for k, (x, y, a, b, epsilon) in enumerate(zip(*blocks, strict=True), start):
        with _naming(k):
            result = settings.at(epsilon or None).solve(between_points(x, y, a, b, cost, Executor()))
        figures = attrgetter(
            "cost", "objective", "converged", "marginal_error", "iterations", "epsilon", "mass"
        )
        found.append((*figures(result), result.unmatched()[:]))
    return found


@contextmanager
def _naming(problem: int) -> Iterator[None]:
    try:
        yield
    except InputError as cause:
        raise InputError(f"problem {problem}: {cause}") from None


def _solve_histograms(
    shared: SharedCost, settings: Settings, start: int, *histograms: np.ndarray
) -> list[np.ndarray]:
    a, b = (
        checked_weights(start, each.ravel(), np.arange(len(each) + 1) * each.shape[1], role).reshape(
            each.shape
        )
        for each, role in zip(histograms, "ab", strict=True)
    )
    return [shared.solve(a, b, settings.tolerance, min(settings.max_iterations, QUICK_STEPS))]


def _finish(
    figures: list[np.ndarray],
    sources: Sequence[Source],
    settings: Settings,
    make_problem: Callable[..., Problem],
) -> BatchResult:
    """Hand the problems that the quick iteration could not solve to the full solver."""
    cost, objective, error, iterations, epsilon = np.concatenate(figures).T.copy()
    converged = (error <= settings.tolerance) & np.isfinite(cost + objective)
    for k in np.flatnonzero(~converged).tolist():
        *arguments, given = (source.read(k, k + 1)[0] for source in sources)
        with _naming(k):
            problem = make_problem(*arguments)
        result = settings.at(given or None).solve(problem)
        cost[k] = result.cost
        objective[k] = result.objective
        error[k] = result.marginal_error
        iterations[k] = result.iterations
        converged[k] = result.converged
        epsilon[k] = result.epsilon
    return _warned(BatchResult(cost, objective, converged, error, iterations.astype(np.int64), epsilon), 4)


def _warned(result: BatchResult, stacklevel: int) -> BatchResult:
    if (failed := np.flatnonzero(~result.converged)).size:
        message = f"{len(failed):,} of {len(result.cost):,} problems did not converge, first {failed[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
    return result
