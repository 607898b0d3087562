"""Unbalanced Sinkhorn beside POT's solvers and NumPy, each stopped as soon as its plan is as accurate as ours."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import otdist

from .measure import Bench, Figure, Kind, in_turn, timed
from .transport import TOLERANCE

_METHODS = "sinkhorn", "sinkhorn_translation_invariant", "sinkhorn_stabilized"
_MOST_STEPS = 256

Solver = Callable[[int], Callable[[], np.ndarray]]
"""Takes so many steps, and returns what forms the plan."""


def _pot(
    x: np.ndarray, y: np.ndarray, epsilon: float, rho: float, method: str, steps: int
) -> Callable[[], np.ndarray]:
    import ot

    a, b = (np.full(len(side), 1 / len(side), x.dtype) for side in (x, y))
    with warnings.catch_warnings(action="ignore"):
        plan = ot.sinkhorn_unbalanced(a, b, ot.dist(x, y), epsilon, rho, method, numItermax=steps, stopThr=0)
    return lambda: plan


def _numpy(x: np.ndarray, y: np.ndarray, epsilon: float, rho: float, steps: int) -> Callable[[], np.ndarray]:
    """On a stored float32 kernel, with the best common shift at each step."""
    kernel = x @ (y.T * np.float32(2 / epsilon))
    kernel -= np.sum(y * y, axis=1) / np.float32(epsilon)
    tops = kernel.max(axis=1)
    kernel -= tops[:, None]
    np.exp(np.maximum(kernel, -50, out=kernel), out=kernel)
    least = np.sum(x * x, axis=1) - epsilon * tops.astype(np.float64)
    g = np.zeros(len(y))
    for _ in range(steps):
        f = (
            rho
            / (rho + epsilon)
            * (least - epsilon * np.log(kernel @ np.exp(g / epsilon, dtype=np.float32) / len(y)))
        )
        f += rho / 2 * np.log(np.exp(-f / rho).mean() / np.exp(-g / rho).mean())
        top = (f - least).max()
        u = np.exp((f - least - top) / epsilon, dtype=np.float32)
        g = -rho / (rho + epsilon) * (top + epsilon * np.log(u @ kernel / len(x), dtype=np.float64))
    return lambda: u[:, None] * (kernel * np.exp((g + top) / epsilon)) / kernel.size


def _error(plan: np.ndarray, marginals: list[np.ndarray]) -> float:
    sums = (plan.sum(axis=axis, dtype=np.float64) for axis in (1, 0))
    return float(
        sum(np.abs(each - own).sum() for each, own in zip(sums, marginals, strict=True)) / marginals[0].sum()
    )


def _fewest_steps(solve: Solver, marginals: list[np.ndarray], goal: float) -> int | None:
    def suffice(steps: int) -> bool:
        return _error(solve(steps)(), marginals) <= goal

    enough = next((steps for steps in (16, 64, _MOST_STEPS) if suffice(steps)), None)
    too_few = enough // 4 if enough and enough > 16 else 0
    while enough and enough - too_few > max(1, enough // 8):
        middle = (enough + too_few) // 2
        enough, too_few = (middle, too_few) if suffice(middle) else (enough, middle)
    return enough


def unbalanced(bench: Bench) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((size, 16), np.float32) for size in bench.sized((200, 100), (10_000, 2_000)))
    x[::20] += 1.5
    for epsilon, rho in bench.sized([(1.6, 32.0)], [(0.32, 3.2), (1.6, 32.0)]):
        case = f"epsilon = {epsilon:g}, rho = {rho:g}, mean cost 34"
        solve = partial(otdist.sinkhorn, epsilon=epsilon, relax=rho)
        best = solve(x.astype(np.float64), y.astype(np.float64), tolerance=1e-9).plan()
        marginals = [best.sum(axis=1), best.sum(axis=0)]
        error = _error(solve(x, y).plan(), marginals)
        yield Figure(case, "marginals' distance from the optimum's", error, Kind.ERROR, at_most=3 * TOLERANCE)
        goal = max(error, TOLERANCE)

        def stopped_at_goal(solver: Solver) -> Callable | None:
            with np.errstate(all="ignore"):
                steps = _fewest_steps(solver, marginals, goal)  # noqa: B023
            return partial(solver, steps) if steps else None

        pots = {}
        for method in _METHODS:
            # float64 is the slower, so it is tried only where float32 fails.
            for dtype in np.float32, np.float64:
                if work := stopped_at_goal(
                    partial(_pot, x.astype(dtype), y.astype(dtype), epsilon, rho, method)
                ):
                    pots[f"{method}, {dtype.__name__}"] = work
                    break
        name = min(pots, key=lambda each: timed(pots[each])[0])
        plain = stopped_at_goal(partial(_numpy, x, y, epsilon, rho))
        (seconds, ours), (theirs, _), *numpy = in_turn(
            partial(solve, x, y), pots[name], *filter(None, [plain]), repeats=5
        )
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(case, "sweeps", ours.iterations, Kind.COUNT)
        yield Figure(
            case, "times faster than POT's fastest", theirs / seconds, Kind.LEAD, at_least=5, note=name
        )
        yield from (Figure(case, "times faster than NumPy", each / seconds, Kind.LEAD) for each, _ in numpy)
