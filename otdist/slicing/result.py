"""What the sliced distances return."""

from dataclasses import dataclass, field

import numpy as np

from ..rows.row_array import RowArray
from .line import power_mean

_FEWEST_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class SlicedDistance:
    """The p-th root of the mean over slices of `W_p**p`."""

    value: float
    standard_error: float
    """From the choice of slices, not of rows. Infinite for a single slice in several dimensions."""
    error_bound: float
    """The most by which `value` can differ from the exact one on these slices. 0 if it was found exactly."""
    slices: int
    by_slice: np.ndarray = field(repr=False)
    """W_p on each slice."""
    converged: bool = True
    """False if a wanted standard error was not reached."""
    directions: np.ndarray | None = field(default=None, repr=False)
    """The unit vector of each slice, as (slices, d). None for trees."""

    def __float__(self) -> float:
        return self.value

    @classmethod
    def over(
        cls, by_slice: np.ndarray, p: float, block: int = 1, bounds: np.ndarray | None = None
    ) -> "SlicedDistance":
        """Sum up slices that are independent from one `block` of them to the next."""
        value = power_mean(by_slice, None, p)
        bound = 0.0 if bounds is None else power_mean(bounds, None, p)
        return cls(value, _standard_error(by_slice, value, p, block), bound, len(by_slice), by_slice)


def _standard_error(by_slice: np.ndarray, value: float, p: float, block: int) -> float:
    if value == 0:
        return 0.0
    # Too few blocks cannot tell their own spread. Taking orthogonal slices as independent errs on the safe side.
    block = block if len(by_slice) >= _FEWEST_BLOCKS * block else 1
    means = ((by_slice[: len(by_slice) // block * block] / value) ** p).reshape(-1, block).mean(axis=1)
    return float(value / p * means.std(ddof=1) / np.sqrt(len(means))) if len(means) > 1 else np.inf


@dataclass(frozen=True, eq=False)
class MaxSlicedDistance:
    """W_p along the direction in which two clouds were found to differ most."""

    value: float
    """On all the rows. They also chose the direction, so chance differences between them count in full."""
    held_out: float
    """W_p on half of the searched rows, along a direction that the other half chose. NaN if a cloud has one row."""
    error_bound: float
    """The most by which `value` can differ from the exact one along `direction`. 0 if it was found exactly."""
    direction: np.ndarray = field(repr=False)
    """A unit vector over the columns of x, whose largest entry is positive."""

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseDistances:
    """The distance between every two of k clouds."""

    values: np.ndarray
    """(k, k), symmetric, with 0 on the diagonal."""
    error_bounds: np.ndarray
    """(k, k): the most by which each value can differ from the exact one on `directions`."""
    directions: np.ndarray
    """The unit vector of each slice, as (slices, d)."""
    converged: bool
    """False if some bound is more than `tolerance` times its value."""

    @property
    def error_bound(self) -> float:
        """The largest of `error_bounds`. 0 if all the values are exact."""
        return float(self.error_bounds.max())

    def __repr__(self) -> str:
        return (
            f"PairwiseDistances(clouds={len(self.values)}, slices={len(self.directions)}, "
            f"largest={self.values.max():.6g}, error_bound={self.error_bound:.3g}, converged={self.converged})"
        )


class BoundedFloat(float):
    """A float that is within `error_bound` of the exact value."""

    error_bound: float = 0.0


@dataclass(frozen=True, eq=False)
class Subgradient:
    """A sliced W1 between two weightings of one table, and how it changes with the first."""

    value: float
    gradient: RowArray
    """In the normalised weights `a`. Adding a constant to it changes nothing."""
    error_bound: float
    """The most by which `value` can be off, and the subgradient inequality can fail. 0 if both are exact."""


@dataclass(frozen=True, eq=False)
class Potentials:
    """Optimal duals: f[i] + g[j] <= `|x[i] - y[j]|**p`, and a . f + b . g = `cost`, which is `W_p**p`."""

    cost: float
    f: RowArray
    g: RowArray
