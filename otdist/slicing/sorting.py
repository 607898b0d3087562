"""Exact slices: each task projects both clouds on a few directions, and sorts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..execution.budget import values_in_memory
from ..execution.devices import on_gpu
from ..execution.executor import Executor, on_threads
from ..execution.fold import add, run_each
from ..kernels.cpu.line import add_subgradient, distances_between
from ..points.cloud import Cloud, precision
from ..points.conversion import as_floats
from ..rows.source import MemorySource, block_rows
from . import gpu_sorting
from .line import Line, couple, line_distance, power_mean
from .ordering import ordering
from .projections import Frame, representable

# Projections that a task holds at once. One slice of weighted rows takes about 56 bytes a row while it is sorted.
_TASK_VALUES = 2**23
_WORTH_TASKS = 2**16
_WORTH_A_THREAD = 2**13
_WIDE = 64
SORTED_ROWS = 2**22
"""The most rows, of both clouds together, for which a slice fits a small worker."""


def _projections(cloud: Cloud, frame: Frame, axes: np.ndarray) -> np.ndarray:
    """Positions (slices, n) of a cloud, which is in memory or is read block by block."""

    def checked(start: int, x: np.ndarray) -> np.ndarray:
        z = frame.project(x, axes)
        # A value that is not finite spoils its row on every slice, so one line tells as much as all the rows.
        if not np.isfinite(z[0]).all():
            cloud.validator.check_points(start, x)
        return z

    if isinstance(cloud.points, MemorySource):
        return checked(0, cloud.points.read())
    size = block_rows(cloud.points)
    z = np.empty((len(axes), len(cloud)), axes.dtype)
    for start, x in zip(range(0, len(cloud), size), cloud.points.blocks(0, len(cloud), size), strict=True):
        z[:, start : start + len(x)] = checked(start, x)
    return z


def _by_content(cloud: Cloud) -> Cloud:
    """Ties on a slice go by row number, so number the rows in an order that their values decide."""
    x, weights = cloud.load()
    order = np.lexsort(x.T)
    return Cloud.of(x[order], None if weights is None else weights[order])


def prepared_for_sorting(
    executor: Executor, *clouds: Cloud, for_plans: bool = False
) -> tuple[list[Cloud], Frame, type]:
    """The clouds as tasks take them, their frame, and the precision to project in.

    Rows in memory go to each worker once; rows in files are read by each task, unless threads can share one copy.
    `for_plans` loads the rows, and sees to it that equal rows meet each other on every slice.
    """
    frame = Frame.around(np.concatenate([cloud.glimpse(256) for cloud in clouds]))
    is_own_gpu = executor.client is None and executor.device == "cuda"

    def prepared(cloud: Cloud) -> Cloud:
        if for_plans:
            return _by_content(cloud)
        is_sent = any(source.on_driver for source in cloud.sources)
        fits = executor.client is None and len(cloud) * cloud.points.width <= values_in_memory()
        if is_own_gpu or not (is_sent or fits):
            return cloud
        if executor.device != "cpu":
            return Cloud.of(*cloud.load())
        # Its values are checked as they are projected.
        loaded = Cloud.of(as_floats(cloud.points.read()), cloud.load_weights())
        return replace(
            loaded, points=MemorySource(loaded.points.read(), cloud.points.names), roles=cloud.roles
        )

    # One column is not rounded by projecting, so it should not be rounded by centring either.
    dtype = np.float64 if for_plans or clouds[0].points.width == 1 else precision(*clouds)
    return list(map(prepared, clouds)), frame, dtype


def over_slices(
    executor: Executor,
    prepared: tuple[list[Cloud], Frame, type],
    task: Callable,
    setting: Any,
    directions: np.ndarray,
    tasks: int | None = None,
    uses_threads: bool = False,
) -> Any:
    """The sum of `task((clouds, frame, setting), axes)` over groups of directions.

    Each task reads every row, so there are as few as will keep the threads busy, or else `tasks` at least.
    `uses_threads` says that one task can keep them all busy.
    """
    clouds, frame, dtype = prepared
    rows = sum(map(len, clouds))
    if rows > SORTED_ROWS and all(cloud.is_checked for cloud in clouds):
        # They fit this process, but a slice of them need not fit a worker.
        executor = executor.local()
    tasks = 1 if rows * len(directions) < _WORTH_TASKS else tasks or executor.threads
    rounds = -(-len(directions) // (tasks * max(1, _TASK_VALUES // rows)))
    width = clouds[0].points.width
    if uses_threads and executor.client is None and width >= _WIDE and clouds[0].is_checked:
        # Reading the rows would take most of the time, so one task reads for many slices, on all the threads.
        tasks = 1
        rounds = -(-len(directions) // max(width // 4, _TASK_VALUES // rows))
    if executor.device == "cuda":
        # A task on a GPU bounds its own memory.
        tasks = tasks if executor.client else 1
        rounds = 1
    groups: list[np.ndarray] = np.array_split(directions.astype(dtype), min(tasks * rounds, len(directions)))
    return run_each(
        executor, "sort slices", partial(task, (clouds, frame, setting)), groups, merge=add, gpu=True
    )


def _on_each_slice(
    measure: Callable[[Line, Line], float],
    clouds: list[Cloud],
    frame: Frame,
    axes: np.ndarray,
    with_order: bool,
) -> list[float]:
    (x, a), (y, b) = ((_projections(cloud, frame, axes), cloud.load_weights()) for cloud in clouds)

    def measured(s: int) -> float:
        lines = Line.sorting(x[s], a, with_order), Line.sorting(y[s], b, with_order)
        representable(np.array([line.values[[0, -1]] for line in lines]))
        return measure(*lines) * frame.unit

    return list((on_threads if x.shape[1] >= _WORTH_A_THREAD else map)(measured, range(len(axes))))


def sliced_task(state: tuple, axes: np.ndarray) -> list[float]:
    if on_gpu():
        return gpu_sorting.sliced_task(state, axes)
    clouds, frame, p = state
    return _on_each_slice(partial(line_distance, p=p), clouds, frame, axes, with_order=False)


def projected_task(state: tuple, axes: np.ndarray) -> list[float]:
    clouds, frame, p = state
    first, second = (cloud.points.read() for cloud in clouds)

    def distance(x: Line, y: Line) -> float:
        places, mass = couple(x, y)
        places = places[:, mass > 0]
        gaps = distances_between(first, second, x.rows(places[0]), y.rows(places[1]), frame.unit)
        return power_mean(gaps, mass[mass > 0], p)

    return _on_each_slice(distance, clouds, frame, axes, with_order=True)


def subgradient_task(state: tuple, axes: np.ndarray) -> tuple[float, np.ndarray]:
    if on_gpu():
        return gpu_sorting.subgradient_task(state, axes)
    (cloud,), frame, surplus = state
    rows = np.column_stack([surplus, np.zeros(len(surplus))])
    distance = 0.0
    for z in _projections(cloud, frame, axes):
        distance += add_subgradient(*ordering(z), rows)
    return distance * frame.unit, representable(rows[:, 1]) * frame.unit
