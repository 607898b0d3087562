"""The hot kernels on one core, as shares of what this machine can do."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from otdist.kernels import gather, project, scatter, sort
from otdist.transport import Geometry

from .measure import WIDTHS, Bench, Figure, Kind, in_turn

_SLICES = 48
_OTHER_OPERATIONS_A_PAIR = 40
"""A sweep's besides the dot product, counted as BLAS counts: two for each instruction of a vector's lane."""


def kernels(bench: Bench) -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    side = bench.sized(256, 1536)
    square = rng.standard_normal((side, side), np.float32)
    long = np.ones(bench.sized(2**20, 2**27), np.float32)
    with threadpool_limits(1):
        (multiplying, _), (reading, _) = in_turn(lambda: square @ square, long.max)
    flops = 2 * side**3 / multiplying
    bandwidth = long.nbytes / reading
    yield Figure("one core", "GFlop/s of BLAS in float32", flops / 1e9, Kind.CONTEXT)
    yield Figure("one core", "GB/s read from memory", bandwidth / 1e9, Kind.CONTEXT)

    rows = bench.sized(2_000, 200_000)
    for width in bench.sized([16], WIDTHS):
        x = rng.standard_normal((rows, width), np.float32)
        z = np.empty((_SLICES, rows), np.float32)
        geometry = Geometry("sqeuclidean", np.zeros(width), 0.02 * width, np.float32)
        target = geometry.target(x[:2000]).shifted(np.zeros(2000), np.float32)
        some = x[-rows // 20 :]
        (projecting, _), (sweeping, _) = in_turn(
            partial(project, x, geometry.centre, 1.0, x[:_SLICES], z),
            partial(geometry.sweep, some, np.full(len(some), 1 / len(some)), target, np.zeros(2000)),
        )
        least = max(2 * x.size * _SLICES / flops, (x.nbytes + z.nbytes) / bandwidth)
        pairs = len(some) * target.size
        case = f"d = {width}"
        yield Figure(case, "projecting: share of the nearer peak", least / projecting, Kind.SCORE)
        yield Figure(case, "sweeping: ns a pair", 1e9 * sweeping / pairs, Kind.TIME)
        share = pairs * (2 * width + _OTHER_OPERATIONS_A_PAIR) / flops / sweeping
        yield Figure(case, "sweeping: share of the peak flops", share, Kind.SCORE)
    yield from _look_ups(rng)
    yield from _sorts(rng.standard_normal(rows, np.float32))


def _look_ups(rng: np.random.Generator) -> Iterator[Figure]:
    cells = rng.integers(1024, size=(96, 2**14), dtype=np.uint16)
    table = np.zeros((96, 1024))
    mass = np.zeros(2**14)
    timings = in_turn(partial(gather, cells, 0, table, mass), partial(scatter, cells, mass, table))
    for name, (seconds, _) in zip(("gathering", "scattering"), timings, strict=True):
        yield Figure("cells", f"{name}: ns a row and slice", 1e9 * seconds / cells.size, Kind.TIME)


def _sorts(z: np.ndarray) -> Iterator[Figure]:
    lines = {"smooth": z, "ties": np.round(3 * z), "one far outlier": np.append(z[1:], np.float32(1e20))}
    *ours, (numpy, _) = in_turn(*(partial(_sort_copy, line) for line in lines.values()), partial(np.sort, z))
    yield Figure("sorting", "NumPy: ns a value", 1e9 * numpy / len(z), Kind.CONTEXT)
    yield Figure("sorting", "kernel: ns a value", 1e9 * ours[0][0] / len(z), Kind.TIME)
    for name, (seconds, _) in list(zip(lines, ours, strict=True))[1:]:
        yield Figure(
            "sorting",
            f"kernel on {name}: time over the usual",
            seconds / ours[0][0],
            Kind.OVERHEAD,
            at_most=2,
        )


def _sort_copy(line: np.ndarray) -> None:
    sort(line.copy())
