"""Barycentres and pairwise distances beside POT; and barycentres, unbalanced transport and repair on stores."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

import otdist

from ..clusters.connecting import start_cluster
from .measure import Bench, Figure, Kind, in_turn, timed, warm
from .processes import peak_worker_megabytes, run_on_small_workers
from .stores import FEATURES, gaussian_store

_PATIENCE = 11
_TIMED_PAIRS = 10


def _mixtures(count: int, rows: int, width: int) -> list[np.ndarray]:
    """One mixture, sheared and shifted anew for each cloud."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((8, width))
    clouds = (centres[rng.integers(8, size=rows)] + rng.standard_normal((rows, width)) for _ in range(count))
    shears = np.eye(width) + 0.3 * rng.standard_normal((count, width, width)) / np.sqrt(width)
    return [
        (x @ shear + rng.standard_normal(width)).astype(np.float32)
        for x, shear in zip(clouds, shears, strict=True)
    ]


def barycenter(bench: Bench) -> Iterator[Figure]:
    """POT takes its steps until it has our objective, or has had 11 times our time. Objectives are exact."""
    import ot

    rows, size = bench.sized((200, 10), (20_000, 500))
    for width in bench.sized([2], [2, 16]):
        case = f"5 clouds of {rows:,} x {width}, {size} points"
        clouds = _mixtures(5, rows, width)
        otdist.barycenter([each[:500] for each in clouds], size=10)
        seconds, found = timed(partial(otdist.barycenter, clouds, size=size))
        doubles = [each.astype(np.float64) for each in clouds]

        def exact_step(points: np.ndarray) -> tuple[np.ndarray, float]:
            """The loop of `ot.lp.free_support_barycenter`, which would stop each simplex short at this size."""
            solved: list[Any] = [(x, *ot.emd([], [], ot.dist(points, x), 10**9, log=True)) for x in doubles]  # noqa: B023
            moved = np.mean([size * plan @ x for x, plan, _ in solved], axis=0)
            return moved, float(np.mean([log["cost"] for _, _, log in solved]))

        ours = exact_step(found.points)[1]
        points = doubles[0][:size] - doubles[0].mean(axis=0) + np.mean(doubles, axis=(0, 1))
        started = time.perf_counter()
        while True:
            spent = time.perf_counter() - started
            points, theirs = exact_step(points)
            if theirs <= ours or spent >= _PATIENCE * seconds:
                break
        note = "" if theirs <= ours else "at least: POT had not yet reached our objective"
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(case, "times faster than POT", spent / seconds, Kind.LEAD, at_least=10, note=note)
        yield Figure(case, "objective over POT's by then", ours / theirs, Kind.CONTEXT)
        yield Figure(
            case, "stated objective over the exact one", found.objective / ours, Kind.AGREEMENT, 0.99, 1.01
        )


def _numpy_pairwise(clouds: list[np.ndarray], directions: np.ndarray) -> np.ndarray:
    """Equal sizes and p = 2 make it one matrix product a slice."""
    products = np.zeros((len(clouds),) * 2)
    for some in np.array_split(directions.astype(np.float32), -(-len(directions) // 16)):
        lines = np.array([np.sort(some @ each.T).ravel() for each in clouds])
        products += lines @ lines.T
    squares = np.diag(products)
    return np.sqrt((squares + squares[:, None] - 2 * products).clip(0) / (len(directions) * len(clouds[0])))


def pairwise(bench: Bench) -> Iterator[Figure]:
    import ot

    count, rows = bench.sized((5, 200), (100, 10_000))
    case = f"{count} clouds of {rows:,} x 16, 128 slices"
    clouds = _mixtures(count, rows, 16)
    directions = otdist.pairwise(clouds[:2]).directions
    (seconds, found), (plain, _) = in_turn(
        partial(otdist.pairwise, clouds), partial(_numpy_pairwise, clouds, directions), repeats=3
    )
    pairs = list(combinations(range(count), 2))
    some = pairs[:: max(1, len(pairs) // _TIMED_PAIRS)]
    axes = directions.T.astype(np.float32)
    theirs, values = warm(
        lambda: [ot.sliced_wasserstein_distance(clouds[i], clouds[j], projections=axes) for i, j in some], 1
    )
    lead = theirs / len(some) * len(pairs) / seconds
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(
        case,
        "times faster than a POT loop",
        lead,
        Kind.LEAD,
        at_least=200,
        note=f"POT timed on {len(some)} pairs",
    )
    yield Figure(case, "times faster than NumPy", plain / seconds, Kind.LEAD)
    error = max(abs(found.values[pair] / value - 1) for pair, value in zip(some, values, strict=True))
    yield Figure(case, "largest relative difference from POT", error, Kind.ERROR, at_most=1e-3)


def barycenter_at_scale(bench: Bench) -> Iterator[Figure]:
    """Also unbalanced transport, which can use the same stores."""
    rows, size = bench.sized((150_000, 8), (50_000_000, 256))
    y = np.random.default_rng(1).standard_normal((size, FEATURES), np.float32)
    with (
        gaussian_store(bench, rows) as first,
        gaussian_store(bench, rows // 10, 1, 4.0) as second,
        start_cluster(2, "768MB") as client,
    ):
        otdist.barycenter([np.asfortranarray(y)] * 2)  # compiles the kernels
        case = f"unbalanced, {rows:,} x {size}"
        solve = partial(otdist.sinkhorn, epsilon=0.02 * FEATURES, relax=2.0 * FEATURES, tolerance=1e-3)
        seconds, result = timed(partial(solve, first, y, client=client))
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(case, "full passes", result.passes + 1, Kind.COUNT, at_most=10)
        yield Figure(case, "marginal error", result.marginal_error, Kind.ERROR, at_most=1e-3)
        yield Figure(case, "worker's peak MB", peak_worker_megabytes(client), Kind.MEMORY, at_most=768)

        case = f"barycentre of {rows:,} and {rows // 10:,} rows, {size} points"
        seconds, found = timed(partial(otdist.barycenter, [first, second], size=size, client=client))
        yield Figure(case, "seconds", seconds, Kind.TIME)
        yield Figure(
            case,
            "centre's distance from halfway",
            abs(found.points[:, 0].mean() - 2),
            Kind.ERROR,
            at_most=0.01,
        )
        yield Figure(case, "worker's peak MB", peak_worker_megabytes(client), Kind.MEMORY, at_most=768)


def repair_at_scale(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(5_000, 50_000_000)
    with gaussian_store(bench, rows, decisions=True) as store:
        usage, result = run_on_small_workers(bench, "repair", store.url, "--sensitive", "y", "--exclude", "s")
    case = f"{rows:,} x {FEATURES}"
    yield Figure(case, "seconds, whole command", usage.seconds, Kind.TIME)
    yield Figure(case, "AUC before", result["auc"]["before"]["auc"], Kind.CONTEXT)
    yield Figure(case, "AUC after", result["auc"]["after"]["auc"], Kind.ERROR, at_most=0.55)
    yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY, at_most=1000)
    yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)
