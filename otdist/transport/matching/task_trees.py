"""The trees that share rows out among tasks, in bins of about equal size whose rows lie close together."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...slicing.partition import Cut, PartitionTree, grow_partition

_ROWS_FOR_A_DIRECTION = 2048
_POWER_ITERATIONS = 8


def grow_task_tree(samples: Sequence[np.ndarray], bins: int, rng: np.random.Generator) -> PartitionTree:
    """Halve every sample at its own medians, along directions taken from the last. `bins` is a power of two.

    Two sides are cut along principal axes, so that their bins correspond. A single sample, of pairs, is cut along
    random directions, so that each epoch brings other pairs together.
    """
    iterations = _POWER_ITERATIONS if len(samples) > 1 else 0
    return grow_partition(samples, partial(_halving, samples[-1], bins, iterations, rng), bins)


def bins_of(tree: PartitionTree, points: np.ndarray, rows: np.ndarray, sample: int = 0) -> np.ndarray:
    """Each point's bin, from left to right. The tree is complete, so its leaves are its last nodes."""
    return tree.route(points, sample, rows) - (tree.leaves - 1)


def _halving(
    sample: np.ndarray,
    bins: int,
    iterations: int,
    rng: np.random.Generator,
    node: int,
    members: list[np.ndarray],
) -> Cut | None:
    if node >= bins - 1:
        return None
    points = sample[members[-1][:_ROWS_FOR_A_DIRECTION]].astype(np.float64)
    points -= points.mean(axis=0) if len(points) else 0
    # The tiny terms keep a direction where the points are all equal.
    direction = rng.standard_normal(len(points)) @ points + 1e-12 * rng.standard_normal(points.shape[1])
    for _ in range(iterations):
        direction = direction / np.linalg.norm(direction)
        direction = 1e-12 * direction + points @ direction @ points
    return Cut(direction / np.linalg.norm(direction), _median)


def _median(line: np.ndarray) -> float:
    return float(np.median(line)) if len(line) else 0.0
