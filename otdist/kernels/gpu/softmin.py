"""The Sinkhorn sweep. Arguments and results are those of the CPU's kernel, but for the rows."""

import weakref

import numpy as np

from ..cpu.softmin import GIVEN, LEAST_TILT, WHOLE_WEIGHTS, Tilt
from .block import DeviceBlock
from .runtime import THREADS, Array, Kernels, cupy, current_gpu, kernels, upload

# A thread then adds a few hundred terms in float32, which keeps them accurate. The rest is added in float64.
_SPAN = 4096

_lines: dict[tuple[int, int], Array] = {}
"""Columns on a GPU, by its number and the identity of their array on the host, for as long as that lives."""


def sweep(
    x: DeviceBlock,
    weights: np.ndarray,
    centre: np.ndarray,
    scale: float,
    kind: int,
    y: np.ndarray,
    bias: np.ndarray,
    column_mass: np.ndarray,
    tilt: Tilt = WHOLE_WEIGHTS,
    length: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """With a `length`, each row is first stretched to it."""
    n, d = x.shape
    m = len(column_mass)
    compiled = kernels("softmin", WORK=y.dtype, KIND=kind)
    rows = x.framed(centre, scale, y.dtype, length)
    columns = rows if kind == GIVEN else _as_lines(y, m)
    column_bias = upload(bias, y.dtype)
    row_bias = cupy().empty(n, y.dtype)
    figures = cupy().empty((2, n), np.float64)
    heaviest = float(weights.max())

    parts = _partial_sums(compiled, rows, n, columns, m, d, (1, n), column_bias)
    shares = upload(weights, np.float64), heaviest or 1.0
    tilted = float(tilt.slope), float(tilt.level), int(tilt.capped), LEAST_TILT
    compiled.each("finish_rows", n, parts, len(parts), rows, n, d, *shares, *tilted, figures, row_bias)
    if heaviest:
        parts = _partial_sums(compiled, columns, m, rows, n, d, (n, 1), row_bias)
        mass = cupy().empty(m, np.float64)
        compiled.each("finish_columns", m, parts, len(parts), m, column_bias, heaviest, mass)
        column_mass += mass.get()
    log_sums, mean_logits = figures.get()
    return log_sums, mean_logits


def _as_lines(y: np.ndarray, m: int) -> Array:
    """Every sweep takes the same columns, and the host would need about as long to turn them as a sweep takes."""
    if (key := (current_gpu(), id(y))) not in _lines:
        lines = upload(upload(y[:m], y.dtype).T, y.dtype)
        # Another thread may have another stream.
        cupy().cuda.get_current_stream().synchronize()
        _lines[key] = lines
        weakref.finalize(y, _lines.pop, key, None)
    return _lines[key]


def _partial_sums(
    compiled: Kernels, own: Array, n: int, other: Array, m: int, d: int, steps: tuple[int, int], bias: Array
) -> Array:
    side = 128 if own.dtype == np.float32 else 64
    grid = -(-n // side), -(-m // _SPAN)
    parts = cupy().empty((grid[1], 3, n), np.float64)
    compiled.launch("partial_sums", grid, THREADS, own, n, other, m, d, *steps, bias, _SPAN, parts)
    return parts
