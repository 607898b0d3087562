"""A sampled map: couple the groups cell by cell, and blend each row with a partner from every other group.

One tree cuts every group at the same shares, so a cell holds the same share of each. Within it, a blend of one
row from each group has one distribution, whichever of them was the row's own. The flags of categories cannot be
blended, so they are all taken from one of those rows.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...kernels.cpu.picking import uniforms_of
from ...slicing.partition import Cut, PartitionTree, grow_partition

_MOST_CELLS = 2048
_ROWS_A_CELL = 24
"""Of the second largest group, at least."""
_ROWS_TO_CHOOSE_A_CUT = 2048


class _Pool(NamedTuple):
    """One group's rows, cell by cell."""

    starts: np.ndarray
    means: np.ndarray
    offsets: np.ndarray
    """Of each row from its cell's mean."""
    flags: np.ndarray
    """Of each row, with -1 where missing."""


@dataclass(frozen=True, eq=False)
class Mixing:
    tree: PartitionTree
    """It cuts the groups' ranks."""
    pools: list[_Pool]
    weights: np.ndarray
    """(groups, nodes): the groups' shares, among those that have rows in each cell."""
    centres: np.ndarray
    keys: np.ndarray

    @classmethod
    def fit(
        cls,
        ranks: list[np.ndarray],
        values: list[np.ndarray],
        flags: list[np.ndarray],
        shares: np.ndarray,
        rng: np.random.Generator,
    ) -> "Mixing":
        """`values` rise with `ranks`, column by column, and are scaled alike in every group."""
        tree = _grow(ranks, values, rng)
        nodes = len(tree.children)
        pools = []
        for group, (own, x, states) in enumerate(zip(ranks, values, flags, strict=True)):
            cells = tree.route(own, group)
            counts = np.bincount(cells, minlength=nodes)
            means = np.array([np.bincount(cells, line, nodes) for line in x.T]).T / counts.clip(1)[:, None]
            order = np.argsort(cells, kind="stable")
            offsets = (x - means[cells])[order].astype(np.float32)
            states = np.nan_to_num(states[order], nan=-1).astype(np.int8)
            pools.append(_Pool(np.append(0, counts.cumsum()), means, offsets, states))
        weights = shares[:, None] * [np.diff(pool.starts) > 0 for pool in pools]
        weights /= weights.sum(axis=0).clip(1e-300)
        centres = np.einsum("gc,gcd->cd", weights, np.array([pool.means for pool in pools]))
        keys = rng.integers(2**64, size=len(pools) + 1, dtype=np.uint64)
        return cls(tree, pools, weights, centres, keys)

    def __call__(
        self, group: int, ranks: np.ndarray, values: np.ndarray, flags: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The blend of the `values`, and the new `flags`."""
        cells = self.tree.route(ranks, group)
        blend = self.centres[cells]
        donors = np.sum(self.weights.cumsum(axis=0)[:-1, cells] <= uniforms_of(self.keys[-1], rows), axis=0)
        flags = flags.copy()
        for other, pool in enumerate(self.pools):
            if other == group:
                offsets = values - pool.means[cells]
            else:
                drawn = uniforms_of(self.keys[other], rows) * np.diff(pool.starts)[cells]
                partners = (pool.starts[cells] + drawn.astype(np.intp)).clip(max=len(pool.offsets) - 1)
                offsets = pool.offsets.take(partners, axis=0)
                given = pool.flags[partners[takes := donors == other]]
                flags[takes] = np.where(given < 0, flags[takes], given)
            # With the roots of the shares, the blend keeps the cell's variance.
            blend += np.sqrt(self.weights[other])[cells, None] * offsets
        return blend, flags


def _grow(ranks: list[np.ndarray], values: list[np.ndarray], rng: np.random.Generator) -> PartitionTree:
    """Always make the cut that takes most from the spread within cells, which is what blending moves rows by."""
    limiting = np.argsort([len(each) for each in ranks])[-2]

    def best_cut(node: int, members: list[np.ndarray]) -> Cut | None:
        if (least := _ROWS_A_CELL / max(1, len(members[limiting]))) > 0.5:
            return None
        step = -(-(count := sum(map(len, members))) // _ROWS_TO_CHOOSE_A_CUT)
        gain, axis, share = _best_cut(
            np.vstack([x[own[::step]] for x, own in zip(values, members, strict=True)]), least
        )
        return Cut(axis, partial(_threshold, share=share, rng=rng), gain * count) if gain > 0 else None

    return grow_partition(ranks, best_cut, _MOST_CELLS, [rng.permutation(len(each)) for each in ranks])


def _best_cut(x: np.ndarray, least: float) -> tuple[float, int, float]:
    """The variance that it removes, its column, and the share below it, which is from `least` to 1 - `least`."""
    below = np.arange(1, len(x))[:, None] / len(x)
    sums = np.cumsum(np.sort(x, axis=0) - x.mean(axis=0), axis=0)[:-1] / len(x)
    gains = sums**2 / (below * (1 - below))
    # A cut that would leave too few rows is made at the nearest share that does not, where it gains less.
    allowed = below.clip(least, 1 - least)
    gains *= np.minimum(below / allowed, (1 - below) / (1 - allowed))
    place, axis = np.unravel_index(gains.argmax(), gains.shape)
    return float(gains[place, axis]) * (gains[place, axis] > 1e-20), int(axis), float(allowed[place, 0])


def _threshold(line: np.ndarray, share: float, rng: np.random.Generator) -> float:
    """Below it lies that share of the line, rounded at random, so that even a group of one row is cut fairly."""
    ordered = np.r_[-np.inf, np.sort(line), np.inf]
    below = int(share * len(line) + rng.random())
    return float(ordered[below] + ordered[below + 1]) / 2 if len(line) else share
