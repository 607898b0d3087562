"""FastSBS and case-control sampling, as users call them."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import number, one_of, whole
from ..data.source import DerivedSource
from ..errors import ConvergenceWarning, InputError
from ..execution.outputs import Location, check_output, deliver
from ..execution.tasks import Executor
from ..randomness import stream
from ..slicing.cells import Placement
from ..slicing.directions import choose_directions
from ..slicing.projections import Grid, ranked
from . import paper
from .descent import Descent
from .judge import EXACT_ROWS, Judge
from .primal_dual import Fit
from .problem import Problem, as_groups
from .result import SamplingResult, Solution
from .table_solver import solve_by_passes, solve_held

if TYPE_CHECKING:
    from distributed import Client

MAX_SLICES = 2048
LABEL = "Inclusion probabilities of a deliberately biased sample, made by otdist"


def fast_sbs(
    x: Any,
    groups: Any,
    quotas: Any,
    *,
    slicing: str = "projections",
    method: str = "primal-dual",
    slices: int | None = None,
    directions: Any = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    fresh_slices: bool = False,
    seed: int = 0,
    out: Location | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SamplingResult:
    """Inclusion probabilities that meet a quota in each group, yet stay near the population in sliced W1.

    This is the problem of Yamamoto and Hara, "Fast Stealthily Biased Sampling Using Sliced Wasserstein
    Distance" (ACML 2024). The result describes a deliberately biased sample.

    Args:
        x: Points (n, d). They are not rescaled, so put the columns on one scale first.
        groups: Each row's group, a whole number from 0.
        quotas: How many rows to take from each group.
        slicing: "projections".
        method: "primal-dual", for tables of any size, or "paper", the published Algorithm 1, in memory.
        slices: How many slices to fit. By default 32 to 512, growing with d; 10 for "paper".
        directions: A kind of random directions, or an array (slices, d).
        tolerance: By default "primal-dual" stops when the held-out distance stalls. With a tolerance it goes on
            until the objective is within that share of the lower bound. For "paper", the least L1 movement
            of the averaged probabilities (0.01).
        max_steps: By default 1,000; 20,000 with a tolerance; 30,000 for "paper".
        fresh_slices: For "paper": draw a new slice at every step.
        seed: Decides the directions and the subsample.
        out: A new Zarr array for the probabilities.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu" or "auto".
    """
    one_of("slicing", slicing, ["projections"])
    one_of("method", method, ["primal-dual", "paper"])
    slices = None if slices is None else whole("slices", slices, most=MAX_SLICES)
    tolerance = None if tolerance is None else number("tolerance", tolerance)
    max_steps = None if max_steps is None else whole("max_steps", max_steps)
    if fresh_slices and (method != "paper" or not isinstance(directions, str | None)):
        raise InputError("fresh_slices needs method='paper' and random directions")
    check_output(out)
    problem = Problem(x, groups, quotas, Executor(client, device))
    if method == "paper":
        solution = _as_published(problem, slices, directions, tolerance, max_steps, fresh_slices, seed)
    else:
        solution = _primal_dual(problem, slices, directions, tolerance, max_steps, seed)
    if not solution.converged:
        message = f"FastSBS stopped after {solution.steps:,} steps without converging; raise max_steps"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return finish(problem, solution, out)


def case_control(
    x: Any,
    groups: Any,
    quotas: Any,
    *,
    seed: int = 0,
    out: Location | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SamplingResult:
    """The plain way to meet quotas: every row of a group is equally likely. Arguments are as for `fast_sbs`.

    Nothing is fitted, so `objective` equals `held_out`, on the directions that `fast_sbs` holds out with this seed.
    """
    check_output(out)
    problem = Problem(x, groups, quotas, Executor(client, device))
    inclusion = problem.by_row(DerivedSource(partial(_group_rates, problem.rates), [problem.groups]))
    distance = Judge(problem, problem.subsample(seed), seed).on_table(inclusion)
    return finish(problem, Solution(inclusion, distance, distance, distance), out)


def finish(problem: Problem, solution: Solution, out: Location | None) -> SamplingResult:
    inclusion = deliver("write probabilities", solution.inclusion, problem.executor, out, description=LABEL)
    return SamplingResult(
        **{**vars(solution), "inclusion": inclusion}, passes=problem.rows.passes, _problem=problem
    )


def _group_rates(rates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return rates[as_groups(groups)]


def _default_slices(dimensions: int) -> int:
    return 1 if dimensions == 1 else int(np.clip(8 * dimensions, min(96, 16 * dimensions), 512))


def _primal_dual(
    problem: Problem,
    slices: int | None,
    directions: Any,
    tolerance: float | None,
    max_steps: int | None,
    seed: int,
) -> Solution:
    width, kind = problem.x.width, "spread" if directions is None else directions
    axes = choose_directions(kind, slices or _default_slices(width), width, stream(seed, "fitted slices"))
    held = problem.subsample(seed)
    is_whole = len(held.rows) == problem.population
    exact = is_whole and (tolerance is not None or problem.population <= EXACT_ROWS)
    grid = None if exact else Grid(held.x, axes)
    # Exact cells lose nothing to a wide range, so only truly wild rows are cut off.
    placed = grid.place(held.x) if grid else ranked(held.x, axes, widen=5.0)
    steps = max_steps or (1000 if tolerance is None else 20_000)
    descent = Descent(Fit(problem, held, placed), Judge(problem, held, seed), steps)
    return (
        solve_by_passes(descent, tolerance, grid)
        if grid and not is_whole
        else solve_held(descent, tolerance, grid)
    )


def _as_published(
    problem: Problem,
    slices: int | None,
    directions: Any,
    threshold: float | None,
    max_steps: int | None,
    fresh: bool,
    seed: int,
) -> Solution:
    rng, width = stream(seed, "fitted slices"), problem.x.width
    kind = "independent" if directions is None else directions
    axes = choose_directions(kind, slices or paper.SLICES, width, rng)
    if problem.population * (width + len(axes)) > paper.MAX_VALUES:
        raise InputError(
            f"method='paper' holds every row, and takes at most {paper.MAX_VALUES // (width + len(axes)):,} rows "
            f"of {width} columns on {len(axes)} slices; use the default method"
        )
    held = problem.hold(problem.counts, seed)
    fixed = [ranked(held.x, axis[None]) for axis in axes]
    next_slice: Callable[[], Placement] = (
        (lambda: ranked(held.x, choose_directions(kind, 1, width, rng)))
        if fresh
        else (lambda: fixed[rng.integers(len(fixed))])
    )
    return paper.solve_as_published(
        problem,
        held,
        Judge(problem, held, seed),
        next_slice,
        lambda surplus: float(np.mean([placed.distance(surplus) for placed in fixed])),
        paper.THRESHOLD if threshold is None else threshold,
        max_steps or paper.MAX_STEPS,
    )
