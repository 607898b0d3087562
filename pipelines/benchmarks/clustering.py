"""Sinkhorn k-means beside k-means-constrained, and the cluster command on a large store."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import otdist

from .measure import Bench, Figure, Kind, timed, warm
from .processes import run_on_small_workers
from .stores import FEATURES, gaussian_store


def clustering(bench: Bench) -> Iterator[Figure]:
    """One start each, and sizes that are exactly equal."""
    from k_means_constrained import KMeansConstrained

    rng = np.random.default_rng(0)
    n, width, k = bench.sized((300, 5, 5), (20_000, 50, 50))
    noise = rng.standard_normal((n, width))
    blobs = noise + rng.uniform(-10, 10, (k, width))[rng.permutation(n) % k]
    for case, x in (("blobs", blobs), ("Gaussian", noise)):
        seconds, ours = warm(partial(otdist.sinkhorn_kmeans, x, k), 5)
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield _imbalance(case, np.bincount(ours.labels, minlength=k))
        peer = KMeansConstrained(k, size_min=n // k, size_max=n // k, n_init=1, random_state=0)
        theirs, _ = timed(partial(peer.fit, x))
        yield Figure(case, "times faster than k-means-constrained", theirs / seconds, Kind.LEAD, at_least=20)
        share = _inertia(x, np.asarray(ours.labels), ours.centroids) / _inertia(
            x, peer.labels_, peer.cluster_centers_
        )
        yield Figure(case, "inertia over k-means-constrained's", share, Kind.ERROR, at_most=1.02)


def cluster_at_scale(bench: Bench) -> Iterator[Figure]:
    rows, k = bench.sized((5_000, 5), (10_000_000, 50))
    with gaussian_store(bench, rows) as store:
        usage, result = run_on_small_workers(bench, "cluster", store.url, "--clusters", str(k))
    case = f"{rows:,} x {FEATURES} in {k} clusters"
    yield Figure(case, "seconds, start-up included", usage.seconds, Kind.TIME)
    yield _imbalance(case, np.array([each["rows"] for each in result["clusters"]]))
    yield Figure(case, "inertia over that of one cluster", result["inertia"] / rows / FEATURES, Kind.ERROR)
    yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY, at_most=1000)
    yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)


def _imbalance(case: str, sizes: np.ndarray) -> Figure:
    return Figure(
        case, "largest cluster over the smallest", sizes.max() / sizes.min(), Kind.ERROR, at_most=1.01
    )


def _inertia(x: np.ndarray, labels: np.ndarray, centroids: np.ndarray) -> float:
    return float(np.square(x - centroids[labels]).sum())
