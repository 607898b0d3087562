"""The sorter's tasks, for a process that has the GPU."""

from collections.abc import Iterator

import numpy as np

from ..data.cloud import Cloud
from ..data.source import MemorySource
from ..execution.residence import block_length, device_blocks
from ..kernels.gpu import line
from ..kernels.gpu.runtime import Array, upload
from .projections import Frame, representable


def _projections(cloud: Cloud | tuple, frame: Frame, axes: np.ndarray) -> tuple[Iterator[Array], Array]:
    """Positions on each axis in turn, and the weights, of a cloud that may be loaded and checked already."""
    points, weights = (
        (cloud.points, cloud.load_weights())
        if isinstance(cloud, Cloud)
        else (MemorySource(cloud[0]), cloud[1])
    )
    size, lines = block_length(points), []
    for number, x in enumerate(device_blocks(points, 0, len(points), size)):
        if isinstance(cloud, Cloud):
            cloud.label.check(x, number * size)
        lines.append(x.framed(frame.centre, 1 / frame.unit, axes.dtype))
    return line.projections(lines, axes), None if weights is None else upload(weights, np.float64)


def sliced_task(state: tuple, axes: np.ndarray) -> list[float]:
    clouds, frame, p = state
    (xs, a), (ys, b) = (_projections(cloud, frame, axes) for cloud in clouds)
    distances = [line.line_distance(x, a, y, b, p) for x, y in zip(xs, ys, strict=True)]
    return (representable(np.array(distances)) * frame.unit).tolist()


def subgradient_task(state: tuple, axes: np.ndarray) -> tuple[float, np.ndarray]:
    (cloud,), frame, surplus = state
    distance, gradient = line.subgradient(_projections(cloud, frame, axes)[0], surplus)
    return distance * frame.unit, representable(gradient) * frame.unit
