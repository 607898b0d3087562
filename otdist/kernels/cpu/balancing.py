"""Scale the rows and columns of exp(logits) until each sums to 1.

The state is the logarithm of each column's scaling; rows are normalised exactly whenever it is measured.
"""

import numpy as np

from .compiled import inline, kernel, summing

_SWEEPS_A_ROUND = 8
# Products of smaller shares could be subnormal, and very slow.
_NEGLIGIBLE_LOGIT = -140.0
_HOPELESS_DAMPING = 1e8


@kernel
def level(scores: np.ndarray, partners: np.ndarray) -> None:
    """Shift each matrix's rows and columns so that its best matching, `partners`, scores 0 and no pair more.

    The shifts are the assignment's duals, by Bellman-Ford. At any temperature the balanced matrix is then near.
    """
    n = scores.shape[1]
    for k in range(len(scores)):
        matrix = scores[k]
        partner = partners[k]
        price = np.zeros(n)
        for _ in range(n):
            moved = False
            for i in range(n):
                own = matrix[i, partner[i]]
                paid = price[partner[i]]
                for j in range(n):
                    bid = matrix[i, j] - own + paid
                    moved |= bid > price[j]
                    price[j] = max(price[j], bid)
            if not moved:
                break
        for i in range(n):
            own = matrix[i, partner[i]]
            paid = price[partner[i]]
            for j in range(n):
                matrix[i, j] = min(matrix[i, j] - own + paid - price[j], 0.0)


@inline
def _measure(logits: np.ndarray, v: np.ndarray, floor: float, plan: np.ndarray, mass: np.ndarray) -> tuple:
    """Fill the plan and its column sums. Returns the semi-dual's value, and the largest error of a sum."""
    n = len(v)
    value = 0.0
    error = 0.0
    mass[:] = 0.0
    for i in range(n):
        top = -np.inf
        total = 0.0
        for j in range(n):
            top = max(top, logits[i, j] + v[j])
        for j in range(n):
            logit = logits[i, j] + v[j] - top
            plan[i, j] = np.exp(logit) if logit > floor else 0.0
            total += plan[i, j]
        for j in range(n):
            plan[i, j] /= total
            mass[j] += plan[i, j]
        value += v[i] - top - np.log(total)
    for j in range(n):
        error = max(error, abs(mass[j] - 1))
    return value, error


@summing
def _dot(x: np.ndarray, y: np.ndarray, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += x[j] * y[j]
    return total


@inline
def _sweep(plan: np.ndarray, mass: np.ndarray, sweeps: int, v: np.ndarray) -> None:
    """Sinkhorn's iteration on the stored plan, too few times for its scalings to overflow."""
    n = len(v)
    scaling = np.ones(n)
    for sweep in range(sweeps):
        for j in range(n):
            scaling[j] = 1 / max(mass[j], 1e-100)
            mass[j] = 0.0
        for i in range(n if sweep < sweeps - 1 else 0):
            factor = 1 / _dot(plan[i], scaling, n)
            for j in range(n):
                mass[j] += factor * plan[i, j]
    for j in range(n):
        v[j] += np.log(scaling[j])


@inline
def _newton_step(plan: np.ndarray, mass: np.ndarray, damping: float) -> np.ndarray:
    """Solve (diag(mass) - P'P + damping I) step = 1 - mass, by Cholesky's method."""
    n = len(mass)
    columns = np.empty((n, n))
    lower = np.empty((n, n))
    step = np.empty(n)
    for i in range(n):
        for j in range(n):
            columns[j, i] = plan[i, j]
    for i in range(n):
        for j in range(i):
            entry = -_dot(columns[i], columns[j], n) - _dot(lower[i], lower[j], j)
            lower[i, j] = entry / lower[j, j] if abs(entry) > 1e-60 else 0.0
        pivot = mass[i] - _dot(columns[i], columns[i], n) - _dot(lower[i], lower[i], i)
        lower[i, i] = np.sqrt(max(pivot + damping, damping))
        step[i] = (1 - mass[i] - _dot(lower[i], step, i)) / lower[i, i]
    for i in range(n - 1, -1, -1):
        step[i] /= lower[i, i]
        for j in range(i):
            step[j] -= lower[i, j] * step[i]
    return step


@inline
def _balance(logits: np.ndarray, tolerance: float, max_iterations: int, plan: np.ndarray) -> float:
    n = len(logits)
    v = np.zeros(n)
    mass = np.empty(n)
    iterations = 0
    value, error = _measure(logits, v, _NEGLIGIBLE_LOGIT, plan, mass)
    # Sweeps crawl near a permutation, so they get about the time that Newton's method would take.
    budget = min(16 + 2 * n, max_iterations)
    while error > tolerance and iterations < budget:
        sweeps = min(_SWEEPS_A_ROUND, budget - iterations)
        _sweep(plan, mass, sweeps, v)
        value, error = _measure(logits, v, _NEGLIGIBLE_LOGIT, plan, mass)
        iterations += sweeps
    damping = error
    while error > tolerance and iterations < max_iterations and damping < _HOPELESS_DAMPING:
        trial = _newton_step(plan, mass, damping)
        noise = 0.0
        for j in range(n):
            trial[j] += v[j]
            noise += 1e-14 * (1 + abs(v[j]) + abs(value))
        new_value, new_error = _measure(logits, trial, _NEGLIGIBLE_LOGIT, plan, mass)
        if new_value > value + noise or (new_value >= value - noise and new_error < error):
            v = trial
            value = new_value
            error = new_error
            damping = max(damping / 4, 1e-15)
        else:
            _measure(logits, v, _NEGLIGIBLE_LOGIT, plan, mass)
            damping *= 8
        iterations += 1
    return _measure(logits, v, -np.inf, plan, mass)[1]


@kernel
def balance(
    logits: np.ndarray, tolerance: float, max_iterations: int, plans: np.ndarray, errors: np.ndarray
) -> None:
    """Fill `plans` (batch, n, n), and `errors` with how far a column sum of each may be from 1.

    Each matrix of logits must span a few dozen at most, or have been through `level`.
    """
    for k in range(len(logits)):
        errors[k] = _balance(logits[k], tolerance, max_iterations, plans[k])
