"""Permutation tests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.cpu.counting import largest_scaled, sum_by_bin
from ...slicing.fine import FineCells
from ...tables.encoding.features import OneHot
from .scheme import Scheme
from .summary import Segment

PERMUTATIONS = 999
_EDGES = 24
_FEWEST_BEYOND_AN_EDGE = 20
_MOST_FOR_HYPERGEOMETRIC = 10**9
_ROUNDING = 1e-9
_FEWEST_EXPECTED_AT_A_LEVEL = 4


class Trial(NamedTuple):
    """A statistic that grows with the difference, and its values when rows are dealt to the tables at random."""

    observed: float
    permuted: np.ndarray


def permutation_p_value(observed: float, permuted: Sequence[float] | np.ndarray) -> float:
    """The observed value counts as one of the permutations, so the result is valid and never 0."""
    hits = np.count_nonzero(np.asarray(permuted) >= observed - _ROUNDING * abs(observed))
    return (1 + int(hits)) / (1 + len(permuted))


class Permuted:
    """Several statistics' values [statistic, permutation], against which any number of observations can be set."""

    def __init__(self, values: np.ndarray) -> None:
        self._means = values.mean(axis=1)
        self._centred = np.subtract(values, self._means[:, None], order="C")
        self._squares = np.sum(self._centred**2, axis=1)
        self._tops = values.max(axis=1)

    def p_values(self, observed: np.ndarray) -> np.ndarray:
        """Each is set against the largest standardised statistic, and so allows for having run them all.

        Unlike Bonferroni's, they can be as small among a thousand statistics as among two.
        """
        # The observation counts in the mean and the spread as any permutation does, which keeps the test exact.
        count = 1 + self._centred.shape[1]
        departures = observed - self._means
        shifts = departures / count
        spreads = np.sqrt((self._squares + departures * (departures - shifts)) / count)
        varies = spreads > _ROUNDING * np.maximum(self._tops, observed)
        scales = np.divide(1, spreads, out=np.zeros(len(spreads)), where=varies)
        offsets = np.where(varies, -shifts * scales, -np.inf)
        largest = np.sort(largest_scaled(self._centred, scales, offsets))
        scores = departures * scales + offsets
        return (count - np.searchsorted(largest, scores - _ROUNDING * np.abs(scores))) / count


def corrected_p_values(trials: Sequence[Trial]) -> list[float]:
    if not trials:
        return []
    observed, permuted = (np.array(each, np.float64) for each in zip(*trials, strict=True))
    return Permuted(permuted).p_values(observed).tolist()


def joint_trial(first: Segment, second: Segment, scheme: Scheme, rng: np.random.Generator) -> Trial:
    """`sliced_trial` on the random directions, with any rare levels of a small reference counted as "(other)".

    The reference chose the levels, so only the current table can have others, though a permutation deals those to
    both. Levels that are chosen by their rows in both tables together favour neither.
    """
    if len(first.subsample) >= first.rows:
        first, second = _with_rare_levels_joined(first, second, scheme)
    return sliced_trial(first, second, scheme.cells, slice(scheme.choices.slices), rng)


def _with_rare_levels_joined(first: Segment, second: Segment, scheme: Scheme) -> tuple[Segment, Segment]:
    pooled = np.concatenate([first.subsample, second.subsample])
    size = len(first.subsample)
    is_changed = False
    for feature, span in zip(scheme.encoding.features, scheme.encoding.spans, strict=True):
        if not isinstance(feature, OneHot):
            continue
        other = span.start + len(feature.levels)
        levels = pooled[:, span.start : other]
        # About as many rows are new by chance as there are levels seen once (Good and Turing).
        singles = np.count_nonzero(levels[:size].sum(axis=0) == 1)
        if 2 * singles > np.sqrt(size) and pooled[:, other].any():
            is_rare = levels.mean(axis=0) * size < _FEWEST_EXPECTED_AT_A_LEVEL
            pooled[:, other] += levels[:, is_rare].sum(axis=1)
            levels[:, is_rare] = 0
            is_changed = True
    if is_changed:
        first, second = (_counted(rows, first, scheme.cells) for rows in np.split(pooled, [size]))
    return first, second


