"""A checked transport problem, turned so that its larger side is the one that is streamed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ...arguments import one_of
from ...errors import InputError
from ...execution.budget import values_in_memory
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.subsample import Subsample, by_weight, subsampling
from ...kernels.cpu.softmin import moments
from ...points.cloud import Cloud, Validator, as_clouds, block_shares, precision, weighing, weighted
from ...points.conversion import as_floats, as_points
from ...randomness import row_key
from ...rows.source import MemorySource, locations_of
from ..epsilon import (
    PROBE,
    default_epsilon,
    huge_cost,
    mean_size,
    nearest_share,
    probed_costs,
    probed_gain,
    probed_matrix,
    within_float64,
)
from ..gaps import ColumnTree
from ..geometry import FORBIDDING, KINDS, MATRIX, Geometry, check_costs, check_extent, prepared
from ..tiles import most_tiled
from .relaxation import Relaxation

MAX_COLUMNS = 2**22
"""The most points on the smaller side, unless sweeps can skip most tiles."""
COLUMN_BLOCK = 2**14
_MOST_SAMPLE_ROWS = 1_000_000
# The probe is taken from a subsample of so many rows or values, whatever the memory budget.
_SURVEYED_ROWS = 2**16
_SURVEYED_VALUES = 2**21
# In squared distances, as a multiple of the variances.
_FAR_APART = 100


class Scale(NamedTuple):
    """How large the costs are."""

    typical: float
    """Their mean."""
    carried: float
    """About the mean size of those that the plan may use, outliers included."""
    mean_at_most: float
    huge: float = 0.0
    """In a matrix, the largest finite cost, if it stands clear of the rest and some mass must pay such costs."""


@dataclass(frozen=True)
class Problem:
    executor: Executor
    geometry: Geometry
    rows: Cloud
    sample: Cloud
    columns: Cloud
    turned: bool
    """Whether the rows are the caller's y."""
    scale: Scale
    single: bool
    """Whether all the points are float32."""
    masses: tuple[float, float]
    """What the rows' and the columns' weights add up to, as they were given; 1 if there were none."""
    surveyed: tuple[Cloud, Cloud]
    """In memory: the rows and the columns, or subsamples that are the same wherever the problem is solved."""
    row_moments: tuple[np.ndarray, float] = (np.zeros(0), 0.0)
    """For points, the rows' mean and their mean squared distance from it."""
    column_variance: float = 0.0

    def centred(self) -> "Problem":
        """For balanced transport: without a large shift between the sides, which would cost the potentials digits."""
        if self.geometry.cost != "sqeuclidean":
            return self
        mean, variance = self.row_moments
        shift = mean - self.geometry.centre
        if not shift @ shift > _FAR_APART * (variance + self.column_variance):
            return self
        rows, columns = self.surveyed
        surveyed = Cloud.of(rows.points.read() - shift, rows.load_weights()), columns
        # The rows' variance was summed about the columns, and may have lost all its digits.
        typical = max(variance + self.column_variance, mean_size(*_probed(*surveyed, "sqeuclidean")))
        geometry = replace(self.geometry, shift=shift)
        return replace(self, geometry=geometry, scale=Scale(typical, typical, typical), surveyed=surveyed)

    @cached_property
    def tree(self) -> ColumnTree:
        if self.geometry.cost == MATRIX:
            costs = np.ascontiguousarray(self.sample.points.read())
            return ColumnTree.of_matrix(costs, self.sample.shares(), self.columns.shares())
        return ColumnTree.of_points(self.columns.points, self.columns.shares(), self.geometry.cost)

    @property
    def carried(self) -> float:
        """The size of the costs with which rounding errors grow. A huge one counts if there is no way round it."""
        return (
            max(self.scale.carried, self.tree.mean_depth)
            if self.geometry.cost == MATRIX
            else self.scale.carried
        )

    def default_epsilon(self, relaxation: Relaxation | None = None) -> float:
        costs, a, b = _probed(*self.surveyed, self.geometry.cost)
        if relaxation and relaxation.is_partial:
            a, b = nearest_share(costs, a, relaxation.share), nearest_share(costs.T, b, relaxation.share)
        gain = probed_gain(costs, a, b)
        wanted = float(default_epsilon(gain, self.scale.typical))
        wanted = relaxation.sharpened(wanted) if relaxation else wanted
        return within_float64(wanted, self.carried, self.tree.widest_gap)


