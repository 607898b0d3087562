"""The pass over all pairs: a fold that finds each row's cheapest columns."""

import time
from functools import partial
from typing import NamedTuple

import numpy as np

from ...execution.devices import on_gpu
from ...execution.executor import Executor, stop_if_abandoned
from ...execution.fold import run_each
from ...kernels.cpu.boxes import TILE, Boxes, boxes_of
from ...kernels.cpu.cheapest import Points, cheapest_columns
from ...kernels.cpu.softmin import DOT
from ...kernels.gpu import cheapest as gpu
from .plans import Plan
from .sides import Side

_WORTH_A_CLUSTER = 2**28
_PRODUCTS_A_BLOCK = 2**32
_FEWEST_BLOCKS = 8
_MOST_TASKS = 1024
_TILES_A_GPU_BLOCK = 1024


class Priced(NamedTuple):
    partners: np.ndarray
    """(rows, count), the cheapest first, and -1 for none."""
    least: np.ndarray
    """Each row's least cost plus price, or the ceiling. NaN if the time ran out first."""
    typical: np.ndarray
    """The mean of that over its partners."""

    @property
    def choice(self) -> float:
        """How much more a row's few cheapest columns usually cost than the very cheapest."""
        known = np.isfinite(self.least)
        return float(np.median(self.typical[known] - self.least[known])) if known.any() else 0.0

    @property
    def smooth(self) -> np.ndarray:
        """A guess of the rows' potential, which is less noisy than `least`. A lone row's other columns are ignored."""
        return np.where(np.isfinite(self.least), np.minimum(self.typical, self.least + 16 * self.choice), 0)


class _Pass(NamedTuple):
    kind: int
    rows: Points
    homes: np.ndarray
    columns: Points
    arcs: int
    ceiling: float
    block: int
    deadline: float


def price(
    kind: int,
    rows: Side,
    columns: Side,
    prices: np.ndarray,
    plan: Plan | None,
    count: int,
    executor: Executor,
    ceiling: float = np.inf,
    deadline: float = np.inf,
) -> Priced:
    """The `plan` only says where to look first, and which tiles may be ruled out."""
    plan = plan or Plan(*np.zeros((3, 0), np.int64))
    homes = _homes(plan.rows, plan.columns, len(rows))
    sides = (
        Points(
            own.points,
            own.ranges,
            charged,
            boxes_of(
                own.points, np.r_[: len(own) : TILE, len(own)], charged, _targets(other.points, places), kind
            ),
        )
        for own, charged, other, places in (
            (rows, np.zeros(len(rows)), columns, homes),
            (columns, prices, rows, _homes(plan.columns, plan.rows, len(columns))),
        )
    )
    products = len(columns) * (columns.points.shape[1] + 4)
    block = TILE * max(1, min(_PRODUCTS_A_BLOCK // products, len(rows) // _FEWEST_BLOCKS) // TILE)
    block = TILE * _TILES_A_GPU_BLOCK if executor.device == "cuda" else block
    work = _Pass(kind, next(sides), homes, next(sides), min(count, len(columns)), ceiling, block, deadline)
    if len(rows) * len(columns) < _WORTH_A_CLUSTER and executor.device == "cpu":
        executor = executor.local()
    firsts = range(0, len(rows), block)
    found = run_each(
        executor, "pricing", partial(_price_block, work), firsts, -(-len(firsts) // _MOST_TASKS), gpu=True
    )
    return Priced(*map(np.concatenate, zip(*found, strict=True)))


def largest_potential(
    kind: int, x: np.ndarray, y: np.ndarray, g: np.ndarray, executor: Executor
) -> np.ndarray:
    """That is surely feasible for any points x, given y's. They are scaled, so that their squares fit a float32."""
    if not len(x):
        return np.zeros(0)
    exponent = 30 - int(np.frexp(max(np.abs(x).max(), np.abs(y).max()))[1])
    rows, columns = (
        Side.of(np.ldexp(each, exponent, dtype=np.float64, order="C"), np.zeros(0)) for each in (x, y)
    )
    exponent *= 2 if kind == DOT else 1
    error = (x.shape[1] + 64) * 2.0**-52
    prices = np.ldexp(-g - error * np.abs(g), exponent)
    least = np.ldexp(price(kind, rows, columns, prices, None, 1, executor).least, -exponent)
    return least - error * np.abs(least)


def _homes(own: np.ndarray, partners: np.ndarray, count: int) -> np.ndarray:
    """A partner of each point, or else of the last one before it that has any."""
    homes = np.zeros(count, np.int64)
    homes[own] = partners
    last = np.full(count, own.min() if len(own) else 0)
    last[own] = own
    return homes[np.maximum.accumulate(last)]


def _targets(points: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """For each tile, the median of a few of its points' partners."""
    places = np.arange(0, len(homes), TILE)[:, None] + np.arange(0, TILE, 13)
    return np.median(points[homes.take(places, mode="clip")], axis=1)


def _price_block(work: _Pass, first: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    stop_if_abandoned()
    part, tiles = slice(first, first + work.block), slice(first // TILE, (first + work.block) // TILE)
    own = work.rows
    rows = Points(
        own.points[part], own.ranges[part], own.prices[part], Boxes(*(each[tiles] for each in own.boxes))
    )
    if time.time() >= work.deadline:
        unknown = np.full(len(rows.points), np.nan)
        return np.full((len(unknown), work.arcs), -1, np.int32), unknown, unknown
    find = gpu.cheapest_columns if on_gpu() else cheapest_columns
    values, partners = find(work.kind, rows, work.homes[part], work.columns, work.arcs, work.ceiling)
    least = values[:, 0].copy()
    return partners, least, np.where(np.isfinite(values), values, least[:, None]).mean(axis=1)
