"""Sinkhorn beside NumPy, POT, OTT-JAX and GeomLoss. Each one's marginal error is checked here in float64."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import otdist

from ..clusters.connecting import start_cluster
from .measure import WIDTHS, Bench, Figure, Kind, in_turn, timed, warm
from .processes import peak_worker_megabytes
from .stores import FEATURES, gaussian_store

TOLERANCE = 1e-4


def _marginal_error(plan: np.ndarray) -> float:
    sums = (plan.sum(axis=axis, dtype=np.float64) for axis in (0, 1))
    return float(sum(np.abs(each - 1 / len(each)).sum() for each in sums))


def _pot(x: np.ndarray, y: np.ndarray, epsilon: float, method: str) -> np.ndarray:
    import ot

    a, b = (np.full(len(side), 1 / len(side), np.float32) for side in (x, y))
    # POT tests the L2 error of the columns. This is the threshold at which even errors have the wanted L1 norm.
    threshold = TOLERANCE / np.sqrt(len(y)) * np.sqrt(np.pi / 2)
    with warnings.catch_warnings(action="ignore"):
        return ot.sinkhorn(
            a, b, ot.dist(x, y), np.float32(epsilon), method, numItermax=1000, stopThr=threshold
        )


def _numpy(x: np.ndarray, y: np.ndarray, epsilon: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On a stored kernel. Without the floor, subnormal numbers make it fifty times as slow on some processors."""
    kernel = x @ (y.T * np.float32(2 / epsilon))
    kernel -= np.sum(y * y, axis=1) / np.float32(epsilon)
    kernel -= kernel.max(axis=1, keepdims=True)
    np.exp(np.maximum(kernel, -50, out=kernel), out=kernel)
    v = np.ones(len(y), np.float32)
    for _ in range(10_000):
        u = 1 / (len(x) * (kernel @ v))
        received = u @ kernel
        if np.abs(v * received - 1 / len(y)).sum() <= TOLERANCE:
            break
        v = 1 / (len(y) * received)
    return u, kernel, v


def _geomloss(x: np.ndarray, y: np.ndarray, epsilon: float) -> np.ndarray:
    """It has no tolerance, so it gets about as many iterations as otdist takes, and its error is reported."""
    import torch
    from geomloss.ot import solve_sample

    return solve_sample(torch.from_numpy(x), torch.from_numpy(y), reg=epsilon, max_iter=25).plan.numpy()


def _ott(x: np.ndarray, y: np.ndarray, epsilon: float) -> Callable[[], Any]:
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers.linear import solve

    def potentials(x: jax.Array, y: jax.Array) -> tuple:
        solved: Any = solve(PointCloud(x, y, epsilon=epsilon), threshold=TOLERANCE)
        return solved.f, solved.g

    arrays = jax.numpy.asarray(x), jax.numpy.asarray(y)
    compiled = jax.jit(potentials).lower(*arrays).compile()
    return lambda: jax.block_until_ready(compiled(*arrays))


