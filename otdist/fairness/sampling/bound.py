"""A lower bound on the distance that any probabilities within the quotas can reach.

Any duals in [-1, 1] give potentials g for which the distance is at least sum(g * surplus) + sum(leaf * |surplus|).
Pricing each group's quota at a threshold frees the rows from one another, so the least value of that is a sum
over rows. It is valid for any thresholds, and best for those of `thresholds`.
"""

from functools import partial

import numpy as np

from ...execution.fold import Fold
from ...slicing.cells import Slices
from .problem import Problem, StratifiedSample, as_groups


def bound_on_subsample(
    problem: Problem, subsample: StratifiedSample, potential: np.ndarray, leaf: np.ndarray
) -> tuple[float, np.ndarray]:
    """The bound as the subsample sees it, which is exact if that is the whole table, and its thresholds."""
    rate = problem.rate
    thresholds = np.zeros(len(problem.quotas))
    for group, rows in enumerate(subsample.members):
        if count := rows.stop - rows.start:
            # A row's mass costs g - leaf up to the population's rate, and g + leaf from there to 1.
            prices = np.concatenate([potential[rows] - leaf[rows], potential[rows] + leaf[rows]])
            order = np.argsort(prices)
            bought = np.cumsum(np.where(order < count, rate, 1 - rate))
            thresholds[group] = prices[order[np.searchsorted(bought[:-1], problem.rates[group] * count)]]
    least = np.sum(subsample.weights * _least(potential - thresholds[subsample.groups], leaf, rate))
    return _bound(problem, float(least), thresholds), thresholds


def bounding(problem: Problem, slices: Slices, table: np.ndarray, thresholds: np.ndarray) -> Fold:
    """The fold that finds the bound on the whole table."""
    step = partial(_sum_least, slices, table, thresholds, problem.rate)
    return Fold("lower bound", step, finish=lambda least: _bound(problem, least, thresholds))


def _least(price: np.ndarray, leaf: np.ndarray, rate: float) -> np.ndarray:
    """Each row's least price * (mu - rate) + leaf * |mu - rate| over mu in [0, 1]."""
    return np.minimum(0, np.minimum((leaf - price) * rate, (leaf + price) * (1 - rate)))


def _bound(problem: Problem, least: float, thresholds: np.ndarray) -> float:
    excess = problem.quotas - problem.counts * problem.rate
    return (least + float(np.sum(thresholds * excess))) / problem.size


def _sum_least(
    slices: Slices,
    table: np.ndarray,
    thresholds: np.ndarray,
    rate: float,
    start: int,
    x: np.ndarray,
    groups: np.ndarray,
) -> float:
    potential, leaf = slices.certify(x, table)
    return float(_least(potential - thresholds[as_groups(groups)], leaf, rate).sum())
