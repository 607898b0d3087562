"""FastSBS beside the published solver, and the sample job on a large store."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import otdist

from . import yardstick
from .measure import Bench, Figure, Kind, timed
from .processes import Usage, run_on_small_workers
from .stores import gaussian_store
from .yardstick import Workload


def compare(workload: Workload, seed: int, **options: Any) -> tuple[float, ...]:
    """Seconds and held-out distance for the baseline, then for otdist."""

    def ours(x: np.ndarray = workload.x, seed: int = seed) -> np.ndarray:
        return np.asarray(
            otdist.fast_sbs(x, workload.groups, workload.quotas, seed=seed, **options).inclusion
        )

    ours(workload.x + 1, seed + 1)
    figures: list[float] = []
    for solver in (partial(yardstick.paper_fastsbs, workload, seed), ours):
        seconds, mu = timed(solver)
        np.testing.assert_allclose(np.bincount(workload.groups, mu), workload.quotas, rtol=1e-5)
        figures += [seconds, yardstick.held_out(workload.x, mu, seed=2024 + seed)]
    return tuple(figures)


def large_workload(bench: Bench) -> tuple[str, Callable[[int], Workload]]:
    rows, name = bench.sized((100_000, "100k"), (1_000_000, "1m"))
    if bench.data:
        return f"adult-{name}", partial(yardstick.adult, bench.data, rows=rows)
    return f"synthetic-{name}", partial(yardstick.synthetic, rows=rows)


def fast_sbs(bench: Bench) -> Iterator[Figure]:
    small: dict[str, Callable[[int], Workload]] = {"synthetic": yardstick.synthetic}
    if bench.data:
        small = {
            "compas": partial(yardstick.compas, bench.data),
            "adult": partial(yardstick.adult, bench.data),
        }
    for name, workload in small.items():
        runs = [compare(workload(seed), seed) for seed in range(bench.sized(1, 20))]
        their_time, theirs, our_time, ours = np.transpose(runs)
        yield Figure(name, "seconds, median", np.median(our_time), Kind.TIME)
        yield Figure(
            name,
            "time over the baseline's, median",
            np.median(our_time / their_time),
            Kind.OVERHEAD,
            at_most=2,
        )
        # The worst of twenty short timings is too noisy to fail a run on.
        yield Figure(
            name, "time over the baseline's, worst", np.max(our_time / their_time), Kind.CONTEXT, at_most=2
        )
        yield Figure(name, "times closer, median", np.median(theirs / ours), Kind.LEAD, at_least=2.5)
        yield Figure(name, "times closer, worst", np.min(theirs / ours), Kind.LEAD, at_least=1)
    name, workload = large_workload(bench)
    runs = [compare(workload(seed), seed) for seed in range(bench.sized(1, 3))]
    their_time, theirs, our_time, ours = np.transpose(runs)
    yield Figure(name, "seconds, median", np.median(our_time), Kind.TIME)
    yield Figure(name, "times faster, median", np.median(their_time / our_time), Kind.LEAD, at_least=30)
    yield Figure(name, "times closer, median", np.median(theirs / ours), Kind.LEAD, at_least=5)
    if bench.data:
        runs = [compare(yardstick.one_hot_adult(bench.data, seed), seed) for seed in range(bench.sized(1, 9))]
        their_time, theirs, our_time, ours = np.transpose(runs)
        name = "adult, one-hot"
        yield Figure(name, "seconds, median", np.median(our_time), Kind.TIME)
        yield Figure(
            name, "time over the baseline's, median", np.median(our_time / their_time), Kind.OVERHEAD
        )
        yield Figure(name, "times closer, worst", np.min(theirs / ours), Kind.LEAD, at_least=3)
    yield from _by_exact_transport(bench)


def _by_exact_transport(bench: Bench) -> Iterator[Figure]:
    """Drawn samples, which also carry the error of holding only some of the rows."""
    rows = bench.sized(400, 4000)
    makers: dict[str, Callable[[int], Workload]] = {"synthetic": partial(yardstick.synthetic, rows=rows)}
    if bench.data:
        makers = {
            "compas": partial(yardstick.compas, bench.data),
            "adult": partial(yardstick.adult, bench.data, rows=rows),
        }
    for name, make in makers.items():
        ratios = []
        for seed in range(bench.sized(1, 5)):
            workload = make(seed)
            workload = workload._replace(
                quotas=workload.quotas * (len(workload.x) // 10) // workload.quotas.sum()
            )
            ours = otdist.fast_sbs(workload.x, workload.groups, workload.quotas, seed=seed).draw(seed=seed)
            theirs = yardstick.draw(workload, yardstick.paper_fastsbs(workload, seed), seed)
            ratios.append(yardstick.exact_w1(workload.x, theirs) / yardstick.exact_w1(workload.x, ours))
        case = f"{name}, a tenth of {len(workload.x):,} rows"
        yield Figure(case, "drawn sample: times closer by exact W1, median", np.median(ratios), Kind.LEAD)


def sample_at_scale(bench: Bench) -> Iterator[Figure]:
    usages: list[Usage] = []
    for rows in bench.sized((20_000, 200_000), (10_000_000, 100_000_000), (50_000_000, 500_000_000)):
        with gaussian_store(bench, rows, decisions=True) as store:
            job = ["sample", store.url, "--sensitive", "s", "--outcome", "y", "--size", "2000"]
            if not usages:
                run_on_small_workers(bench, *job)  # compiles the kernels
            usage, result = run_on_small_workers(bench, *job)
        usages.append(usage)
        case = f"{rows:,} rows"
        distances = result["solver"]
        yield Figure(case, "seconds, whole job", usage.seconds, Kind.TIME)
        yield Figure(case, "seconds, solver", result["seconds"]["solve"], Kind.TIME)
        yield Figure(
            case,
            "times closer than case-control",
            distances["case_control"] / distances["held_out"],
            Kind.LEAD,
        )
        yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY, at_most=1000)
        yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)
    small, large = usages
    yield Figure(
        "ten times the rows", "growth in time", large.seconds / small.seconds, Kind.OVERHEAD, at_most=11
    )
    for process in "driver", "worker":
        growth = getattr(large, f"{process}_megabytes") / getattr(small, f"{process}_megabytes")
        yield Figure(
            "ten times the rows", f"growth in the {process}'s memory", growth, Kind.OVERHEAD, at_most=1.05
        )
