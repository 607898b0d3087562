"""Farthest-point clustering (Gonzalez, 1985): each next centre is the row farthest from the centres before it."""

import numpy as np

from .compiled import inline, summing


@summing
def squared_distance(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    total = 0.0
    for k in range(first.shape[1]):
        total += (first[i, k] - second[j, k]) ** 2
    return total


@summing
def _manhattan_distance(x: np.ndarray, i: int, j: int) -> float:
    total = 0.0
    for k in range(x.shape[1]):
        total += abs(x[i, k] - x[j, k])
    return total


@inline
def farthest_points(
    x: np.ndarray, rows: np.ndarray, first: int, most: int, is_manhattan: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Choose up to `most` centres among `rows`, starting from `rows[first]`.

    Returns the centres' rows; and for each of `rows` its nearest centre, and its squared or Manhattan distance to that.
    """
    centres = np.empty(most, np.int64)
    nearest = np.zeros(len(rows), np.int64)
    distances = np.full(len(rows), np.inf)
    farthest = first
    count = 0
    while count < most and distances[farthest] > 0:
        centre = centres[count] = rows[farthest]
        for i in range(len(rows)):
            if is_manhattan:
                distance = _manhattan_distance(x, rows[i], centre)
            else:
                distance = squared_distance(x, rows[i], x, centre)
            if distance < distances[i]:
                nearest[i] = count
                distances[i] = distance
        farthest = int(distances.argmax())
        count += 1
    return centres[:count], nearest, distances
