"""Where the mass moves: some rows of one table, followed through the plan to all of the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ..execution.executor import Executor
from ..execution.fold import Rows
from ..execution.outputs import collect
from ..execution.subsample import golden_marks
from ..points.cloud import Cloud, positions_by_weight
from ..rows.source import MemorySource
from ..tables.correspondence import codes_in
from ..tables.encoding.features import Coded, Feature, OneHot, Scaled, Vector
from ..tables.encoding.points import Encoding
from ..tables.selection.rows import take_rows
from ..tables.values import DAY, codes_of
from ..tables.vocabulary import Vocabulary
from ..transport.geometry import Geometry, prepared
from ..transport.plan.coupling import Coupling
from ..transport.plan.reductions import barycentres
from ..transport.plan.result import TransportResult
from ..transport.plan.sides import Block, Marginal, PlanReduction
from .true_moves import distorted_numbers, plain_scores
from .weighted_tables import WeightedTable

FOLLOWED_ROWS = 2048
_NAMED_LEVELS = 64


class Shift(NamedTuple):
    """How a column moves: a number in its own units, a time in days, and a vector by the length of its move."""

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
    coded_flows: tuple[Flows, ...] = ()
    """The flows of categories that are encoded as short codes, whose levels cannot be read off a barycentre."""
    true_steps: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For numbers with gaps or far values: each row's move in scales, and its mass that has a value at both ends."""

    def shifts(self) -> list[Shift]:
        """Largest first. A move from or to a gap does not count, so a number with no other moves is not listed."""
        shifts = (self._shift(each) for each in self.encoding.features if isinstance(each, Scaled))
        found = [each for each in shifts if each]
        found += [self._vector_shift(each) for each in self.encoding.features if isinstance(each, Vector)]
        return sorted(found, key=lambda each: -each.typical_encoded)

    def flows(self) -> list[Flows]:
        """Largest first."""
        found = [self._flows(each) for each in self.encoding.features if isinstance(each, OneHot)]
        return sorted([*found, *self.coded_flows], key=lambda each: -each.shares.sum())

    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Directions as rows, and the share of the squared movement along each, largest first."""
        steps = (self.ends - self.starts) * np.sqrt(self.shares)[:, None]
        _, sizes, directions = np.linalg.svd(steps, full_matrices=False)
        return directions, sizes**2 / (np.sum(sizes**2) or 1)

    def _shift(self, feature: Scaled) -> Shift | None:
        starts, ends = (each[:, 0] for each in self._dimensions_of(feature))
        encoded = ends - starts
        steps, shares = self.true_steps.get(feature.name, (encoded, self.shares))
        if feature.name in self.true_steps and not shares.any():
            return None
        unit = feature.scale / (DAY if feature.kind == "time" else 1)
        mean, typical = (float(shares @ each / (shares.sum() or 1) * unit) for each in (steps, np.abs(steps)))
        return Shift(feature.name, feature.kind, mean, typical, float(self.shares @ np.abs(encoded)))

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
    """Follow up to `FOLLOWED_ROWS` rows of `a` through the plan.

    `read_f` and `read_moved_share` give those values at rising row numbers of `a`. They let a caller look in arrays
    that it has written, where reading from `result` could take another sweep.
    """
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
    shares = weights / (weights.sum() or 1)
    coded = (each.name for each in a.encoding.features if isinstance(each, Coded))
    flows = (_follow_levels(coupling, name, values[name].combine_chunks(), shares, b) for name in coded)
    distorted = distorted_numbers((a, b))
    steps = _follow_numbers(coupling, distorted, values, shares, b) if distorted else {}
    return Movement(a.encoding, x, ends, shares, tuple(flows), steps)


def _follow_numbers(
    coupling: Coupling, features: Sequence[Scaled], followed: pa.Table, shares: np.ndarray, b: WeightedTable
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    names = [each.name for each in features]
    own = [b.column(name).name for name in names]
    found = coupling.reduce(
        "follow numbers",
        PlanReduction(_known_sums, _over_all_mass, 2 * len(own)),
        b.selection.derived(partial(plain_scores, features, own), own, np.float64, len(own)),
    )
    sums, known = np.hsplit(found.read(), 2)
    steps = sums / np.where(known > 0, known, np.nan) - plain_scores(features, names, followed)
    masses = shares[:, None] * known * ~np.isnan(steps)
    return {name: (np.nan_to_num(steps[:, k]), masses[:, k]) for k, name in enumerate(names)}


def _known_sums(rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    """For each row: the sums of the values that it is sent to, the mass that meets a value, and lastly all its mass."""
    assert other.values is not None
    return rows @ np.column_stack(
        [np.nan_to_num(other.values), ~np.isnan(other.values), np.ones(rows.shape[1])]
    )


def _follow_levels(
    coupling: Coupling, name: str, followed: pa.Array, shares: np.ndarray, b: WeightedTable
) -> Flows:
    """The commonest levels of each table are named. A move between two others counts from (other) to (other)."""
    own = b.column(name).name
    drawn, _ = take_rows(b.selection, _choose_rows(b.cloud, coupling.executor)[0], coupling.executor, [own])
    counts = [Vocabulary.of(each).counts for each in (followed, drawn[own].combine_chunks())]
    named = list(dict.fromkeys(level for each in counts for level, _ in each.most_common(_NAMED_LEVELS)))
    known = tuple(dict.fromkeys([*named, *counts[0]]))
    places = np.append(np.minimum(np.arange(len(known) + 1), len(named)), len(named) + 1)
    levels = [*named, "(other)", "(missing)"]
    starts = codes_of(followed, known)
    ends = replace(coupling, own=replace(coupling.own, values=MemorySource(starts))).reduce(
        "follow levels",
        PlanReduction(partial(_mass_by_level, places), _over_all_mass, len(levels)),
        b.selection.derived(partial(codes_in, own, known), [own], np.int32),
    )
    flows = np.zeros((len(levels), len(levels)))
    np.add.at(flows, places[starts], shares[:, None] * ends.read())
    return Flows(name, levels, flows)


def _mass_by_level(places: np.ndarray, rows: np.ndarray, own: Block, other: Block) -> np.ndarray:
    """The mass that each row sends to a level unlike its own, by that level's place; and lastly all its mass."""
    assert own.values is not None and other.values is not None
    count = len(other.values)
    members = csr_array((np.ones(count), places[other.values], np.arange(count + 1)), (count, places[-1] + 1))
    return np.column_stack([(rows * (own.values[:, None] != other.values)) @ members, rows.sum(axis=1)])


def _over_all_mass(sums: np.ndarray, own: Block) -> np.ndarray:
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1e-300)


def _choose_rows(cloud: Cloud, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows to follow, and the mass that each stands for. A large table is sampled by weight."""
    if len(cloud) > FOLLOWED_ROWS:
        marks = np.sort(golden_marks(FOLLOWED_ROWS))
        return np.unique(positions_by_weight(cloud, marks, executor), return_counts=True)
    if cloud.weights is None:
        return np.arange(len(cloud)), np.ones(len(cloud))
    weights = collect("collect weights", Rows(executor, cloud.weights))
    return np.flatnonzero(weights), weights[weights > 0]
