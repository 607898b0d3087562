"""Tests of the features: each column, and the sliced and tree-sliced distances.

Honest samples are drawn from the subsample. If that is the whole pool the tests are exact. Otherwise each draw's
departure from the subsample is rescaled to what a sample's from the pool would be: the two have the same covariance
up to the factor 1/n - 1/N.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...drift.compare.significance import Permuted
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...kernels.cpu.counting import count_rows, squared_excess
from ...slicing.cells import Edges
from .binning import Binning
from .families import AuditTest, both_tails, family_tests, nearly_normal
from .pool import PoolSample

DISTANCES = ("sliced distance", "tree-sliced distance")
_DRAWS_A_TASK = 100
_LEAST_EXPECTED = 5
# What the design fixes, such as a stratum's share, differs by rounding alone.
_ROUNDING = 1e-11
_LEAST_IN_A_GROUP = 20
_LEAST_IN_THE_SUBSAMPLE = 20


class _Expected(NamedTuple):
    shares: np.ndarray
    columns: np.ndarray
    """The columns' part of the shares, by [column, group, bin], with all rows as the first group."""


class FeatureTests:
    """For samples of `size` rows from a pool with the histogram `pool`.

    With a size for each stratum, `pool` is weighted so that the strata have the sample's shares.
    """

    def __init__(
        self,
        binning: Binning,
        subsample: PoolSample,
        pool: np.ndarray,
        size: int | np.ndarray,
        group_names: Sequence[str],
        draws: int,
        rng: np.random.Generator,
        cells: np.ndarray | None = None,
    ) -> None:
        self.binning = binning
        sizes = np.atleast_1d(size)
        self.size = int(sizes.sum())
        self._pool = self._expecting(pool / subsample.pool_rows)
        self._members = subsample.members
        held = np.array([len(each) for each in self._members])
        share = 1.0 if subsample.is_whole else min(1.0, len(subsample.x) // 4 / self.size)
        self._allocation = np.minimum(np.ceil(share * sizes - 1e-9).astype(np.int64), held)
        self._drawn = int(self._allocation.sum())
        rarest = 0 if subsample.is_whole else _LEAST_IN_THE_SUBSAMPLE / len(subsample.x)
        *sliced, _ = binning.split(self._pool.shares)
        self._edges = [
            _well_filled(each.edges, part, rarest) for each, part in zip(binning.slices, sliced, strict=True)
        ]
        self._weights, self._tested = _column_weights(self._pool.columns, binning.ordered, self._drawn)
        groups = [None, *(group_names[group] for group in binning.groups)]
        self._names = [
            (binning.encoding.columns[column], groups[at]) for column, at in np.argwhere(self._tested)
        ]

        self.cells = binning.cells_by_row(subsample.x, subsample.labels) if cells is None else cells
        """Each subsample row's places in a histogram."""
        subsample_shares = np.sum(
            [
                count_rows(self.cells, rows, binning.size) * (drawn / self._drawn / len(rows))
                for rows, drawn in zip(self._members, self._allocation, strict=True)
                if drawn
            ],
            axis=0,
        )
        self._subsample = self._expecting(subsample_shares)
        self._honest = self._calibrate(draws, rng)
        if not subsample.is_whole:
            pool_sizes = subsample.pool_rows if subsample.pool_sizes is None else subsample.pool_sizes
            scale = _variance(sizes, pool_sizes) / _variance(self._allocation, held)
            self._honest *= np.array([scale**0.5] * len(DISTANCES) + [scale] * len(self._names))[:, None]
        self._honest[len(DISTANCES) :] *= self.size
        self._columns = Permuted(nearly_normal(self._honest[len(DISTANCES) :]))

    @property
    def honest_distance(self) -> float:
        return float(np.median(self._honest[0]))

    def test(self, histogram: np.ndarray, every_column: bool = True) -> list[AuditTest]:
        """The verdict needs only the column with the strongest evidence."""
        first = len(DISTANCES)
        own = self._statistics(histogram / self.size, self._pool)
        distances = np.column_stack([own[:first], self._honest[:first]])
        columns = own[first:] * self.size
        p_values = self._columns.p_values(nearly_normal(columns))
        by_column = [
            AuditTest(
                "columns", name, float(p_values[at]), float(columns[at]), self._honest[first + at], group
            )
            for at in (range(len(columns)) if every_column else np.argsort(p_values)[:1])
            for name, group in [self._names[at]]
        ]
        tails = [tail for pair in zip(DISTANCES, distances, strict=True) for tail in both_tails(*pair)]
        return by_column + family_tests("distances", tails)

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
            self._statistics(count_rows(self.cells, rows, self.binning.size) / self._drawn, self._subsample)
            for rows in samples
        ]

    def _expecting(self, shares: np.ndarray) -> _Expected:
        return _Expected(shares, _with_total(self.binning.split(shares)[-1]))

    def _statistics(self, shares: np.ndarray, whole: _Expected) -> np.ndarray:
        *sliced, _ = self.binning.split(shares - whole.shares)
        distances = [edges.cost(edges.flows(part)) for edges, part in zip(self._edges, sliced, strict=True)]
        own = self.binning.split(shares)[-1]
        squares = squared_excess(own, whole.columns, self.binning.ordered, self._weights, _ROUNDING)
        return np.append(distances, squares[self._tested])


def draw_within(members: Sequence[np.ndarray], sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An honest sample, of so many rows from each stratum."""
    return np.concatenate([rng.choice(rows, size, False) for rows, size in zip(members, sizes, strict=True)])


def _variance(sizes: np.ndarray, held: int | np.ndarray) -> float:
    """The variance of a sample's mean, divided by that of one row. For one stratum it is 1/n - 1/N."""
    return float(np.sum(sizes * (1 - sizes / np.maximum(held, 1))) / sizes.sum() ** 2)


def _well_filled(edges: Edges, shares: np.ndarray, rarest: float) -> Edges:
    """Leave out the edges with very few rows beyond them, since a subsample cannot tell how those rows vary."""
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
