"""The two ways to slice the rows that FastSBS holds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from ...execution.subsample import thinned
from ...slicing.cells import Placement, Slices
from ...slicing.directions import choose_directions
from ...slicing.projections import Grid, ranked
from ...slicing.trees import Forest, TreeShape

WIDE = 80
"""From this many columns, the default is a few principal directions."""


def default_slices(dimensions: int) -> int:
    return 1 if dimensions == 1 else int(np.clip(8 * dimensions, min(96, 16 * dimensions), 512))


def principal_directions(x: np.ndarray, slices: int, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal directions, at random among those along which the rows vary most."""
    some = thinned(x, 8 * slices + 512).astype(np.float64)
    # A wild value must not claim a direction.
    some = some.clip(*np.sort(some, axis=0)[[2, -3]]) if len(some) > 5 else some
    some -= some.mean(axis=0)
    some /= np.abs(some).max() or 1
    basis = rng.standard_normal((x.shape[1], slices))
    for _ in range(3):
        basis = np.linalg.qr(some.T @ (some @ basis) + 1e-6 * basis)[0]
    return choose_directions("orthogonal", slices, slices, rng) @ basis.T


class Projections:
    def __init__(self, directions: Any, slices: int, width: int, rng: np.random.Generator) -> None:
        self.kind = directions
        self.rng = rng
        self.axes = choose_directions(directions, slices, width, rng)
        self.count = len(self.axes)

    def cut(self, x: np.ndarray, exactly: bool) -> tuple[Slices | None, Placement]:
        """Cells that take any row, with `x` placed on them; or, `exactly`, cells for these rows alone."""
        if exactly:
            # Exact cells lose nothing to a wide range, so only truly wild rows are cut off.
            return None, ranked(x, self.axes, widen=5.0)
        grid = Grid(x, self.axes)
        return grid, grid.place(x)

    def one_by_one(self, x: np.ndarray) -> Iterator[Placement]:
        """The slices singly and exactly, and then fresh ones without end."""
        yield from (ranked(x, axis[None]) for axis in self.axes)
        yield from (ranked(x, choose_directions(self.kind, 1, x.shape[1], self.rng)) for _ in count())


class PrincipalProjections:
    """For wide rows, where hundreds of spread directions take ten times as long to come twice as close."""

    def __init__(self, width: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.count = min(8 * (max(96, width) // 24), 512)

    def cut(self, x: np.ndarray, exactly: bool) -> tuple[Slices | None, Placement]:
        axes = principal_directions(x, self.count, self.rng)
        return Projections(axes, self.count, x.shape[1], self.rng).cut(x, exactly)


class Trees:
    def __init__(self, shape: TreeShape, rng: np.random.Generator) -> None:
        self.shape = shape
        self.rng = rng
        self.count = shape.trees

    def cut(self, x: np.ndarray, exactly: bool) -> tuple[Slices | None, Placement]:
        forest = self._grow(x, self.shape)
        return forest, forest.place(x)

    def one_by_one(self, x: np.ndarray) -> Iterator[Placement]:
        return (self._grow(x, replace(self.shape, trees=1)).place(x) for _ in count())

    def _grow(self, x: np.ndarray, shape: TreeShape) -> Forest:
        most = shape.most_rows(x.shape[1])
        return Forest(
            x if len(x) <= most else x[self.rng.choice(len(x), most, replace=False)], shape, self.rng
        )


Slicer = Projections | Trees
