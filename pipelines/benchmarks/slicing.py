"""Sliced distances and subgradients beside POT, FastSBS on trees, and distances between large stores."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np

import otdist
from otdist.execution import Executor, Fold, Rows, run
from otdist.points import as_points
from otdist.slicing import choose_directions

from ..clusters.connecting import start_cluster
from . import yardstick
from .measure import WIDTHS, Bench, Figure, Kind, in_turn, timed, warm
from .processes import run_on_small_workers
from .sampling import compare, large_workload
from .stores import FEATURES, SHIFT, gaussian_store, shifted_distance


def sliced(bench: Bench) -> Iterator[Figure]:
    import ot

    rng = np.random.default_rng(0)
    rows = bench.sized(2_000, 200_000)
    x, y = rng.standard_normal((2, rows, 16), np.float32)
    y = y + np.float32(0.2)
    axes = choose_directions("independent", 50, 16, rng).astype(np.float32)
    a, b = (rng.dirichlet(np.ones(size)).astype(np.float32) for size in (rows, 3 * rows // 4))
    cases = {"equal sizes": ((x, y), 100), "weighted and unequal": ((x, y[: len(b)], a, b), 50)}
    for case, (clouds, target) in cases.items():
        their_time, theirs = warm(partial(ot.sliced_wasserstein_distance, *clouds, projections=axes.T), 1)
        our_time, ours = warm(partial(otdist.sliced_wasserstein, *clouds, directions=axes), 9)
        yield Figure(case, "seconds", our_time, Kind.TIME)
        yield Figure(case, "times faster than POT", their_time / our_time, Kind.LEAD, at_least=target)
        yield Figure(
            case, "relative difference from POT", abs(ours.value / theirs - 1), Kind.ERROR, at_most=1e-3
        )
    for width in bench.sized([3], WIDTHS):
        x, y = rng.standard_normal((2, rows, width), np.float32)
        axes = choose_directions("independent", 50, width, rng).astype(np.float32)
        (their_time, theirs), (our_time, ours) = in_turn(
            partial(_numpy_sliced, x, y, axes), partial(otdist.sliced_wasserstein, x, y, directions=axes)
        )
        case = f"d = {width}"
        least = 1.3 if width == 768 else None
        yield Figure(case, "seconds", our_time, Kind.TIME)
        yield Figure(case, "times faster than NumPy", their_time / our_time, Kind.LEAD, at_least=least)
        yield Figure(
            case, "relative difference from NumPy", abs(ours.value / theirs - 1), Kind.ERROR, at_most=1e-3
        )


def _numpy_sliced(x: np.ndarray, y: np.ndarray, axes: np.ndarray) -> float:
    first = axes @ x.T
    second = axes @ y.T
    first.sort()
    second.sort()
    first -= second
    return float(np.sqrt(np.einsum("ij,ij->i", first, first).mean() / len(x)))


def subgradient(bench: Bench) -> Iterator[Figure]:
    os.environ.pop("POT_BACKEND_DISABLE_JAX", None)
    import jax
    import ot

    rng = np.random.default_rng(0)
    for rows in bench.sized([1_000], [1_000, 10_000, 100_000]):
        x = rng.standard_normal((rows, 8), np.float32)
        a = rng.dirichlet(np.full(rows, 2.0)).astype(np.float32)
        for slices in bench.sized([10], [10, 50, 100]):
            axes = choose_directions("independent", slices, 8, rng).astype(np.float32)

            def distance(a: jax.Array, x: jax.Array, axes: jax.Array) -> jax.Array:
                return ot.sliced_wasserstein_distance(
                    x, x, a, jax.numpy.full_like(a, 1 / len(a)), p=1, projections=axes.T
                )

            peer = jax.jit(jax.value_and_grad(distance))
            arrays = [jax.numpy.asarray(each) for each in (a, x, axes)]
            their_time, (_, theirs) = warm(lambda: jax.block_until_ready(peer(*arrays)), 1)  # noqa: B023
            our_time, ours = warm(partial(otdist.sliced_subgradient, x, a, directions=axes), 9)
            case = f"{rows:,} rows, {slices} slices"
            target = 50 if (rows, slices) == (100_000, 100) else None
            yield Figure(
                case, "times faster than POT with JAX", their_time / our_time, Kind.LEAD, at_least=target
            )
    yield Figure(case, "seconds", our_time, Kind.TIME)
    yield Figure(
        case,
        "correlation of the gradients",
        np.corrcoef(theirs, ours.gradient)[0, 1],
        Kind.SCORE,
        at_least=0.99,
    )


def fast_sbs_trees(bench: Bench) -> Iterator[Figure]:
    name, make = large_workload(bench)
    workload = make(0)
    their_time, theirs, our_time, ours = compare(workload, 0, slicing="trees")
    plain = yardstick.held_out(workload.x, yardstick.case_control(workload))
    yield Figure(name, "seconds", our_time, Kind.TIME)
    yield Figure(name, "times faster than the baseline", their_time / our_time, Kind.LEAD, at_least=3)
    yield Figure(name, "times closer than the baseline", theirs / ours, Kind.LEAD, at_least=2)
    yield Figure(name, "times closer than case-control", plain / ours, Kind.LEAD, at_least=1)


def _multiply(axes: np.ndarray, start: int, x: np.ndarray) -> int:
    return (axes @ x.T).shape[1]


def distance_at_scale(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(100_000, 50_000_000, 250_000_000)
    axes = np.ones((128, FEATURES), np.float32)
    case = f"2 x {rows:,} rows"
    with gaussian_store(bench, rows) as first, gaussian_store(bench, rows, seed=1, shift=SHIFT) as second:
        with start_cluster(2, "768MB") as client:

            def read_and_multiply() -> list[int]:
                return [
                    run(Rows(Executor(client), as_points(each)), Fold("multiply", partial(_multiply, axes)))[
                        0
                    ]
                    for each in (first, second)
                ]

            distance = partial(otdist.sliced_wasserstein, p=1, method="cells", client=client)
            some = as_points(first).read(0, 2**17)
            distance(some, some)
            floor, _ = warm(read_and_multiply, 1)
            seconds, result = timed(partial(distance, first, second))
        usage, _ = run_on_small_workers(bench, "distance", first.url, second.url)
    yield Figure(case, "seconds to read and multiply", floor, Kind.TIME)
    yield Figure(case, "library: time over that", seconds / floor, Kind.OVERHEAD, at_most=5)
    yield Figure(
        case,
        "library: distance over the closed form",
        result.value / shifted_distance(),
        Kind.AGREEMENT,
        at_least=0.9,
        at_most=1.1,
    )
    yield Figure(case, "library: error bound", result.error_bound, Kind.ERROR)
    yield Figure(
        case, "command: time over that, start-up included", usage.seconds / floor, Kind.OVERHEAD, at_most=5
    )
    yield Figure(case, "command: driver's peak MB", usage.driver_megabytes, Kind.MEMORY)
    yield Figure(case, "command: worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)
