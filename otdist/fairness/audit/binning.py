"""The bins that rows are counted into: along random directions, in random trees, and by column and group."""

from functools import cached_property

import numpy as np

from ...execution.subsample import thinned
from ...kernels.cpu.cells import scatter
from ...slicing.directions import choose_directions
from ...slicing.projections import Grid
from ...slicing.trees import Forest, TreeShape
from ...tables.encoding.features import Coded, Feature, OneHot, Vector
from ...tables.encoding.points import Encoding

MOST_GROUPS = 8
_SLICES = 128
_BINS = 128
_TREES = TreeShape(trees=10, depth=4, children=5)
_ROWS_TO_FIT = 4096
_QUANTILES = 16
_COLUMN_BINS = 2 * _QUANTILES + 2
_SAME_VALUE = 1e-5
_SAME_LEVEL = 0.9


class Binning:
    """A histogram is one flat array, of which `split` gives the three parts."""

    def __init__(
        self, x: np.ndarray, encoding: Encoding, sizes: np.ndarray, rng: np.random.Generator
    ) -> None:
        """`x` are encoded rows to lay the cells around, and `sizes` the rows in each sensitive group."""
        x = thinned(x, _ROWS_TO_FIT)
        self.encoding = encoding
        self.slices = (
            Grid(x, choose_directions("orthogonal", _SLICES, x.shape[1], rng), _BINS),
            Forest(x, _TREES, rng),
        )
        self.groups = np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
        """The largest groups, which are counted apart. All the other groups share one last place."""
        self._places = np.full(len(sizes), len(self.groups), np.uint32)
        self._places[self.groups] = np.arange(len(self.groups))
        parts = list(zip(encoding.features, self._by_column(x), strict=True))
        self._cuts = [
            None if isinstance(feature, OneHot | Coded) else _cuts(_ordered(feature, part)[0])
            for feature, part in parts
        ]
        self._levels = {
            feature.name: _commonest_levels(part)
            for feature, part in parts
            if isinstance(feature, OneHot | Coded) and part.shape[1] > _COLUMN_BINS
        }
        by_column = (len(encoding.features), (len(self.groups) + 1) * _COLUMN_BINS)
        self._shapes = [*(each.edges.lengths.shape for each in self.slices), by_column]
        self._bounds = np.cumsum([0, *(lines * cells for lines, cells in self._shapes)])
        self.size = int(self._bounds[-1])

    @cached_property
    def ordered(self) -> np.ndarray:
        """Which columns have their bins in order."""
        return np.array([cuts is not None for cuts in self._cuts])

    def split(self, histogram: np.ndarray) -> list[np.ndarray]:
        """Views by [direction, bin], [tree, node] and [column, group, bin]."""
        *sliced, columns = self._tables(histogram)
        return [*sliced, columns.reshape(len(columns), -1, _COLUMN_BINS)]

    def count(
        self, x: np.ndarray, groups: np.ndarray, into: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        for cells, table in zip(self._place(x, groups), self._tables(into), strict=True):
            scatter(cells, np.ones(len(x)) if weights is None else weights, table)

    def cells_by_row(self, x: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each row, all its places in a histogram."""
        parts = zip(self._place(x, groups), self._shapes, self._bounds[:-1], strict=True)
        flat = [
            cells[:, : len(x)] + (first + width * np.arange(lines)).astype(np.uint32)[:, None]
            for cells, (lines, width), first in parts
        ]
        return np.ascontiguousarray(np.concatenate(flat).T)

    def _tables(self, histogram: np.ndarray) -> list[np.ndarray]:
        spans = zip(self._bounds[:-1], self._bounds[1:], self._shapes, strict=True)
        return [histogram[start:stop].reshape(shape) for start, stop, shape in spans]

    def _by_column(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum([len(each.dimensions) for each in self.encoding.features])[:-1], axis=1)

    def _place(self, x: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
        bins = np.empty((len(self._cuts), len(x)), np.uint32)
        for line, cuts, feature, part in zip(
            bins, self._cuts, self.encoding.features, self._by_column(x), strict=True
        ):
            if (levels := self._levels.get(feature.name)) is not None:
                line[:] = (part @ levels.T > _SAME_LEVEL) @ np.arange(1, len(levels) + 1, dtype=np.float32)
            elif cuts is None:
                line[:] = part @ np.arange(part.shape[1], dtype=np.float32)
            else:
                values, missing = _ordered(feature, part)
                # Missing values go before all others.
                line[:] = np.where(missing, 0, 1 + np.searchsorted(cuts, values))
        bins += self._places[groups] * np.uint32(_COLUMN_BINS)
        return [*(each.place(x).cells for each in self.slices), bins]


def _commonest_levels(part: np.ndarray) -> np.ndarray:
    """The points of the levels that get a bin each. All others share the first bin."""
    levels, counts = np.unique(part, axis=0, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[: _COLUMN_BINS - 1]]


def _ordered(feature: Feature, part: np.ndarray) -> tuple:
    """A number, or a vector's distance from its centre; and whether it is missing."""
    width = feature.width if isinstance(feature, Vector) else 1
    values = np.linalg.norm(part[:, :width], axis=1) if isinstance(feature, Vector) else part[:, 0]
    return values, part[:, width:].any(axis=1)


def _cuts(values: np.ndarray) -> np.ndarray:
    """Borders just below and above each quantile, so that a common value has a bin to itself, however rounded."""
    middles = np.unique(np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="lower"))
    margins = _SAME_VALUE * (1 + np.abs(middles))
    return np.sort(np.concatenate([middles - margins, middles + margins]))
