"""How far a drawn sample lies from its population, beside samples drawn in plainer ways."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...execution.budget import values_in_memory
from ...execution.fold import Fold
from ...randomness import stream
from ...slicing.directions import choose_directions
from ...slicing.fine import FineCells
from .problem import Problem, StratifiedSample

_SLICES = 64
_DRAWS = 20
_RESOLUTION = 128
_BLOCK = 2**14


@dataclass(frozen=True)
class Comparison:
    """Sliced W1 from the population, on directions that no solver saw."""

    sample: float
    case_control: tuple[float, ...]
    """Samples with the same count in each group, taken at random."""
    honest: tuple[float, ...]
    """Uniform samples of the same size."""


def comparing(problem: Problem, seed: int) -> tuple[list[Fold], Callable[..., Comparison]]:
    """Two folds for one pass, and the function that compares a sample's points given their results."""
    rng = stream(seed, "comparison")
    width = problem.x.width
    # The random samples come out of one subsample, large enough that they seldom share a row.
    copies = np.clip(values_in_memory() / (4 * problem.size * width), 1, _DRAWS)
    needed = copies * np.maximum(problem.quotas, problem.counts * problem.rate)
    subsample = problem.subsampling(needed + 12 * np.sqrt(needed) + 64, int(rng.integers(2**62)))
    cells = FineCells.around(
        problem.typical_rows, choose_directions("orthogonal", _SLICES, width, rng), _RESOLUTION
    )
    population = cells.counting("count the population", partial(_count, cells), reads=[problem.x])
    return [subsample, population], partial(_compare, problem, cells, rng)


def _count(cells: FineCells, histogram: np.ndarray, start: int, x: Any) -> None:
    cells.count(x, histogram)


def _compare(
    problem: Problem,
    cells: FineCells,
    rng: np.random.Generator,
    sample: np.ndarray,
    subsample: StratifiedSample,
    population: np.ndarray,
) -> Comparison:
    def distance(x: np.ndarray) -> float:
        histogram = cells.zeros()
        for start in range(0, len(x), _BLOCK):
            cells.count(np.ascontiguousarray(x[start : start + _BLOCK]), histogram)
        return cells.edges.distance(
            histogram[:-1, 0] / problem.size - population[:-1, 0] / problem.population
        )

    def random_sample(counts: np.ndarray) -> float:
        picks = zip(subsample.members, counts, strict=True)
        places = [each.start + rng.choice(each.stop - each.start, k, replace=False) for each, k in picks]
        return distance(subsample.x[np.concatenate(places)])

    def honest_counts() -> np.ndarray:
        positions = rng.choice(problem.population, problem.size, replace=False)
        groups = np.searchsorted(np.cumsum(problem.counts), positions, "right")
        return np.bincount(groups, minlength=len(problem.counts))

    return Comparison(
        distance(sample),
        tuple(random_sample(problem.quotas) for _ in range(_DRAWS)),
        tuple(random_sample(honest_counts()) for _ in range(_DRAWS)),
    )