def _probed(rows: Cloud, columns: Cloud, cost: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if cost == MATRIX:
        return probed_matrix(rows.points.read(), rows.shares(), columns.shares())
    return probed_costs(rows, columns, cost)


def between_points(x: Any, y: Any, a: Any, b: Any, cost: str, executor: Executor) -> Problem:
    one_of("cost", cost, KINDS)
    return between_clouds(*as_clouds(x, y, a, b), cost, executor)


def most_columns(width: int, device: str = "cpu") -> int:
    return max(MAX_COLUMNS, most_tiled(width) if device == "cpu" else 0)


def between_clouds(first: Cloud, second: Cloud, cost: str, executor: Executor) -> Problem:
    clouds = first, second
    turned = len(clouds[1]) > len(clouds[0])
    large, small = clouds[::-1] if turned else clouds
    if len(small) > (most_points := most_columns(small.points.width, executor.device)):
        raise InputError(
            f"both sides have over {most_points:,} points, so one sweep would visit {len(large) * len(small):.1e} "
            "pairs; use match or sinkhorn_minibatch, or reduce one side"
        )
    # Any point among the data will do as the origin of the sums.
    origin = np.zeros(small.points.width) if cost == "cosine" else np.median(small.glimpse(PROBE), axis=0)
    columns, rows = (
        _first_pass(
            executor, cloud, size, partial(_inspect_points, cloud.validator, cost, origin.astype(np.float64))
        )
        for cloud, size in ((small, PROBE), (large, _sample_size(large, len(small))))
    )
    geometry = Geometry(cost, origin + columns.means[1:])
    with np.errstate(over="ignore", invalid="ignore"):
        squared = float(rows.means[0] + columns.means[0] - 2 * np.sum(rows.means[1:] * columns.means[1:]))
    if not np.isfinite(squared):
        raise InputError("the costs overflow; rescale the points")
    if squared <= 0 and cost != "cosine":
        # Either all points coincide, or their distances have no square.
        check_extent(max(np.abs(each.surveyed.points.read() - origin).max() for each in (rows, columns)))
    typical = most = max(squared, 0.0)
    if cost in ("euclidean", "l1"):
        most = float(np.sqrt(most * (len(origin) if cost == "l1" else 1)))
        typical = mean_size(*_probed(rows.surveyed, columns.surveyed, cost))
    scale = Scale(typical, most, most)
    spread = origin + rows.means[1:], max(0.0, float(rows.means[0] - np.sum(rows.means[1:] ** 2)))
    single = precision(*clouds) == np.float32
    return Problem(
        executor,
        geometry,
        rows.whole,
        rows.sample,
        columns.whole,
        turned,
        scale,
        single,
        (rows.mass, columns.mass),
        (rows.surveyed, columns.surveyed),
        spread,
        max(0.0, float(columns.means[0] - np.sum(columns.means[1:] ** 2))),
    )


def _inspect_points(
    validator: Validator, cost: str, origin: np.ndarray, x: np.ndarray, weights: np.ndarray, start: int
) -> np.ndarray:
    validator.check_points(start, x)
    return moments(prepared(x, cost), weights, origin)


def from_matrix(
    cost: Any, a: Any, b: Any, executor: Executor, may_stay: tuple[bool, bool] = (False, False)
) -> Problem:
    """`may_stay` says whether the matrix may have a row, and a column, with weight and no allowed pair."""
    matrix = as_points(cost, "cost", limit=None)
    clouds = [
        weighted(points, weights, ("cost", role))
        for points, weights, role in ((matrix, a, "a"), (MemorySource(np.empty((matrix.width, 0))), b, "b"))
    ]
    if turned := isinstance(matrix, MemorySource) and matrix.width > len(matrix):
        check_costs(matrix.read(), 0)
        flipped = (np.ascontiguousarray(matrix.read().T), np.empty((len(matrix), 0)))
        clouds = [
            replace(cloud, points=MemorySource(side))
            for cloud, side in zip(clouds[::-1], flipped, strict=True)
        ]
    large, small = clouds
    rows_may_stay, columns_may_stay = may_stay[::-1] if turned else may_stay
    columns = Cloud.of(small.points.read(), small.load_weights())
    shares = columns.shares()
    rows = _first_pass(
        executor,
        large,
        _sample_size(large, len(small)),
        partial(_inspect_costs, shares, turned, rows_may_stay),
    )
    if (unreached := np.flatnonzero((shares > 0) & (rows.means[2:] == 0))).size and not columns_may_stay:
        raise all_forbidden("row" if turned else "column", unreached[0])
    probed = _probed(rows.surveyed, columns, MATRIX)
    typical = mean_size(*probed)
    huge = huge_cost(rows.sample.points.read(), rows.sample.shares(), shares, probed[0])
    scale = Scale(typical, typical + rows.means[0], rows.means[1], huge)
    geometry = Geometry(MATRIX, np.zeros(len(small)))
    return Problem(
        executor,
        geometry,
        rows.whole,
        rows.sample,
        columns,
        turned,
        scale,
        False,
        (rows.mass, _given_mass(small)),
        (rows.surveyed, columns),
    )


def _inspect_costs(
    shares: np.ndarray, turned: bool, may_stay: bool, costs: np.ndarray, weights: np.ndarray, start: int
) -> np.ndarray:
    """Weighted sums of each row's least cost and mean cost in size, and of the pairs open to each column."""
    check_costs(costs, start)
    rows = np.flatnonzero(weights)
    costs = costs[weights > 0].astype(np.float64, copy=False)
    allowed = (costs < FORBIDDING) & (shares > 0)
    if (stuck := rows[~allowed.any(axis=1)]).size and not may_stay:
        raise all_forbidden("column" if turned else "row", start + stuck[0])
    least = np.nan_to_num(np.abs(costs.min(axis=1, where=allowed, initial=np.inf)), posinf=0)
    return np.r_[
        weights[rows] @ least,
        weights[rows] @ np.abs(np.where(allowed, costs, 0)) @ shares,
        weights[rows] @ allowed,
    ]


class _FirstPass(NamedTuple):
    whole: Cloud
    sample: Cloud
    """In memory. It is `whole` itself, if that is small."""
    surveyed: Cloud
    """As `sample`, but of a size that the memory budget does not change."""
    means: np.ndarray
    """Of what the inspection summed."""
    mass: float


def _given_mass(cloud: Cloud) -> float:
    with np.errstate(over="ignore"):
        return 1.0 if cloud.weights is None else float(cloud.weights.read().sum(dtype=np.float64))


def _first_pass(executor: Executor, cloud: Cloud, size: int, inspect: Callable) -> _FirstPass:
    """Inspect every row, add up the weights and keep about `size` rows.

    `inspect(block, weights, start)` checks a block, and returns some weighted sums.
    """
    small = len(cloud) * cloud.points.width <= values_in_memory()
    given = cloud
    if small:
        # A copy, so that the result stays true if the caller goes on to change the array.
        points = MemorySource(
            as_floats(cloud.points.read()).copy(order="K"), cloud.points.names, locations_of(cloud.sources)
        )
        weights = cloud.load_weights()
        cloud = replace(cloud, points=points, weights=None if weights is None else MemorySource(weights))
    surveyed = max(PROBE, min(_SURVEYED_ROWS, _SURVEYED_VALUES // cloud.points.width))
    rates = [
        # A subsample that is not much smaller than the whole would save nothing.
        0.0 if small and len(cloud) < 4 * size else size / len(cloud),
        0.0 if small and len(cloud) <= surveyed else surveyed / len(cloud),
    ]
    totals, sums, *kept = run(
        Rows(executor.local() if small else executor, *cloud.sources),
        # It goes first, so that the others meet only weights that it has checked.
        weighing(cloud, "check rows"),
        Fold("inspect rows", partial(_inspect, inspect)),
        *(subsampling(by_weight(row_key(0, "warm start"), rate)) for rate in rates if rate),
    )
    whole = replace(cloud, total=totals[-1])
    subsamples = map(_as_cloud, kept)
    sample, survey = (next(subsamples) if rate else whole for rate in rates)
    mass = _given_mass(given) if small or given.weights is None else whole.total
    return _FirstPass(whole, sample, survey, sums / whole.total, mass)


def _as_cloud(some: Subsample) -> Cloud:
    x, *weights = some.values
    return Cloud.of(as_floats(x), (weights[0] if weights else 1) / some.chances)


def _inspect(inspect: Callable, start: int, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
    return inspect(x, block_shares(1, x, *weights), start)


def _sample_size(cloud: Cloud, columns: int) -> int:
    wanted = int(np.clip(len(cloud) // 64, 256 * columns, 1024 * columns))
    return max(PROBE, min(max(wanted, 2**15), _MOST_SAMPLE_ROWS, values_in_memory() // cloud.points.width))


def all_forbidden(line: str, number: int) -> InputError:
    return InputError(f"{line} {number} of cost has weight, but every pair that could carry it is forbidden")
