"""Algorithm 1 of Yamamoto and Hara (ACML 2024): mirror descent on one slice a step, in memory."""

from collections.abc import Callable, Iterator

import numpy as np

from ... import progress
from ...rows.source import MemorySource
from ...slicing.cells import Placement
from ...slicing.projections import Frame
from .held_out import HeldOutSlices
from .problem import Problem, StratifiedSample
from .result import Check, Solution

SLICES = 10
THRESHOLD = 0.01
MAX_STEPS = 30_000
MAX_VALUES = 2**28
"""The most rows x (columns + slices) that this method holds."""
_FEWEST_STEPS = 100


def solve_as_published(
    problem: Problem,
    subsample: StratifiedSample,
    held_out: HeldOutSlices,
    slices: Iterator[Placement],
    objective: Callable[[np.ndarray], float],
    threshold: float,
    max_steps: int,
) -> Solution:
    """Stop when the weighted mean of the iterates moves less than `threshold` in L1.

    The step size is 1 / (3 K sqrt(step)), as in the authors' code. That suits standardised features, so it
    is adjusted for points on a very different scale.
    """
    groups = subsample.groups.astype(np.intp)
    quotas = problem.quotas
    mu = problem.rates[groups]
    mean = mu.copy()
    weight = 0.0
    row_quotas = quotas[groups]
    unit = Frame.around(subsample.x).unit
    row_quotas = row_quotas * (np.clip(unit, 0.25, 4) / unit)

    def check(step: int, mu: np.ndarray) -> Check:
        return Check(step, objective(problem.surplus(mu)), held_out.on_subsample(mu))

    history = [check(0, mu)]
    converged = False
    with progress.stage("Fit") as advance:
        while not converged and (step := history[-1].step) < max_steps:
            for step in range(step + 1, min(max(2 * step, 25), max_steps) + 1):  # noqa: B020
                rate = 1 / (3 * problem.size * np.sqrt(step))
                exponent = -rate * row_quotas * next(slices).subgradient(problem.surplus(mu))
                mu = _reweighted(mu, exponent, subsample.members, quotas)
                weight += rate
                move = (rate / weight) * (mu - mean)
                mean += move
                advance(1)
                if converged := bool(step > _FEWEST_STEPS and np.abs(move).sum() < threshold):
                    break
            history.append(check(step, mean))
    capped = np.concatenate(
        [_capped(mean[rows], quota) for rows, quota in zip(subsample.members, quotas, strict=True)]
    )
    inclusion = np.empty(len(mu))
    final = check(history[-1].step, capped)
    inclusion[subsample.rows] = capped
    return Solution(
        MemorySource(inclusion),
        final.objective,
        final.held_out,
        history[0].held_out,
        converged=converged,
        steps=final.step,
        capped_mass=float(np.maximum(mean - 1, 0).sum()) / problem.size,
        history=tuple(history),
    )


def _reweighted(mu: np.ndarray, exponent: np.ndarray, members: list[slice], quotas: np.ndarray) -> np.ndarray:
    """mu * exp(exponent), each group rescaled to its quota. Unscaled features must not overflow or zero it."""
    for rows, quota in zip(members, quotas, strict=True):
        if quota:
            weights = np.maximum(mu[rows] * np.exp(exponent[rows] - exponent[rows].max()), 1e-200)
            mu[rows] = weights * (quota / weights.sum())
    return mu


def _capped(mu: np.ndarray, quota: int) -> np.ndarray:
    """min(1, factor * mu), with the factor that keeps the total."""
    if quota in (0, len(mu)):
        return np.full(len(mu), min(quota, 1.0))
    falling = np.sort(mu)[::-1]
    factors = (quota - np.arange(quota)) / np.cumsum(falling[::-1])[::-1][:quota]
    return np.minimum(1, mu * factors[np.argmax(factors * falling[:quota] <= 1 + 1e-12)])
