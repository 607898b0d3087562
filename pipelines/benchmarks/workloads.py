"""The three solvers on stores, as the suites about clusters run them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from distributed import Client

import otdist
from otdist.execution import values_in_memory
from otdist.rows import Source
from otdist.tables import Selection, Store

from .measure import Bench, Figure, Kind
from .stores import FEATURES, SHIFT, gaussian_store, shifted_distance

FEWEST_ROWS_ON_WORKERS = values_in_memory() // FEATURES + 1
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
    return Selection.whole(points).derived(_group, ["x0"], np.int8)


def _group(batch: pa.RecordBatch) -> np.ndarray:
    x = batch["x0"].to_numpy()
    # The last bits of a value are as good as noise.
    return (x + (x.view(np.uint32) % 1024) / 256 > 3).astype(np.int8)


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
