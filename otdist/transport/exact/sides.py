"""One side of an exact problem: its distinct points, in tiles, with whole masses."""

from dataclasses import dataclass

import numpy as np

from ...kernels.cpu.boxes import TILE
from ...kernels.cpu.counting import scramble
from ...kernels.cpu.halving import halve_along_columns
from .plans import Members

_GROUP = 4


@dataclass(frozen=True, eq=False)
class Side:
    points: np.ndarray
    masses: np.ndarray
    ranges: np.ndarray
    """(points, calipers, 2). A pair is allowed if its two ranges overlap under every caliper."""

    @classmethod
    def of(cls, points: np.ndarray, masses: np.ndarray, ranges: np.ndarray | None = None) -> "Side":
        return cls(points, masses, np.empty((len(points), 0, 2), np.float32) if ranges is None else ranges)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def mean(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.masses / self.masses.sum(), self.points)

    def merged(self) -> tuple["Side", Members]:
        """With equal points as one."""
        firsts, groups = distinct(self.points, self.ranges.reshape(len(self), 2 * self.ranges.shape[1]))
        return self._in_tiles(self.points[firsts], self.ranges[firsts], groups)

    def coarsened(self, is_thinned: bool) -> tuple["Side", Members]:
        """Without calipers; and if it `is_thinned`, with one point for each few neighbours."""
        size = _GROUP if is_thinned else 1
        return self._in_tiles(
            self.points[::size].copy(), self.ranges[::size, :0], np.arange(len(self)) // size
        )

    def _in_tiles(self, points: np.ndarray, ranges: np.ndarray, groups: np.ndarray) -> tuple["Side", Members]:
        order, places = np.arange(len(points)), np.empty(len(points), np.int64)
        halve_along_columns(points, order, TILE, _GROUP)
        places[order] = np.arange(len(order))
        members = Members.of(places[groups], self.masses)
        return Side(points[order], members.totals(), ranges[order]), members


def digests_of(*matrices: np.ndarray) -> np.ndarray:
    """Of each row of all the matrices together."""
    digests = np.zeros(len(matrices[0]), np.uint64)
    for column in (column for matrix in matrices for column in matrix.T):
        # Adding 0 makes -0 the same as 0.
        digests = scramble(digests ^ np.add(column, 0.0, dtype=np.float64).view(np.uint64), 0)
    return digests


def distinct(*matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each distinct row; and for each row, its place among those."""
    _, firsts, groups = np.unique(digests_of(*matrices), return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[groups] != np.arange(len(groups)))
    # Rows that share a digest by chance stay apart.
    apart = copies[
        np.any([(each[copies] != each[firsts[groups[copies]]]).any(axis=1) for each in matrices], axis=0)
    ]
    groups[apart] = len(firsts) + np.arange(len(apart))
    return np.append(firsts, apart), groups
