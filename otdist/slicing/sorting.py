"""Exact slices: each task projects both clouds on a few directions, and sorts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import progress
from ..execution.devices import on_gpu
from ..execution.executor import Executor
from ..kernels.cpu.line import add_subgradient, distances_between, power_mean
from ..points.cloud import Cloud, precision
from ..rows.source import block_rows
from . import gpu_sorting
from .line import Line, couple, line_distance, ordering
from .projections import Frame, representable

# Projections that a task holds at once. One slice of weighted rows takes about 56 bytes a row while it is sorted.
_TASK_VALUES = 2**23
_WORTH_TASKS = 2**16
SORTED_ROWS = 2**22
"""The most rows, of both clouds together, for which a slice fits a small worker."""


def _projections(
    cloud: Cloud | tuple[np.ndarray, np.ndarray | None], frame: Frame, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Positions (slices, n) and weights of a cloud, which is loaded already or is read block by block."""
    if not isinstance(cloud, Cloud):
        return frame.project(cloud[0], axes), cloud[1]
    size, z = block_rows(cloud.points), np.empty((len(axes), len(cloud)), axes.dtype)
    blocks = zip(range(0, len(cloud), size), cloud.points.blocks(0, len(cloud), size), strict=True)
    for start, x, _ in cloud.label.checked(blocks):
        z[:, start : start + len(x)] = frame.project(x, axes)
    return z, cloud.load_weights()


def _by_content(x: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Ties on a slice go by row number, so number the rows in an order that their values decide."""
    order = np.lexsort(x.T)
    return x[order], None if weights is None else weights[order]


class Sorter:
    """Spreads slices over tasks. Rows in memory go to each worker once; rows in a store are read by each task."""

    def __init__(self, executor: Executor, *clouds: Cloud, for_plans: bool = False) -> None:
        """`for_plans` loads the rows, and sees to it that equal rows meet each other on every slice."""
        self.executor, self.rows = executor, sum(map(len, clouds))
        self.frame = Frame.around(np.concatenate([cloud.glimpse(256) for cloud in clouds]))
        # One column is not rounded by projecting, so it should not be rounded by centring either.
        self.dtype = np.float64 if for_plans or clouds[0].points.width == 1 else precision(*clouds)
        self.clouds: list[Cloud | tuple[np.ndarray, np.ndarray | None]] = []
        is_own_gpu = executor.client is None and executor.device == "cuda"
        for cloud in clouds:
            if for_plans:
                self.clouds.append(_by_content(*cloud.load()))
            elif any(source.on_driver for source in cloud.sources) and not is_own_gpu:
                self.clouds.append(cloud.load())
            else:
                self.clouds.append(cloud)

    def map(
        self, task: Callable, directions: np.ndarray, setting: Any, tasks: int | None = None
    ) -> Iterator[Any]:
        """Yield `task((clouds, frame, setting), axes)` for successive groups of directions.

        Each task reads every row, so there are as few as will keep the threads busy, or else `tasks` at least.
        """
        tasks = 1 if self.rows * len(directions) < _WORTH_TASKS else tasks or self.executor.threads
        rounds = -(-len(directions) // (tasks * max(1, _TASK_VALUES // self.rows)))
        if self.executor.device == "cuda":
            # A task on a GPU bounds its own memory.
            tasks, rounds = tasks if self.executor.client else 1, 1
        parts = np.array_split(directions.astype(self.dtype), min(tasks * rounds, len(directions)))
        groups = [(axes,) for axes in parts]
        results = self.executor.map(
            "sort slices", task, (self.clouds, self.frame, setting), groups, len(groups) == 1, gpu=True
        )
        with progress.stage("Sort slices", len(directions)) as advance:
            for (axes,), result in zip(groups, results, strict=True):
                advance(len(axes))
                yield result


def _lines(
    clouds: list, frame: Frame, axes: np.ndarray, with_order: bool = False
) -> Iterator[tuple[Line, Line]]:
    (x, a), (y, b) = (_projections(cloud, frame, axes) for cloud in clouds)
    for first, second in zip(x, y, strict=True):
        lines = Line.sorting(first, a, with_order), Line.sorting(second, b, with_order)
        representable(np.array([line.values[[0, -1]] for line in lines]))
        yield lines


def sliced_task(state: tuple, axes: np.ndarray) -> list[float]:
    if on_gpu():
        return gpu_sorting.sliced_task(state, axes)
    clouds, frame, p = state
    return [line_distance(x, y, p) * frame.unit for x, y in _lines(clouds, frame, axes)]


def projected_task(state: tuple, axes: np.ndarray) -> list[float]:
    clouds, frame, p = state
    distances = []
    for x, y in _lines(clouds, frame, axes, with_order=True):
        places, mass = couple(x, y)
        places, mass = places[:, mass > 0], mass[mass > 0]
        gaps = distances_between(clouds[0][0], clouds[1][0], x.rows(places[0]), y.rows(places[1]), frame.unit)
        distances.append(power_mean(gaps, mass, p) * frame.unit)
    return distances


def subgradient_task(state: tuple, axes: np.ndarray) -> tuple[float, np.ndarray]:
    if on_gpu():
        return gpu_sorting.subgradient_task(state, axes)
    (cloud,), frame, surplus = state
    rows, distance = np.column_stack([surplus, np.zeros(len(surplus))]), 0.0
    for z in _projections(cloud, frame, axes)[0]:
        distance += add_subgradient(*ordering(z), rows)
    return distance * frame.unit, representable(rows[:, 1]) * frame.unit
