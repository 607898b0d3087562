"""A checked transport problem, turned so that its larger side is the one that is streamed."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..arguments import one_of
from ..data.cloud import Cloud, Label, as_clouds, checked_weights, precision, thinned
from ..data.points import as_column, as_floats, as_points
from ..data.source import MemorySource, Source
from ..errors import InputError
from ..execution.fold import Blocks, Rows
from ..execution.tasks import Executor
from ..kernels.cpu.picking import keep_at_rates
from ..randomness import row_key
from .geometry import KINDS, MATRIX, Geometry, check_costs, prepared, typical_cost

MAX_COLUMNS = 2**22
"""The most points on the smaller side, whose potential the driver holds."""
COLUMN_BLOCK = 2**14
_HELD_VALUES = 2**24
_MOST_HELD_ROWS = 1_000_000
_PROBE = 256


@dataclass(frozen=True)
class Side:
    """Points, or the rows of a cost matrix, with their weights."""

    points: Source
    weights: Source | None
    total: float
    """What the weights add up to; the number of rows, if they are equal."""

    def __len__(self) -> int:
        return len(self.points)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.points,) if self.weights is None else (self.points, self.weights)

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None) -> "Side":
        if weights is None:
            return cls(MemorySource(x), None, len(x))
        return cls(MemorySource(x), MemorySource(weights), float(weights.sum()))

    def shares(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        return shares_of(
            stop - start, [] if self.weights is None else [self.weights.read(start, stop)], self.total
        )


def shares_of(rows: int, weights: list[np.ndarray], total: float) -> np.ndarray:
    """A block's normalised weights, from a list that holds its own, if it has any."""
    return weights[0].astype(np.float64) / total if weights else np.full(rows, 1 / total)


class Survey(NamedTuple):
    whole: Side
    sample: Side
    """In memory. It is `whole` itself, if that is small."""


@dataclass(frozen=True)
class Problem:
    executor: Executor
    geometry: Geometry
    rows: Side
    sample: Side
    columns: Side
    turned: bool
    """Whether the rows are the caller's y."""
    mean_cost: float
    single: bool
    """Whether all the points are float32."""


def between_points(x: Any, y: Any, a: Any, b: Any, cost: str, executor: Executor) -> Problem:
    one_of("cost", cost, KINDS)
    clouds = as_clouds(x, y, a, b)
    turned = len(clouds[1]) > len(clouds[0])
    large, small = clouds[::-1] if turned else clouds
    if len(small) > MAX_COLUMNS:
        raise InputError(
            f"both sides have over {MAX_COLUMNS:,} points, so one sweep would visit {len(large) * len(small):.1e} "
            "pairs; use sinkhorn_minibatch, or reduce one side"
        )
    columns, rows = survey(executor, small, _PROBE), survey(executor, large, _rows_to_hold(large, len(small)))
    geometry, mean_cost = geometry_of(rows.sample, columns.sample, cost)
    return Problem(
        executor, geometry, *rows, columns.whole, turned, mean_cost, precision(*clouds) == np.float32
    )


def geometry_of(first: Side, second: Side, cost: str) -> tuple[Geometry, float]:
    """The cost, centred on the second of two samples, and its mean over some of their pairs."""
    (x, a), (y, b) = _probe(first), _probe(second)
    geometry = Geometry(cost, np.average(prepared(y, cost), axis=0, weights=b))
    with np.errstate(over="ignore", invalid="ignore"):
        mean_cost = float(np.average(-geometry.logits(x, geometry.target(y)), weights=np.outer(a, b)))
    if not np.isfinite(mean_cost):
        raise InputError("the costs overflow; rescale the points")
    return geometry, max(mean_cost, 0.0)


