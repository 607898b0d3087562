"""Points in tiles of near ones, so that a plan at a small epsilon is read only where it has mass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..execution.budget import values_in_memory
from ..execution.sending import SentOnce
from ..kernels.cpu.boxes import TILE, boxes_of, cell_starts
from ..kernels.cpu.halving import halve_along_columns
from ..kernels.cpu.near_columns import PricedTiles, Search, Totals, near_columns, sources_of, sweep_tiles
from ..kernels.cpu.softmin import WHOLE_WEIGHTS, Room, Tilt
from ..kernels.cpu.spanning import farthest_hubs
from ..kernels.cpu.tiles import new_tile, strip_rows
from ..points.cloud import Cloud
from ..rows.source import DerivedSource, Source, power_of_two_up_to
from .geometry import KINDS, Geometry, prepared

ISLANDS = 64
NEGLIGIBLE = 1e-12
"""Whatever is read off a plan leaves out pairs that have under this share of the product of their weights."""
_POINTS_AN_ISLAND = TILE
# Rows that come a block at a time lie further apart, so fewer share a tile.
_STREAMED_TILE = TILE // 4
_STREAMED_VALUES = 2**20
_COLUMNS_A_PART = 2**15
_PROBED_TILES = 32
_LOG_OF_NOTHING = -1e25


def most_tiled(width: int) -> int:
    """How many points can be put in tiles. Each process then holds them, but only once."""
    return 4 * values_in_memory() // max(width, 1)


def streamed_block(points: Source) -> int:
    """Each block is put in tiles by itself, so it is as long as leaves work for several threads."""
    return power_of_two_up_to(max(2**12, min(len(points) // 8, _STREAMED_VALUES // points.width)))


def in_streamed_blocks(values: DerivedSource, points: Source) -> DerivedSource:
    values.block = streamed_block(points)
    return values


@dataclass(frozen=True, eq=False)
class Tiles(SentOnce):
    """Points are first parted among far hubs, so that no tile spans a gap. Each such island is then a k-d tree."""

    order: np.ndarray
    points: np.ndarray
    """In that order, as the kernels take them."""
    starts: np.ndarray
    """Of each tile, and lastly the number of points."""
    islands: np.ndarray
    """Each point's."""

    @classmethod
    def of(cls, x: np.ndarray, cost: str, size: int = TILE, by_column: bool = False) -> "Tiles":
        x = np.ascontiguousarray(prepared(x, cost))
        hubs = int(np.clip(len(x) // _POINTS_AN_ISLAND, 1, ISLANDS))
        islands = farthest_hubs(x, KINDS[cost], hubs)[1].astype(np.uint8)
        order = np.argsort(islands, kind="stable")
        spans = list(pairwise(np.unique([0, *np.bincount(islands).cumsum()])))
        for first, stop in spans:
            halve_along_columns(x, order[first:stop], size, 3)
        starts = np.concatenate([*(np.arange(first, stop, size) for first, stop in spans), [len(x)]])
        points = x.take(order, axis=0)
        return cls(order, np.asfortranarray(points) if by_column else points, starts, islands[order])

    def __len__(self) -> int:
        return len(self.order)

    def restored(self, values: np.ndarray) -> np.ndarray:
        """From the tiles' order to the points' own."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def cells(self, cost: str, reach: float) -> np.ndarray:
        """Where each run of points starts that lie within `reach` of its first."""
        # The mean of opposite directions would have none.
        return cell_starts(self.points, KINDS[cost], min(reach, 0.25) if cost == "cosine" else reach)

    def merged(self, cells: np.ndarray, shares: np.ndarray) -> tuple[Cloud, np.ndarray]:
        """Each cell as one point at its mean, and each point's cell. That and `shares` are in the points' own order."""
        owners = np.repeat(np.arange(len(cells)), np.diff(cells, append=len(self)))
        shares = shares[self.order]
        firsts = self.points[cells].astype(np.float64)
        sums = np.add.reduceat((self.points - firsts[owners]) * shares[:, None], cells)
        weights = np.add.reduceat(shares, cells)
        means = firsts + sums / np.where(weights > 0, weights, 1)[:, None]
        return Cloud.of(means.astype(self.points.dtype), weights), self.restored(owners)


def logs_of(shares: np.ndarray) -> np.ndarray:
    """In base 2. That of 0 is finite, yet so low that no nearness makes up for it."""
    return np.log2(shares, where=shares > 0, out=np.full(len(shares), _LOG_OF_NOTHING))


@dataclass(frozen=True, eq=False)
class NearColumns:
    """The columns with their potential, of which rows meet only those that can matter. All is in the tiles' order."""

    geometry: Geometry
    tiles: Tiles
    g: np.ndarray
    log_shares: np.ndarray
    """In base 2."""
    least_density: float
    """No row or column loses more than this share of its weight."""

    @classmethod
    def of(
        cls,
        geometry: Geometry,
        tiles: Tiles,
        g: np.ndarray,
        shares: np.ndarray,
        least_density: float = NEGLIGIBLE,
    ) -> "NearColumns":
        return cls(geometry, tiles, g[tiles.order], logs_of(shares[tiles.order]), least_density)

    def __getstate__(self) -> dict:
        """What is derived is quicker to derive than to send."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def logits(self) -> np.ndarray:
        return self.geometry.rate * self.g + self.log_shares

    @cached_property
    def _priced(self) -> PricedTiles:
        points, starts, prices = self.tiles.points, self.tiles.starts, -self.g
        boxes = boxes_of(points, starts, prices, sources_of(points, starts, prices), self.geometry.kind)
        lightness = self.log_shares / -self.geometry.rate
        return PricedTiles(
            points, starts, prices, lightness, float(lightness.min()), self.geometry.epsilon, boxes
        )

    @property
    def _margin(self) -> float:
        return float(-self.geometry.epsilon * np.log(self.least_density))

    def near(self, x: np.ndarray, widening: float = 1.0) -> np.ndarray:
        """The places of the columns that can matter to one tile's points, with the least density to that power."""
        search = Search.of(self._priced)
        return search.kept[
            : near_columns(x, self.geometry.frame, self._priced, widening * self._margin, search)
        ]

    def tiles_of(self, x: np.ndarray) -> tuple[Tiles, Iterator[slice]]:
        """For a block of any rows."""
        rows = Tiles.of(x, self.geometry.cost, _STREAMED_TILE)
        return rows, (slice(*span) for span in pairwise(rows.starts))

    def visited_share(self, rows: Tiles) -> float:
        """Of all pairs, from a few tiles."""
        places = np.linspace(0, len(rows), _PROBED_TILES + 2)[1:-1]
        probed = np.searchsorted(rows.starts, places, side="right")
        counts = [
            len(self.near(np.ascontiguousarray(rows.points[rows.starts[each - 1] : rows.starts[each]])))
            for each in probed
        ]
        return float(np.mean(counts)) / len(self.g)

    def sweep(
        self, x: np.ndarray, weights: np.ndarray, starts: np.ndarray, islands: np.ndarray, tilt: Tilt
    ) -> Totals:
        """Of rows that are in tiles."""
        geometry, count = self.geometry, len(self.g)
        totals = Totals(
            np.zeros(count),
            np.zeros(count),
            np.full(len(x), -np.inf),
            np.zeros(len(x)),
            np.zeros((ISLANDS, ISLANDS)),
        )
        y: np.ndarray = np.empty((_COLUMNS_A_PART, x.shape[1]), geometry.dtype)
        bias = np.empty(len(y), y.dtype)
        room = y, bias, new_tile(x.shape[1], y.dtype, strip_rows(y.dtype)), Room.of(TILE, bias)
        columns = self._priced, self.logits, self.tiles.islands, self._margin, Search.of(self._priced)
        sweep_tiles(x, weights, starts, islands, tilt, geometry.frame, *columns, *room, totals)
        return totals

    def sweep_block(self, x: np.ndarray, weights: np.ndarray, tilt: Tilt = WHOLE_WEIGHTS) -> Totals:
        """Of any rows."""
        rows = self.tiles_of(x)[0]
        totals = self.sweep(
            rows.points, weights[rows.order], rows.starts, rows.islands[rows.starts[:-1]], tilt
        )
        return totals._replace(
            log_sums=rows.restored(totals.log_sums), mean_logits=rows.restored(totals.mean_logits)
        )

    def potential(self, x: np.ndarray) -> np.ndarray:
        return self.sweep_block(x, np.zeros(len(x))).log_sums / -self.geometry.rate
