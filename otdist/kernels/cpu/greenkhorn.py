"""Greenkhorn's updates, on the plan u[i] K[i, j] v[j]."""

import math
from typing import Any

import numpy as np

from .compiled import inline, kernel
from .simd import filled, lanes, load, maximum, total

WIDEST_SCALING = 1e15
_BLOCK = 16


@inline
def _rho(target: float, mass: float) -> float:
    miss = mass - target
    if abs(miss) < 1e-5 * target:
        return miss * miss / (2 * target)
    return miss - target * math.log(max(mass / target, 1e-300))


@inline
def _headroom(target: Any, mass: Any, rho: float) -> Any:
    """Positive if these can have a larger rho, by a bound on it that is exact to the third order of the miss."""
    miss = mass - target
    return miss * miss * (target + target + mass) - mass * target * (6 * rho)


@inline
def _may_exceed(
    targets: np.ndarray, scalings: np.ndarray, products: np.ndarray, start: int, rho: float
) -> bool:
    most = filled(targets, 0.0)
    for k in range(0, _BLOCK, lanes(targets)):
        mass = load(scalings, start + k) * load(products, start + k)
        most = maximum(most, _headroom(load(targets, start + k), mass, rho))
    return total(most) > 0


@inline
def _worst(
    targets: np.ndarray, scalings: np.ndarray, products: np.ndarray, worst: float
) -> tuple[int, float]:
    """The line with the largest rho above `worst`, or else -1, and that rho. Few lines need the logarithm."""
    place = -1
    for start in range(0, len(targets), _BLOCK):
        if start + _BLOCK <= len(targets) and not _may_exceed(targets, scalings, products, start, worst):
            continue
        for k in range(start, min(start + _BLOCK, len(targets))):
            target = targets[k]
            mass = scalings[k] * products[k]
            if _headroom(target, mass, worst) > 0:
                rho = _rho(target, mass)
                if rho > worst:
                    place = k
                    worst = rho
    return place, worst


@inline
def _rescale(
    k: int, line: np.ndarray, target: float, own: np.ndarray, products: np.ndarray, others: np.ndarray
) -> bool:
    """Give line k its target, and say whether its scaling stayed in range."""
    wanted = target / max(products[k], 1e-300)
    scaling = min(max(wanted, 1 / WIDEST_SCALING), WIDEST_SCALING)
    change = scaling - own[k]
    own[k] = scaling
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
    """Rescale the line with the largest rho = sum - target + target log(target / sum), `count` times.

    False if that stopped early, at a scaling out of range. `rows` is K and `columns` its transpose.
    `by_row` is K v and `by_column` is u K, and both are kept so.
    """
    for _ in range(count):
        i, of_row = _worst(a, u, by_row, 0.0)
        j, _ = _worst(b, v, by_column, of_row)
        if i < 0 and j < 0:
            break
        if j < 0:
            in_range = _rescale(i, rows[i], a[i], u, by_row, by_column)
        else:
            in_range = _rescale(j, columns[j], b[j], v, by_column, by_row)
        if not in_range:
            return False
    return True
