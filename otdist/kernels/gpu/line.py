"""Transport on projections: cuBLAS projects, CuPy sorts, and kernels do the rest."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .runtime import Array, cupy, kernels, upload

_PROJECTED_VALUES = 2**27


def projections(lines: Sequence[Array], axes: np.ndarray) -> Iterator[Array]:
    """The positions on each axis in turn, of rows that were framed in blocks."""
    step = max(1, _PROJECTED_VALUES // sum(each.shape[1] for each in lines))
    for first in range(0, len(axes), step):
        some = upload(axes[first : first + step], lines[0].dtype)
        parts = [cupy().matmul(some, each) for each in lines]
        z = parts[0] if len(parts) == 1 else cupy().concatenate(parts, axis=1)
        yield from (z[k] for k in range(len(z)))


def _each(kernel: str, like: Array, count: int, *arguments: Any) -> None:
    kernels("line", WORK=like.dtype).each(kernel, count, *arguments)


def _running_sums(z: Array, values: Array, order: Array, from_top: bool, last: Array = None) -> Array:
    ordered = cupy().empty(len(z), np.float64)
    _each("arrange", z, len(z), values, order, len(z), from_top, ordered, last)
    return cupy().cumsum(ordered)


def _sorted(z: Array, weights: Array) -> tuple[Array, list[Array]]:
    """The values in order, and their weights' running sums from each end."""
    if weights is None:
        z.sort()
        return z, [None, None]
    order = cupy().argsort(z)
    return z[order], [_running_sums(z, weights, order, from_top) for from_top in (False, True)]


def line_distance(x: Array, a: Array, y: Array, b: Array, p: float) -> float:
    """W_p, with the root; not finite if some value is not. `x` and `y` may be sorted in place."""
    (x, x_sums), (y, y_sums) = _sorted(x, a), _sorted(y, b)
    even = a is None and b is None

    def cost(scale: float) -> np.ndarray:
        totals = cupy().zeros(2, np.float64)
        if even and len(x) == len(y):
            _each("even_cost", x, len(x), x, y, len(x), p, scale, totals)
            return totals.get()
        # A faint weight at the top would not show in running shares that are nearly 1, so each half is counted
        # from its own end.
        for end in range(1 if even else 2):
            lines = x, x_sums[end], len(x), y, y_sums[end], len(y)
            _each("uneven_cost", x, len(x) + len(y), *lines, end, 1.0 if even else 0.5, p, scale, totals)
        return totals.get()

    total, largest = cost(1.0).tolist()
    if 1e-200 < total < 1e200 or not largest or np.isnan(total):
        return total ** (1 / p)
    return largest * float(cost(largest)[0]) ** (1 / p)


def subgradient(positions: Iterator[Array], surplus: np.ndarray) -> tuple[float, np.ndarray]:
    """The sums over slices of W1 and of its potentials."""
    n, masses = len(surplus), upload(surplus, np.float64)
    distance, gradient, steps = (cupy().zeros(count, np.float64) for count in (1, n, n))
    for z in positions:
        order, last = cupy().argsort(z), cupy().zeros(1, np.uint64)
        flows = _running_sums(z, masses, order, False, last)
        _each("potential_steps", z, n, z, order, flows, n, last, steps, distance)
        _each("add_in_order", z, n, cupy().cumsum(steps), order, n, gradient)
    return float(distance.get()[0]), gradient.get()
