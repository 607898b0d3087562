"""Solve many small entropic problems, each on a stored kernel that stays in the cache.

The iteration is Sinkhorn's with Nesterov's momentum, restarted when it overshoots. Scalings that grow large are
absorbed into the potential, and the kernel is then built again, so nothing underflows at any epsilon.
"""

import numpy as np

from .annealing import STAGE_FACTOR, STAGE_TOLERANCE, stage_count
from .compiled import inline, kernel, summing
from .costs import pair_costs
from .exponential import LOG2_E, exp2
from .simd import VECTOR_BYTES, filled, lanes, load, multiply_add, store

_PAD = VECTOR_BYTES
"""Four vectors of float32."""
_ABSORB_AT = 12.0

_stage_count = inline(stage_count)


@inline
def _combine(matrix: np.ndarray, factors: np.ndarray, count: int, out: np.ndarray) -> None:
    """out = the sum of the first `count` lines of `matrix`, each times its factor."""
    width = lanes(out)
    for j in range(0, len(out), 4 * width):
        s0 = s1 = s2 = s3 = filled(out, 0)
        for i in range(count):
            s0 = multiply_add(load(matrix, (i, j)), factors[i], s0)
            s1 = multiply_add(load(matrix, (i, j + width)), factors[i], s1)
            s2 = multiply_add(load(matrix, (i, j + 2 * width)), factors[i], s2)
            s3 = multiply_add(load(matrix, (i, j + 3 * width)), factors[i], s3)
        for step, vector in enumerate((s0, s1, s2, s3)):
            store(out, j + step * width, vector)


