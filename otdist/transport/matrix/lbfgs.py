"""L-BFGS for the duals of transport, whose gradient is the error of the marginals.

SciPy's takes no preconditioner, cannot stop on an L1 norm, gives up once rounding hides the change of value, and
spends longer on a step than a screened dual takes to evaluate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...kernels.cpu.quasi_newton import direction, remember
from .problem import Steps

_MEMORY = 10
_MOST_TRIALS = 60
_STEPS_WITHOUT_GAIN = 2000


class Slope(NamedTuple):
    """A convex function at the point x."""

    x: np.ndarray
    value: float
    noise: float
    """How far rounding can move the value."""
    gradient: np.ndarray
    curvature: np.ndarray
    """About the diagonal of the Hessian, and positive."""

    @property
    def error(self) -> float:
        return float(np.abs(self.gradient).sum())


Function = Callable[[np.ndarray], Slope]


def minimise(function: Function, x: np.ndarray, epsilon: float, tolerance: float, steps: Steps) -> np.ndarray:
    """The best point, once its error is within `tolerance`, the steps run out, or the error has stopped falling."""
    moves, changes = np.zeros((2, _MEMORY, len(x)))
    here = best = function(x)
    least = here.error
    remembered = 0
    idle = 0
    while least > tolerance and steps.left and idle < _STEPS_WITHOUT_GAIN:
        there = _search(function, here, direction(here.gradient, here.curvature, moves, changes, remembered))
        row = remembered % _MEMORY
        if remember(here.x, there.x, here.gradient, there.gradient, moves[row], changes[row]):
            remembered += 1
        elif remembered:
            remembered = 0
        else:
            break
        here = there
        error = there.error
        idle = idle + 1
        steps.record(epsilon, error)
        if error < least:
            best = here
            least = error
            idle = 0
    return best.x


def _search(function: Function, start: Slope, way: np.ndarray) -> Slope:
    """A point along `way` that meets Wolfe's conditions, in Hager and Zhang's form that survives rounding."""
    fall = -(start.gradient @ way)
    low = 0.0
    high = np.inf
    length = 1.0
    for _ in range(_MOST_TRIALS if fall > 0 else 0):
        point = function(start.x + length * way)
        rise = point.gradient @ way
        gain = start.value - point.value
        if rise < -0.9 * fall:
            low = length
        elif rise <= 0 or gain >= 1e-4 * length * fall or (gain >= -start.noise and rise <= 0.9 * fall):
            return point
        else:
            high = length
        if high == np.inf:
            length *= 4
        else:
            length = low + (high - low) * (0.5 if low else max(0.1, fall / (fall + rise)))
    return start
