"""The map for a set of flags that make one category.

Categories have no order, so the groups meet at their mixture. A group keeps as much of each level as the mixture has,
and hands the rest to the levels that it is short of. No other way changes fewer rows.
"""

from dataclasses import dataclass

import numpy as np

from ...kernels.cpu.picking import uniforms_of
from .flags import combination_keys


@dataclass(frozen=True, eq=False)
class CategoryMap:
    columns: np.ndarray
    levels: np.ndarray
    """The flags' combinations, in the order of their keys."""
    leaving: np.ndarray
    """(groups, levels): the chance that a row leaves its level."""
    arriving: np.ndarray
    """(groups, levels): the cumulative chances of the levels that it then takes."""
    keys: np.ndarray

    @classmethod
    def fit(
        cls,
        columns: np.ndarray,
        x: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> "CategoryMap":
        """The flags are these `columns` of `x`. `weights` has one for each group's row."""
        is_whole = ~np.isnan(x[:, columns]).any(axis=1)
        flags = x[:, columns][is_whole] if is_whole.any() else np.zeros((1, len(columns)))
        _, first, codes = np.unique(combination_keys(flags), return_index=True, return_inverse=True)
        counts = np.zeros((len(weights), len(first)))
        np.add.at(counts, (groups[is_whole], codes), 1)
        mixture = weights @ counts / max(1, np.sum(weights @ counts))
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        arriving = (mixture - shares).clip(0).cumsum(axis=1)
        return cls(
            columns,
            flags[first],
            (shares - mixture).clip(0) / shares.clip(1e-300) * (arriving[:, -1:] > 0),
            arriving / arriving[:, -1:].clip(1e-300),
            rng.integers(2**64, size=2, dtype=np.uint64),
        )

    def __call__(self, x: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The flags' new values. A combination that the fit did not see stays."""
        flags = x[:, self.columns]
        known, own = combination_keys(self.levels), combination_keys(flags)
        codes = np.searchsorted(known, own).clip(max=len(known) - 1)
        leaves = (known[codes] == own) & (uniforms_of(self.keys[0], rows) < self.leaving[groups, codes])
        for group in np.unique(groups[leaves]):
            moving = leaves & (groups == group)
            drawn = uniforms_of(self.keys[1], rows[moving])
            flags[moving] = self.levels[np.searchsorted(self.arriving[group], drawn, "right")]
        return flags
