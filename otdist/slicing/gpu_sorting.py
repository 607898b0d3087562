"""The tasks that sort slices, for a process that has the GPU."""

import numpy as np

from ..execution.gpu_cache import block_length, device_blocks
from ..kernels.gpu import line
from ..kernels.gpu.runtime import upload
from ..points.cloud import Cloud
from .projections import Frame, representable


def _on_device(cloud: Cloud, frame: Frame, dtype: np.dtype) -> line.Points:
    weights = cloud.load_weights()
    size = block_length(cloud.points)
    lines = []
    for number, x in enumerate(device_blocks(cloud.points, 0, len(cloud), size)):
        if not cloud.is_checked:
            cloud.validator.check_points(number * size, x)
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
