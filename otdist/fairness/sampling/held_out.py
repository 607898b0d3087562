"""Measure probabilities on directions that no solver fitted."""

from functools import partial
from typing import Any

import numpy as np

from ...execution.fold import Fold, run
from ...randomness import stream
from ...rows.source import Source
from ...slicing.cells import Placement
from ...slicing.directions import choose_directions
from ...slicing.fine import FineCells
from ...slicing.projections import ranked
from .problem import Problem, StratifiedSample, surplus

HELD_OUT_SLICES = 32
RESOLUTION = 256
EXACT_ROWS = 2048
"""Up to this many rows, a cell for each row costs no more than bins do."""


class HeldOutSlices:
    """The held-out directions of one seed, with the subsample placed on them."""

    def __init__(self, problem: Problem, subsample: StratifiedSample, seed: int) -> None:
        self.problem = problem
        self.subsample = subsample
        directions = choose_directions("spread", HELD_OUT_SLICES, problem.x.width, stream(seed, "held out"))
        self.cells = FineCells.around(subsample.x, directions, RESOLUTION)
        self.placed: Placement = (
            ranked(subsample.x, directions)
            if problem.population <= EXACT_ROWS
            else self.cells.place(subsample.x)
        )
        self._correction = self.placed.edges.zeros()

    def on_subsample(self, mu: np.ndarray) -> float:
        mass = self.subsample.weights * self.problem.surplus(mu)
        return self.placed.edges.distance(self.placed.histogram(mass) + self._correction)

    def sampling_error(self, mu: np.ndarray) -> float:
        """About how far the whole table would be if the subsample were at distance 0."""
        weights = self.subsample.weights
        edges = self.placed.edges
        if not (variances := weights * (weights - 1) * self.problem.surplus(mu) ** 2).any():
            return 0.0
        below = edges.flows(self.placed.histogram(variances))
        return edges.cost(np.sqrt(2 / np.pi * below * np.maximum(1 - below / below[:, -1:], 0)))

    def correct(self, histogram: np.ndarray, mu: np.ndarray) -> None:
        """From now on estimate the whole table's distance, whose `histogram` was measured at `mu`."""
        self._correction = histogram - self.placed.histogram(
            self.subsample.weights * self.problem.surplus(mu)
        )

    def on_table(self, inclusion: Source) -> float:
        problem = self.problem
        if len(self.subsample.rows) == problem.population:
            return self.on_subsample(inclusion.read()[self.subsample.rows])
        step = partial(_measure, self.cells, problem.size, problem.population)
        fold = Fold(
            "held-out distance", step, reads=[problem.x, inclusion], zeros=self.cells.edges.zeros, gpu=True
        )
        return self.cells.edges.distance(run(problem.rows, fold)[0])


def _measure(
    cells: FineCells, size: int, population: int, histogram: np.ndarray, start: int, x: Any, mu: np.ndarray
) -> None:
    cells.place(x).histogram(surplus(mu, size, population), into=histogram)
