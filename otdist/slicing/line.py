"""Exact transport between two sets of numbers, by sorting."""

from typing import NamedTuple

import numpy as np

from ..kernels.cpu import line as kernels


def ordering(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`z` sorted, and the order that sorts it.

    NumPy sorts integers with vector instructions, several times as fast as it finds an order.
    """
    bits, order, ordered = len(z).bit_length(), np.empty(len(z), np.int64), np.empty_like(z)
    kernels.pack_keys(z, bits, order)
    order.sort()
    if kernels.unpack_keys(order, bits, z, ordered):
        return ordered, order
    # Only values that agree in all their high bits are out of place, and a merge sort is quick on those.
    mended = np.argsort(ordered, kind="stable")
    return ordered[mended], order[mended]


class Line(NamedTuple):
    """Sorted values with their weights."""

    values: np.ndarray
    order: np.ndarray | None
    shares: np.ndarray | None
    """The share of the weight up to each value; None if the weights are equal."""

    @classmethod
    def sorting(cls, z: np.ndarray, weights: np.ndarray | None, with_order: bool = False) -> "Line":
        """Sort `z`, in place if that is quicker."""
        if weights is None and not with_order:
            z.sort()
            return cls(z, None, None)
        ordered, order = ordering(z)
        return cls(ordered, order, None if weights is None else kernels.running_shares(weights, order))

    @classmethod
    def binned(cls, centres: np.ndarray, mass: np.ndarray) -> "Line":
        cells = np.flatnonzero(mass)
        return cls(centres[cells], cells, kernels.running_shares(mass, cells))

    def running_shares(self) -> np.ndarray:
        return np.arange(1, len(self.values) + 1) / len(self.values) if self.shares is None else self.shares

    def rows(self, places: np.ndarray) -> np.ndarray:
        assert self.order is not None
        return self.order[places]


def couple(x: Line, y: Line) -> tuple[np.ndarray, np.ndarray]:
    """The optimal plan: pairs of places in the two lines, as (2, pairs), and the mass of each."""
    pairs = len(x.values) + len(y.values) - 1
    places, mass = np.empty((2, pairs), np.uint32), np.empty(pairs)
    kernels.couple(x.running_shares(), y.running_shares(), places, mass)
    return places, mass


def line_distance(x: Line, y: Line, p: float) -> float:
    """W_p, with the root."""
    even = x.shares is None and y.shares is None and len(x.values) == len(y.values)
    places, mass = (None, None) if even else couple(x, y)
    gaps = np.empty(len(x.values if mass is None else mass))
    kernels.gaps_between(x.values, y.values, places, gaps)
    return kernels.power_mean(gaps, mass, p)
