"""Turn a plan that nearly has its marginals into one that has them (Altschuler et al., NeurIPS 2017)."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...errors import InputError
from ...points.conversion import as_points, require_finite
from .exact import exact
from .problem import Matrix, Presolve, check_room, read_matrix, shares_for

# Mass that costs this many times the usual has gone to pairs that are meant to be forbidden.
_TOO_DEAR = 100


def round_plan(plan: Any, a: Any = None, b: Any = None, *, cost: Any = None) -> np.ndarray:
    """Make a plan meet its marginals exactly (Altschuler, Weed and Rigollet, NeurIPS 2017).

    Args:
        plan: An (n, m) matrix that nearly meets them.
        a, b: The marginals, which are normalised; by default equal.
        cost: A dense matrix whose forbidden pairs are to stay empty, even if that moves more mass.

    Returns:
        A dense plan. It differs from `plan`, in L1, by at most twice the L1 error of that one's marginals.

    Examples:
        >>> round_plan([[0.6, 0.0], [0.0, 0.4]]).sum(axis=1)
        array([0.5, 0.5])
    """
    check_room(plan.shape if issparse(plan) else as_points(plan, "plan", limit=None).shape, "round_plan")
    plan = as_points(plan.toarray() if issparse(plan) else plan, "plan", limit=None).read().astype(np.float64)
    require_finite(plan, 0, "plan")
    if plan.min() < 0:
        raise InputError(f"plan has a negative entry, {plan.min():g}")
    if cost is None:
        kept, *missing = _trimmed(plan, shares_for(a, len(plan), "a"), shares_for(b, plan.shape[1], "b"))
        return kept + _spread(*missing)
    problem = read_matrix(cost, a, b, "round_plan")
    if problem.costs.shape != plan.shape:
        raise InputError(f"plan has shape {plan.shape}, but cost has shape {problem.costs.shape}")
    return rounded(np.where(problem.costs < np.inf, plan, 0), problem)


def rounded(plan: np.ndarray, problem: Matrix) -> np.ndarray:
    """Spread the missing mass evenly, unless that meets forbidden pairs."""
    kept, rows, columns = _trimmed(plan, problem.a, problem.b)
    repair = _spread(rows, columns)
    missing = rows.sum()
    if problem.cost_of(repair) <= _TOO_DEAR * problem.scale * missing:
        return kept + repair
    # Route it exactly instead. Where the allowed pairs cannot carry it, more of the plan must make way.
    for share in [0.0, *(10.0**power for power in range(int(np.log10(max(missing, 1e-12))), 0))]:
        more = (share * (weights - own) + own for weights, own in ((problem.a, rows), (problem.b, columns)))
        try:
            repair = _routed(problem.costs, *more)
        except InputError:
            continue
        if problem.cost_of(repair) <= _TOO_DEAR * problem.scale * repair.sum():
            return (1 - share) * kept + repair
    return _routed(problem.costs, problem.a, problem.b)


def _trimmed(plan: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the rows and then the columns that exceed their weights scaled down, and the mass that each then lacks."""
    kept = plan * _at_most(a, plan.sum(axis=1))[:, None]
    kept *= _at_most(b, kept.sum(axis=0))
    return kept, np.maximum(a - kept.sum(axis=1), 0), np.maximum(b - kept.sum(axis=0), 0)


def _at_most(weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return np.divide(weights, sums, out=np.ones(len(sums)), where=sums > weights)


def _spread(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.outer(rows / (rows.sum() or 1), columns)


def _routed(costs: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    presolve = Presolve(Matrix(costs, rows / rows.sum(), columns / columns.sum()))
    return rows.sum() * presolve.whole_plan(exact(presolve.reduced).plan).toarray()
