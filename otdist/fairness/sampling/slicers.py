"""The two ways to slice the rows that FastSBS holds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from ...slicing.cells import Placement, Slices
from ...slicing.directions import choose_directions
from ...slicing.projections import Grid, ranked
from ...slicing.trees import Forest, TreeShape


def default_slices(dimensions: int) -> int:
    return 1 if dimensions == 1 else int(np.clip(8 * dimensions, min(96, 16 * dimensions), 512))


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
