"""The maps that carry each group's numbers to the groups' barycentre.

Each column's distribution goes to its exact barycentre on the line (Feldman et al., KDD 2015), which keeps its range
and the values that are common in every group. What is left to repair is how the columns vary together. A smooth map
does that by moving rows least, and a sampled one does it whatever the pattern. Flags that make a category
have no place on a line, and move together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...randomness import stream
from .categories import CategoryMap
from .mixing import Mixing
from .ranks import RisingFunction, levels, quantiles, ranking

_EXTREME = 1e-6
_GAUSSIAN_STEPS = 30
_FLAG_SCALE = 2
_MOST_PATTERNS = 16
_ROWS_OF_A_PATTERN = 200


class Sample(NamedTuple):
    """Some rows of a table."""

    x: np.ndarray
    """(n, d), with NaN where missing."""
    groups: np.ndarray
    rows: np.ndarray
    """A whole number for each, which decides all its random draws."""

    def among(self, chosen: np.ndarray) -> "Sample":
        return Sample(np.compress(chosen, self.x.T, axis=1).T, self.groups[chosen], self.rows[chosen])


class LinearJoint(NamedTuple):
    matrix: np.ndarray

    def __call__(self, ranks: np.ndarray, sample: Sample) -> np.ndarray:
        return (self.matrix @ _normal_scores(ranks).T).T


class MixedJoint(NamedTuple):
    mixing: Mixing
    scaled: list[RisingFunction]
    flags: np.ndarray
    group: int

    def __call__(self, ranks: np.ndarray, sample: Sample) -> np.ndarray:
        values = _scaled_values(self.scaled, ranks, sample.rows)
        blend, flags = self.mixing(self.group, ranks, values, sample.x[:, self.flags], sample.rows)
        blend[:, self.flags] = flags
        # Rounding would otherwise decide the order among equal values.
        return blend.round(6)


Joint = LinearJoint | MixedJoint
"""From one group's ranks and rows to coordinates whose joint distribution is the same in every group."""


@dataclass(frozen=True, eq=False)
class GroupMap:
    keys: np.ndarray
    """(2, d): for the draws that break ties, on the way in and on the way out."""
    rankings: list[RisingFunction]
    joint: Joint
    values: list[RisingFunction]

    def __call__(self, sample: Sample) -> np.ndarray:
        ranks = _by_column(self.rankings, sample.x, sample.rows, self.keys[0])
        return _by_column(self.values, self.joint(ranks, sample), sample.rows, self.keys[1])


def _by_column(
    functions: list[RisingFunction], x: np.ndarray, rows: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    return np.array([each(line, rows, key) for each, line, key in zip(functions, x.T, keys, strict=True)]).T


@dataclass(frozen=True, eq=False)
class Maps:
    by_group: dict[int, GroupMap]
    by_gaps: tuple[tuple[np.ndarray, "Maps"], ...] = ()
    """For rows that lack just these columns, where they have a map for the row's group."""
    categories: tuple[CategoryMap, ...] = ()
    """For the columns that the other maps do not take."""

    def __call__(self, sample: Sample) -> np.ndarray:
        """Where the rows go. A missing value stays missing."""
        if not self.categories:
            return self._by_groups(sample)
        ends = np.empty(sample.x.shape, order="F")
        if len(others := _other_columns(sample, [each.columns for each in self.categories])):
            ends[:, others] = self._by_groups(sample._replace(x=sample.x[:, others]))
        for each in self.categories:
            ends[:, each.columns] = each(*sample)
        return np.where(np.isnan(sample.x), np.nan, ends)

    def _by_groups(self, sample: Sample) -> np.ndarray:
        gaps = np.isnan(sample.x)
        lines = np.empty(sample.x.shape[::-1])
        left = np.ones(len(gaps), bool)
        choices = [((gaps == pattern).all(axis=1), maps) for pattern, maps in self.by_gaps]
        for fits, maps in [*choices, (left, self)]:
            for group, move in maps.by_group.items():
                if (own := fits & (sample.groups == group)).any():
                    lines[:, own] = move(sample.among(own)).T
                    left &= ~own
        return np.where(gaps, np.nan, lines.T)


def _other_columns(sample: Sample, categories: Sequence[np.ndarray]) -> np.ndarray:
    return np.setdiff1d(np.arange(sample.x.shape[1]), [k for columns in categories for k in columns])


def smooth_maps(sample: Sample, weights: np.ndarray, categories: Sequence[np.ndarray], seed: int) -> Maps:
    """A linear map of normal scores gives every group the same correlations, and each category moves by itself.

    `weights` has one for each group's row, and `categories` has the columns of each one's flags.
    """
    rng = stream(seed, "repair's categories")
    own = tuple(CategoryMap.fit(columns, sample.x, sample.groups, weights, rng) for columns in categories)
    if not len(others := _other_columns(sample, categories)):
        return Maps({}, categories=own)
    numbers = sample._replace(x=sample.x[:, others]) if categories else sample
    return replace(_fitted(numbers, weights, seed, _linear_joints), categories=own)


def sampled_maps(sample: Sample, weights: np.ndarray, categories: Sequence[np.ndarray], seed: int) -> Maps:
    """Gaps cannot move, so rows are made alike among those with the same gaps, where there are enough."""
    flags = [k for columns in categories for k in columns]
    fit = partial(_fitted, weights=weights, seed=seed, joints=partial(_mixing_joints, flags), flags=flags)
    gaps = np.isnan(sample.x)
    patterns, counts = np.unique(gaps, axis=0, return_counts=True) if gaps.any() else (gaps[:0], np.zeros(0))
    by_gaps = []
    for place in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]:
        own = sample.among((gaps == patterns[place]).all(axis=1))
        if _ROWS_OF_A_PATTERN <= counts[place] < len(gaps) and np.ptp(own.groups):
            by_gaps.append((patterns[place], fit(own)))
    return replace(fit(sample), by_gaps=tuple(by_gaps))


