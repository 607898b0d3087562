"""Greenkhorn's updates, on the plan u[i] K[i, j] v[j]."""

import math

import numpy as np

from .compiled import inline, kernel

WIDEST_SCALING = 1e15


@inline
def _worst(targets: np.ndarray, scalings: np.ndarray, products: np.ndarray) -> tuple[int, float]:
    """The line with the largest rho = sum - target + target log(target / sum), and that rho."""
    place, worst = 0, 0.0
    for k in range(len(targets)):
        target, mass = targets[k], scalings[k] * products[k]
        miss = mass - target
        # This bound on rho spares all but a few lines the logarithm.
        if miss * miss > 2 * worst * min(mass, target):
            if abs(miss) < 1e-5 * target:
                rho = miss * miss / (2 * target)
            else:
                rho = miss + target * (math.log(target) - math.log(max(mass, 1e-300)))
            if rho > worst:
                place, worst = k, rho
    return place, worst


@inline
def _rescale(
    k: int, line: np.ndarray, target: float, own: np.ndarray, products: np.ndarray, others: np.ndarray
) -> bool:
    """Give line k its target, and say whether its scaling stayed in range."""
    wanted = target / max(products[k], 1e-300)
    scaling = min(max(wanted, 1 / WIDEST_SCALING), WIDEST_SCALING)
    change, own[k] = scaling - own[k], scaling
    for j in range(len(line)):
        others[j] += change * line[j]
    return scaling == wanted


@kernel
def greedy_updates(
    rows: np.ndarray,
    columns: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    count: int,
) -> bool:
    """Rescale the worst line `count` times. False if that stopped early, at a scaling out of range.

    `rows` is K and `columns` its transpose. `by_row` is K v and `by_column` is u K, and both are kept so.
    """
    for _ in range(count):
        i, of_row = _worst(a, u, by_row)
        j, of_column = _worst(b, v, by_column)
        if of_row >= of_column:
            in_range = _rescale(i, rows[i], a[i], u, by_row, by_column)
        else:
            in_range = _rescale(j, columns[j], b[j], v, by_column, by_row)
        if not in_range:
            return False
    return True
