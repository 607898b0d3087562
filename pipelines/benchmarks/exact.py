"""Exact transport beside POT's network simplex, and at sizes whose cost matrix no machine holds."""

import resource
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import otdist

from ..clusters.connecting import start_cluster
from .measure import Bench, Figure, Kind, product_seconds, timed


def mixture(n: int, m: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Two draws of one mixture of eight Gaussians."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((8, width), np.float32)
    x, y = (
        centres[rng.integers(8, size=rows)] + rng.standard_normal((rows, width), np.float32)
        for rows in (n, m)
    )
    return x, y


def adult(bench: Bench, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
    from .yardstick import one_hot_adult

    assert bench.data
    points = one_hot_adult(bench.data, rows=max(n + m, 20_000)).x.astype(np.float32)
    return points[:n], points[n : n + m]


def _pots(x: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    import ot

    costs = ot.dist(x.astype(np.float64), y.astype(np.float64))
    return float(ot.emd2(a / a.sum(), b / b.sum(), costs, numItermax=10**9))


def exact(bench: Bench) -> Iterator[Figure]:
    n, m = bench.sized((400, 300), (16_384, 12_000))
    for solve in otdist.exact_transport, _pots:
        solve(*mixture(500, 500, 16), np.ones(500), np.ones(500))
    weights = [np.random.default_rng(rows).uniform(0.05, 1, rows) for rows in (n, m)]
    problems: dict[str, tuple] = {
        f"{n:,} a side, d = 16, one mixture": (*mixture(n, n, 16), np.ones(n), np.ones(n), 30),
        f"{n:,} x {m:,}, the same with weights": (*mixture(n, m, 16), *weights, 10),
    }
    if bench.data:
        problems[f"{n:,} x {m:,} rows of Adult, one-hot, with weights"] = *adult(bench, n, m), *weights, 10
    for case, (*problem, lead) in problems.items():
        seconds, found = timed(partial(otdist.exact_transport, *problem), bench.sized(1, 3))
        their_seconds, best = timed(partial(_pots, *problem))
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(case, "times faster than POT", their_seconds / seconds, Kind.LEAD, at_least=lead)
        yield Figure(case, "cost above POT's", found.cost / best - 1, Kind.ERROR, at_most=1e-6)
        yield Figure(case, "proved gap", found.gap, Kind.ERROR, at_most=1e-6)


def _large(rows: int, width: int, products: float | None, **options: Any) -> Iterator[Figure]:
    x, y = mixture(rows, rows, width)
    otdist.exact_transport(x[:500], y[:500])
    seconds, found = timed(partial(otdist.exact_transport, x, y, tolerance=1e-4, **options))
    case = f"{rows:,} a side, d = {width}"
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "time in products", seconds / product_seconds(x, y), Kind.OVERHEAD, at_most=products)
    yield Figure(case, "passes", found.passes, Kind.COUNT)
    yield Figure(case, "proved gap", found.gap, Kind.ERROR, at_most=1e-4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    yield Figure(case, "driver's peak MB", peak, Kind.MEMORY, at_most=2000 if rows < 10**6 else None)


def exact_at_scale(bench: Bench) -> Iterator[Figure]:
    yield from _large(bench.sized(1000, 2**18), 16, 10)
    yield from _large(bench.sized(1500, 10**6), 3, 2)


def exact_on_workers(bench: Bench) -> Iterator[Figure]:
    """A million rows a side take a quarter of an hour on two cores, so only the large size has them."""
    with start_cluster(2, None) as client:
        yield from _large(bench.sized(1000, 2**16, 10**6), 16, None, client=client)
