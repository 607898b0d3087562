"""How far a drawn sample lies from its population, beside samples drawn in plainer ways."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Blocks, Rows
from ..points.conversion import as_column, as_points
from ..randomness import stream
from ..slicing.directions import choose_directions
from ..slicing.fine import FineCells
from .problem import HELD_VALUES, MAX_GROUPS, Problem, as_groups

if TYPE_CHECKING:
    from distributed import Client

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


def compare_sample(
    x: Any,
    groups: Any,
    rows: np.ndarray,
    *,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Comparison:
    """Compare the sample of the sorted row numbers `rows` with random ones, in two passes over the points."""
    executor, rng, x = Executor(client, device), stream(seed, "comparison"), as_points(x)
    groups = as_column(groups, len(x), "groups")
    tallies = Rows(executor, groups).fold("count groups", _count_chosen, rows)
    quotas = tallies[1, : np.flatnonzero(tallies[0])[-1] + 1]
    problem = Problem(x, groups, quotas, executor)
    # The random samples come out of one pool, large enough that they seldom share a row.
    copies = np.clip(HELD_VALUES / (4 * problem.size * x.width), 1, _DRAWS)
    needed = copies * np.maximum(quotas, problem.counts * problem.rate)
    pool = problem.subsample_of(needed + 12 * np.sqrt(needed) + 64, int(rng.integers(2**62)))
    cells = FineCells.around(pool.x, choose_directions("orthogonal", _SLICES, x.width, rng), _RESOLUTION)
    population, sample = problem.rows.fold("compare samples", _histograms, (cells, rows), gpu=True)

    def distance(histogram: np.ndarray) -> float:
        return cells.edges.distance(histogram[:-1, 0] / problem.size - population[:-1, 0] / len(x))

    def random_sample(counts: np.ndarray) -> float:
        picks = zip(pool.members, counts, strict=True)
        places = np.concatenate(
            [each.start + rng.choice(each.stop - each.start, k, replace=False) for each, k in picks]
        )
        histogram = cells.zeros()
        for start in range(0, len(places), _BLOCK):
            cells.count(pool.x[places[start : start + _BLOCK]], histogram)
        return distance(histogram)

    def honest_counts() -> np.ndarray:
        positions = rng.choice(len(x), problem.size, replace=False)
        return np.bincount(
            np.searchsorted(np.cumsum(problem.counts), positions, "right"), minlength=len(quotas)
        )

    return Comparison(
        distance(sample),
        tuple(random_sample(quotas) for _ in range(_DRAWS)),
        tuple(random_sample(honest_counts()) for _ in range(_DRAWS)),
    )


def _within(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    return rows[slice(*np.searchsorted(rows, [start, start + count]))] - start


def _count_chosen(rows: np.ndarray, blocks: Blocks) -> np.ndarray:
    counts = np.zeros((2, MAX_GROUPS), np.int64)
    for start, groups in blocks:
        for line, some in zip(counts, (groups, groups[_within(rows, start, len(groups))]), strict=True):
            line += np.bincount(as_groups(some), minlength=MAX_GROUPS)
    return counts


def _histograms(state: tuple[FineCells, np.ndarray], blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    cells, rows = state
    population, sample = cells.zeros(), cells.zeros()
    for start, x, _ in blocks:
        cells.count(x, population)
        cells.count(x[_within(rows, start, len(x))], sample)
    return population, sample
