"""Climb the sphere to the direction along which two sets of rows in memory differ most."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .line import Line, couple, line_distance, power_mean

_STRIDES = np.geomspace(0.5, 0.02, 30)
_LAST_STRIDES = np.geomspace(0.05, 1e-4, 30)
_POWER_STEPS = 30


@dataclass(frozen=True, eq=False)
class Search:
    """Two sets of rows near the origin, with their weights, or None for equal ones."""

    x: np.ndarray
    y: np.ndarray
    a: np.ndarray | None = None
    b: np.ndarray | None = None
    p: float = 2

    def among(self, of_x: np.ndarray, of_y: np.ndarray) -> "Search":
        """The same search on the rows with these numbers."""
        a = None if self.a is None else self.a[of_x]
        b = None if self.b is None else self.b[of_y]
        return Search(self.x[of_x], self.y[of_y], a, b, self.p)

    def distance(self, v: np.ndarray) -> float:
        first, second = self._lines(v, with_order=False)
        return line_distance(first, second, self.p)

    def steepest(self, starts: Iterable[np.ndarray]) -> np.ndarray:
        """The best direction that a climb from any of `starts` meets."""
        return max((self._climb(start, _STRIDES) for start in starts), key=lambda found: found[0])[1]

    def polished(self, v: np.ndarray) -> np.ndarray:
        return self._climb(v, _LAST_STRIDES)[1]

    def shift(self) -> np.ndarray:
        """The direction between the means."""
        return unit(np.average(self.x, 0, self.a) - np.average(self.y, 0, self.b))

    def widest_change(self, v: np.ndarray) -> np.ndarray:
        """Power iteration on the difference of second moments, which random slices barely see in many dimensions."""
        x, y = (rows.astype(np.float64, copy=False) for rows in (self.x, self.y))
        a = 1 / len(x) if self.a is None else self.a / self.a.sum()
        b = 1 / len(y) if self.b is None else self.b / self.b.sum()
        for _ in range(_POWER_STEPS):
            v = unit(a * (x @ v) @ x - b * (y @ v) @ y)
        return v

    def _lines(self, v: np.ndarray, with_order: bool) -> list[Line]:
        return [
            Line.sorting(rows @ v.astype(rows.dtype), weights, with_order)
            for rows, weights in ((self.x, self.a), (self.y, self.b))
        ]

    def _climb(self, v: np.ndarray, strides: np.ndarray) -> tuple[float, np.ndarray]:
        """Gradient ascent in ever shorter steps. It may step downhill, out of the hollows that sampling leaves."""
        met = []
        for stride in strides:
            distance, gradient = self._slope(v)
            met.append((distance, v))
            v = unit(v + stride * unit(gradient - v * (gradient @ v)))
        return max(met, key=lambda found: found[0])

    def _slope(self, v: np.ndarray) -> tuple[float, np.ndarray]:
        """W_p along `v`, and a multiple of its gradient."""
        first, second = self._lines(v, with_order=True)
        places, mass = couple(first, second)
        moved = np.flatnonzero(mass)
        here, there = places.take(moved, axis=1)
        gaps = np.subtract(first.values.take(here), second.values.take(there), dtype=np.float64)
        sizes = np.abs(gaps)
        pulls = mass[moved] * np.sign(gaps) * (sizes / (sizes.max() or 1)) ** (self.p - 1)
        on_x, on_y = (
            np.bincount(pulled, pulls, len(rows)).astype(rows.dtype, copy=False) @ rows
            for pulled, rows in ((first.rows(here), self.x), (second.rows(there), self.y))
        )
        return power_mean(gaps, mass[moved], self.p), on_x - on_y


def unit(v: np.ndarray) -> np.ndarray:
    """`v` at length 1, unless it is 0."""
    v = v / (np.abs(v).max() or 1)
    return v / (np.linalg.norm(v) or 1)


def signed(v: np.ndarray) -> np.ndarray:
    """Whichever of `v` and its opposite has a positive largest entry."""
    return v * np.sign(v[np.abs(v).argmax()])
