"""The three solvers on stores, as the suites about clusters run them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from distributed import Client

import otdist
from otdist.points import as_points
from otdist.rows import DerivedSource, Source
from otdist.tables import Store, write_store
from otdist.transport import HELD_VALUES

from .measure import Bench, Figure, Kind
from .stores import FEATURES, SHIFT, gaussian_store, shifted_distance

FEWEST_ROWS_ON_WORKERS = HELD_VALUES // FEATURES + 1
"""Sinkhorn brings a smaller table to the driver."""

Workload = Callable[[Client], Figure]
"""Solves on the client's workers, and gives the accuracy under the workload's name."""


class Tables(NamedTuple):
    points: Store
    shifted: Store
    groups: Source


@contextmanager
def workloads(bench: Bench, rows: int) -> Iterator[list[Workload]]:
    with gaussian_store(bench, rows) as points, gaussian_store(bench, rows, 1, SHIFT) as shifted:
        tables = Tables(points, shifted, _groups(points))
        yield [partial(solve, tables) for solve in (_fast_sbs, _sliced, _sinkhorn)]


def _groups(points: Store) -> Source:
    """Two groups, of which the rarer goes with a high first column."""
    rng = np.random.default_rng(0)
    lines = (points.read(chunk, ["x0"]).column(0).to_numpy() for chunk in range(points.chunks))
    batches = (pa.record_batch({"group": (x + 4 * rng.random(len(x)) > 3).astype(np.int8)}) for x in lines)
    return DerivedSource(
        np.ravel, [as_points(write_store(batches, Path(points.url).with_name("groups.zarr")))]
    )


def _fast_sbs(tables: Tables, client: Client) -> Figure:
    fit = otdist.fast_sbs(tables.points, tables.groups, [1000, 1000], client=client)
    return Figure("FastSBS", "times closer than case-control", fit.case_control / fit.held_out, Kind.LEAD)


def _sliced(tables: Tables, client: Client) -> Figure:
    result = otdist.sliced_wasserstein(tables.points, tables.shifted, p=1, method="cells", client=client)
    share = result.value / shifted_distance()
    return Figure("sliced distance", "over the closed form", share, Kind.AGREEMENT, at_least=0.9, at_most=1.1)


def _sinkhorn(tables: Tables, client: Client) -> Figure:
    y = np.random.default_rng(1).standard_normal((128, FEATURES), np.float32)
    result = otdist.sinkhorn(tables.points, y, epsilon=0.02 * 2 * FEATURES, tolerance=1e-3, client=client)
    return Figure("Sinkhorn", "marginal error", result.marginal_error, Kind.ERROR, at_most=1e-3)
