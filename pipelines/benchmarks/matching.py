"""Matchings that are proved, and those from rounds beside POT's BSP-OT."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import otdist

from .exact import adult, mixture
from .measure import Bench, Figure, Kind, product_seconds, timed
from .processes import watch

_WIDTH = 8
_PIECE = 2**20


def known_optimum(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """y is the gradient of a convex function at x, so each row's own image is its best partner. It is then shuffled."""
    ridges = np.random.default_rng(0).standard_normal((2 * _WIDTH, _WIDTH), np.float32) / np.float32(2)
    x = rng.standard_normal((rows, _WIDTH), np.float32)
    y = x / 2 + np.tanh(x @ ridges.T) @ ridges / 2
    return x, rng.permutation(y), float(np.mean(np.sum((x - y) ** 2, axis=1, dtype=np.float64)))


def _bsp(x: np.ndarray, y: np.ndarray) -> float:
    import ot

    partner = ot.bsp.compute_bspot_bijection(x.astype(np.float64), y.astype(np.float64), n_plans=64)[1]
    return float(np.mean(np.sum((x - y[partner]) ** 2, axis=1, dtype=np.float64)))


def _ours(
    case: str, x: np.ndarray, y: np.ndarray, best: float, most: float, **options: Any
) -> tuple[float, list[Figure]]:
    seconds, found = timed(partial(otdist.match, x, y, **options))
    figures = [
        Figure(case, "seconds", seconds, Kind.TIME),
        Figure(case, "cost above the best", found.cost / best - 1, Kind.ERROR, at_most=most),
        Figure(case, "lower bound over the best", found.lower_bound / best, Kind.SCORE),
    ]
    return seconds, figures


def _proved(
    case: str, x: np.ndarray, y: np.ndarray, products: float | None = None, **options: Any
) -> Iterator[Figure]:
    seconds, found = timed(partial(otdist.match, x, y, **options))
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "proved gap", 1.0 if found.gap is None else found.gap, Kind.ERROR, at_most=1e-3)
    if products:
        yield Figure(
            case, "time in products", seconds / product_seconds(x, y), Kind.OVERHEAD, at_most=products
        )


def match(bench: Bench) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    for rounds in 1, None:
        otdist.match(*known_optimum(2000, rng)[:2], rounds=rounds)
    rows = bench.sized(2000, 50_000)
    for width in 3, 16:
        yield from _proved(
            f"{rows:,} a side, d = {width}, two draws of one mixture", *mixture(rows, rows, width)
        )
    yield from _proved(f"{rows:,} a side, six answers from 1 to 5", *rng.integers(1, 6, (2, rows, 6)))
    if bench.data:
        yield from _proved("two halves of Adult, one-hot", *adult(bench, *[bench.sized(1500, 16_000)] * 2))
    cases, controls = (rng.normal(mean, 1, (count, 10)) for mean, count in ((0.5, rows), (0, 20 * rows)))
    yield from _proved(
        f"{rows:,} cases among {20 * rows:,} controls, d = 10", cases, controls, 15, one_to_one=True
    )

    x, y, best = known_optimum(bench.sized(2000, 2**17), rng)
    case = f"{len(x):,} a side, d = 8, a known optimum, 16 rounds"
    their_time, theirs = timed(partial(_bsp, x, y))
    seconds, figures = _ours(case, x, y, best, (theirs / best - 1) / 4, rounds=16)
    yield from figures
    yield Figure(case, "BSP-OT's cost above the best", theirs / best - 1, Kind.CONTEXT)
    yield Figure(case, "times faster than BSP-OT", their_time / seconds, Kind.LEAD, at_least=1)

    x, y, best = known_optimum(bench.sized(3000, 10**6), rng)
    yield from _ours(f"{len(x):,} a side, d = 8, a known optimum", x, y, best, 0.01)[1]


def match_at_scale(bench: Bench) -> Iterator[Figure]:
    """Four rounds each, so that the times can be compared."""
    seconds = []
    sizes = bench.sized((3_000, 12_000), (2_500_000, 20_000_000))
    for rows in sizes:
        rng = np.random.default_rng(rows)
        files = [str(bench.scratch / f"{side}.parquet") for side in "ab"]
        schema = pa.schema({f"x{k}": pa.float32() for k in range(_WIDTH)})
        best = 0.0
        with (
            pq.ParquetWriter(files[0], schema, use_dictionary=False) as first,
            pq.ParquetWriter(files[1], schema, use_dictionary=False) as second,
        ):
            for start in range(0, rows, _PIECE):
                x, y, cost = known_optimum(min(_PIECE, rows - start), rng)
                best += cost * len(x) / rows
                first.write_table(pa.table(list(x.T), schema=schema))
                second.write_table(pa.table(list(y.T), schema=schema))
        out = bench.scratch / f"run-{rows}"
        options = ["--own-units", "--rounds", "4", "--workers", "2", "--memory-limit", "768MB", "--no-flow"]
        usage = watch("match", "otdist_pipelines", "match", *files, *options, "--out", str(out))
        seconds.append(usage.seconds)
        case = f"{rows:,} a side, d = 8"
        yield Figure(case, "seconds, whole command", usage.seconds, Kind.TIME)
        yield Figure(
            case,
            "cost above the best",
            json.loads((out / "result.json").read_bytes())["cost"] / best - 1,
            Kind.ERROR,
        )
        yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY)
        yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)
    growth = sizes[1] * np.log(sizes[1]) / (sizes[0] * np.log(sizes[0]))
    yield Figure(
        "the two sizes",
        "growth in time, over n log n's",
        seconds[1] / seconds[0] / growth,
        Kind.OVERHEAD,
        at_most=1.2,
    )
