"""Draw rows with given probabilities and exact quotas, in one pass.

The pass pools the rows' mass into a few dozen candidates for each row wanted. The driver then samples each
group's candidates systematically, along a k-d order if the draw is to be spread.
"""

import numpy as np

from ..execution.fold import Blocks, Rows
from ..kernels.cpu.picking import kd_order, pool_mass
from ..randomness import row_key, stream
from ..rows.source import Source
from ..slicing.directions import choose_directions
from .problem import HELD_VALUES, Problem, as_groups

_CANDIDATES_A_ROW = 32
_CERTAIN = 1 - 1e-9


def draw_rows(problem: Problem, inclusion: Source, seed: int, spread: bool) -> np.ndarray:
    rng, size, width = stream(seed, "draw"), problem.size, problem.x.width
    candidates = int(np.clip(_CANDIDATES_A_ROW * size, 2**16, max(2**19, 2 * size)))
    most = size / candidates if problem.population > candidates else 0.0
    # Where the candidates' features would not fit the driver, a projection of them orders the draw.
    affordable = max(2, HELD_VALUES // min(candidates, problem.population))
    axes = choose_directions("orthogonal", affordable, width, rng) if affordable < width else None
    rows = Rows(problem.executor.or_local(), problem.groups, inclusion, *([problem.x] if spread else []))
    pieces = rows.fold("draw", _candidates, (row_key(seed, "pool"), len(problem.quotas), most, axes))
    numbers, groups, mass, *features = (np.concatenate(field) for field in zip(*pieces, strict=True))

    shuffled = rng.permutation(len(numbers))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    members = np.split(by_group, np.cumsum(np.bincount(groups, minlength=len(problem.quotas)))[:-1])
    chosen = []
    for quota, group in zip(problem.quotas, members, strict=True):
        certain, group = group[mass[group] >= _CERTAIN], group[mass[group] < _CERTAIN]
        if spread and len(group):
            x = np.ascontiguousarray(features[0][group], np.float64)
            group = group[kd_order(rng.integers(2**64, dtype=np.uint64), x, mass[group])]
        chosen += [certain, group[_systematic(mass[group], quota - len(certain), rng.random())]]
    return np.sort(numbers[np.concatenate(chosen)])


def _systematic(mass: np.ndarray, count: int, phase: float) -> np.ndarray:
    """The places where the running mass passes phase, phase + 1, and so on."""
    if not count:
        return np.empty(0, np.int64)
    running = np.cumsum(mass)
    places = np.searchsorted(running[:-1], (phase + np.arange(count)) * (running[-1] / count), side="right")
    # Rounding could land two marks on a row whose mass is all but 1; the second then moves on.
    steps = np.arange(count)
    return np.minimum(np.maximum.accumulate(places - steps), len(mass) - count) + steps


def _candidates(state: tuple, blocks: Blocks) -> list[tuple[np.ndarray, ...]]:
    key, group_count, most, axes = state
    pieces = []
    for start, groups, mu, *points in blocks:
        groups = as_groups(groups)
        mass = pool_mass(key, start, groups, group_count, mu, most)
        kept = np.flatnonzero(mass)
        features = (x[kept] if axes is None else x[kept] @ axes.T for x in points)
        pieces.append((start + kept, groups[kept], mass[kept], *features))
    return [tuple(np.concatenate(field) for field in zip(*pieces, strict=True))]
