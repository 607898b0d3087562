"""The default epsilon, and the one from which solvers work down to it.

Adding a constant to a row or a column of the costs changes no plan. So the default follows what is left: the gain or
loss when two rows swap partners. A shift, an outlier or a high dimension can swell the mean cost far beyond that.
"""

import warnings
from typing import Any

import numpy as np

from ..errors import InputWarning
from ..execution.subsample import golden_marks, positions_at
from ..kernels.cpu.costs import pair_costs, swap_gain
from ..points.cloud import Cloud
from ..randomness import stream
from .geometry import FORBIDDING, KINDS, is_ordinary, prepared

PROBE = 256
"""The most points a side on which the costs' sizes are estimated."""
GAIN_SHARE = 0.04
"""The default epsilon, as a share of the upper quartile of the swaps' gains."""
EASY_SHARE = 0.05
"""An epsilon of this share of the mean cost is quick to solve from a cold start, and still not flat."""
_LEAST_OF_THE_MEAN = 5e-12
_LEAST_OF_A_GAP = 2e-14
_WORTH_A_WARNING = 3
# As a multiple of the largest ordinary cost.
_HUGE = 8
_UNITS = 2**30


def default_epsilon(gain: Any, mean_cost: Any) -> Any:
    """For one problem, or for arrays of them. Without a gain, every epsilon gives the same plan."""
    return np.where(gain > 0, GAIN_SHARE * gain, np.where(mean_cost > 0, EASY_SHARE * mean_cost, 1.0))


def least_epsilon(mean_cost: float, widest_gap: float) -> float:
    """Below this, float64 cannot hold the marginals to the default tolerance, or a far point's mass to a hundredth."""
    return max(_LEAST_OF_THE_MEAN * mean_cost, _LEAST_OF_A_GAP * widest_gap)


def within_float64(wanted: float, mean_cost: float, widest_gap: float) -> float:
    """The default epsilon that is `wanted`, or the least that can be solved."""
    least = least_epsilon(mean_cost, widest_gap)
    if least > _WORTH_A_WARNING * wanted:
        message = (
            f"Costs of about {max(mean_cost, widest_gap):.1g} leave float64 no digits for an epsilon of {wanted:.2g}. "
            f"It is {least:.2g} instead, which blurs the plan among the ordinary rows. "
            "Replace any code such as 99999999 by a nearer value."
        )
        warnings.warn(message, InputWarning, stacklevel=5)
    return max(wanted, least)


def first_epsilon(mean_cost: float, widest_gap: float) -> float:
    """Mass crosses a gap readily only while epsilon is not far below it."""
    return widest_gap / 4 if widest_gap > mean_cost else EASY_SHARE * mean_cost


def probe(shares: np.ndarray, order: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of up to `PROBE` points that stand for all, at even steps of weight through `order`; their shares."""
    kept = np.flatnonzero(shares)
    if len(kept) <= PROBE:
        return kept, shares[kept]
    return positions_at(golden_marks(PROBE), shares, order), np.full(PROBE, 1 / PROBE)


def probed_costs(first: Cloud, second: Cloud, cost: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The costs between probes of two clouds in memory, and their shares. The order of the rows has no say."""
    sides = []
    for cloud in first, second:
        x = prepared(cloud.points.read(), cost)
        order = None
        if len(x) > PROBE:
            direction = stream(0, "probe").standard_normal(x.shape[1])
            order = np.argsort(np.einsum("ij,j->i", x, direction), kind="stable")
        rows, shares = probe(cloud.shares(), order)
        sides.append((np.ascontiguousarray(x[rows], np.float64), shares))
    (x, a), (y, b) = sides
    return pair_costs(x, y, KINDS[cost]), a, b


def probed_matrix(
    costs: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `probed_costs`. Costs so huge that they must be meant to forbid their pairs become infinite."""
    (rows, a), (columns, b) = probe(a), probe(b)
    some = costs[np.ix_(rows, columns)].astype(np.float64, order="C")
    return np.where(is_ordinary(some), some, np.inf), a, b


def mean_size(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """Of a probe's finite costs."""
    weights = np.outer(a, b) * (costs < np.inf)
    return (
        float(np.average(np.abs(np.where(weights > 0, costs, 0)), weights=weights)) if weights.any() else 0.0
    )


def huge_cost(costs: np.ndarray, a: np.ndarray, b: np.ndarray, probed: np.ndarray) -> float:
    """The largest finite cost, if it is far above the probe's ordinary ones and those cannot carry all the mass."""
    largest = float(costs.max(where=costs < FORBIDDING, initial=0))
    limit = _HUGE * np.abs(probed).max(where=probed < np.inf, initial=0)
    return largest if largest > limit > 0 and not _can_carry(costs <= limit, a, b) else 0.0


def _can_carry(is_open: np.ndarray, a: np.ndarray, b: np.ndarray) -> bool:
    """By a maximum flow, in whole units, from a source through the rows and the columns to a sink."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    n, m = is_open.shape
    rows, columns = np.nonzero(is_open)
    supply, demand = np.floor(a * _UNITS), np.ceil(b * _UNITS)
    source, sink = n + m, n + m + 1
    tails = np.r_[rows, np.full(n, source), n + np.arange(m)].astype(np.int32)
    heads = np.r_[n + columns, np.arange(n), np.full(m, sink)].astype(np.int32)
    capacities = np.r_[supply[rows], supply, demand].astype(np.int32)
    network = csr_array((capacities, (tails, heads)), (sink + 1, sink + 1))
    return bool(maximum_flow(network, source, sink).flow_value == supply.sum())


def nearest_share(costs: np.ndarray, a: np.ndarray, share: float) -> np.ndarray:
    """The weights of the rows with the cheapest pairs, up to that share of the mass: about those that would move."""
    order = np.argsort(costs.min(axis=1), kind="stable")
    before = np.empty(len(a))
    before[order] = a[order].cumsum() - a[order]
    return np.clip(share * a.sum() - before, 0, a)


def probed_gain(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    return swap_gain(costs, a / a.sum(), b / b.sum())
