"""One Sinkhorn sweep as a fold: from the columns' potential to the mass that each column receives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.checkpoints import digest
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, add, run
from ...execution.gpu_cache import resident
from ...kernels.cpu.softmin import WHOLE_WEIGHTS, RowSums, Strips, Tilt, sweep_stored
from ...kernels.gpu.block import DeviceBlock
from ...kernels.gpu.softmin import sweep_to_sums
from ...points.cloud import Cloud, block_shares
from ...rows.source import Source
from ..geometry import MATRIX, Geometry, Target
from .problem import COLUMN_BLOCK

_PAIRS_A_BLOCK = 2**21
_PAIRS_A_RUN = 2**31
_PAIRS_A_GPU_RUN = 2**34
_WORTH_A_CLUSTER = 2**26
# From this many dimensions, computing a cost takes longer than reading it from memory.
_WIDE = 48
_STORED_BYTES_A_VALUE = 12


class Sweep(NamedTuple):
    """The plan for one column potential, in which every row sends exactly its weight, or its tilted weight."""

    mass: np.ndarray
    echo: np.ndarray
    """The part of each column's mass that would come back to it from its rows; 0 where that was not measured."""
    mean_f: float
    cost: float
    f: list[np.ndarray]
    """The rows' potential, in pieces, if it is kept."""
    log_sent: float = 0.0
    """log2 of the sum of the tilted weights."""
    growth: float = 0.0
    """That sum less 1, which keeps its digits when it is small."""
    between: np.ndarray | None = None
    """The mass from each island of rows to each island of columns, if both are in tiles."""
    skipped: float = 0.0
    """At most this share of the mass belongs to pairs that were not visited."""

    def error(self, target: np.ndarray) -> float:
        """The L1 error of both marginals. Skipped mass may add to the rows' and to the columns'."""
        return float(np.abs(self.mass - target).sum()) + 2 * self.skipped


