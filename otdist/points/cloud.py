"""Points with weights, checked and lined up for comparing."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.subsample import (
    Chooser,
    Subsample,
    at_marks,
    at_positions,
    positions_at,
    subsampling,
    thinned,
)
from ..rows.source import DerivedSource, MemorySource, Source
from .conversion import as_column, as_floats, as_points, require_finite

_GLIMPSES = 8


@dataclass(frozen=True)
class Cloud:
    """Points, or the rows of a cost matrix, with their weights."""

    points: Source
    weights: Source | None = None
    """None if they are equal. They need not add up to 1."""
    roles: tuple[str, str] = ("x", "a")
    """What the caller calls the points and the weights."""
    total: float = 0.0
    """What the weights add up to, or the number of rows if they are equal. It is 0 until the cloud is checked."""

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None = None) -> "Cloud":
        """A cloud of arrays that need no checking."""
        if weights is None:
            return cls(MemorySource(x), total=len(x))
        return cls(MemorySource(x), MemorySource(weights), total=float(weights.sum()))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.points,) if self.weights is None else (self.points, self.weights)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(source, MemorySource) for source in self.sources)

    @property
    def is_checked(self) -> bool:
        return self.total > 0

    @property
    def validator(self) -> "Validator":
        return Validator(self.roles, self.points.names)

    def load(self) -> tuple[np.ndarray, np.ndarray | None]:
        """All the points and weights, checked."""
        return self.validator.checked(0, self.points.read())[0], self.load_weights()

    def load_weights(self) -> np.ndarray | None:
        if self.weights is None:
            return None
        if self.is_checked:
            return np.ascontiguousarray(self.weights.read(), np.float64)
        weights = self.validator.checked_weights(0, self.weights.read())
        # A power of two rescales counts without rounding them, and keeps their sum finite.
        return np.ldexp(weights, -np.frexp(self.validator.checked_total(weights.max()))[1])

    def shares(self) -> np.ndarray:
        """All the weights, normalised."""
        weights = self.load_weights()
        return (
            np.full(len(self), 1 / len(self)) if weights is None else weights / (self.total or weights.sum())
        )

    def glimpse(self, rows: int) -> np.ndarray:
        """About `rows` of the points from a few places, for a small share of the cost of a pass."""
        if (
            isinstance(self.points, MemorySource)
            and isinstance(self.weights, MemorySource)
            and self.weights.array.any()
        ):
            x = self.points.array[thinned(np.flatnonzero(self.weights.array), rows)]
        elif isinstance(self.points, MemorySource):
            x = thinned(self.points.array, rows)
        else:
            step = -(-len(self) // _GLIMPSES)
            count = max(1, rows // _GLIMPSES)
            x = np.concatenate(
                [self.points.read(at, at + min(step, count)) for at in range(0, len(self), step)]
            )
        # The first pass will name any row that is not finite.
        return np.nan_to_num(as_floats(x), posinf=0, neginf=0)


@dataclass(frozen=True)
class Validator:
    """Checks a cloud's blocks and names what is wrong. A worker is sent this, since the cloud may hold every row."""

    roles: tuple[str, str]
    names: tuple[str, ...] | None

    def check_points(self, start: int, x: Any) -> None:
        require_finite(x, start, self.roles[0], self.names)

    def checked_weights(self, start: int, weights: np.ndarray) -> np.ndarray:
        role = self.roles[1]
        require_finite(weights, start, role)
        if weights.min() < 0:
            raise InputError(
                f"the weights {role} have a negative value in row {start + np.argmax(weights < 0)}"
            )
        return np.ascontiguousarray(weights, np.float64)

    def checked(self, start: int, x: Any, weights: np.ndarray | None = None) -> tuple[Any, np.ndarray | None]:
        self.check_points(start, x)
        return as_floats(x), None if weights is None else self.checked_weights(start, weights)

    def checked_total(self, total: float) -> float:
        if not 0 < total < np.inf:
            raise InputError(f"the weights {self.roles[1]} must have a positive, finite sum, not {total}")
        return float(total)


def block_shares(total: float, x: Any, weights: np.ndarray | None = None) -> np.ndarray:
    """The normalised weights of a block of a cloud's sources."""
    return np.full(len(x), 1 / total) if weights is None else weights.astype(np.float64) / total


def weighted(points: Source, a: Any, roles: tuple[str, str]) -> Cloud:
    return Cloud(points, None if a is None else as_column(a, len(points), roles[1]), roles)


def as_cloud(x: Any, a: Any, roles: tuple[str, str] = ("x", "a")) -> Cloud:
    return weighted(as_points(x, roles[0]), a, roles)


