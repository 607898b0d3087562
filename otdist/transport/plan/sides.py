"""The sides of a solved plan, in blocks: successive ones, or those that lie near some points of the other side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...execution.executor import Executor
from ...execution.fold import Rows
from ...execution.outputs import collect
from ...execution.sending import SentOnce
from ...points.cloud import Cloud, block_shares
from ...rows.source import MemorySource, Source
from ..geometry import Geometry
from ..tiles import NearColumns, Tiles

_NEAR_COLUMNS = 2**13
WIDEST = 32
"""To this power, the least density that is read is 0 in float64."""


class Block(NamedTuple):
    """Some points of one side."""

    numbers: np.ndarray
    points: np.ndarray
    potential: np.ndarray
    shares: np.ndarray
    values: np.ndarray | None
    mass: float = 1.0
    """Of the whole plan, which the shares are shares of."""

    def take(self, places: np.ndarray) -> "Block":
        values = None if self.values is None else self.values[places]
        points = self.points.take(places, axis=0)
        return Block(
            self.numbers[places], points, self.potential[places], self.shares[places], values, self.mass
        )


@dataclass(frozen=True)
class PlanReduction:
    """What to make of the plan's rows, each scaled to add up to 1."""

    step: Callable[[np.ndarray, Block, Block], np.ndarray]
    """From a block of those rows, the points whose rows they are, and the points that they go to."""
    finish: Callable[[np.ndarray, Block], np.ndarray]
    width: int | None
    merge: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.add
    least_share: Callable[[np.ndarray], float] | None = None
    """From merged steps, the least share on which they depend, if shares far below the largest can matter."""
    is_weighted: bool = False
    """Whether each result is in proportion to its point's mass."""


@dataclass(frozen=True)
class Marginal:
    """One side of a solved problem, with values on its points if a reduction needs any."""

    cloud: Cloud
    potential: Source
    values: Source | None = None
    mass: float = 1.0
    as_given: "Marginal | None" = None
    """If the plan's marginal is not the given one: the same plan, by the given weights and their potential."""

    def as_target(self, values: Source | None = None) -> "Marginal":
        """For the other side's points to be sent to. A share that underflows here may be all that a far one sends."""
        return replace(self.as_given or self, values=values)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.potential, *self.cloud.sources, *([] if self.values is None else [self.values]))

    @property
    def as_block(self) -> Callable[..., Block]:
        """Takes a first row's number and a block of each source. It holds no rows, so workers can be sent it."""
        return partial(_as_block, self.cloud.total, self.mass, self.values is not None)

    def blocks(self, size: int) -> Iterator[Block]:
        streams = (source.blocks(0, len(self.cloud), size) for source in self.sources)
        return map(self.as_block, range(0, len(self.cloud), size), *streams)


def _as_block(
    total: float, mass: float, has_values: bool, start: int, potential: np.ndarray, *rest: np.ndarray
) -> Block:
    shares = block_shares(total, *(rest[:-1] if has_values else rest))
    return Block(
        np.arange(start, start + len(shares)),
        rest[0],
        potential,
        shares,
        rest[-1] if has_values else None,
        mass,
    )


@dataclass(frozen=True, eq=False)
class NearSide(SentOnce):
    """One side in memory, of which any points meet only the part that they send mass to."""

    near: NearColumns
    whole: Block

    @classmethod
    def of(cls, geometry: Geometry, side: Marginal, tiles: Tiles, executor: Executor) -> "NearSide":
        """`geometry` has this side as its columns."""
        loaded = (
            each.read() if isinstance(each, MemorySource) else collect("load one side", Rows(executor, each))
            for each in side.sources
        )
        whole = side.as_block(0, *loaded)
        tiles = replace(tiles, points=np.asfortranarray(tiles.points))
        return cls(NearColumns.of(geometry, tiles, whole.potential, whole.shares), whole)

    def tiles_of(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Callable[..., Iterator[Block]]]]:
        """The places in `x` of each tile's points, and what gives the blocks near them, at a widening or without."""
        rows, spans = self.near.tiles_of(x)
        for span in spans:
            yield rows.order[span], partial(self._blocks, rows.points[span])

    def _blocks(self, x: np.ndarray, widening: int = 1) -> Iterator[Block]:
        order = self.near.tiles.order
        numbers = np.sort(order[self.near.near(x, widening)] if widening < WIDEST else order)
        for first in range(0, len(numbers), _NEAR_COLUMNS):
            yield self.whole.take(numbers[first : first + _NEAR_COLUMNS])
