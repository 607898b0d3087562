"""The default epsilon, and the one from which solvers work down to it.

Adding a constant to a row or a column of the costs changes no plan. So the default follows what is left: the gain or
loss when two rows swap partners. A shift, an outlier or a high dimension can swell the mean cost far beyond that.
"""

from typing import Any

import numpy as np

from ..execution.subsample import golden_marks, positions_at
from ..kernels.cpu.costs import pair_costs, swap_gain
from ..points.cloud import Cloud
from ..randomness import stream
from .geometry import KINDS, is_ordinary, prepared

PROBE = 256
"""The most points a side on which the costs' sizes are estimated."""
GAIN_SHARE = 0.04
"""The default epsilon, as a share of the upper quartile of the swaps' gains."""
EASY_SHARE = 0.05
"""At this share of the mean cost, a solver needs no warm start."""
_LEAST_OF_THE_MEAN = 5e-12
_LEAST_OF_A_GAP = 2e-14


def default_epsilon(gain: Any, mean_cost: Any) -> Any:
    """For one problem, or for arrays of them. Without a gain, every epsilon gives the same plan."""
    return np.where(gain > 0, GAIN_SHARE * gain, np.where(mean_cost > 0, EASY_SHARE * mean_cost, 1.0))


def least_epsilon(mean_cost: float, widest_gap: float) -> float:
    """Below this, float64 cannot hold the marginals to the default tolerance, or a far point's mass to a hundredth."""
    return max(_LEAST_OF_THE_MEAN * mean_cost, _LEAST_OF_A_GAP * widest_gap)


def first_epsilon(mean_cost: float, widest_gap: float) -> float:
    """Mass crosses a gap readily only while epsilon is not far below it."""
    return max(EASY_SHARE * mean_cost, widest_gap / 4)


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


def probed_gain(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    return swap_gain(costs, a / a.sum(), b / b.sum())
