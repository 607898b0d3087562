"""Where the mass moves: some rows of A, followed through the plan to all of B for less than a sweep's pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from otdist.drift import own_units
from otdist.execution import Executor
from otdist.points import Cloud, positions_by_weight
from otdist.rows import MemorySource
from otdist.tables import Encoding, Feature, Scaled, Unscaled, take_rows
from otdist.transport import Coupling, Geometry, Marginal, TransportResult, barycentres, prepared

from ...output import OutputFolder
from .files import read_f
from .sides import Sides, TableSide

FOLLOWED_ROWS = 2048
_LISTED_FLOWS = 8
_LEAST_FLOW = 0.0005
_MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class Movement:
    starts: np.ndarray
    ends: np.ndarray
    """Each row's barycentre in B."""
    shares: np.ndarray


def follow_rows(
    result: TransportResult, sides: Sides, cost: str, output: OutputFolder, executor: Executor
) -> Movement:
    a, b = sides
    positions, weights = _choose_rows(a, executor)
    values, rows = take_rows(a.selection, positions, executor, a.encoding.columns)
    x = a.encoding.encode(values)
    coupling = Coupling(
        executor,
        Geometry(cost, prepared(x, cost).mean(axis=0, dtype=np.float64), result.epsilon),
        Marginal(Cloud.of(x), MemorySource(read_f(rows, output))),
        Marginal(Cloud(b.points, b.weights, total=b.mass), result.g.source),
        own_are_rows=False,
    )
    return Movement(
        x, coupling.reduce("follow rows", barycentres(x.shape[1])).read(), weights / weights.sum()
    )


def _choose_rows(side: TableSide, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and the mass that each stands for: all of a small table, and else a draw by weight."""
    rows, weights = side.selection.rows, side.weights
    if rows <= FOLLOWED_ROWS:
        masses = np.ones(rows) if weights is None else weights.read()
        return np.flatnonzero(masses), masses[masses > 0]
    # Steps of the golden ratio spread over the table, and follow no period in it.
    marks = np.sort(np.arange(1, FOLLOWED_ROWS + 1) * (np.sqrt(5) - 1) / 2 % 1)
    positions = positions_by_weight(Cloud(side.points, weights, ("x", "a")), marks, executor)
    return np.unique(positions, return_counts=True)


def describe_movement(movement: Movement, encoding: Encoding) -> dict[str, Any]:
    numbers, categories = [], []
    for feature in encoding.features:
        first = encoding.origins.index(feature.name)
        starts, ends = (
            each[:, first : first + len(feature.dimensions)] for each in (movement.starts, movement.ends)
        )
        if isinstance(feature, Scaled):
            numbers.append(_number(feature, starts[:, 0], ends[:, 0], movement.shares))
        else:
            categories.append(_category(feature, (starts.T * movement.shares) @ ends))
    return {
        "followed_rows": len(movement.shares),
        "numbers": sorted(numbers, key=lambda each: -each["typical_encoded"]),
        "categories": sorted(categories, key=lambda each: -each["changed"]),
    }


def _number(feature: Scaled, starts: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> dict[str, Any]:
    encoded = ends - starts
    steps = (
        encoded
        if isinstance(feature, Unscaled)
        else own_units(ends, feature) - own_units(starts.astype(float), feature)
    )
    if feature.kind == "time":
        steps = steps / _MICROSECONDS_A_DAY
    return {
        "name": feature.name,
        "kind": feature.kind,
        "mean": float(shares @ steps),
        "typical": float(shares @ np.abs(steps)),
        "typical_encoded": float(shares @ np.abs(encoded)),
    }


def _category(feature: Feature, flows: np.ndarray) -> dict[str, Any]:
    levels = [name.removeprefix(f"{feature.name}=") for name in feature.dimensions]
    np.fill_diagonal(flows, 0)
    largest = zip(*np.unravel_index(np.argsort(-flows, axis=None)[:_LISTED_FLOWS], flows.shape), strict=True)
    listed = [
        {"from": levels[i], "to": levels[j], "share": float(flows[i, j])}
        for i, j in largest
        if flows[i, j] >= _LEAST_FLOW
    ]
    return {"name": feature.name, "changed": float(flows.sum()), "flows": listed}
