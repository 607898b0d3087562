"""Gromov-Wasserstein beside POT's entropic solver. Both plans are judged here, on the whole matrices."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import rel_entr

import otdist

from .measure import Bench, Figure, Kind, timed


def _objective(plan: np.ndarray, first: np.ndarray, second: np.ndarray, epsilon: float) -> float:
    plan, first, second = (each.astype(np.float64) for each in (plan, first, second))
    a, b = plan.sum(axis=1), plan.sum(axis=0)
    cost = a @ first**2 @ a + b @ second**2 @ b - 2 * np.sum(first @ plan * (plan @ second))
    return float(cost + epsilon * rel_entr(plan, np.outer(a, b)).sum())


def gromov(bench: Bench) -> Iterator[Figure]:
    """Two draws of one mixture, of which the second is turned into a wider space."""
    import ot

    rng = np.random.default_rng(0)
    rows = bench.sized(100, 4000)
    x, y = 2 * rng.standard_normal((6, 3))[rng.integers(6, size=(2, rows))] + rng.standard_normal(
        (2, rows, 3)
    )
    y = y @ np.linalg.qr(rng.standard_normal((8, 3)))[0].T + 0.1 * rng.standard_normal((rows, 8))
    x, y = x.astype(np.float32), y.astype(np.float32)
    even = np.full(rows, 1 / rows)

    def pot(epsilon: float, steps: int) -> np.ndarray:
        """With tolerances that are loosened to about ours. It needs float64, and its warm start overflows."""
        options = {"epsilon": epsilon, "tol": 1e-4 / rows, "stopThr": 1e-4 / np.sqrt(rows)}
        matrices = (ot.dist(each.astype(np.float64)) for each in (x, y))
        with warnings.catch_warnings(action="ignore"):
            return ot.gromov.entropic_gromov_wasserstein(*matrices, even, even, max_iter=steps, **options)

    found = otdist.gromov_wasserstein(x, y)
    # POT's kernel may underflow at the default, so both are timed at the least of these multiples that it can solve.
    factor = next(each for each in 2 ** np.arange(12) if abs(pot(each * found.epsilon, 2).sum() - 1) < 1e-3)
    case = f"{rows:,} a side, {factor} times the default epsilon"
    epsilon = float(factor * found.epsilon)
    seconds, found = timed(partial(otdist.gromov_wasserstein, x, y, epsilon=epsilon), 3)
    their_time, plan = timed(partial(pot, epsilon, 100))
    ours, theirs = (_objective(each, ot.dist(x), ot.dist(y), epsilon) for each in (found.plan(), plan))
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "times faster than POT", their_time / seconds, Kind.LEAD, at_least=20)
    yield Figure(case, "objective over POT's", ours / theirs, Kind.ERROR, at_most=1.001)
    yield Figure(
        case, "stated objective over the plan's", found.objective / ours, Kind.AGREEMENT, 0.999, 1.001
    )
