"""Exact transport in memory, by POT's network simplex."""

from typing import NamedTuple

import numpy as np

from ...errors import InputError

_MAX_PIVOTS = 2**40
_INFEASIBLE = 0
_OPTIMAL = 1
_OUT_OF_PIVOTS = 3


class InfeasibleError(InputError):
    """The arcs cannot carry the masses."""


class Arcs(NamedTuple):
    """The pairs along which mass may move. All others are closed."""

    sources: np.ndarray
    sinks: np.ndarray
    costs: np.ndarray


class Flow(NamedTuple):
    """An optimal plan, as the pairs that carry mass, and its duals."""

    sources: np.ndarray
    sinks: np.ndarray
    amounts: np.ndarray
    cost: float
    f: np.ndarray
    g: np.ndarray
    """`f[i] + g[j]` is at most the cost of an open pair, and equals it where mass moves."""
    is_optimal: bool = True
    """False only if the caller's limit on pivots stopped it. It may then leave mass unmoved, and proves nothing."""


def network_simplex(
    supply: np.ndarray, demand: np.ndarray, costs: np.ndarray | Arcs, pivots: int | None = None
) -> Flow:
    """The cheapest flow between positive masses of one total, given a matrix of costs or a list of arcs.

    Rounding in the duals is about 1e-15 of the range of the costs for each node, so leave a closed pair out
    rather than give it a huge cost.
    """
    # Not `ot.emd`, which only warns of a failure.
    from ot.lp.emd_wrap import emd_c, emd_c_sparse

    values = np.asarray(costs.costs if isinstance(costs, Arcs) else costs, np.float64)
    _check(supply, demand, values)
    # POT's thresholds are absolute, and it takes costs to be positive.
    floor = min(values.min(), 0.0)
    mass_unit = power_of_two(supply.sum())
    cost_unit = power_of_two(values.max() - floor)
    a, b = (np.asarray(mass, np.float64) / mass_unit for mass in (supply, demand))
    b *= a.sum() / b.sum()
    scaled = np.ascontiguousarray((values - floor) / cost_unit)
    most = min(pivots or _MAX_PIVOTS, _MAX_PIVOTS)
    if isinstance(costs, Arcs):
        ends = costs.sources.astype(np.uint64), costs.sinks.astype(np.uint64)
        sources, sinks, amounts, cost, f, g, status = emd_c_sparse(a, b, *ends, scaled, most)
    else:
        plan, cost, f, g, status = emd_c(a, b, scaled, most, 1)
        sources, sinks = np.nonzero(plan)
        amounts = plan[sources, sinks]
    if status == _INFEASIBLE:
        raise InfeasibleError("no flow along the open pairs meets both the supply and the demand")
    if status != _OPTIMAL and not (pivots and status == _OUT_OF_PIVOTS):
        raise RuntimeError(f"the network simplex stopped short of the optimum, with POT's status {status}")
    centre = np.median(g)
    return Flow(
        sources.astype(np.int64),
        sinks.astype(np.int64),
        amounts * mass_unit,
        float(cost * cost_unit * mass_unit + floor * supply.sum()),
        (f + centre) * cost_unit + floor,
        (g - centre) * cost_unit,
        status == _OPTIMAL,
    )


def _check(supply: np.ndarray, demand: np.ndarray, costs: np.ndarray) -> None:
    if not (supply.min() > 0 and demand.min() > 0):
        raise InputError("every mass must be positive; leave out the points that have none")
    if not abs(supply.sum() - demand.sum()) <= 1e-9 * supply.sum():
        raise InputError(f"the supply of {supply.sum():.12g} must equal the demand of {demand.sum():.12g}")
    if not (costs.size and np.isfinite(costs).all()):
        raise InputError("there must be an open pair, and every cost must be finite")


def power_of_two(value: float) -> float:
    """The largest that is at most `value`, or a half for 0. Dividing by it rounds nothing."""
    return float(np.ldexp(0.5, np.frexp(value)[1]))
