"""Measure probabilities on directions that no solver fitted."""

import numpy as np

from ..data.source import Source
from ..execution.fold import Blocks, Rows
from ..randomness import stream
from ..slicing.cells import Placement
from ..slicing.directions import choose_directions
from ..slicing.projections import Grid, ranked
from .problem import Problem, Subsample, surplus

HELD_OUT_SLICES = 32
EXACT_ROWS = 2048
"""Up to this many rows, a cell for each row costs no more than bins do."""


class Judge:
    """The held-out directions of one seed, with the subsample placed on them."""

    def __init__(self, problem: Problem, held: Subsample, seed: int) -> None:
        self.problem, self.held = problem, held
        directions = choose_directions("spread", HELD_OUT_SLICES, problem.x.width, stream(seed, "held out"))
        self.grid = Grid(held.x, directions)
        self.placed: Placement = (
            ranked(held.x, directions) if problem.population <= EXACT_ROWS else self.grid.place(held.x)
        )
        self._correction = self.placed.edges.zeros()
        spread = self.placed.spread(held.weights / problem.population)
        self._extent = float(np.sum(self.placed.edges.lengths * spread)) / HELD_OUT_SLICES

    def on_subsample(self, mu: np.ndarray) -> float:
        mass = self.held.weights * self.problem.surplus(mu)
        return self.placed.edges.distance(
            self.placed.histogram(mass) + self._correction
        ) + self.placed.leaf_cost(mass)

    def sampling_error(self, mu: np.ndarray) -> float:
        """About how far the whole table would be if the subsample were at distance 0."""
        weights = self.held.weights
        variance = np.sum(weights * (weights - 1) * self.problem.surplus(mu) ** 2)
        return float(np.sqrt(2 / np.pi * variance)) * self._extent

    def correct(self, histogram: np.ndarray, mu: np.ndarray) -> None:
        """From now on estimate the whole table's distance, whose `histogram` was measured at `mu`."""
        self._correction = histogram - self.placed.histogram(self.held.weights * self.problem.surplus(mu))

    def on_table(self, inclusion: Source) -> float:
        problem = self.problem
        if len(self.held.rows) == problem.population:
            return self.on_subsample(inclusion.read()[self.held.rows])
        rows, state = (
            Rows(problem.executor, problem.x, inclusion),
            (self.grid, problem.size, problem.population),
        )
        histogram, leaf_cost = rows.fold("held-out distance", _measure, state)
        problem.rows.passes += 1
        return self.grid.edges.distance(histogram) + leaf_cost


def _measure(state: tuple, blocks: Blocks) -> tuple[np.ndarray, float]:
    grid, size, population = state
    histogram, leaf_cost = grid.edges.zeros(), 0.0
    for _, x, mu in blocks:
        placed, mass = grid.place(x), surplus(mu, size, population)
        placed.histogram(mass, into=histogram)
        leaf_cost += placed.leaf_cost(mass)
    return histogram, leaf_cost
