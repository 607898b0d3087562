"""Exact transport between two sets of numbers, by sorting."""

from typing import NamedTuple

import numpy as np

from ..kernels.cpu import line as kernels


def ordering(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`z` sorted, and the order that sorts it.

    NumPy sorts integers with vector instructions, several times as fast as it finds an order.
    """
    bits = len(z).bit_length()
    order = np.empty(len(z), np.int64)
    ordered = np.empty_like(z)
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
    weights: np.ndarray | None = None
    """Before sorting."""

    @classmethod
    def sorting(cls, z: np.ndarray, weights: np.ndarray | None, with_order: bool = False) -> "Line":
        """Sort `z`, in place if that is quicker."""
        if weights is None and not with_order:
            z.sort()
            return cls(z, None, None)
        ordered, order = ordering(z)
        return cls(
            ordered, order, None if weights is None else kernels.running_shares(weights, order), weights
        )

    @classmethod
    def binned(cls, centres: np.ndarray, mass: np.ndarray) -> "Line":
        cells = np.flatnonzero(mass)
        return cls(centres[cells], cells, kernels.running_shares(mass, cells), mass)

    def running_shares(self) -> np.ndarray:
        return np.arange(1, len(self.values) + 1) / len(self.values) if self.shares is None else self.shares

    @property
    def has_faint_end(self) -> bool:
        """Whether the last weight is too small to show in running shares that are nearly 1."""
        return self.shares is not None and len(self.shares) > 1 and self.shares[-2] > 1 - 1e-10

    def halves(self) -> tuple["Line", "Line"]:
        """The lower and the upper half of the mass, each from its own end."""
        from_top = self.running_shares()
        if self.weights is not None and self.order is not None:
            from_top = kernels.running_shares(self.weights, self.order[::-1].copy())
        return (
            Line(self.values, None, np.minimum(self.running_shares(), 0.5)),
            Line(self.values[::-1].copy(), None, np.minimum(from_top, 0.5)),
        )

    def rows(self, places: np.ndarray) -> np.ndarray:
        assert self.order is not None
        return self.order[places]


def couple(x: Line, y: Line) -> tuple[np.ndarray, np.ndarray]:
    """The optimal plan: pairs of places in the two lines, as (2, pairs), and the mass of each."""
    pairs = len(x.values) + len(y.values) - 1
    places = np.empty((2, pairs), np.uint32)
    mass = np.empty(pairs)
    kernels.couple(x.running_shares(), y.running_shares(), places, mass)
    return places, mass


def line_distance(x: Line, y: Line, p: float) -> float:
    """W_p, with the root."""
    if x.has_faint_end or y.has_faint_end:
        halves = [_gaps_and_mass(*pair) for pair in zip(x.halves(), y.halves(), strict=True)]
        return kernels.power_mean(*map(np.concatenate, zip(*halves, strict=True)), p)
    return kernels.power_mean(*_gaps_and_mass(x, y), p)


def _gaps_and_mass(x: Line, y: Line) -> tuple[np.ndarray, np.ndarray | None]:
    even = x.shares is None and y.shares is None and len(x.values) == len(y.values)
    places, mass = (None, None) if even else couple(x, y)
    gaps = np.empty(len(x.values if mass is None else mass))
    kernels.gaps_between(x.values, y.values, places, gaps)
    return gaps, mass
