"""How far a statistic may stray, when there are thousands of them."""

import numpy as np
from scipy.special import ndtri

from .findings import KINDS
from .statistics import Statistics


def limits(families: np.ndarray, alive: np.ndarray, rate: float) -> np.ndarray:
    """For each statistic a normal limit. Each family has an equal part of the rate, and shares it (Bonferroni)."""
    sizes = np.bincount(families, alive)
    return -ndtri(rate / 2 / max(1, int(np.count_nonzero(sizes))) / sizes.clip(1))[families]


def families_of(statistics: Statistics) -> np.ndarray:
    return np.unique([KINDS[each.measure] for each in statistics.statistics], return_inverse=True)[1]


def student(limit: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The quantile of Student's t that matches a normal one, by inverting Wallace's approximation."""
    return np.sqrt(freedom * np.expm1(limit**2 * (freedom - 1.5) / (freedom - 1) ** 2))


def quantile_by_column(values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Down each column, skipping NaN; and how many values each has. NumPy's own is a hundred times slower."""
    if not len(values):
        return np.full(values.shape[1], np.nan, np.float32), np.zeros(values.shape[1], int)
    ordered = np.ascontiguousarray(values.T)
    ordered = ordered.copy() if np.shares_memory(ordered, values) else ordered
    ordered.sort()
    counts = len(values) - np.isnan(values).sum(axis=0)
    position = share * (counts - 1).clip(0)
    low, high = (
        ordered[np.arange(len(ordered)), rounded(position).astype(int)] for rounded in (np.floor, np.ceil)
    )
    return low + (high - low) * (position % 1).astype(np.float32), counts
