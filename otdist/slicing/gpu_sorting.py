"""The sorter's tasks, for a process that has the GPU."""

import numpy as np

from ..execution.gpu_cache import block_length, device_blocks
from ..kernels.gpu import line
from ..kernels.gpu.runtime import upload
from ..points.cloud import Cloud
from ..rows.source import MemorySource
from .projections import Frame, representable


def _on_device(cloud: Cloud | tuple, frame: Frame, dtype: np.dtype) -> line.Points:
    """The cloud may be loaded and checked already."""
    points, weights = (
        (cloud.points, cloud.load_weights())
        if isinstance(cloud, Cloud)
        else (MemorySource(cloud[0]), cloud[1])
    )
    size, lines = block_length(points), []
    for number, x in enumerate(device_blocks(points, 0, len(points), size)):
        if isinstance(cloud, Cloud):
            cloud.label.check(x, number * size)
        lines.append(x.framed(frame.centre, 1 / frame.unit, dtype))
    return line.Points(lines, None if weights is None else upload(weights, np.float64))


def sliced_task(state: tuple, axes: np.ndarray) -> list[float]:
    clouds, frame, p = state
    first, second = (_on_device(cloud, frame, axes.dtype) for cloud in clouds)
    return (representable(line.distances(first, second, axes, p)) * frame.unit).tolist()


def subgradient_task(state: tuple, axes: np.ndarray) -> tuple[float, np.ndarray]:
    (cloud,), frame, surplus = state
    distance, gradient = line.subgradient(_on_device(cloud, frame, axes.dtype).projections(axes), surplus)
    return distance * frame.unit, representable(gradient) * frame.unit
