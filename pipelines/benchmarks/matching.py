"""Matching beside POT's exact solver and its BSP-OT."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import otdist

from .measure import Bench, Figure, Kind, timed
from .processes import watch

_WIDTH = 8
_PIECE = 2**20


def known_optimum(rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """y is the gradient of a convex function at x, so each row's own image is its best partner. It is then shuffled."""
    ridges = np.random.default_rng(0).standard_normal((2 * _WIDTH, _WIDTH), np.float32) / np.float32(2)
    x = rng.standard_normal((rows, _WIDTH), np.float32)
    y = x / 2 + np.tanh(x @ ridges.T) @ ridges / 2
    return x, rng.permutation(y), float(np.mean(np.sum((x - y) ** 2, axis=1, dtype=np.float64)))


def _exact(x: np.ndarray, y: np.ndarray) -> float:
    import ot

    return float(ot.emd2([], [], ot.dist(x, y).astype(np.float64), numItermax=10**9))


def _bsp(x: np.ndarray, y: np.ndarray) -> float:
    import ot

    partner = ot.bsp.compute_bspot_bijection(x.astype(np.float64), y.astype(np.float64), n_plans=64)[1]
    return float(np.mean(np.sum((x - y[partner]) ** 2, axis=1, dtype=np.float64)))


def _ours(case: str, x: np.ndarray, y: np.ndarray, best: float, most: float) -> tuple[float, list[Figure]]:
    seconds, found = timed(partial(otdist.match, x, y))
    excess = found.cost / best - 1
    figures = [
        Figure(case, "seconds", seconds, Kind.TIME),
        Figure(case, "rounds", found.rounds, Kind.COUNT),
        Figure(case, "cost above the best", excess, Kind.ERROR, at_most=most),
        Figure(case, "lower bound over the best", found.lower_bound / best, Kind.SCORE),
    ]
    return seconds, figures


def match(bench: Bench) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    otdist.match(*known_optimum(2000, rng)[:2], rounds=1)
    _exact(np.eye(2), np.eye(2))  # POT takes seconds to import
    rows = bench.sized(300, 8192)
    x, y = (
        2 * rng.standard_normal((8, 16))[rng.integers(8, size=(2, rows))] + rng.standard_normal((2, rows, 16))
    ).astype(np.float32)
    their_time, best = timed(partial(_exact, x, y))
    case = f"{rows:,} a side, d = 16, two draws of one mixture"
    seconds, figures = _ours(case, x, y, best, 0.01)
    yield from figures
    yield Figure(case, "times faster than exact", their_time / seconds, Kind.LEAD, at_least=10)
    yield Figure(case, "BSP-OT's cost above the best", _bsp(x, y) / best - 1, Kind.CONTEXT)

    if bench.data:
        from .yardstick import one_hot_adult

        x, y = one_hot_adult(bench.data).x[: 2 * rows].astype(np.float32).reshape(2, rows, -1)
        their_time, best = timed(partial(_exact, x, y))
        case = f"{rows:,} a side, two parts of Adult, one-hot"
        seconds, figures = _ours(case, x, y, best, 0.01)
        yield from figures
        yield Figure(case, "times faster than exact", their_time / seconds, Kind.LEAD)

    x, y, best = known_optimum(bench.sized(2000, 2**17), rng)
    case = f"{len(x):,} a side, d = 8, a known optimum"
    their_time, theirs = timed(partial(_bsp, x, y))
    seconds, figures = _ours(case, x, y, best, (theirs / best - 1) / 4)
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
