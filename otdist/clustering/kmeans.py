"""Sinkhorn k-means, as users call it."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import number, one_of, whole
from ..errors import ConvergenceWarning, InputError
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.outputs import check_output
from ..files.location import PathOrUrl
from ..points.cloud import Cloud
from ..points.conversion import as_points
from ..randomness import stream
from ..rows.source import MemorySource
from ..transport.centroids.fitting import MARGINAL_TOLERANCE, Fitter
from .labels import balanced_labels
from .result import CONDITIONALS, Assigner, Clustering, delivered_labels

if TYPE_CHECKING:
    from distributed import Client

MAX_CLUSTERS = 2048
ASSIGNMENTS = "balanced", *CONDITIONALS


def sinkhorn_kmeans(
    x: Any,
    k: int,
    *,
    seed: int = 0,
    assign: str = "balanced",
    epsilon: float | None = None,
    starts: int = 1,
    tolerance: float = 1e-4,
    max_steps: int = 300,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Clustering:
    """k-means in which every centroid takes an equal share of the rows (Huang et al., 2019).

    Args:
        x: Points (n, d), of any size.
        k: The clusters: at most n, and at most 2,048.
        seed: Chooses the first centroids.
        assign: How rows get their labels. "balanced" gives sizes that differ by one row at most, and splits
            identical rows if it must. "sinkhorn" and "softmax" take the likeliest cluster by that conditional.
        epsilon: The plan's blur, as a squared distance. By default it is small beside a cluster's variance.
        starts: How many first centroids to try; the fit with the lowest objective is kept.
        tolerance: Stop when a step lowers the cost by less than this share of it.
        max_steps: The most steps of each start.
        out: A new Zarr array for the labels.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto", for the Sinkhorn sweeps.

    Returns:
        The `centroids`, `labels` and `sizes`, and `predict` for new rows.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> sinkhorn_kmeans(x, 4).sizes.tolist()
        [25, 25, 25, 25]
    """
    points = as_points(x)
    rng = stream(seed, "first centroids")
    if (k := whole("k", k, most=MAX_CLUSTERS)) > len(points):
        raise InputError(f"k is {k:,}, which is more than the {len(points):,} rows of x")
    one_of("assign", assign, ASSIGNMENTS)
    epsilon = None if epsilon is None else number("epsilon", epsilon, strictly=True)
    tolerance = number("tolerance", tolerance, strictly=True)
    starts = whole("starts", starts)
    max_steps = whole("max_steps", max_steps)
    check_output(out)

    fitter = Fitter(Cloud(points), k, executor := Executor(client, device))
    seeds = [fitter.seeds(rng) for _ in range(starts)]
    epsilon = epsilon or seeds[0][1]
    fits = (fitter.on_sample(centroids, epsilon, tolerance, max_steps) for centroids, _ in seeds)
    best = min(fits, key=lambda fit: fit.plan.point.value)
    plan, steps = fitter.finish(best, epsilon, tolerance)

    points = fitter.whole.rows.points
    executor = executor.local() if isinstance(points, MemorySource) else executor
    assigner = Assigner(plan.centroids, plan.point.g, plan.geometry.epsilon, points.names)
    if assign == "balanced":
        source = balanced_labels(points, plan.columns, plan.point.sweep.mass, executor)
    else:
        source = assigner.likeliest(points, assign)
    labels = delivered_labels(source, points, executor, out)
    measuring = Fold("measure clusters", partial(_measure, plan.centroids))
    ((sizes, inertia),) = run(Rows(executor, points, labels.source), measuring)
    converged = _checked_convergence(best.settled, plan.point.shortfall, max_steps)
    return Clustering(plan.centroids.copy(), labels, sizes, inertia, epsilon, converged, steps, assigner)


def _measure(
    centroids: np.ndarray, start: int, x: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, float]:
    offsets = centroids[labels]
    offsets -= x
    return np.bincount(labels, minlength=len(centroids)), float(np.einsum("ij,ij->", offsets, offsets))


def _checked_convergence(settled: bool, marginal_error: float, max_steps: int) -> bool:
    if not settled:
        message = (
            f"The centroids were still moving after {max_steps:,} steps; allow more, or raise the tolerance"
        )
    elif marginal_error > MARGINAL_TOLERANCE:
        message = (
            f"The plan to the centroids stopped at a marginal error of {marginal_error:.2g}; raise epsilon"
        )
    else:
        return True
    warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return False