@inline
def _build(
    costs: np.ndarray, g: np.ndarray, rate: float, f: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> None:
    """The kernel 2**(rate (f + g - cost)) and its transpose, with f such that each row's largest entry is 1.

    `g` must include the columns' weights, or the largest entry could be one that carries nothing.
    """
    for i in range(len(costs)):
        least = np.inf
        for j in range(len(g)):
            least = min(least, costs[i, j] - g[j])
        f[i] = least
        for j in range(len(g)):
            rows[i, j] = max(rate * (f[i] + g[j] - costs[i, j]), -80.0)
        for j in range(0, len(g), lanes(rows)):
            store(rows, (i, j), exp2(load(rows, (i, j))))
        for j in range(len(g)):
            columns[j, i] = rows[i, j]


@summing
def _step(b: np.ndarray, w: np.ndarray, received: np.ndarray, logs: np.ndarray, momentum: float) -> tuple:
    """Move the columns' log-scalings: logs[0] with momentum, logs[1] without, which logs[2] last was.

    Returns the marginal error before the move, its agreement with the gradient, and the scalings' size.
    """
    error = agreement = size = 0.0
    for j in range(len(b)):
        mass = w[j] * received[j]
        # Near log2(b / mass), but bounded, and with no logarithm to take.
        plain = logs[0, j] + 2 * LOG2_E * (b[j] - mass) / (b[j] + mass + 1e-300)
        error += abs(b[j] - mass)
        agreement += (b[j] - mass) * (plain - logs[1, j])
        logs[2, j], logs[0, j], logs[1, j] = logs[0, j], plain + momentum * (plain - logs[1, j]), plain
        size += abs(logs[0, j]) > _ABSORB_AT
    return error, agreement, size


@summing
def _plan_cost(costs: np.ndarray, rows: np.ndarray, u: np.ndarray, w: np.ndarray) -> float:
    total = 0.0
    for i in range(len(costs)):
        for j in range(costs.shape[1]):
            # An entry at the floor stands for 0.
            total += u[i] * (w[j] * np.float64(rows[i, j]) * costs[i, j] if rows[i, j] > 2.0**-79 else 0.0)
    return total


@summing
def _mean_cost(costs: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            total += a[i] * b[j] * costs[i, j]
    return total


@inline
def _solve(
    costs: np.ndarray, a: np.ndarray, b: np.ndarray, settings: tuple, like: np.ndarray, out: np.ndarray
) -> None:
    epsilon, share, tolerance, max_iterations = settings
    n, m = costs.shape
    mean_cost = _mean_cost(costs, a, b)
    epsilon = epsilon if epsilon > 0 else share * mean_cost if mean_cost > 0 else 1.0
    if epsilon > (4 if like.itemsize == 4 else 1e7) * mean_cost > 0:
        # Epsilon times the kernel's rounding would swamp the objective.
        return
    # A weight near the kernel's floor could never be met.
    b = np.where(b > 2.0**-60, b, 0.0)
    rows = np.zeros((n, m + -m % _PAD), like.dtype)
    columns = np.zeros((m, n + -n % _PAD), like.dtype)
    u = np.zeros(columns.shape[1], like.dtype)
    w = np.zeros(rows.shape[1], like.dtype)
    received = np.zeros_like(rows[0])
    logs = np.zeros((3, rows.shape[1]), like.dtype)
    f = np.zeros(n)
    g = np.zeros(m)
    stage = _stage_count(share * mean_cost, epsilon)
    iterations = 0
    age = 0
    stale = True
    error = np.inf
    rate = LOG2_E / (epsilon * STAGE_FACTOR**stage)
    while True:
        if stale:
            _build(costs, g + np.log2(b) / rate, rate, f, rows, columns)
        for j in range(0, m, lanes(w)):
            store(w, j, exp2(load(logs, (0, j))))
        for j in range(m):
            w[j] *= b[j] > 0
        _combine(columns, w, m, u)
        for i in range(n):
            u[i] = a[i] / u[i]
        _combine(rows, u, n, received)
        error, agreement, size = _step(b, w, received, logs, age / (age + 3))
        iterations = iterations + 1
        age = age + 1 if agreement > 0 else 0
        done = error <= (max(tolerance, STAGE_TOLERANCE) if stage else tolerance)
        if (done and not stage) or iterations >= max_iterations:
            break
        stale = done or size > 0
        if stale:
            for j in range(m):
                g[j] += logs[0, j] / rate
                logs[1, j] = 0.0 if done else logs[1, j] - logs[0, j]
                logs[0, j] = 0.0
        if done:
            stage = stage - 1
            age = 0
            rate = STAGE_FACTOR * rate
    objective = 0.0
    for i in range(n):
        objective += a[i] * (f[i] + np.log2(u[i] / a[i]) / rate) if u[i] > 0 else 0.0
    for j in range(m):
        objective += b[j] * (g[j] + logs[2, j] / rate) if b[j] > 0 else 0.0
    out[0] = _plan_cost(costs, rows, u, w)
    out[1] = objective
    out[2] = np.inf if stage else error
    out[3] = iterations
    out[4] = epsilon


@kernel
def solve_each(
    x: np.ndarray,
    a: np.ndarray,
    x_starts: np.ndarray,
    y: np.ndarray,
    b: np.ndarray,
    y_starts: np.ndarray,
    kind: int,
    epsilons: np.ndarray,
    settings: tuple[float, float, int, int],
    like: np.ndarray,
) -> np.ndarray:
    """For each problem: cost, objective, marginal error, iterations and epsilon. Kernels have the type of `like`.

    The problems' points lie end to end. `settings` holds the share of the mean cost from which epsilon is lowered, and
    at which it stays if it is given as 0; the tolerance; the most iterations; and the most pairs. A problem with more
    pairs, or too large an epsilon for that type, is left with infinite figures.
    """
    share, tolerance, max_iterations, most_pairs = settings
    out = np.full((len(epsilons), 5), np.inf)
    for k in range(len(epsilons)):
        here = slice(x_starts[k], x_starts[k + 1])
        there = slice(y_starts[k], y_starts[k + 1])
        if len(a[here]) * len(b[there]) <= most_pairs:
            shares_a = a[here] / a[here].sum()
            shares_b = b[there] / b[there].sum()
            own = (epsilons[k], share, tolerance, max_iterations)
            _solve(pair_costs(x[here], y[there], kind), shares_a, shares_b, own, like, out[k])
    return out
