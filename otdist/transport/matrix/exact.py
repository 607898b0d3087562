"""Exact transport on a matrix whose costs may be infinite, or so huge that they would drown the others."""

import numpy as np
from scipy.sparse import csr_array

from ...errors import InputError
from .problem import Matrix, Solution
from .simplex import network_simplex

# Groups of weights that balance on paper differ by this much, as a share of all the mass, in float64 and float32.
_ROUNDING = 1e-14
_SINGLE_ROUNDING = 1e-7
_WORTH_SOLVING_AGAIN = 16


def exact(problem: Matrix) -> Solution:
    """For costs from 0 and positive weights. The plan is sparse, and f[i] + g[j] <= costs[i, j].

    The simplex rounds in proportion to its largest cost, so costs are capped. A cycle has at most min(n, m) pairs
    that lose mass, so no optimal plan uses a pair dearer than that many times the dearest of any feasible plan.
    """
    costs = problem.costs
    reach = min(problem.costs.shape) + 1
    cap = min(costs.max(), reach * problem.largest or 1.0)
    while True:
        flow = network_simplex(problem.a, problem.b, np.minimum(costs, cap))
        used = costs[flow.sources, flow.sinks]
        if (stranded := flow.amounts[np.isinf(used)].sum()) > _SINGLE_ROUNDING:
            raise InputError(
                f"the allowed pairs cannot carry the weights: {stranded:.2g} of the mass is left"
            )
        dearest = used.max(where=(used < np.inf) & (flow.amounts > _ROUNDING), initial=0)
        if not 0 < _WORTH_SOLVING_AGAIN * reach * dearest < cap:
            break
        cap = reach * dearest
    kept = (used <= reach * dearest) & (flow.amounts > 0)
    plan = csr_array((flow.amounts[kept], (flow.sources[kept], flow.sinks[kept])), costs.shape)
    # A plan that costs nothing is optimal, whatever the rounding, and potentials of 0 prove it.
    return Solution(plan, flow.f, flow.g) if dearest else Solution(plan, *map(np.zeros, costs.shape))
