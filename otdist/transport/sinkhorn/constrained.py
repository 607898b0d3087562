"""Cuturi's constrained form: the cheapest plan whose KL divergence from a x b is at most a given one."""

import numpy as np

from ..epsilon import least_epsilon
from ..geometry import Geometry
from .ascent import Point
from .loop import Loop

_FACTOR = 4.0
# Beyond these multiples of the default epsilon, the plan no longer changes.
_SMALLEST = 1e-5
_LARGEST = 1e8


def within_kl(loop: Loop, epsilon: float, g: np.ndarray | None, max_kl: float) -> tuple[Geometry, Point]:
    """Search for the epsilon at which the divergence, which falls as epsilon rises, equals `max_kl`."""
    from scipy.optimize import brentq

    latest = loop.solve(epsilon, g)

    def excess(log_epsilon: float) -> float:
        nonlocal latest
        if log_epsilon != np.log(latest[0].epsilon):
            latest = loop.solve(float(np.exp(log_epsilon)), latest[1].g)
        geometry, point = latest
        plan_objective = point.value + float(np.sum(point.sweep.mass * point.g))
        return (plan_objective - point.sweep.cost) / geometry.epsilon - max_kl

    here = np.log(epsilon)
    rising = excess(here) > 0 or max_kl == 0
    least = max(
        _SMALLEST * epsilon, _FACTOR * least_epsilon(loop.problem.carried, loop.problem.tree.widest_gap)
    )
    while (rising or np.log(least) < here) and here < np.log(_LARGEST * epsilon):
        there = here + np.log(_FACTOR) * (1 if rising else -1)
        if (excess(there) > 0) != rising and max_kl > 0:
            known = {here: 1.0 if rising else -1.0, there: -1.0 if rising else 1.0}
            # Solved again from another start, an end could change sign within the tolerance.
            excess(brentq(lambda at: known.get(at) or excess(at), here, there, xtol=loop.tolerance))  # noqa: B023
            break
        here = there
    return latest
