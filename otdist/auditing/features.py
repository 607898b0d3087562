"""Tests of the features: each column, and the sliced and tree-sliced distances.

Honest samples are drawn from the stand-in. If that is the whole urn the tests are exact. Otherwise each draw's
departure from the stand-in is rescaled to what a sample's from the urn would be: the two have the same covariance
up to the factor 1/n - 1/N.
"""

from collections.abc import Sequence

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import run_each
from ..kernels.cpu.tallying import count_rows
from ..slicing.cells import Edges
from .findings import AuditTest, both_tails, family_tests, large
from .layout import Layout
from .urn import UrnSample

DISTANCES = ("sliced distance", "tree-sliced distance")
_DRAWS_A_TASK = 100
_LEAST_EXPECTED = 5
_ROUNDING = 1e-11
_LEAST_IN_A_GROUP = 20
_LEAST_IN_THE_STAND_IN = 20


class FeatureTests:
    """For samples of `size` rows from an urn with the histogram `urn`.

    With a size for each stratum, `urn` is weighted so that the strata have the sample's shares.
    """

    def __init__(
        self,
        layout: Layout,
        stand_in: UrnSample,
        urn: np.ndarray,
        size: int | np.ndarray,
        group_names: Sequence[str],
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout
        sizes = np.atleast_1d(size)
        self.size = int(sizes.sum())
        self._shares = urn / stand_in.urn_rows
        self._members = stand_in.members
        held = np.array([len(each) for each in self._members])
        share = 1.0 if stand_in.is_whole else min(1.0, len(stand_in.x) // 4 / self.size)
        self._allocation = np.minimum(np.ceil(share * sizes - 1e-9).astype(np.int64), held)
        self._drawn = int(self._allocation.sum())
        rarest = 0 if stand_in.is_whole else _LEAST_IN_THE_STAND_IN / len(stand_in.x)
        *sliced, columns = layout.split(self._shares)
        self._edges = [
            _busy(each.edges, part, rarest) for each, part in zip(layout.slices, sliced, strict=True)
        ]
        self._weights, self._tested = _column_weights(_with_total(columns), layout.ordered, self._drawn)
        groups = [None, *(group_names[group] for group in layout.groups)]
        self._names = [
            (layout.encoding.columns[column], groups[at]) for column, at in np.argwhere(self._tested)
        ]

        self.cells = layout.cells_by_row(stand_in.x, stand_in.labels)
        """Each stand-in row's places in a histogram."""
        self._stand_in_shares = np.sum(
            [
                count_rows(self.cells, rows, layout.size) * (drawn / self._drawn / len(rows))
                for rows, drawn in zip(self._members, self._allocation, strict=True)
                if drawn
            ],
            axis=0,
        )
        self._honest = self._calibrate(draws, rng)
        if not stand_in.is_whole:
            urn_sizes = stand_in.urn_rows if stand_in.urn_sizes is None else stand_in.urn_sizes
            scale = _variance(sizes, urn_sizes) / _variance(self._allocation, held)
            self._honest *= np.array([scale**0.5] * len(DISTANCES) + [scale] * len(self._names))[:, None]

    @property
    def honest_distance(self) -> float:
        return float(np.median(self._honest[0]))

    def test(self, histogram: np.ndarray) -> list[AuditTest]:
        own = self._statistics(histogram / self.size, self._shares)
        values = np.column_stack([own, self._honest])
        distances = values[: len(DISTANCES)]
        columns = values[len(DISTANCES) :] * self.size
        by_column = [
            large(name, each, group) for (name, group), each in zip(self._names, columns, strict=True)
        ]
        tails = [tail for pair in zip(DISTANCES, distances, strict=True) for tail in both_tails(*pair)]
        return family_tests("columns", by_column) + family_tests("distances", tails)

    def _calibrate(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        counts = np.diff([*range(0, draws, _DRAWS_A_TASK), draws])
        tasks = list(zip(counts, rng.spawn(len(counts)), strict=True))
        found = run_each(
            Executor(), "drawing honest samples", lambda task: self._draw(*task), tasks, resumable=False
        )
        return np.concatenate(found).T

    def _draw(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        samples = (draw_within(self._members, self._allocation, rng) for _ in range(count))
        return [
            self._statistics(
                count_rows(self.cells, rows, self.layout.size) / self._drawn, self._stand_in_shares
            )
            for rows in samples
        ]

    def _statistics(self, shares: np.ndarray, whole: np.ndarray) -> np.ndarray:
        *sliced, _ = self.layout.split(shares - whole)
        distances = [edges.cost(edges.flows(part)) for edges, part in zip(self._edges, sliced, strict=True)]
        own, expected = (_with_total(self.layout.split(each)[-1]) for each in (shares, whole))
        # Within a group, given how many of its rows the sample has.
        factors = own[0].sum(axis=1) / np.maximum(expected[0].sum(axis=1), 1e-300)
        excess = _accumulated(own - factors[:, None] * expected, self.layout.ordered)
        # What the design fixes, such as a stratum's share, differs by rounding alone.
        excess[np.abs(excess) < _ROUNDING] = 0
        return np.append(distances, np.sum(self._weights * excess**2, axis=2)[self._tested])


def draw_within(members: Sequence[np.ndarray], sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An honest sample, of so many rows from each stratum."""
    return np.concatenate([rng.choice(rows, size, False) for rows, size in zip(members, sizes, strict=True)])


def _variance(sizes: np.ndarray, held: int | np.ndarray) -> float:
    """Of a sample's mean, over that of one row. For one stratum it is 1/n - 1/N."""
    return float(np.sum(sizes * (1 - sizes / np.maximum(held, 1))) / sizes.sum() ** 2)


def _busy(edges: Edges, shares: np.ndarray, rarest: float) -> Edges:
    """Without the edges that so few rows lie beyond that a stand-in cannot tell how they vary."""
    below = edges.flows(shares)
    return Edges(np.where(np.minimum(below, 1 - below) > rarest + 1e-12, edges.lengths, 0), edges.parents)


def _with_total(columns: np.ndarray) -> np.ndarray:
    """[column, group, bin], with all rows first and without the place of the remaining groups."""
    return np.concatenate([columns.sum(axis=1, keepdims=True), columns[:, :-1]], axis=1)


def _accumulated(columns: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.where(ordered[:, None, None], columns.cumsum(axis=2), columns)


def _column_weights(shares: np.ndarray, ordered: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights that make Anderson-Darling's statistic of numbers and Pearson's of categories; and which are tested."""
    groups = shares.sum(axis=2, keepdims=True)
    within = shares / np.maximum(groups, 1e-300)
    below = _accumulated(within, ordered)
    in_order = ordered[:, None, None]
    variances = groups * np.where(in_order, below * (1 - below), within)
    # A bin that is nearly always empty would otherwise own the tail of the distribution.
    weights = np.where(in_order, within, 1) / np.maximum(variances, _LEAST_EXPECTED / size)
    enough = (groups[:, :, 0] * size >= _LEAST_IN_A_GROUP) & (groups[:, :, 0] < 1 - 1e-12)
    enough[:, 0] = True
    return weights, enough & (np.count_nonzero(shares, axis=2) > 1)