def as_clouds(x: Any, y: Any, a: Any, b: Any) -> tuple[Cloud, Cloud]:
    """Two clouds in one space."""
    first = as_cloud(x, a)
    return first, lined_up(as_cloud(y, b, ("y", "b")), first.points, "x")


def as_many_clouds(clouds: Any, weights: Any, role: str = "weights") -> list[Cloud]:
    """Clouds in one space, with their columns in the order of the first that names them."""
    points = _listed("clouds", clouds)
    masses = [None] * len(points) if weights is None else _listed(role, weights)
    if not points:
        raise InputError("clouds is empty")
    if len(masses) != len(points):
        raise InputError(f"{role} must have one item for each of {len(points):,} clouds, not {len(masses):,}")
    given = [as_cloud(x, masses[i], (f"clouds[{i}]", f"{role}[{i}]")) for i, x in enumerate(points)]
    model = next((cloud for cloud in given if cloud.points.names), given[0])
    return [lined_up(cloud, model.points, model.roles[0]) for cloud in given]


def _listed(name: str, items: Any) -> list[Any]:
    is_one = isinstance(items, str | os.PathLike | Mapping) or hasattr(items, "columns")
    if is_one or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list with one item for each cloud, not a {type(items).__name__}")
    return list(items)


def lined_up(cloud: Cloud, model: Source, role: str) -> Cloud:
    """`cloud` in the space of `model`. Columns are matched by name where both have names, and else by place."""
    roles = role, cloud.roles[0]
    names = model.names
    others = cloud.points.names
    if names and others and names != others:
        if set(names) != set(others):
            only = [
                [name for name in own if name not in rest] for own, rest in ((names, others), (others, names))
            ]
            sides = (
                f"only {role} has {', '.join(each)}" for role, each in zip(roles, only, strict=True) if each
            )
            raise InputError(f"{' and '.join(roles)} must have the same columns, but {' and '.join(sides)}")
        cloud = replace(cloud, points=_reordered(cloud.points, names))
    if model.width != cloud.points.width:
        raise InputError(f"{role} has {model.width} columns, but {roles[1]} has {cloud.points.width}")
    return cloud


def precision(*clouds: Cloud) -> type[np.floating]:
    """float32 if all the points are, and else float64."""
    return np.float32 if all(cloud.points.dtype == np.float32 for cloud in clouds) else np.float64


def _reordered(points: Source, names: tuple[str, ...]) -> Source:
    take = partial(np.take, indices=[(points.names or ()).index(name) for name in names], axis=1)
    if isinstance(points, MemorySource):
        return MemorySource(take(points.array), names)
    derived = DerivedSource(take, [points], len(names), dtype=points.dtype)
    derived.names = names
    return derived


def weighing(cloud: Cloud, stage: str = "add weights") -> Fold:
    """Checks the weights, which are the last source read. Gives their sum before each block, and lastly in all."""

    def running_totals(sums: list[float]) -> list[float]:
        totals = list(accumulate(sums, initial=0.0))
        cloud.validator.checked_total(totals[-1])
        return totals

    return Fold(stage, partial(_weigh, cloud.validator, cloud.weights is None), finish=running_totals)


def _weigh(validator: Validator, are_equal: bool, start: int, *blocks: np.ndarray) -> list[float]:
    return [len(blocks[-1]) if are_equal else float(validator.checked_weights(start, blocks[-1]).sum())]


def positions_by_weight(cloud: Cloud, marks: np.ndarray, executor: Executor) -> np.ndarray:
    """The rows on which sorted `marks` from 0 to 1 fall, when the weights are laid end to end. No point is read."""
    if cloud.weights is None:
        return positions_at(marks, len(cloud))
    rows = Rows(executor, cloud.weights)
    weight_before = np.array(run(rows, weighing(cloud))[0])
    return run(rows, subsampling(at_marks(marks, weight_before, rows.block)))[0].rows


def draw_by_weight(
    cloud: Cloud, marks: np.ndarray, rng: np.random.Generator, executor: Executor
) -> np.ndarray:
    """The points on which sorted `marks` fall, in a random order, from a pass that checks every row."""
    chosen = at_positions(positions_by_weight(cloud, marks, executor))
    return rng.permutation(as_floats(subsample_of(cloud, chosen, executor).values[0]))


def subsample_of(cloud: Cloud, choose: Chooser, executor: Executor) -> Subsample:
    """Some of the points, and of their weights, in a pass that checks them all."""
    return run(
        Rows(executor, *cloud.sources), subsampling(partial(_checking, cloud.validator, choose), gpu=True)
    )[0]


def _checking(
    validator: Validator, choose: Chooser, start: int, *blocks: Any
) -> tuple[np.ndarray, np.ndarray]:
    validator.checked(start, *blocks)
    return choose(start, *blocks)
