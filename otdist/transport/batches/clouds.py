"""A block of small problems between clouds, solved whole by one kernel."""

from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...execution.devices import on_gpu
from ...kernels.cpu.costs import pair_costs, swap_gains
from ...kernels.cpu.dense import solve_each
from ...kernels.gpu import dense as gpu
from ...points.cloud import Cloud
from ..epsilon import EASY_SHARE, GAIN_SHARE, PROBE, probed_costs, probed_gain
from ..gaps import sure_tolerance
from ..geometry import KINDS, check_extent, prepared
from ..sinkhorn.api import Settings

_MOST_PAIRS = 2**22
# A problem that needs more steps than this gets on faster with the full solver's Newton steps.
QUICK_STEPS = 3000
# A problem whose cost is sure only at a smaller marginal error than this goes to the full solver.
_LEAST_QUICK_TOLERANCE = 1e-10
# The types of a stored kernel, each with how far it can move the marginals.
_PRECISIONS = ((np.float32, 2e-6), (np.float64, 1e-14))


class Joined(NamedTuple):
    """One side of several problems as the kernels take it: points and weights end to end, and where each starts."""

    points: np.ndarray
    weights: np.ndarray
    starts: np.ndarray

    def cloud(self, problem: int) -> Cloud:
        own = slice(*self.starts[problem : problem + 2])
        return Cloud.of(self.points[own], self.weights[own])


def _joined(start: int, clouds: np.ndarray, weights: np.ndarray, cost: str, roles: tuple[str, str]) -> Joined:
    def refuse(problem: Any, what: str) -> InputError:
        return InputError(f"problem {start + problem}: {what}")

    sizes = np.array([len(cloud) for cloud in clouds])
    width = clouds[0].shape[1]
    for index, (cloud, each) in enumerate(zip(clouds, weights, strict=True)):
        if not cloud.size or cloud.shape[1] != width:
            raise refuse(
                index, f"{roles[0]} has shape {cloud.shape}, where points with {width} columns are needed"
            )
        if each is not None and len(each) != len(cloud):
            raise refuse(index, f"{roles[1]} has {len(each)} weights for {len(cloud)} points")
    points = np.ascontiguousarray(np.concatenate(clouds), np.float64)
    starts = np.append(0, np.cumsum(sizes))
    if not (finite := np.isfinite(points)).all():
        raise refuse(
            np.searchsorted(starts, finite.all(axis=1).argmin(), "right") - 1,
            f"{roles[0]} has NaN or infinity",
        )
    shares = (
        np.ones(len(points))
        if weights[0] is None
        else checked_weights(start, np.concatenate(weights), starts, roles[1])
    )
    return Joined(prepared(points, cost), shares, starts)


def checked_weights(start: int, weights: np.ndarray, starts: np.ndarray, role: str) -> np.ndarray:
    weights = weights.astype(np.float64)
    totals = np.add.reduceat(np.where(weights >= 0, weights, np.nan), starts[:-1])
    if not (valid := (totals > 0) & (totals < np.inf)).all():
        raise InputError(
            f"problem {start + valid.argmin()}: {role} must not be negative, and must have a positive, finite sum"
        )
    return weights


def solve_clouds(cost: str, settings: Settings, start: int, *blocks: np.ndarray) -> list[np.ndarray]:
    """Each problem's figures. One whose cost is not sure gets an infinite error, and so goes to the full solver."""
    xs, ys, a, b, epsilons = blocks
    x = _joined(start, xs, a, cost, ("xs", "a"))
    y = _joined(start, ys, b, cost, ("ys", "b"))
    if x[0].shape[1] != y[0].shape[1]:
        raise InputError(f"problem {start}: xs has {x[0].shape[1]} columns, but ys has {y[0].shape[1]}")
    _check_extents(x, y)
    epsilons = _with_defaults(epsilons, x, y, cost)
    solved = _solve_quickly(x, y, cost, epsilons, settings.tolerance, settings.max_iterations)
    dearest = _dearest_costs(y, cost)

    def goals() -> np.ndarray:
        return sure_tolerance(settings.tolerance, solved[:, 0], solved[:, 4], dearest)

    again = (
        (goals() < solved[:, 2]) & (solved[:, 2] <= settings.tolerance) & (goals() > _LEAST_QUICK_TOLERANCE)
    )
    if again.any():
        some = (
            _joined(0, xs[again], a[again], cost, ("xs", "a")),
            _joined(0, ys[again], b[again], cost, ("ys", "b")),
        )
        solved[again] = _solve_quickly(
            *some, cost, epsilons[again], goals()[again].min() / 2, settings.max_iterations
        )
    solved[solved[:, 2] > goals(), 2] = np.inf
    return [solved]


def _check_extents(x: Joined, y: Joined) -> None:
    origins = y.points[y.starts[:-1]]
    extents = np.maximum(
        *(
            np.maximum.reduceat(
                np.abs(each.points - origins.repeat(np.diff(each.starts), axis=0)).ravel(),
                each.starts[:-1] * origins.shape[1],
            )
            for each in (x, y)
        )
    )
    check_extent(extents.max())
    check_extent(extents.min(where=extents > 0, initial=1))


def _with_defaults(epsilons: np.ndarray, x: Joined, y: Joined, cost: str) -> np.ndarray:
    """A 0 is left only where no swap gains anything. The kernels then take a share of the mean cost."""
    gains = np.zeros(len(epsilons))
    is_small = np.maximum(np.diff(x.starts), np.diff(y.starts)) <= PROBE
    if (small := np.flatnonzero((epsilons == 0) & is_small)).size:
        gains[small] = swap_gains(*x, *y, KINDS[cost], small)
    for k in np.flatnonzero((epsilons == 0) & ~is_small).tolist():
        gains[k] = probed_gain(
            *probed_costs(x.cloud(k), y.cloud(k), "sqeuclidean" if cost == "cosine" else cost)
        )
    return epsilons + GAIN_SHARE * gains


def _solve_quickly(
    x: Joined, y: Joined, cost: str, epsilons: np.ndarray, tolerance: float, max_iterations: int
) -> np.ndarray:
    needs_double = on_gpu() or tolerance < 10 * _PRECISIONS[0][1]
    for dtype, rounding in _PRECISIONS[int(needs_double) :]:
        limits = (float(tolerance - rounding), min(max_iterations, QUICK_STEPS), _MOST_PAIRS)
        arguments: tuple = *x, *y, KINDS[cost], epsilons, (EASY_SHARE, *limits)
        solved = gpu.solve_each(*arguments) if on_gpu() else solve_each(*arguments, np.empty(0, dtype))
        solved[:, 2] += rounding
        if np.isfinite(solved[:, 1]).all():
            break
    return solved


def _dearest_costs(y: Joined, cost: str) -> np.ndarray:
    """For each problem, the cost across the box that holds its y. Misplaced mass moves within that box."""
    sides = np.maximum.reduceat(y.points, y.starts[:-1]) - np.minimum.reduceat(y.points, y.starts[:-1])
    return pair_costs(sides, np.zeros((1, sides.shape[1])), KINDS[cost])[:, 0]