def sinkhorn(bench: Bench) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    n, m = bench.sized((300, 100), (10_000, 2_000))
    for width in bench.sized([16], WIDTHS):
        x, y = (rng.standard_normal((size, width), np.float32) for size in (n, m))
        costs = cdist(x, y, "sqeuclidean")
        case = f"d = {width}"
        epsilon = 0.01 * float(costs.mean())
        main = width == 16
        (plain_time, (u, kernel, v)), (seconds, ours) = in_turn(
            partial(_numpy, x, y, epsilon),
            partial(otdist.sinkhorn, x, y, epsilon=epsilon, tolerance=TOLERANCE),
        )
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(case, "sweeps", ours.iterations, Kind.COUNT)
        plan = np.exp((np.add.outer(ours.f, ours.g) - costs) / epsilon) / costs.size
        yield Figure(case, "marginal error", _marginal_error(plan), Kind.ERROR, at_most=TOLERANCE)

        target = {16: 5, 128: 2, 768: 1.3}.get(width)
        peers = {"NumPy": (plain_time, _marginal_error(u[:, None] * kernel * v), target)}
        their_time, (f, g) = timed(_ott(x, y, epsilon))
        plan = np.exp((np.add.outer(np.asarray(f, float), np.asarray(g, float)) - costs) / epsilon)
        peers["OTT-JAX"] = (their_time, _marginal_error(plan), 8 if main else None)
        # It brings PyTorch with it, which is too large for the `benchmark` extra.
        if find_spec("geomloss"):
            _geomloss(x[:50], y[:50], epsilon)
            their_time, plan = timed(partial(_geomloss, x, y, epsilon))
            peers["GeomLoss"] = (their_time, _marginal_error(plan), None)
        # POT's log-domain solver takes minutes on the other cases.
        for name, method, target in [("POT, plain", "sinkhorn", 1), ("POT, log domain", "sinkhorn_log", 50)][
            : 1 + main
        ]:
            _pot(x[:50], y[:50], epsilon, method)
            their_time, plan = timed(partial(_pot, x, y, epsilon, method))
            error = float(np.nan_to_num(_marginal_error(plan), nan=2))
            peers[name] = (their_time, error, target if error < 10 * TOLERANCE else None)
        for name, (their_time, error, least) in peers.items():
            yield Figure(case, f"times faster than {name}", their_time / seconds, Kind.LEAD, at_least=least)
            yield Figure(case, f"marginal error of {name}", error, Kind.CONTEXT)


def sinkhorn_batch(bench: Bench) -> Iterator[Figure]:
    import ot

    xs, ys = np.random.default_rng(0).standard_normal((2, bench.sized(10, 1000), 64, 8), np.float32)
    epsilon = 0.05 * 16
    case = "epsilon = 5% of the mean cost"
    even = np.full(64, 1 / 64)
    threshold = TOLERANCE / 8 * np.sqrt(np.pi / 2)

    def loop(dtype: type) -> np.ndarray:
        solve = partial(ot.sinkhorn2, even.astype(dtype), even.astype(dtype), reg=epsilon, stopThr=threshold)
        return np.array(
            [solve(ot.dist(x, y)) for x, y in zip(xs.astype(dtype), ys.astype(dtype), strict=True)]
        )

    def batched() -> np.ndarray:
        return ot.batch.solve_sample_batch(xs, ys, reg=epsilon, tol=threshold, method="sinkhorn").value_linear

    seconds, ours = warm(partial(otdist.sinkhorn_batch, xs, ys, epsilon=epsilon, tolerance=TOLERANCE), 9)
    with warnings.catch_warnings(action="ignore"):
        peers: list[Callable[[], np.ndarray]] = [
            partial(loop, np.float32),
            partial(loop, np.float64),
            batched,
        ]
        their_time, theirs = min((warm(peer, 1) for peer in peers), key=lambda run: run[0])
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "times faster than POT's fastest", their_time / seconds, Kind.LEAD, at_least=20)
    yield Figure(
        case,
        "median relative difference from POT",
        np.median(np.abs(ours.cost / theirs - 1)),
        Kind.ERROR,
        at_most=1e-3,
    )


def sinkhorn_at_scale(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(300_000, 50_000_000, 500_000_000)
    y = np.random.default_rng(1).standard_normal((256, FEATURES), np.float32)
    solve = partial(otdist.sinkhorn, y=y, epsilon=0.01 * 2 * FEATURES, tolerance=1e-3)
    with gaussian_store(bench, rows) as store, start_cluster(2, "768MB") as client:
        solve(np.asfortranarray(y))  # compiles the kernels
        seconds, result = timed(partial(solve, store, client=client))
        peak = peak_worker_megabytes(client)
    case = f"{rows:,} x 256"
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(
        case,
        "full passes, with the one that checks and subsamples",
        result.passes + 1,
        Kind.COUNT,
        at_most=10,
    )
    yield Figure(case, "marginal error", result.marginal_error, Kind.ERROR, at_most=1e-3)
    yield Figure(case, "worker's peak MB", peak, Kind.MEMORY, at_most=768)
