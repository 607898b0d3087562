"""Exact transport between two sets of numbers, by sorting."""

from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu import line as kernels
from .ordering import ordering, sorted_values


class Line(NamedTuple):
    """Sorted values with their weights."""

    values: np.ndarray
    order: np.ndarray | None
    shares: np.ndarray | None
    """The share of the weight up to each value; None if the weights are equal."""
    weights: np.ndarray | None = None
    """The weights in their order before sorting."""

    @classmethod
    def sorting(cls, z: np.ndarray, weights: np.ndarray | None, with_order: bool = False) -> "Line":
        """Sort `z`, in place if that is quicker."""
        if weights is None and not with_order:
            return cls(sorted_values(z), None, None)
        ordered, order = ordering(z)
        return cls(ordered, order, None if weights is None else _running_shares(weights, order), weights)

    @classmethod
    def binned(cls, centres: np.ndarray, mass: np.ndarray) -> "Line":
        cells = np.flatnonzero(mass)
        return cls(centres[cells], cells, _running_shares(mass, cells), mass)

    @classmethod
    def in_order(cls, mass: np.ndarray) -> "Line":
        """Masses that are in their order already, at the places 0, 1 and so on."""
        places = np.arange(len(mass))
        return cls(places, places, _running_shares(mass, places), mass)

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
            from_top = _running_shares(self.weights, self.order[::-1].copy())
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
        gaps, mass = map(np.concatenate, zip(*halves, strict=True))
        return power_mean(gaps, mass, p)
    if p in (1, 2) and is_in_range(total := _cost(x, y, p == 2)):
        return total ** (1 / p)
    return power_mean(*_gaps_and_mass(x, y), p)


def is_in_range(cost: Any) -> Any:
    """Whether a plain sum of powers has lost nothing to overflow or underflow."""
    return (cost > 1e-200) & (cost < 1e200)


def _is_even(x: Line, y: Line) -> bool:
    return x.shares is None and y.shares is None and len(x.values) == len(y.values)


def _cost(x: Line, y: Line, squared: bool) -> float:
    """The cost of the optimal plan, without writing it down."""
    if _is_even(x, y):
        return kernels.even_cost(x.values, y.values, squared)
    return kernels.coupled_cost(x.values, y.values, x.running_shares(), y.running_shares(), squared)


def _gaps_and_mass(x: Line, y: Line) -> tuple[np.ndarray, np.ndarray | None]:
    if _is_even(x, y):
        return np.subtract(x.values, y.values, dtype=np.float64), None
    places, mass = couple(x, y)
    return np.subtract(x.values.take(places[0]), y.values.take(places[1]), dtype=np.float64), mass


def _running_shares(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    shares = np.empty(len(order))
    kernels.running_shares(weights, order, shares)
    return shares


def power_mean(gaps: np.ndarray, mass: np.ndarray | None, p: float) -> float:
    """(sum of mass * |gaps|**p) ** (1 / p), free of overflow and underflow. Without `mass`, it is even."""
    mass = np.full(len(gaps), 1 / len(gaps)) if mass is None else mass
    sizes = np.where(mass > 0, np.abs(gaps), 0.0)
    if not 0 < (largest := float(sizes.max())) < np.inf:
        return largest
    return largest * float(np.sum(mass * (sizes / largest) ** p)) ** (1 / p)
