"""The direction along which two tables differ most."""

from dataclasses import dataclass

import numpy as np

from ...slicing.line import Line, line_distance
from ...slicing.search import Search, signed, unit
from .significance import permutation_p_value

_STARTS = 4
_LENGTHS = 30
_FEWEST_ROWS = 20
_PERMUTATIONS = 199
_CONVINCING = 0.01
_NEARLY = 0.9


@dataclass(frozen=True, eq=False)
class Direction:
    weights: np.ndarray
    """A unit vector over the encoded dimensions."""
    distance: float
    found_by: str
    """"slice", measured on all rows; or "search", measured on rows that the search did not see."""
    rows: tuple[np.ndarray, np.ndarray]
    """Encoded rows of both tables that show it."""


def steepest_direction(
    x: np.ndarray, y: np.ndarray, slices: np.ndarray, by_slice: np.ndarray, p: float, rng: np.random.Generator
) -> Direction:
    """The best of the measured `slices`, or what a search of subsamples finds, if that holds on unseen rows."""
    best = np.argsort(-by_slice)[:_STARTS]
    measured = Direction(signed(slices[best[0]]), float(by_slice[best[0]]), "slice", (x, y))
    if min(len(x), len(y)) < _FEWEST_ROWS or not measured.distance:
        return measured
    (x, unseen_x), (y, unseen_y) = (np.array_split(rng.permutation(rows), 2) for rows in (x, y))
    search = Search(x, y)
    climbed = search.steepest([*slices[best], search.widest_change(slices[best[0]] + slices[0])])
    found = signed(_simplified(x, y, climbed))
    ends = unseen_x @ found, unseen_y @ found
    distance = _distance(*ends, p)
    dealt = (np.split(rng.permutation(np.concatenate(ends)), [len(unseen_x)]) for _ in range(_PERMUTATIONS))
    by_chance = [_distance(first, second, p) for first, second in dealt]
    to_beat = _NEARLY * _distance(unseen_x @ measured.weights, unseen_y @ measured.weights, p)
    if distance < to_beat or permutation_p_value(distance, by_chance) > _CONVINCING:
        return measured
    return Direction(found, distance, "search", (unseen_x, unseen_y))


def _distance(first: np.ndarray, second: np.ndarray, p: float) -> float:
    return line_distance(Line(np.sort(first), None, None), Line(np.sort(second), None, None), p)


def _simplified(x: np.ndarray, y: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The fewest of the largest weights that keep nearly all of the distance."""
    wanted = _NEARLY * _distance(x @ v, y @ v, 2)
    ranks = np.argsort(np.argsort(-np.abs(v)))
    for count in np.unique(np.geomspace(1, len(v), _LENGTHS).round()):
        short = unit(np.where(ranks < count, v, 0))
        if _distance(x @ short, y @ short, 2) >= wanted:
            return short
    return v