def _fitted(
    sample: Sample,
    weights: np.ndarray,
    seed: int,
    joints: Callable[..., list[Joint]],
    flags: Sequence[int] = (),
) -> Maps:
    """The `joints` give the final values of the columns in `flags`."""
    groups, counts = np.unique(sample.groups, return_counts=True)
    shares = counts * weights[groups] / (counts @ weights[groups])
    parts = [sample.among(sample.groups == group) for group in groups]
    keys = stream(seed, "repair's ties").integers(2**64, size=(2, sample.x.shape[1]), dtype=np.uint64)
    rankings = [list(map(ranking, part.x.T)) for part in parts]
    ranks = [_by_column(own, part.x, part.rows, keys[0]) for own, part in zip(rankings, parts, strict=True)]
    targets = [
        _barycentre_on_a_line(lines, shares) for lines in zip(*(part.x.T for part in parts), strict=True)
    ]
    maps = {}
    for k, joint in enumerate(joints(parts, ranks, targets, shares, stream(seed, "repair's cells"))):
        present = ~np.isnan(parts[k].x)
        lines = zip(joint(ranks[k], parts[k]).T, (present | ~present.any(axis=0)).T, strict=True)
        values = [
            RisingFunction.through(np.arange(2.0), np.arange(2.0))
            if column in flags
            else RisingFunction.through(quantiles(line[known].astype(np.float64)), targets[column])
            for column, (line, known) in enumerate(lines)
        ]
        maps[int(groups[k])] = GroupMap(keys, rankings[k], joint, values)
    return Maps(maps)


def _barycentre_on_a_line(columns: tuple[np.ndarray, ...], shares: np.ndarray) -> np.ndarray:
    """Its quantiles. Where the groups agree, it has their value to the last digit."""
    if not len(known := np.flatnonzero([not np.isnan(each).all() for each in columns])):
        return np.zeros(len(levels()))
    lines = np.array([quantiles(columns[group]) for group in known])
    mean = lines[0] + np.average(lines - lines[0], axis=0, weights=shares[known])
    return np.maximum.accumulate(mean.clip(lines.min(axis=0), lines.max(axis=0)))


def _mixing_joints(
    flags: list[int],
    parts: list[Sample],
    ranks: list[np.ndarray],
    targets: list[np.ndarray],
    shares: np.ndarray,
    rng: np.random.Generator,
) -> list[Joint]:
    middles = np.searchsorted(levels(), (np.arange(1000) + 0.5) / 1000)
    scaled = [
        RisingFunction.through(
            levels(), (each - each[middles[500]]) / (each[middles].std() or np.ptp(each) or 1)
        )
        for each in targets
    ]
    for flag in flags:
        # By its own spread, each rare level would weigh as much as a whole column.
        scaled[flag] = RisingFunction.through(levels(), _FLAG_SCALE * targets[flag])
    values = [_scaled_values(scaled, own, part.rows) for own, part in zip(ranks, parts, strict=True)]
    mixing = Mixing.fit(ranks, values, [part.x[:, flags] for part in parts], shares, rng)
    return [MixedJoint(mixing, scaled, np.array(flags, np.intp), group) for group in range(len(parts))]


def _scaled_values(scaled: list[RisingFunction], ranks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(_by_column(scaled, ranks, rows, np.zeros(len(scaled), np.uint64)))


def _normal_scores(ranks: np.ndarray) -> np.ndarray:
    return ndtri(ranks.clip(_EXTREME, 1 - _EXTREME))


def _linear_joints(
    parts: list[Sample],
    ranks: list[np.ndarray],
    targets: list[np.ndarray],
    shares: np.ndarray,
    rng: np.random.Generator,
) -> list[Joint]:
    """To the barycentre of Gaussians with the groups' covariances (Alvarez-Esteban et al., 2016)."""
    width = len(targets)
    sums = [scores.T @ scores for scores in map(_normal_scores, ranks)]
    counts = np.array([len(each) for each in ranks])
    mean = np.tensordot(shares / counts, sums, 1) + 1e-4 * np.eye(width)
    # A group with few rows is taken to be like the others.
    covariances = [
        (total + 2 * width * mean) / (count + 2 * width) for total, count in zip(sums, counts, strict=True)
    ]
    for _ in range(_GAUSSIAN_STEPS):
        step = np.tensordot(shares, [_gaussian_map(mean, each) for each in covariances], 1)
        mean = step @ mean @ step
        if np.abs(step - np.eye(width)).max() < 1e-4:
            break
    return [LinearJoint(_gaussian_map(each, mean)) for each in covariances]


def _gaussian_map(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    root, inverse = _power(start, 0.5), _power(start, -0.5)
    return inverse @ _power(root @ end @ root, 0.5) @ inverse


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T