def from_matrix(cost: Any, a: Any, b: Any, executor: Executor) -> Problem:
    matrix = as_points(cost, "cost", limit=None)
    clouds = [
        Cloud(points, None if weights is None else as_column(weights, len(points), role), ("cost", role))
        for points, weights, role in ((matrix, a, "a"), (MemorySource(np.empty((matrix.width, 0))), b, "b"))
    ]
    if turned := isinstance(matrix, MemorySource) and matrix.width > len(matrix):
        check_costs(matrix.read(), 0)
        sides = (np.ascontiguousarray(matrix.read().T), np.empty((len(matrix), 0)))
        clouds = [
            replace(cloud, points=MemorySource(side)) for cloud, side in zip(clouds[::-1], sides, strict=True)
        ]
    large, small = clouds
    columns = Side.of(small.points.read(), small.load_weights())
    rows = survey(executor, large, _rows_to_hold(large, len(small)), columns.shares(), turned)
    costs, weights = _probe(rows.sample)
    mean_cost = typical_cost(costs.astype(np.float64), np.outer(weights, columns.shares()))
    return Problem(executor, Geometry(MATRIX, np.zeros(len(small))), *rows, columns, turned, mean_cost, False)


def _rows_to_hold(cloud: Cloud, columns: int) -> int:
    wanted = int(np.clip(len(cloud) // 64, 256 * columns, 1024 * columns))
    return max(_PROBE, min(max(wanted, 2**15), _MOST_HELD_ROWS, _HELD_VALUES // cloud.points.width))


def _probe(side: Side) -> tuple[np.ndarray, np.ndarray]:
    shares = side.shares()
    rows = thinned(np.flatnonzero(shares), _PROBE)
    return side.points.read()[rows], shares[rows]


def survey(
    executor: Executor, cloud: Cloud, hold: int, column_shares: np.ndarray | None = None, turned: bool = False
) -> Survey:
    """One pass that checks every value, adds up the weights and keeps about `hold` rows.

    With `column_shares`, the points are the rows of a cost matrix.
    """
    small = len(cloud) * cloud.points.width <= _HELD_VALUES
    if small:
        weights = cloud.load_weights()
        points = MemorySource(as_floats(cloud.points.read()), cloud.points.names)
        cloud = Cloud(points, None if weights is None else MemorySource(weights), cloud.roles)
    # A subsample that is not much smaller than the whole would save nothing.
    rate = 0.0 if small and len(cloud) < 4 * hold else hold / len(cloud)
    state = (cloud.label, row_key(0, "warm start"), rate, column_shares, turned)
    rows = Rows(executor.local() if small else executor, *cloud.sources)
    total, reached, pieces = rows.fold("check rows", _survey, state)
    whole = Side(cloud.points, cloud.weights, cloud.label.checked_total(total))
    if column_shares is not None and (unreached := np.flatnonzero((column_shares > 0) & (reached == 0))).size:
        raise _all_forbidden("row" if turned else "column", unreached[0])
    if not rate:
        return Survey(whole, whole)
    x, weights = (np.concatenate(field) for field in zip(*pieces, strict=True))
    return Survey(whole, Side.of(as_floats(x), weights))


def _survey(state: tuple[Label, np.uint64, float, np.ndarray | None, bool], blocks: Blocks) -> tuple:
    label, key, rate, column_shares, turned = state
    total, reached, pieces = 0.0, np.zeros(0 if column_shares is None else len(column_shares)), []
    for start, x, *given in blocks:
        weights = checked_weights(given[0], start, label.roles[1]) if given else np.ones(len(x))
        if column_shares is None:
            label.check(x, start)
        else:
            check_costs(x, start)
            allowed = (x < np.inf) & (column_shares > 0) & (weights > 0)[:, None]
            if (stuck := np.flatnonzero((weights > 0) & ~allowed.any(axis=1))).size:
                raise _all_forbidden("column" if turned else "row", start + stuck[0])
            reached += allowed.sum(axis=0)
        total += float(weights.sum())
        # Heavy rows are likelier to be kept, and then count for less, so a few of them cannot be missed.
        heft = weights / weights.mean() if given and weights.any() else weights
        chances = np.minimum(1, rate * heft)
        kept = keep_at_rates(key, start, np.arange(len(x)), chances)
        pieces.append((x[kept], weights[kept] / chances[kept]))
    return total, reached, pieces


def _all_forbidden(line: str, number: int) -> InputError:
    return InputError(f"{line} {number} of cost has weight, but every pair that could carry it is forbidden")
