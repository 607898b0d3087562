"""What every sampler returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...execution.fold import Rows, run
from ...rows.row_array import RowArray
from ...rows.source import Source
from .draw import drawing
from .problem import Problem


class Check(NamedTuple):
    """The solver's progress at one step, on the rows that it held."""

    step: int
    objective: float
    held_out: float


@dataclass(frozen=True)
class Solution:
    """A solver's answer, before its probabilities are delivered."""

    inclusion: Source
    objective: float
    held_out: float
    case_control: float
    lower_bound: float = 0.0
    converged: bool = True
    steps: int = 0
    capped_mass: float = 0.0
    history: tuple[Check, ...] = ()


@dataclass(frozen=True, eq=False)
class SamplingResult:
    """Inclusion probabilities for a deliberately biased sample.

    Distances are sliced W1 to the population, except for the `objective` and `lower_bound` of `exact_sbs`.
    """

    inclusion: RowArray
    """Each row's probability of being drawn. A group's probabilities add up to its quota."""
    objective: float
    """The distance on the slices that the solver fitted, which flatters it. For `exact_sbs`, the exact transport
    cost; with `bootstrap`, the mean of the subsamples' own costs."""
    held_out: float
    """The distance on directions that the solver did not fit."""
    case_control: float
    """What `held_out` would be for case-control sampling."""
    lower_bound: float
    """No probabilities within the quotas reach a lower objective, nor, for projections, a lower true W1.
    For `exact_sbs` it meets the objective but for rounding; with `bootstrap` it is 0."""
    converged: bool
    steps: int
    passes: int
    """How many times the points were read."""
    capped_mass: float
    """The share of the sample that the published method had put above probability 1, and that was moved."""
    history: tuple[Check, ...] = field(repr=False)
    _problem: Problem = field(repr=False)

    def draw(self, seed: int = 0, spread: bool = True) -> np.ndarray:
        """Sorted row numbers that meet every quota exactly, each row coming up with its inclusion probability.

        A spread draw takes its rows evenly over the feature space, so it lies nearer to the population than
        even an honest sample does. Otherwise the rows are taken in random order.
        """
        problem = self._problem
        rows = Rows(problem.executor.or_local(), *problem.rows.sources)
        return run(rows, drawing(problem, self.inclusion.source, seed, spread))[0].positions
