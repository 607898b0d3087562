"""Exact SBS and its bootstrap form."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import one_of, refuse_unused, whole
from ...errors import ConvergenceWarning, InputError
from ...execution.devices import without_gpu
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...kernels.cpu.inclusion import tally
from ...points.conversion import as_points
from ...randomness import stream
from ...rows.source import MemorySource
from .exact_network import Optimum, optimal_inclusion
from .fast import finish
from .held_out import HeldOutSlices
from .measurement import Rescaling
from .problem import Problem, StratifiedSample
from .result import SamplingResult, Solution

if TYPE_CHECKING:
    from distributed import Client

MAX_ROWS = 20_000
"""The most rows in one transport problem, beyond which the simplex takes minutes."""
MAX_VALUES = 2**27
_BOOTSTRAP_ROWS = 4000


def exact_sbs(
    x: Any,
    groups: Any,
    quotas: Any,
    *,
    cost: str = "sqeuclidean",
    bootstrap: int | None = None,
    bootstrap_rows: int = _BOOTSTRAP_ROWS,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SamplingResult:
    """Inclusion probabilities that meet a quota in each group at the least exact transport cost to the population.

    This is the stealthily biased sampling of Fukuchi, Hara and Maehara (AAAI 2020), for up to 20,000 rows in
    memory. The result describes a deliberately biased sample. Its `objective` is the cost of moving
    `inclusion / K` onto the uniform weights, with no root taken.

    Args:
        x, groups, quotas: As for `fast_sbs`.
        cost: "sqeuclidean", as published, or "euclidean", for W1.
        bootstrap: Average the solutions on this many stratified subsamples, for tables of up to 2^27 values.
            `objective` is then the mean of their own optima, which is not the cost of the average, and
            `lower_bound` is 0.
        bootstrap_rows: The size of a subsample. A table that is no larger is solved once, exactly.
        seed: Decides the subsamples and the held-out directions.
        client: A Dask client for the subsamples. Without one, they run on threads, with the same result.
        device: "cpu" or "auto".

    Returns:
        Each row's `inclusion` probability, and `draw` to take a sample.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> groups = (x[:, 0] + x[:, 1] > 0).astype(int)
        >>> best = exact_sbs(x, groups, quotas=[30, 10])
        >>> np.bincount(groups[best.draw()]).tolist(), best.converged
        ([30, 10], True)
    """
    squared = one_of("cost", cost, ["sqeuclidean", "euclidean"]) == "sqeuclidean"
    bootstrap = None if bootstrap is None else whole("bootstrap", bootstrap)
    bootstrap_rows = whole("bootstrap_rows", bootstrap_rows, most=MAX_ROWS)
    if bootstrap is None:
        refuse_unused("only bootstrap takes subsamples", bootstrap_rows=bootstrap_rows != _BOOTSTRAP_ROWS)
    x = as_points(x)
    _check_size(len(x), x.width, bootstrap)
    problem = Problem(x, groups, quotas, Executor(client, without_gpu(device, "exact_sbs")))
    subsample = problem.subsample_of(problem.counts, seed)
    if bootstrap is None or problem.population <= bootstrap_rows:
        best = optimal_inclusion(subsample.x, subsample.groups, problem.counts, problem.quotas, squared)
    else:
        best = _averaged(problem, subsample, squared, _subsamples(subsample, bootstrap, bootstrap_rows, seed))
    if not best.converged:
        message = "rounding kept exact SBS from proving its answer optimal; put the columns on one scale"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    mu = np.empty(problem.population)
    held_out = HeldOutSlices(problem, subsample, seed)
    mu[subsample.rows] = best.mu
    distances = held_out.on_subsample(best.mu), held_out.on_subsample(problem.rates[subsample.groups])
    solution = Solution(
        MemorySource(mu), best.cost, *distances, best.lower_bound, best.converged, best.rounds
    )
    return finish(problem, solution, None)


def _check_size(rows: int, width: int, bootstrap: int | None) -> None:
    if bootstrap is None and rows > MAX_ROWS:
        raise InputError(
            f"exact_sbs takes at most {MAX_ROWS:,} rows, not {rows:,}; "
            "pass bootstrap=30 to average over subsamples, or use fast_sbs"
        )
    if rows * width > MAX_VALUES:
        raise InputError(
            f"exact_sbs holds every row, even with bootstrap=, and takes at most {MAX_VALUES // width:,} rows "
            f"of {width:,} columns, not {rows:,}; use fast_sbs"
        )


def _solve_part(
    subsample: StratifiedSample, counts: np.ndarray, quotas: np.ndarray, squared: bool, rows: np.ndarray
) -> Optimum:
    return optimal_inclusion(subsample.x[rows], subsample.groups[rows], counts, quotas, squared)


def _subsamples(subsample: StratifiedSample, count: int, size: int, seed: int) -> Iterator[np.ndarray]:
    """Each group's share of `size` rows, rounded up. No row comes again until all of its group have come."""
    rng = stream(seed, "bootstrap")
    visits = np.zeros(len(subsample.rows))
    for _ in range(count):
        turns = visits + rng.random(len(visits))
        parts = []
        for members in subsample.members:
            if share := -(-size * (members.stop - members.start) // len(visits)):
                parts.append(members.start + np.argpartition(turns[members], share - 1)[:share])
        rows = np.sort(np.concatenate(parts))
        visits[rows] += 1
        yield rows


def _averaged(
    problem: Problem, subsample: StratifiedSample, squared: bool, subsamples: Iterator[np.ndarray]
) -> Optimum:
    parts = list(subsamples)
    solve = partial(_solve_part, subsample, problem.counts, problem.quotas, squared)
    optima = run_each(problem.executor, "exact SBS", solve, parts)
    totals, visits = np.zeros((2, problem.population))
    for rows, optimum in zip(parts, optima, strict=True):
        totals[rows] += optimum.mu
        visits[rows] += 1
    mu = np.divide(totals, visits, out=problem.rates[subsample.groups], where=visits > 0)
    # Some rows have had one visit more than others, so the means miss the quotas by a little.
    mu = Rescaling(problem, tally(mu, subsample.groups, problem.rate, len(problem.quotas)))(
        mu, subsample.groups
    )
    return Optimum(
        mu,
        float(np.mean([each.cost for each in optima])),
        0.0,
        all(each.converged for each in optima),
        sum(each.rounds for each in optima),
    )
