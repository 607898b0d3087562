"""Where the mass moves: some rows of one table, followed through the plan to all of the other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..drift.columns import own_units
from ..execution.executor import Executor
from ..execution.fold import Rows
from ..execution.outputs import collect
from ..points.cloud import Cloud, positions_by_weight
from ..rows.source import MemorySource
from ..tables.encoding import Encoding
from ..tables.features import Feature, OneHot, Scaled, Unscaled, Vector
from ..tables.selection import take_rows
from ..transport.geometry import Geometry, prepared
from ..transport.plan.coupling import Coupling, Marginal
from ..transport.plan.reductions import barycentres
from ..transport.plan.result import TransportResult
from .weighted_tables import WeightedTable

FOLLOWED_ROWS = 2048
_MICROSECONDS_A_DAY = 86_400e6


class Shift(NamedTuple):
    """How a number moves, in its own units, or a time, in days. Of a vector, these are lengths."""

    name: str
    kind: str
    mean: float
    typical: float
    """The mean size of a move."""
    typical_encoded: float


class Flows(NamedTuple):
    """How a category moves."""

    name: str
    levels: list[str]
    shares: np.ndarray
    """(levels, levels): the mass that goes from each level to each other one."""


@dataclass(frozen=True, eq=False)
class Movement:
    encoding: Encoding
    starts: np.ndarray
    ends: np.ndarray
    """Each row's barycentre in the other table."""
    shares: np.ndarray

    def shifts(self) -> list[Shift]:
        """Largest first."""
        found = [self._shift(each) for each in self.encoding.features if isinstance(each, Scaled)]
        found += [self._vector_shift(each) for each in self.encoding.features if isinstance(each, Vector)]
        return sorted(found, key=lambda each: -each.typical_encoded)

    def flows(self) -> list[Flows]:
        """Largest first."""
        found = [self._flows(each) for each in self.encoding.features if isinstance(each, OneHot)]
        return sorted(found, key=lambda each: -each.shares.sum())

    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions as rows, and the share of the squared movement along each, largest first."""
        steps = (self.ends - self.starts) * np.sqrt(self.shares)[:, None]
        _, sizes, directions = np.linalg.svd(steps, full_matrices=False)
        return directions, sizes**2 / (np.sum(sizes**2) or 1)

    def _shift(self, feature: Scaled) -> Shift:
        starts, ends = (each[:, 0] for each in self._dimensions_of(feature))
        steps = encoded = ends - starts
        if not isinstance(feature, Unscaled):
            steps = own_units(ends, feature) - own_units(starts.astype(float), feature)
        if feature.kind == "time":
            steps = steps / _MICROSECONDS_A_DAY
        means = (float(self.shares @ each) for each in (steps, np.abs(steps), np.abs(encoded)))
        return Shift(feature.name, feature.kind, *means)

    def _vector_shift(self, feature: Vector) -> Shift:
        starts, ends = (each[:, : feature.width] for each in self._dimensions_of(feature))
        typical = float(self.shares @ np.linalg.norm(ends - starts, axis=1))
        mean = float(np.linalg.norm(self.shares @ (ends - starts)))
        return Shift(feature.name, feature.kind, mean * feature.scale, typical * feature.scale, typical)

    def _flows(self, feature: Feature) -> Flows:
        starts, ends = self._dimensions_of(feature)
        shares = (starts.T * self.shares) @ ends
        np.fill_diagonal(shares, 0)
        return Flows(
            feature.name, [name.removeprefix(f"{feature.name}=") for name in feature.dimensions], shares
        )

    def _dimensions_of(self, feature: Feature) -> list[np.ndarray]:
        first = self.encoding.origins.index(feature.name)
        return [each[:, first : first + len(feature.dimensions)] for each in (self.starts, self.ends)]


def follow_rows(
    result: TransportResult,
    a: WeightedTable,
    b: WeightedTable,
    cost: str,
    read_f: Callable[[np.ndarray], np.ndarray],
    executor: Executor,
    read_moved_share: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Movement:
    """The readers take some row numbers of `a`, for which the result itself may need a whole sweep."""
    positions, weights = _choose_rows(a.cloud, executor)
    values, rows = take_rows(a.selection, positions, executor, a.encoding.columns)
    x = a.encoding.encode(values)
    coupling = Coupling(
        executor,
        Geometry(cost, prepared(x, cost).mean(axis=0, dtype=np.float64), result.epsilon),
        Marginal(Cloud.of(x), MemorySource(read_f(rows))),
        Marginal(b.cloud, result.g.source),
        own_are_rows=False,
    )
    ends = coupling.reduce("follow rows", barycentres(x.shape[1])).read()
    weights = weights * read_moved_share(rows) if read_moved_share else weights
    return Movement(a.encoding, x, ends, weights / (weights.sum() or 1))


def _choose_rows(cloud: Cloud, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and the mass that each stands for: all of a small table, and else a draw by weight."""
    if len(cloud) > FOLLOWED_ROWS:
        # Steps of the golden ratio spread over the table, and follow no period in it.
        marks = np.sort(np.arange(1, FOLLOWED_ROWS + 1) * (np.sqrt(5) - 1) / 2 % 1)
        return np.unique(positions_by_weight(cloud, marks, executor), return_counts=True)
    if cloud.weights is None:
        return np.arange(len(cloud)), np.ones(len(cloud))
    weights = collect("collect weights", Rows(executor, cloud.weights))
    return np.flatnonzero(weights), weights[weights > 0]
