"""Exact transport on a matrix whose costs may be infinite, or so huge that they would drown the others."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ...errors import InputError
from .problem import Matrix, Solution
from .simplex import Arcs, Flow, InfeasibleError, network_simplex

# Groups of weights that balance on paper differ by this much, as a share of all the mass, in float64 and float32.
_ROUNDING = 1e-14
_SINGLE_ROUNDING = 1e-7
_WORTH_SOLVING_AGAIN = 16


def exact(problem: Matrix) -> Solution:
    return least_cost(problem.a, problem.b, problem.costs)[0]


def least_cost(a: np.ndarray, b: np.ndarray, costs: Any, pivots: int | None = None) -> tuple[Solution, bool]:
    """For costs from 0, dense or CSR, and positive weights: a sparse plan, and whether `pivots` were enough for it.

    If so, f[i] + g[j] <= costs[i, j]. The simplex rounds in proportion to its largest cost, so costs are capped. A
    cycle has at most min(n, m) pairs that lose mass, so no optimal plan uses a pair dearer than that many times the
    dearest of any feasible plan.
    """
    values = costs.data if issparse(costs) else costs
    reach = min(costs.shape) + 1
    cap = min(values.max(), reach * values.max(where=values < np.inf, initial=0) or 1.0)
    while True:
        flow = _capped_flow(a, b, costs, cap, pivots)
        used = costs[flow.sources, flow.sinks] if flow.amounts.size else np.zeros(0)
        if flow.is_optimal:
            _check_stranded(flow.amounts[np.isinf(used)].sum())
        dearest = used.max(where=(used < np.inf) & (flow.amounts > _ROUNDING), initial=0)
        if not (flow.is_optimal and 0 < _WORTH_SOLVING_AGAIN * reach * dearest < cap):
            break
        cap = reach * dearest
    kept = (used <= reach * dearest) & (flow.amounts > 0)
    plan = csr_array((flow.amounts[kept], (flow.sources[kept], flow.sinks[kept])), costs.shape)
    # A plan that costs nothing is optimal, whatever the rounding, and potentials of 0 prove it.
    potentials = (flow.f, flow.g) if dearest else map(np.zeros, costs.shape)
    return Solution(plan, *potentials), flow.is_optimal


def _capped_flow(a: np.ndarray, b: np.ndarray, costs: Any, cap: float, pivots: int | None) -> Flow:
    if not issparse(costs):
        return network_simplex(a, b, np.minimum(costs, cap), pivots)
    pairs = costs.tocoo()
    arcs = Arcs(pairs.row, pairs.col, np.minimum(pairs.data, cap))
    try:
        return network_simplex(a, b, arcs, pivots)
    except InfeasibleError:
        return network_simplex(*carried(a, b, arcs), arcs, pivots)


def carried(a: np.ndarray, b: np.ndarray, arcs: Arcs) -> tuple[np.ndarray, np.ndarray]:
    """The most of each weight that the arcs can carry. More than a rounding error short of it all is refused."""
    n, m = len(a), len(b)
    # A last row and a last column take up, at a price, whatever the arcs cannot.
    with_overflow = Arcs(
        np.r_[arcs.sources, n, np.arange(n), np.full(m, n)],
        np.r_[arcs.sinks, m, np.full(n, m), np.arange(m)],
        np.r_[np.zeros(len(arcs.costs) + 1), np.ones(n + m)],
    )
    flow = network_simplex(np.r_[a, 1], np.r_[b, 1], with_overflow)
    _check_stranded(flow.cost / 2)
    moved = flow.amounts * ((flow.sources < n) & (flow.sinks < m))
    supply, demand = (
        np.bincount(ends, moved)[:-1].clip(np.finfo(float).tiny) for ends in (flow.sources, flow.sinks)
    )
    return supply, demand


def _check_stranded(mass: float) -> None:
    if mass > _SINGLE_ROUNDING:
        raise InputError(f"the allowed pairs cannot carry the weights: {mass:.2g} of the mass is left")
