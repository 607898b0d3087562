"""The plan's map for rows that it has not seen (Pooladian and Niles-Weed, 2021)."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...execution.fold import Fold, Rows, run
from ...execution.outputs import kept_if_small
from ...points.cloud import as_cloud, lined_up
from ...rows.source import DerivedSource, MemorySource, Source
from ..geometry import Geometry
from ..tiles import in_streamed_blocks
from .coupling import Coupling
from .sides import Block, Marginal, NearSide

_COLUMNS = 2**12
_ROWS = 2**12


class _Means(NamedTuple):
    """Of some of the other side's points, for each new row."""

    log_sums: np.ndarray
    means: np.ndarray


def mapped(coupling: Coupling, new_x: Any) -> Source:
    """For each new row, the mean of the other side under the row's own softmax."""
    own, other = coupling.own.cloud, coupling.other.as_target()
    names = own.points if own.points.names else other.cloud.points
    new = lined_up(as_cloud(new_x, None, ("new_x", "a")), names, "x")
    geometry = coupling.own_geometry
    # Offsets from a nearby point keep distant data's digits.
    origin = other.cloud.points.read(0, 1)[0].astype(np.float64)
    executor = coupling.executor.or_local()
    side = coupling.near_side(other) if len(new) >= _ROWS else None
    if side or coupling.own_are_rows or len(new) > len(other.cloud):
        if isinstance(new.points, MemorySource):
            new.validator.check_points(0, new.points.array)
        if side:
            near = DerivedSource(partial(_against_near, origin, side), [new.points], len(origin))
            values = in_streamed_blocks(near, new.points)
        else:
            against_all = partial(_against_all, geometry, origin, other)
            values = DerivedSource(against_all, [new.points], len(origin), block=_ROWS)
        return kept_if_small("transform", values, executor, new.sources)
    step = partial(_against_block, geometry, origin, new.load()[0], other.as_block)
    (found,) = run(Rows(executor, *other.sources, block=_COLUMNS), Fold("transform", step, _merged))
    return MemorySource(origin + found.means)


def _require_finite(x: np.ndarray) -> None:
    if not np.isfinite(x).all():
        raise InputError("new_x has NaN or an infinite value; drop or fill it first")


def _against_all(geometry: Geometry, origin: np.ndarray, other: Marginal, x: np.ndarray) -> np.ndarray:
    _require_finite(x)
    return _against(geometry, origin, x, other.blocks(_COLUMNS))


def _against_near(origin: np.ndarray, side: NearSide, x: np.ndarray) -> np.ndarray:
    _require_finite(x)
    means = np.empty(x.shape)
    for places, near in side.tiles_of(x):
        means[places] = _against(side.near.geometry, origin, x[places], near())
    return means


def _against(geometry: Geometry, origin: np.ndarray, x: np.ndarray, blocks: Iterator[Block]) -> np.ndarray:
    return origin + reduce(_merged, (_means(geometry, origin, x, block) for block in blocks)).means


def _against_block(
    geometry: Geometry, origin: np.ndarray, x: np.ndarray, as_block: Any, start: int, *blocks: np.ndarray
) -> _Means:
    return _means(geometry, origin, x, as_block(start, *blocks))


def _means(geometry: Geometry, origin: np.ndarray, x: np.ndarray, other: Block) -> _Means:
    kept = other.shares > 0
    if not kept.any():
        return _Means(np.full(len(x), -1e300), np.zeros((len(x), len(origin))))
    y = other.points[kept]
    logits = geometry.rate * other.potential[kept] + np.log2(other.shares[kept])
    return _Means(*geometry.means(x, geometry.target(y).shifted(logits, np.float64), y - origin))


def _merged(first: _Means, second: _Means) -> _Means:
    log_sums = np.logaddexp2(first.log_sums, second.log_sums)
    share = np.exp2(second.log_sums - log_sums)[:, None]
    return _Means(log_sums, first.means + share * (second.means - first.means))
