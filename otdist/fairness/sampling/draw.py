"""Draw rows with given probabilities and exact quotas, in one pass.

The pass merges the rows' mass into a few dozen candidates for each row wanted. The driver then samples each
group's candidates systematically, along a k-d order if the draw is to be spread.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.fold import Fold
from ...execution.subsample import end_to_end, taken
from ...kernels.cpu.picking import kd_order, merge_mass
from ...randomness import row_key, stream
from ...rows.source import Source
from ...slicing.directions import choose_directions
from .problem import Problem, as_groups

_CANDIDATES_A_ROW = 32
_CERTAIN = 1 - 1e-9


class Drawn(NamedTuple):
    positions: np.ndarray
    carried: Any
    """Those rows of the source that was carried along; None without one."""


def candidate_count(size: int) -> int:
    return int(np.clip(_CANDIDATES_A_ROW * size, 2**16, max(2**19, 2 * size)))


def drawing(
    problem: Problem, inclusion: Source, seed: int, spread: bool, carry: Source | None = None
) -> Fold:
    """The fold that draws. Carrying the candidates' rows of another source saves a pass to fetch the chosen ones."""
    rng = stream(seed, "draw")
    width = problem.x.width
    candidates = candidate_count(problem.size)
    most = problem.size / candidates if problem.population > candidates else 0.0
    # Where the candidates' features would not fit the driver, a projection of them orders the draw.
    affordable = max(2, values_in_memory() // min(candidates, problem.population))
    axes = choose_directions("orthogonal", affordable, width, rng) if affordable < width else None
    reads = [problem.groups, inclusion, *([problem.x] if spread else []), *([] if carry is None else [carry])]

    def finish(pieces: list[tuple]) -> Drawn:
        positions, groups, mass, *rest = end_to_end(pieces)[0]
        chosen = np.sort(choose_rows(problem.quotas, groups, mass, rest[0] if spread else None, rng))
        return Drawn(positions[chosen], None if carry is None else taken(rest[-1], chosen))

    step = partial(_candidates, row_key(seed, "pool"), len(problem.quotas), most, axes if spread else None)
    return Fold("draw", step, finish=finish, reads=reads, pack=end_to_end, block=problem.rows.block)


def _candidates(
    key: np.uint64,
    group_count: int,
    most: float,
    axes: np.ndarray | None,
    start: int,
    groups: np.ndarray,
    mu: np.ndarray,
    *others: Any,
) -> list[tuple]:
    groups = as_groups(groups)
    mass = merge_mass(key, start, groups, group_count, mu, most)
    kept = np.flatnonzero(mass != 0)
    rest = [taken(block, kept) for block in others]
    if axes is not None:
        rest[0] = rest[0] @ axes.T
    return [(start + kept, groups[kept], mass[kept], *rest)]


def choose_rows(
    quotas: np.ndarray, groups: np.ndarray, mass: np.ndarray, x: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """The draw among rows in memory, spread over `x` if that is given."""
    shuffled = rng.permutation(len(groups))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    members = np.split(by_group, np.cumsum(np.bincount(groups, minlength=len(quotas)))[:-1])
    chosen = []
    for quota, group in zip(quotas, members, strict=True):
        certain = group[mass[group] >= _CERTAIN]
        group = group[mass[group] < _CERTAIN]
        if x is not None and len(group):
            features = np.ascontiguousarray(x[group], np.float64)
            group = group[kd_order(rng.integers(2**64, dtype=np.uint64), features, mass[group])]
        chosen += [certain, group[_systematic(mass[group], quota - len(certain), rng.random())]]
    return np.concatenate(chosen)


def _systematic(mass: np.ndarray, count: int, phase: float) -> np.ndarray:
    """The places where the running mass passes phase, phase + 1, and so on."""
    if not count:
        return np.empty(0, np.int64)
    running = np.cumsum(mass)
    places = np.searchsorted(running[:-1], (phase + np.arange(count)) * (running[-1] / count), side="right")
    # Rounding could land two marks on a row whose mass is all but 1; the second then moves on.
    steps = np.arange(count)
    return np.minimum(np.maximum.accumulate(places - steps), len(mass) - count) + steps
