"""The Sinkhorn sweep. Arguments and results are those of the CPU's kernel, but for the rows."""

import weakref
from typing import NamedTuple

import numpy as np

from ..cpu.softmin import GIVEN, LEAST_TILT, MOST_SENT, RowSums, Tilt
from .block import DeviceBlock
from .runtime import THREADS, Array, Kernels, cupy, current_gpu, kernels, upload

# A thread then adds a few hundred terms in float32, which keeps them accurate. The rest is added in float64.
_SPAN = 4096
_MOST_PARTIAL_SUMS = 2**24
_SUMMING_BLOCKS = 256

_uploaded: dict[tuple[int, int], Array] = {}
"""Arrays on a GPU, by its number and their identity on the host, for as long as they live there."""


class Pairs(NamedTuple):
    """Rows on the device against columns on the host. With a `length`, each row is first stretched to it."""

    x: DeviceBlock
    centre: np.ndarray
    scale: float
    kind: int
    y: np.ndarray
    bias: np.ndarray
    length: float


def sweep(
    pairs: Pairs, weights: np.ndarray, column_mass: np.ndarray, tilt: Tilt
) -> tuple[np.ndarray, np.ndarray]:
    heaviest = float(weights.max())
    log_sums, mean_logits = _sweep(
        pairs, upload(weights, np.float64), heaviest or 1.0, heaviest, column_mass, tilt
    ).get()
    return log_sums, mean_logits


def sweep_to_sums(
    pairs: Pairs, weights: Array | None, total: float, count: int, column_mass: np.ndarray, tilt: Tilt
) -> RowSums:
    """Nothing for each row leaves the device. These rows are some of `count`, whose weights add up to `total`."""
    figures = _sweep(pairs, weights, total / count, 1 / count, column_mass, tilt)
    n = len(pairs.x)
    sums = cupy().empty((min(-(-n // THREADS), _SUMMING_BLOCKS), 5), np.float64)
    compiled = kernels("softmin", WORK=pairs.y.dtype, KIND=pairs.kind)
    compiled.launch("sum_rows", (len(sums),), THREADS, figures, n, weights, 1 / total, *tilt, MOST_SENT, sums)
    log_sums, logits, growth, tops, sent = sums.get().T
    log_sent = tops.max() + np.log2(max(sent @ np.exp2(tops - tops.max()), 1e-320))
    return RowSums(float(log_sums.sum()), float(logits.sum()), float(growth.sum()), float(log_sent))


def _sweep(
    pairs: Pairs, weights: Array | None, usual: float, share: float, column_mass: np.ndarray, tilt: Tilt
) -> Array:
    """Each row's log-sum and mean logit. A row of the `usual` weight adds `share` to the columns' mass."""
    x, centre, scale, kind, y, bias, length = pairs
    n, d = x.shape
    m = len(column_mass)
    compiled = kernels("softmin", WORK=y.dtype, KIND=kind)
    rows = x.framed(_kept(centre, len(centre)), scale, y.dtype, length)
    columns = rows if kind == GIVEN else _kept(y, m)
    column_bias = _kept(bias, m)
    row_bias = cupy().empty(n, y.dtype)
    figures = cupy().empty((2, n), np.float64)

    parts = _partial_sums(compiled, rows, n, columns, m, d, (1, n), column_bias)
    compiled.each(
        "finish_rows", n, parts, len(parts), rows, n, d, weights, usual, *tilt, LEAST_TILT, figures, row_bias
    )
    if share:
        parts = _partial_sums(compiled, columns, m, rows, n, d, (n, 1), row_bias)
        mass = cupy().empty(m, np.float64)
        compiled.each("finish_columns", m, parts, len(parts), m, column_bias, share, mass)
        column_mass += mass.get()
    return figures


def _kept(values: np.ndarray, count: int) -> Array:
    """The first `count`, transposed. Every block of rows takes the same columns, and every sweep the same points."""
    if (key := (current_gpu(), id(values))) not in _uploaded:
        lines = upload(upload(values[:count], values.dtype).T, values.dtype)
        # Another thread may have another stream.
        cupy().cuda.get_current_stream().synchronize()
        _uploaded[key] = lines
        weakref.finalize(values, _uploaded.pop, key, None)
    return _uploaded[key]


def _partial_sums(
    compiled: Kernels, own: Array, n: int, other: Array, m: int, d: int, steps: tuple[int, int], bias: Array
) -> Array:
    side = 128 if own.dtype == np.float32 else 64
    grid = -(-n // side), min(-(-m // _SPAN), max(1, _MOST_PARTIAL_SUMS // n))
    parts = cupy().empty((grid[1], 3, n), np.float64)
    compiled.launch("partial_sums", grid, THREADS, own, n, other, m, d, *steps, bias, _SPAN, parts)
    return parts
