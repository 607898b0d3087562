"""Adaptive primal-dual accelerated gradient descent (Dvurechensky et al., ICML 2018)."""

from collections.abc import Iterator

import numpy as np

from .lbfgs import Slope
from .problem import Solution, Steps
from .regularised import Dual

# The average forgets its first plans only as 1 / steps^2. Starting it afresh makes the convergence linear.
_GAIN_A_RESTART = 10
_MOST_DOUBLINGS = 200


def apdagd(dual: Dual, g: np.ndarray, tolerance: float, steps: Steps) -> Solution:
    """The plan is an average of those along the way. It stops on its marginal error and its duality gap."""
    point = dual.at(dual.start(g))
    plan = dual.blank_plan()
    dual.sums(point.x, plan, 1.0)
    while steps.left:
        goal = point.error / _GAIN_A_RESTART
        for point, error in _descend(dual, point, plan):  # noqa: B020
            steps.record(dual.epsilon, error)
            if error <= tolerance and _gap(dual, point, plan) <= tolerance * dual.problem.scale + point.noise:
                return dual.solution(point.x, plan)
            if error <= goal or not steps.left:
                break
    return dual.solution(point.x, plan)


def _gap(dual: Dual, point: Slope, average: np.ndarray) -> float:
    plan = dual.tidy(average)
    return dual.problem.cost_of(plan) + dual.penalty(plan) + point.value


def _descend(dual: Dual, eta: Slope, plan: np.ndarray) -> Iterator[tuple[Slope, float]]:
    """After each step, the dual point and the marginal error of `plan`. The names are the paper's."""
    # In the norm of the weights, entropy's dual is about as curved for a light point as for a heavy one.
    norm = (dual.weights if dual.entropic else np.ones(len(eta.x))) / dual.epsilon
    zeta = eta.x
    beta = 0.0
    lipschitz = 4.0
    residual = np.zeros(len(eta.x))
    while True:
        lipschitz = max(lipschitz / 2, 1e-9)
        for _ in range(_MOST_DOUBLINGS):
            alpha = (1 + np.sqrt(1 + 4 * lipschitz * beta)) / (2 * lipschitz)
            tau = alpha / (beta + alpha)
            middle = dual.at(tau * zeta + (1 - tau) * eta.x)
            step = -alpha * middle.gradient / norm
            reached = dual.at(middle.x + tau * step)
            if _is_under_model(middle, reached, lipschitz * norm):
                break
            lipschitz *= 2
        zeta = zeta + step
        eta = reached
        beta = beta + alpha
        dual.sums(middle.x, plan, tau)
        residual = tau * middle.gradient + (1 - tau) * residual
        yield eta, float(np.abs(residual).sum())


def _is_under_model(start: Slope, end: Slope, curvature: np.ndarray) -> bool:
    move = end.x - start.x
    allowance = (curvature * move) @ move / 2
    if allowance > 100 * start.noise:
        return bool(end.value <= start.value + start.gradient @ move + allowance < np.inf)
    # Rounding hides so small a change of value. For a quadratic, this test of the gradients is the same.
    return bool((end.gradient - start.gradient) @ move / 2 <= allowance)
