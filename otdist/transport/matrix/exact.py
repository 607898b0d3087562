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
# A plan is refined until its duals are right to this share of its cheaper pairs' cost. Each turn gains about 7 digits.
_RESOLUTION = 1e-7
_MOST_REFINEMENTS = 4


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
        flow = _flow(a, b, _capped(costs, cap), pivots)
        used = costs[flow.sources, flow.sinks] if flow.amounts.size else np.zeros(0)
        if flow.is_optimal:
            _check_stranded(flow.amounts[np.isinf(used)].sum())
        dearest = used.max(where=(used < np.inf) & (flow.amounts > _ROUNDING), initial=0)
        if not (flow.is_optimal and 0 < _WORTH_SOLVING_AGAIN * reach * dearest < cap):
            break
        cap = reach * dearest
    if flow.is_optimal and dearest:
        cheap = np.quantile(used[(used > 0) & (used <= dearest)], 0.1)
        flow = _refined(a, b, _capped(costs, cap), flow, _RESOLUTION * cheap)
        used = costs[flow.sources, flow.sinks]
    kept = (used <= reach * dearest) & (flow.amounts > 0)
    plan = csr_array((flow.amounts[kept], (flow.sources[kept], flow.sinks[kept])), costs.shape)
    # A plan that costs nothing is optimal, whatever the rounding, and potentials of 0 prove it.
    potentials = (flow.f, flow.g) if dearest else map(np.zeros, costs.shape)
    return Solution(plan, *potentials), flow.is_optimal


def _capped(costs: Any, cap: float) -> np.ndarray | Arcs:
    if not issparse(costs):
        return np.minimum(costs, cap)
    pairs = costs.tocoo()
    return Arcs(pairs.row, pairs.col, np.minimum(pairs.data, cap))


def _flow(a: np.ndarray, b: np.ndarray, costs: np.ndarray | Arcs, pivots: int | None = None) -> Flow:
    try:
        return network_simplex(a, b, costs, pivots)
    except InfeasibleError:
        if not isinstance(costs, Arcs):
            raise
        return network_simplex(*carried(a, b, costs), costs, pivots)


def _refined(a: np.ndarray, b: np.ndarray, costs: np.ndarray | Arcs, flow: Flow, resolution: float) -> Flow:
    """Solve again on the reduced costs, while those show that rounding has hidden a better plan.

    When some mass must take very dear pairs, no cap applies, and the simplex cannot tell the cheap pairs apart. The
    reduced costs have the same best plan, and are near 0 on every pair in use, so they can be capped.
    """
    f, g = flow.f, flow.g
    for _ in range(_MOST_REFINEMENTS):
        # Large potentials have opposite signs on the pairs that matter, so their sum is exact.
        if isinstance(costs, Arcs):
            reduced = costs.costs - (flow.f[costs.sources] + flow.g[costs.sinks])
            in_use = csr_array((reduced, costs[:2]))[flow.sources, flow.sinks]
        else:
            reduced = costs - np.add.outer(flow.f, flow.g)
            in_use = reduced[flow.sources, flow.sinks]
        slack = in_use.max(where=flow.amounts > _ROUNDING, initial=0) - min(reduced.min(), 0)
        if slack <= resolution:
            break
        np.minimum(reduced, 2 * (min(len(a), len(b)) + 1) * slack, out=reduced)
        costs = costs._replace(costs=reduced) if isinstance(costs, Arcs) else reduced
        flow = _flow(a, b, costs)
        f, g = f + flow.f, g + flow.g
    return flow._replace(f=f, g=g)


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
