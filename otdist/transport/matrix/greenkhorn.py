"""Greenkhorn, which rescales only the row or column that is furthest off (Altschuler et al., NeurIPS 2017)."""

import numpy as np

from ...kernels.cpu.greenkhorn import greedy_updates
from .problem import Solution, Steps
from .regularised import Entropy


def greenkhorn(dual: Entropy, g: np.ndarray, tolerance: float, steps: Steps) -> Solution:
    """A step is n + m updates. Scalings that leave their range are absorbed into the potentials."""
    x = dual.start(g)
    in_range = False
    while not in_range:
        scalings, in_range = _scale(dual.solution(x).plan, dual, tolerance, steps)
        x = x + dual.epsilon * np.log(scalings)
    return dual.solution(x)


def _scale(kernel: np.ndarray, dual: Entropy, tolerance: float, steps: Steps) -> tuple[np.ndarray, bool]:
    transposed = np.ascontiguousarray(kernel.T)
    scalings = np.ones(len(dual.weights))
    in_range = True
    u, v = np.split(scalings, [dual.rows])
    a = dual.problem.a
    b = dual.problem.b
    updated = False
    while True:
        # Afresh at each step, since the running sums gather rounding errors.
        by_row = kernel @ v
        by_column = transposed @ u
        error = float(np.abs(u * by_row - a).sum() + np.abs(v * by_column - b).sum())
        if updated:
            steps.record(dual.epsilon, error)
        if error <= tolerance or not (steps.left and in_range):
            return scalings, in_range
        in_range = greedy_updates(kernel, transposed, a, b, u, v, by_row, by_column, len(scalings))
        updated = True
