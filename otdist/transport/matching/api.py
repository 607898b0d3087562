"""Match two huge sides, as users call it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import number, refuse_unused, whole
from ...errors import InputError
from ...execution.devices import without_gpu
from ...execution.executor import Executor
from ...files.location import PathOrUrl
from ...points.cloud import Cloud, as_clouds
from ..exact.api import deadline_of
from ..exact.plans import Plan, totals
from ..exact.solver import Goal
from .pairs import Kind
from .proved import DEFAULT_TOLERANCE, Sides, may_be_quick
from .result import Matching
from .rounds import Rounds, fits_one_block, in_rounds

if TYPE_CHECKING:
    from distributed import Client

_SMALL_TOLERANCE = 1e-9


def match(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    one_to_one: bool = False,
    tolerance: float | None = None,
    rounds: int | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    scratch: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Matching:
    """Pair the rows of two sides of any size, at a low mean squared distance.

    Equal sizes give a permutation, and unequal sizes or weights a sparse plan with exact marginals. Where it takes
    under about a minute, `exact_transport` proves the result within 0.1% of the best. Beyond that the `gap` is unknown:
    each round regroups the pairs by a random tree, and solves each block by an auction, in n log n work.

    Args:
        x, y: Points (n, d) and (m, d). They are not rescaled.
        a, b: Their weights, which are normalised.
        one_to_one: Give each row of the smaller side a partner of its own, and leave the rest unmatched.
        tolerance: Prove the cost within this share of the best, at any size that fits in memory.
        rounds: Take so many rounds, and prove nothing. By default any rounds go on while they pay.
        time_limit: Seconds after which the best matching so far is returned. It then depends on the machine's speed.
        seed: Decides the rounds' samples and trees.
        scratch: A folder that all workers can reach, for sides that do not fit in memory. By default a temporary one.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "auto" or "cuda". Rounds use a GPU only for a permutation, and give one that is about as good.

    Returns:
        Each row's `partner` or the sparse `plan()`; the `cost`, with no root; and a `lower_bound` on the best cost.

    Examples:
        >>> found = match([[0.0], [5.0], [9.0]], [[10.0], [1.0], [6.0]])
        >>> found.partner[:].tolist(), round(found.cost, 6)
        ([1, 2, 0], 1.0)
    """
    tolerance, rounds = checked_limits(tolerance, rounds)
    deadline = deadline_of(time_limit)
    whole("seed", seed, 0)
    is_weighted = a is not None or b is not None
    if one_to_one and is_weighted:
        raise InputError("`one_to_one` matches whole rows, so it takes no weights")
    clouds = list(as_clouds(x, y, a, b))
    n, m = map(len, clouds)
    kind: Kind = "permutation" if n == m and not is_weighted else "partners" if one_to_one else "plan"
    is_swapped = kind == "partners" and n > m
    clouds = clouds[::-1] if is_swapped else clouds
    sides = None
    if not fits_one_block(n, m) and rounds is None and (tolerance or may_be_quick(clouds, kind)):
        sides = Sides(clouds, kind)
        if tolerance or sides.is_quick:
            goal = Goal(tolerance or DEFAULT_TOLERANCE, deadline, Executor(client, device))
            return sides.proved(goal, is_swapped, bool(tolerance))
    if kind != "permutation":
        device = without_gpu(device, "match, between sides of unequal sizes or weights,")
    settings = Rounds(rounds, deadline, seed, scratch, Executor(client, device))
    return (sides and _in_merged_rounds(sides, settings)) or in_rounds(clouds, kind, is_swapped, settings)


def checked_limits(tolerance: float | None, rounds: int | None) -> tuple[float | None, int | None]:
    if tolerance is not None:
        refuse_unused("A proof to a `tolerance` takes no rounds", **{"`rounds`": rounds is not None})
        return number("tolerance", tolerance, strictly=True), None
    return None, None if rounds is None else whole("rounds", rounds, 0)


def match_cases(
    x: Any,
    y: Any,
    ratio: int,
    ranges: tuple[np.ndarray, np.ndarray] | None,
    tolerance: float | None,
    time_limit: float | None,
    executor: Executor,
) -> Matching:
    """Give each row of x `ratio` rows of y whose `ranges` overlap its own; or as many as can be, evenly."""
    clouds = list(as_clouds(x, y, None, None))
    # With one partner each, the problem is the same from either side, and the smaller has fewer arcs.
    is_swapped = ratio == 1 and len(clouds[0]) > len(clouds[1])
    if is_swapped:
        clouds, ranges = clouds[::-1], ranges and ranges[::-1]
    usual = _SMALL_TOLERANCE if fits_one_block(*map(len, clouds)) else DEFAULT_TOLERANCE
    goal = Goal(tolerance or usual, deadline_of(time_limit), executor)
    return Sides(clouds, "partners", ratio, ranges).proved(goal, is_swapped, bool(tolerance))


def _in_merged_rounds(sides: Sides, settings: Rounds) -> Matching | None:
    """Among many repeats, a block of pairs has too few distinct rows to gain. None if merging would not help."""
    merged = sides.merged
    x, y = merged.problem.rows, merged.problem.columns
    if sides.kind == "partners" or 2 * (len(x) + len(y)) > sum(map(len, sides.clouds)):
        return None
    clouds = [
        Cloud.of(
            given.points[members.numbers[members.groups.searchsorted(np.arange(len(own)))]],
            own.masses.astype(np.float64),
        )
        for given, members, own in zip(merged.given, merged.members, (x, y), strict=True)
    ]
    found = in_rounds(clouds, "plan", False, settings._replace(scratch=None, executor=Executor()))
    rows, columns, mass, _ = map(np.concatenate, zip(*found.entries(), strict=True))
    plan = Plan.of(rows, columns, np.rint(mass * x.masses.sum()).astype(np.int64))
    # A forest between whole masses has whole entries, unless the masses are too large for a float.
    if any(
        (totals(ends, plan.amounts, len(own)) != own.masses).any()
        for ends, own in ((plan.rows, x), (plan.columns, y))
    ):
        return None
    return replace(
        sides.matching(merged.spread(plan), False, list(found.trace), found.stopped),
        lower_bound=found.lower_bound,
    )
