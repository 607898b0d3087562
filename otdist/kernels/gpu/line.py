"""Transport on projections: CuPy sorts, and kernels do the rest."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .placing import AXES_AT_ONCE, grouped
from .runtime import THREADS, Array, cupy, kernels, upload

_PROJECTED_VALUES = 2**28
_VALUES_A_BLOCK = 16 * THREADS


class Points(NamedTuple):
    lines: Sequence[Array]
    """The rows, framed in blocks."""
    weights: Array = None

    def projections(self, axes: np.ndarray) -> Iterator[Array]:
        """The positions on each axis in turn."""
        *starts, total = np.cumsum([0, *(each.shape[1] for each in self.lines)]).tolist()
        fitting = max(1, _PROJECTED_VALUES // total)
        dtype = self.lines[0].dtype
        step = fitting // AXES_AT_ONCE * AXES_AT_ONCE or fitting
        for first in range(0, len(axes), step):
            some = axes[first : first + step]
            given = grouped(some, dtype)
            z = cupy().empty((len(some), total), dtype)
            for start, each in zip(starts, self.lines, strict=True):
                d, n = each.shape
                _each("positions", z, n, each, n, d, given, len(some), start, total, z)
            yield from (z[k] for k in range(len(z)))


def _each(kernel: str, like: Array, count: int, *arguments: Any) -> None:
    kernels("line", WORK=like.dtype).each(kernel, count, *arguments)


def _accumulated(z: Array, values: Array) -> Array:
    """Running sums, in place."""
    compiled = kernels("line", WORK=z.dtype)
    blocks = -(-len(values) // _VALUES_A_BLOCK)
    totals = cupy().empty(2 * blocks, np.float64)
    compiled.launch("block_totals", (blocks,), THREADS, values, len(values), totals)
    compiled.launch("accumulate", (blocks,), THREADS, totals, len(values), values)
    return values


def _running_sums(z: Array, values: Array, order: Array, from_top: bool, last: Array = None) -> Array:
    ordered = cupy().empty(len(z), np.float64)
    _each("arrange", z, len(z), values, order, len(z), from_top, ordered, last)
    return _accumulated(z, ordered)


def _sorted(z: Array, weights: Array) -> tuple[Array, list[Array]]:
    """The values in order, and their weights' running sums from each end."""
    if weights is None:
        z.sort()
        return z, [None, None]
    order = cupy().argsort(z)
    return z[order], [_running_sums(z, weights, order, from_top) for from_top in (False, True)]


def _add_cost(x: Array, a: Array, y: Array, b: Array, p: float, scale: float, totals: Array) -> None:
    x, x_sums = _sorted(x, a)
    y, y_sums = _sorted(y, b)
    even = a is None and b is None
    if even and len(x) == len(y):
        _each("even_cost", x, len(x), x, y, len(x), p, scale, totals)
        return
    # A faint weight at the top would not show in running shares that are nearly 1, so each half is counted
    # from its own end.
    for end in range(1 if even else 2):
        lines = x, x_sums[end], len(x), y, y_sums[end], len(y)
        _each("uneven_cost", x, len(x) + len(y), *lines, end, 1.0 if even else 0.5, p, scale, totals)


def _costs(first: Points, second: Points, axes: np.ndarray, p: float, scales: np.ndarray) -> np.ndarray:
    """Each slice's cost in units of its scale, and its widest gap. The host waits only once, for them all."""
    totals = cupy().zeros((len(axes), 2), np.float64)
    for k, (x, y) in enumerate(zip(first.projections(axes), second.projections(axes), strict=True)):
        _add_cost(x, first.weights, y, second.weights, p, scales[k], totals[k])
    return totals.get().T


def distances(first: Points, second: Points, axes: np.ndarray, p: float) -> np.ndarray:
    """W_p on each axis, with the root; not finite if some position is not."""
    scales = np.ones(len(axes))
    costs, widest = _costs(first, second, axes, p, scales)
    if (extreme := ((costs <= 1e-200) | (costs >= 1e200)) & (widest > 0)).any():
        scales[extreme] = widest[extreme]
        costs[extreme] = _costs(first, second, axes[extreme], p, scales[extreme])[0]
    return scales * costs ** (1 / p)


def subgradient(positions: Iterator[Array], surplus: np.ndarray) -> tuple[float, np.ndarray]:
    """The sums over slices of W1 and of its potentials."""
    n = len(surplus)
    masses = upload(surplus, np.float64)
    distance, gradient, steps = (cupy().zeros(count, np.float64) for count in (1, n, n))
    for z in positions:
        order = cupy().argsort(z)
        last = cupy().zeros(1, np.float64)
        flows = _running_sums(z, masses, order, False, last)
        _each("potential_steps", z, n, z, order, flows, n, last, steps, distance)
        _each("add_in_order", z, n, _accumulated(z, steps), order, n, gradient)
    return float(distance.get()[0]), gradient.get()
