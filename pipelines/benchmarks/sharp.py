"""Sinkhorn between two large sides at a small epsilon, where sweeps skip tiles."""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

import otdist

from .measure import Bench, Figure, Kind, product_seconds, timed

TOLERANCE = 1e-3
_CHECKED_POINTS = 512


def _gaussians(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.random.default_rng(0).standard_normal((2, rows, 3), np.float32)
    return x, (y * [1.5, 1, 0.7] + [1, 0, 0.5]).astype(np.float32)


def _clusters(rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    centres = 5 * rng.standard_normal((20, 30), np.float32)
    x, y = centres[rng.integers(20, size=(2, rows))] + rng.standard_normal((2, rows, 30), np.float32)
    return x, y


def _checked_error(x: np.ndarray, y: np.ndarray, f: np.ndarray, g: np.ndarray, epsilon: float) -> float:
    """The L1 error of both marginals, estimated in float64 from some points of each side against all of the other."""
    error = 0.0
    for own, other, potential, others in (x, y, f, g), (y, x, g, f):
        some = np.random.default_rng(1).integers(len(own), size=_CHECKED_POINTS)
        other = other.astype(np.float64)
        bias = others - np.sum(other**2, axis=1)
        for point, level in zip(own[some].astype(np.float64), potential[some], strict=True):
            logits = (other @ (2 * point) + bias + (level - point @ point)) / epsilon
            error += abs(np.exp(np.maximum(logits, -700)).mean() - 1) / _CHECKED_POINTS
    return error


def _solved(
    case: str, x: np.ndarray, y: np.ndarray, epsilon: float | None, products: float | None
) -> Iterator[Figure]:
    solve = partial(otdist.sinkhorn, epsilon=epsilon, tolerance=TOLERANCE)
    solve(x[:8000], y[:8000])
    seconds, found = timed(partial(solve, x, y))
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "time in products", seconds / product_seconds(x, y), Kind.OVERHEAD, at_most=products)
    yield Figure(case, "sweeps over all rows", found.passes, Kind.COUNT)
    yield Figure(case, "marginal error", found.marginal_error, Kind.ERROR, at_most=TOLERANCE)
    error = _checked_error(x, y, found.f[:], found.g[:], found.epsilon)
    yield Figure(case, "marginal error in float64, from a sample", error, Kind.ERROR, at_most=1.2 * TOLERANCE)


def sharp(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(8000, 262_144)
    yield from _solved(f"{rows:,} a side, d = 3, epsilon 0.01", *_gaussians(rows), 0.01, 15)
    rows = bench.sized(8000, 100_000)
    yield from _solved(f"{rows:,} a side, 20 clusters in d = 30, epsilon 3", *_clusters(rows), 3.0, None)
    # Its multiscale solver needs KeOps and a C++ compiler, which the `benchmark` extra does not bring.
    if find_spec("geomloss") and find_spec("pykeops"):
        yield from _beside_geomloss(*_gaussians(bench.sized(1000, 16_384)), 0.01)


def sharp_at_scale(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(8000, 1_000_000)
    yield from _solved(f"{rows:,} a side, d = 3, epsilon 0.003", *_gaussians(rows), 0.003, 5)


def _geomloss(x: np.ndarray, y: np.ndarray, epsilon: float, scaling: float) -> list[np.ndarray]:
    import torch
    from geomloss import SamplesLoss

    # Its cost is half the squared distance.
    loss = SamplesLoss(
        blur=(epsilon / 2) ** 0.5, scaling=scaling, debias=False, potentials=True, backend="multiscale"
    )
    with warnings.catch_warnings(action="ignore"):
        return [2 * each.numpy().ravel().astype(np.float64) for each in loss(*map(torch.from_numpy, (x, y)))]


def _beside_geomloss(x: np.ndarray, y: np.ndarray, epsilon: float) -> Iterator[Figure]:
    """It has no tolerance, so otdist is asked for the error that it reached, and then for the usual one."""
    _geomloss(x[:500], y[:500], epsilon, 0.5)
    their_seconds, (f, g) = timed(partial(_geomloss, x, y, epsilon, 0.9))
    error = _checked_error(x, y, f, g, epsilon)
    case = f"{len(x):,} a side, d = 3, beside GeomLoss's multiscale solver at a scaling of 0.9"
    yield Figure(case, "its marginal error", error, Kind.CONTEXT)
    for name, tolerance in ("that error", error), (TOLERANCE, TOLERANCE):
        seconds = timed(partial(otdist.sinkhorn, x, y, epsilon=epsilon, tolerance=tolerance))[0]
        yield Figure(case, f"times faster, to {name}", their_seconds / seconds, Kind.LEAD, at_least=3)