def merged_sweeps(first: Sweep, second: Sweep) -> Sweep:
    return add(first, second)._replace(log_sent=float(np.logaddexp2(first.log_sent, second.log_sent)))


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns with their logits: all that a worker needs to find any row's potential."""

    geometry: Geometry
    points: Source | Target
    """A target if they are one block, and else read a block at a time."""
    logits: np.ndarray

    @cached_property
    def whole(self) -> Target:
        assert isinstance(self.points, Target)
        return self.points.shifted(self.logits, self.geometry.dtype)

    def _blocks(self) -> Iterator[tuple[slice, Target]]:
        if isinstance(self.points, Target):
            yield slice(None), self.whole
            return
        for index, y in enumerate(self.points.blocks(0, len(self.logits), COLUMN_BLOCK)):
            part = slice(index * COLUMN_BLOCK, (index + 1) * COLUMN_BLOCK)
            yield part, self.geometry.sweep_target(y).shifted(self.logits[part], self.geometry.dtype)

    def _log_sums_by_block(self, x: np.ndarray) -> np.ndarray:
        nothing = np.zeros(len(x))
        return np.array(
            [self.geometry.sweep(x, nothing, each, np.zeros(each.size))[0] for _, each in self._blocks()]
        )

    def logits_of(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([self.geometry.logits(x, target) for _, target in self._blocks()])

    def potential(self, x: np.ndarray) -> np.ndarray:
        return -np.logaddexp2.reduce(self._log_sums_by_block(x)) / self.geometry.rate

    def share_out(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        mass: np.ndarray,
        echo: np.ndarray | None = None,
        tilt: Tilt = WHOLE_WEIGHTS,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the rows' weights to the columns' `mass`. Returns each row's log-sum and mean logit."""
        if isinstance(self.points, Target):
            return self.geometry.sweep(x, weights, self.whole, mass, echo, tilt)
        # A row's whole sum must be known before any block's share of the row is, so pairs are visited twice.
        by_block = self._log_sums_by_block(x)
        mean_logits = np.zeros(len(x))
        log_sums = np.logaddexp2.reduce(by_block)
        weights = tilt.sent(weights, log_sums)
        for shares, (part, target) in zip(np.exp2(by_block - log_sums), self._blocks(), strict=True):
            mean_logits += shares * self.geometry.sweep(x, weights * shares, target, mass[part])[1]
        return log_sums, mean_logits


class StoredCosts:
    """The costs of wide rows in memory, block by block. They only change in scale with epsilon."""

    def __init__(self, columns: Columns) -> None:
        self.geometry = columns.geometry
        self._target = replace(columns.whole, bias=np.zeros_like(columns.whole.bias))
        self._blocks: dict[int, Strips] = {}

    def share_out(
        self,
        columns: Columns,
        start: int,
        x: np.ndarray,
        weights: np.ndarray,
        mass: np.ndarray,
        echo: np.ndarray,
        tilt: Tilt,
    ) -> tuple[np.ndarray, np.ndarray]:
        if start not in self._blocks:
            self._blocks[start] = self.geometry.strips(x, self._target)
        factor = columns.geometry.rate / self.geometry.rate
        return sweep_stored(self._blocks[start], factor, weights, columns.whole.bias, mass, echo, tilt)


def is_quicker_here(rows: Cloud, pairs: float) -> bool:
    """Whether to visit so many pairs on this process's threads, even if there is a cluster."""
    return pairs < _WORTH_A_CLUSTER and rows.points.on_driver


class Sweeper:
    """Sweeps one side's rows against the columns, and counts how often."""

    def __init__(
        self, executor: Executor, rows: Cloud, columns: Cloud, keep_f: bool = False, are_free: bool = False
    ) -> None:
        """If the columns `are_free` to receive more than their weights, even the slightest weight matters."""
        self.are_free = are_free
        self.cloud = rows
        self.columns = columns
        on_gpu = executor.device == "cuda"
        # Bringing it from the device would take many times as long as the sweep.
        self.keep_f = keep_f and not on_gpu
        self.shares = columns.shares()
        is_local = is_quicker_here(rows, len(rows) * len(columns))
        self.rows = Rows(
            executor.local() if is_local else executor,
            *rows.sources,
            block=max(1024, _PAIRS_A_BLOCK // len(columns)),
            largest_run=max(1024, (_PAIRS_A_GPU_RUN if on_gpu else _PAIRS_A_RUN) // len(columns)),
        )
        self._ready: tuple[Geometry, Source | Target] | None = None
        self._may_store = is_local and self.rows.executor.device == "cpu" and columns.points.width >= _WIDE
        self._stored: StoredCosts | None = None

    def floored_shares(self, geometry: Geometry) -> np.ndarray:
        """A column of no weight gets a negligible one, so that the updates give it a potential too."""
        floor = 2.0**-50 if geometry.dtype == np.float32 else 2.0**-200
        return np.where(self.shares > (0 if self.are_free else floor), self.shares, floor)

    def against(self, geometry: Geometry, g: np.ndarray) -> Columns:
        if self._ready is None or self._ready[0] is not geometry:
            one_block = (
                geometry.cost == MATRIX
                or len(self.columns) <= COLUMN_BLOCK
                or self.rows.executor.device == "cuda"
            )
            self._ready = (
                geometry,
                geometry.sweep_target(self.columns.points.read()) if one_block else self.columns.points,
            )
        return Columns(geometry, self._ready[1], geometry.rate * g + np.log2(self.floored_shares(geometry)))

    def _stored_for(self, columns: Columns) -> StoredCosts | None:
        dtype = columns.geometry.dtype
        size = len(self.cloud) * len(self.columns) * np.dtype(dtype).itemsize
        fits = size <= _STORED_BYTES_A_VALUE * values_in_memory() and isinstance(columns.points, Target)
        if not (self._may_store and fits):
            self._stored = None
        elif not self._stored or self._stored.geometry.dtype != dtype:
            self._stored = StoredCosts(columns)
        return self._stored

    def __call__(self, geometry: Geometry, g: np.ndarray, tilt: Tilt = WHOLE_WEIGHTS) -> Sweep:
        columns = self.against(geometry, g)
        stored = self._stored_for(columns)
        step = self.step(columns, tilt, stored)
        return run(self.rows, Fold("sweep", step, merged_sweeps, gpu=True, resumable=stored is None))[0]

    def step(
        self, columns: Columns, tilt: Tilt = WHOLE_WEIGHTS, stored: StoredCosts | None = None
    ) -> Callable:
        """What sweeps one block."""
        return partial(_sweep, columns, tilt, stored, self._weighing, self.keep_f)

    @cached_property
    def _weighing(self) -> "_Weighing":
        # A name that follows from the weights lets a resumed solve recognise its sweeps.
        are_kept = self.cloud.weights and self.rows.executor.device == "cuda"
        return _Weighing(
            self.cloud.total, len(self.cloud), digest(self.cloud.sources[1:]) if are_kept else None
        )


class _Weighing(NamedTuple):
    total: float
    rows: int
    token: str | None
    """What the weights are called on a GPU."""


def _sweep(
    columns: Columns,
    tilt: Tilt,
    stored: StoredCosts | None,
    weighing: _Weighing,
    keep_f: bool,
    start: int,
    x: Any,
    *weights: np.ndarray,
) -> Sweep:
    geometry = columns.geometry
    mass, echo = np.zeros((2, len(columns.logits)))
    # A worker that chose its GPU by itself may have been asked for what only the host can give.
    if (
        isinstance(x, DeviceBlock)
        and isinstance(columns.points, Target)
        and not keep_f
        and bool(weights) == bool(weighing.token)
    ):
        held = resident(weighing.token, start, *weights) if weighing.token else None
        sums = sweep_to_sums(geometry.on_device(x, columns.whole), held, *weighing[:2], mass, tilt)
        return summed(geometry.rate, columns.logits, mass, echo, sums, None)
    shares = block_shares(weighing.total, x, *weights)
    share_out = partial(stored.share_out, columns, start) if stored else columns.share_out
    log_sums, mean_logits = share_out(x, shares, mass, echo, tilt)
    sums = RowSums.of(shares, tilt, log_sums, mean_logits)
    return summed(geometry.rate, columns.logits, mass, echo, sums, log_sums if keep_f else None)


def summed(
    rate: float,
    logits: np.ndarray,
    mass: np.ndarray,
    echo: np.ndarray,
    rows: RowSums,
    log_sums: np.ndarray | None,
) -> Sweep:
    """The sweep of one block, from what a kernel found for the columns and for its rows."""
    cost = (float(np.einsum("j,j", mass, logits)) - rows.mean_logits) / rate
    f = [] if log_sums is None else [log_sums / -rate]
    return Sweep(mass, echo, -rows.log_sums / rate, cost, f, rows.log_sent, rows.growth)