def _counted(rows: np.ndarray, like: Segment, cells: FineCells) -> Segment:
    """A table of only these rows, all in its first half."""
    halves = np.zeros(like.halves.shape, np.int64)
    cells.count(rows, halves)
    return Segment(halves, rows)


def sliced_trial(
    first: Segment, second: Segment, cells: FineCells, slices: slice, rng: np.random.Generator
) -> Trial:
    """The squared gaps between the two distribution functions at quantiles of every slice (Cramér-von Mises).

    The observed value uses all rows. The gaps' covariance under the null is that of one row times 1/n + 1/m, so
    permutations of the subsamples stand for those of the tables once rescaled, and are those if nothing was left out.
    """
    sizes = np.array([first.rows, second.rows])
    kept = np.array([len(first.subsample), len(second.subsample)])
    pooled = np.concatenate([first.subsample, second.subsample])
    places = cells.cells(pooled)[slices, : len(pooled)]
    edges = np.sort(places, axis=1)[:, ((np.arange(_EDGES) + 0.5) / _EDGES * len(pooled)).astype(int)]
    gaps = _shares_up_to(first, slices, edges) - _shares_up_to(second, slices, edges)
    dealt = rng.permuted(np.tile(np.arange(len(pooled)) < kept[0], (PERMUTATIONS, 1)), axis=1)
    by_row = np.ascontiguousarray(dealt.T).view(np.uint8)
    # A subsample cannot tell how a handful of rows beyond an edge would vary.
    fewest = 1 if np.array_equal(sizes, kept) else _FEWEST_BEYOND_AN_EDGE
    observed = 0.0
    permuted = np.zeros(PERMUTATIONS)
    for line, own_edges, own_gaps in zip(places, edges, gaps, strict=True):
        bins = np.searchsorted(own_edges, line)
        totals = np.bincount(bins, minlength=_EDGES + 1).cumsum()[:-1]
        used = np.minimum(totals, len(pooled) - totals) >= fewest
        to_first = sum_by_bin(bins, by_row, _EDGES + 1).cumsum(axis=0)[:-1][used]
        permuted += np.sum((to_first / kept[0] - (totals[used, None] - to_first) / kept[1]) ** 2, axis=0)
        observed += np.sum(own_gaps[used] ** 2)
    return Trial(observed, permuted * np.sum(1 / sizes) / np.sum(1 / kept))


def _shares_up_to(segment: Segment, slices: slice, edges: np.ndarray) -> np.ndarray:
    return np.take_along_axis(segment.halves[slices].sum(axis=1).cumsum(axis=1), edges, axis=1) / segment.rows


def counts_trial(first: np.ndarray, second: np.ndarray, ordered: bool, rng: np.random.Generator) -> Trial:
    """Compare rows by bin: by chi-square, or by Anderson-Darling if all bins but the last are `ordered`.

    Permuting rows makes the counts hypergeometric, so the test is exact and needs no rows.
    """
    pooled = first + second
    size = int(first.sum())
    total = int(pooled.sum())
    if total < _MOST_FOR_HYPERGEOMETRIC:
        dealt = rng.multivariate_hypergeometric(pooled, size, PERMUTATIONS) - pooled * (size / total)
    else:
        # Beyond NumPy's limit, drawing both tables with replacement has the same limiting distribution.
        one, other = (rng.multinomial(n, pooled / total, PERMUTATIONS) for n in (size, total - size))
        dealt = one - (one + other) * (size / total)
    excess = np.vstack([first - pooled * (size / total), dealt])
    weights = np.ones(len(pooled))
    if ordered:
        excess[:, :-1] = excess[:, :-1].cumsum(axis=1)
        pooled[:-1] = pooled[:-1].cumsum()
        weights[:-1] /= max(1, len(pooled) - 1)
    variances = pooled / total * (1 - pooled / total if ordered else 1)
    values = excess**2 @ np.divide(weights, variances, out=np.zeros(len(pooled)), where=variances > 0)
    return Trial(values[0], values[1:])
