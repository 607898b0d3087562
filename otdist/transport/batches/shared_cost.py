"""Many pairs of histograms on one cost matrix: each Sinkhorn step is two matrix products for them all."""

import numpy as np

from ...errors import InputError
from ..gaps import sure_tolerance
from ..geometry import FLAT, FORBIDDING, check_costs
from ..matrix.problem import Matrix

# Scalings within e**+-REACH cannot lift a kernel entry below e**-FLOOR to any weight, so such entries can be 0.
_REACH = 150.0
_FLOOR = 400.0


def checked_costs(costs: np.ndarray) -> np.ndarray:
    if costs.ndim != 2 or not costs.size:
        raise InputError(f"cost must be a matrix (n, m), not of shape {costs.shape}")
    check_costs(costs, 0)
    return costs.astype(np.float64)


class SharedCost:
    def __init__(self, costs: np.ndarray, epsilon: float) -> None:
        self.costs = costs
        even = Matrix(self.costs, *(np.full(size, 1 / size) for size in costs.shape))
        self.epsilon = epsilon
        allowed = np.abs(self.costs[self.costs < FORBIDDING])
        self.solved_at = min(self.epsilon, FLAT * allowed.max(initial=0) or self.epsilon)
        self.least = np.nan_to_num(self.costs.min(axis=1), posinf=0)
        exponents = (self.least[:, None] - self.costs) / self.solved_at
        self.kernel = np.where((exponents > -_FLOOR) & (self.costs < FORBIDDING), np.exp(exponents), 0)
        # A huge cost that merely forbids its pair is never paid, but a gap that has no way round it may be.
        self.dearest = max(
            even.tree.widest_gap, self.solved_at * -exponents.min(where=self.kernel > 0, initial=0)
        )

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def solve(self, a: np.ndarray, b: np.ndarray, tolerance: float, max_iterations: int) -> np.ndarray:
        """For each row of `a` and `b`: cost, objective, marginal error, iterations and epsilon.

        A problem leaves the products when it is done. One whose scalings outgrow floating point gets an infinite error.
        """
        a = a / a.sum(axis=1, keepdims=True)
        b = b / b.sum(axis=1, keepdims=True)
        figures = np.full((len(a), 5), np.inf)
        active = np.arange(len(a))
        logs = np.zeros_like(b)
        plain = np.zeros_like(b)
        age = np.zeros((len(a), 1))
        priced = self.kernel * np.where(self.kernel > 0, self.costs, 0)
        for iteration in range(1, max_iterations + 1):
            w = b * np.exp(logs)
            sums = np.where(a > 0, w @ self.kernel.T, 1)
            u = a / sums
            mass = w * (u @ self.kernel)
            error = np.abs(mass - b).sum(axis=1)
            sound = (np.abs(logs).max(axis=1) < _REACH) & (sums.min(axis=1) > np.exp(-_REACH))
            if (done := sound & (error <= tolerance - 1e-14)).any():
                cost = np.sum((u[done] @ priced) * w[done], axis=1)
                is_sure = error[done] <= sure_tolerance(tolerance, cost, self.solved_at, self.dearest)
                done[done], cost = is_sure, cost[is_sure]
                duals = np.sum(b[done] * logs[done], axis=1) - np.sum(a[done] * np.log(sums[done]), axis=1)
                objective = a[done] @ self.least + self.solved_at * duals
                figures[active[done]] = np.c_[
                    cost, objective, error[done], np.full((len(cost), 2), [iteration, self.epsilon])
                ]
            # Nesterov's momentum, restarted where it runs against the gradient.
            reached = logs + np.where(b > 0, np.log(b / mass), 0)
            age = np.where(np.sum((b - mass) * (reached - plain), axis=1, keepdims=True) > 0, age + 1, 0)
            logs = reached + np.maximum(age - 1, 0) / (age + 2) * (reached - plain)
            plain = reached
            if not (going := sound & ~done).all():
                a, b, logs, plain, age, active = (each[going] for each in (a, b, logs, plain, age, active))
            if not len(active):
                break
        return figures
