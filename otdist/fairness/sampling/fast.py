"""FastSBS and case-control sampling, as users call them."""

import warnings
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import number, one_of, refuse_unused, whole
from ...errors import ConvergenceWarning, InputError
from ...execution.devices import without_gpu
from ...execution.executor import Executor
from ...execution.outputs import check_output, deliver
from ...files.location import PathOrUrl
from ...randomness import stream
from ...rows.source import DerivedSource
from ...slicing.directions import check_slices
from ...slicing.trees import TreeShape
from . import paper
from .descent import Descent
from .held_out import EXACT_ROWS, HeldOutSlices
from .primal_dual import Fit
from .problem import Problem, as_groups
from .result import SamplingResult, Solution
from .slicers import Projections, Slicer, Trees, default_slices
from .solving import solve_by_passes, solve_in_memory

if TYPE_CHECKING:
    from distributed import Client

MAX_SLICES = 2048
_TREE_KINDS = {"trees": "farthest", "quadtrees": "quadtree"}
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
    depth: int | None = None,
    children: int = 5,
    tolerance: float | None = None,
    max_steps: int | None = None,
    fresh_slices: bool = False,
    seed: int = 0,
    out: PathOrUrl | None = None,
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
        slicing: "projections", "trees" (by farthest-point clustering) or "quadtrees".
        method: "primal-dual", for tables of any size, or "paper", the published Algorithm 1, in memory.
        slices: How many slices to fit. By default 32 to 512, growing with d; 10 for trees or "paper".
        directions: A kind of random directions, or an array (slices, d). The default is "spread".
        depth, children: The shape of the trees. The default depth is 8, and 5 for quadtrees or "paper".
        tolerance: By default "primal-dual" stops when the held-out distance stalls. With a tolerance it goes on
            until the objective is within that share of the lower bound. For "paper", the least L1 movement
            of the averaged probabilities (0.01).
        max_steps: By default 1,000; 20,000 with a tolerance; 30,000 for "paper".
        fresh_slices: For "paper": draw a new slice at every step.
        seed: Decides the directions and the subsample.
        out: A new Zarr array for the probabilities.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".

    Returns:
        Each row's `inclusion` probability, and `draw` to take a sample. Judge it by `held_out` beside `case_control`.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(400, 2))
        >>> groups = (x[:, 0] + x[:, 1] > 0).astype(int)
        >>> rigged = fast_sbs(x, groups, quotas=[30, 10])
        >>> np.bincount(groups[rigged.draw()]).tolist(), rigged.held_out < rigged.case_control
        ([30, 10], True)
    """
    if one_of("slicing", slicing, ["projections", *_TREE_KINDS]) != "projections" and directions is not None:
        raise InputError("directions apply to slicing='projections' only")
    one_of("method", method, ["primal-dual", "paper"])
    slices = None if slices is None else whole("slices", slices, most=MAX_SLICES)
    check_slices(directions, slices, None)
    if slicing == "projections":
        refuse_unused(
            "projections grow no trees", depth=depth is not None, children=children != TreeShape.children
        )
    tolerance = None if tolerance is None else number("tolerance", tolerance)
    max_steps = None if max_steps is None else whole("max_steps", max_steps)
    if fresh_slices and (method != "paper" or not isinstance(directions, str | None)):
        raise InputError("fresh_slices needs method='paper' and random directions")
    check_output(out)
    device = without_gpu(device, "method='paper'") if method == "paper" else device
    problem = Problem(x, groups, quotas, Executor(client, device))
    width = problem.x.width
    rng = stream(seed, "fitted slices")
    published = method == "paper"

    def slicer() -> Slicer:
        if slicing == "projections":
            kind = ("independent" if published else "spread") if directions is None else directions
            wanted = slices or (paper.SLICES if published else default_slices(width))
            return Projections(kind, wanted, width, rng)
        usual = 5 if published or slicing == "quadtrees" else 8
        return Trees(
            TreeShape(slices or 10, usual if depth is None else depth, children, _TREE_KINDS[slicing]), rng
        )

    if published:
        solution = _as_published(problem, slicer(), tolerance, max_steps, fresh_slices, seed)
    else:
        solution = _primal_dual(problem, slicer(), tolerance, max_steps, seed)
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
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SamplingResult:
    """The plain way to meet quotas: every row of a group is equally likely.

    It is the baseline of Fukuchi, Hara and Maehara (AAAI 2020). The result describes a deliberately biased sample.

    Args:
        x, groups, quotas, seed, out, client, device: As for `fast_sbs`.

    Returns:
        Probabilities to `draw` from. Nothing is fitted, so `objective` equals `held_out`, on the directions that
        `fast_sbs` holds out with this seed.

    Examples:
        >>> case_control([[0.0], [1.0], [2.0], [3.0]], [0, 0, 0, 1], quotas=[1, 1]).inclusion[:].round(2).tolist()
        [0.33, 0.33, 0.33, 1.0]
    """
    check_output(out)
    problem = Problem(x, groups, quotas, Executor(client, device))
    inclusion = problem.by_row(DerivedSource(partial(_group_rates, problem.rates), [problem.groups]))
    distance = HeldOutSlices(problem, problem.subsample(seed), seed).on_table(inclusion)
    return finish(problem, Solution(inclusion, distance, distance, distance), out)


def finish(problem: Problem, solution: Solution, out: PathOrUrl | None) -> SamplingResult:
    inclusion = deliver(
        "write probabilities",
        solution.inclusion,
        problem.executor,
        out,
        problem.rows.sources,
        description=LABEL,
    )
    return SamplingResult(
        **{**vars(solution), "inclusion": inclusion}, passes=problem.rows.passes, _problem=problem
    )


def _group_rates(rates: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return rates[as_groups(groups)]


def _primal_dual(
    problem: Problem,
    slicer: Slicer,
    tolerance: float | None,
    max_steps: int | None,
    seed: int,
) -> Solution:
    subsample = problem.subsample(seed)
    is_whole = len(subsample.rows) == problem.population
    slices, placed = slicer.cut(
        subsample.x, exactly=is_whole and (tolerance is not None or len(subsample.x) <= EXACT_ROWS)
    )
    steps = max_steps or (1000 if tolerance is None else 20_000)
    descent = Descent(Fit(problem, subsample, placed), HeldOutSlices(problem, subsample, seed), steps)
    if slices and not is_whole:
        return solve_by_passes(descent, tolerance, slices, seed)
    return solve_in_memory(descent, tolerance, slices)


def _as_published(
    problem: Problem, slicer: Slicer, threshold: float | None, max_steps: int | None, fresh: bool, seed: int
) -> Solution:
    rng = stream(seed, "order of slices")
    width = problem.x.width
    if problem.population > (most := paper.MAX_VALUES // (width + slicer.count)):
        raise InputError(
            f"method='paper' holds every row, and takes at most {most:,} rows of {width} columns "
            f"on {slicer.count} slices; use the default method"
        )
    subsample = problem.subsample_of(problem.counts, seed)
    slices = slicer.one_by_one(subsample.x)
    fixed = list(islice(slices, slicer.count))
    return paper.solve_as_published(
        problem,
        subsample,
        HeldOutSlices(problem, subsample, seed),
        slices if fresh else (fixed[rng.integers(len(fixed))] for _ in count()),
        lambda surplus: float(np.mean([placed.distance(surplus) for placed in fixed])),
        paper.THRESHOLD if threshold is None else threshold,
        max_steps or paper.MAX_STEPS,
    )
