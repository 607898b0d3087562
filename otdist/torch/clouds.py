"""Check the clouds that a loss is given, on their own device, and give them one batch shape."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..points.cloud import as_clouds
from .tensors import OverBatches, as_numpy, as_tensor, floating


class Clouds(NamedTuple):
    """Points (..., n, d) of one type, and weights (..., n) in float64, or None for equal ones."""

    x: Tensor
    y: Tensor
    a: Tensor | None
    b: Tensor | None


def checked_clouds(x: Any, y: Any, a: Any, b: Any) -> Clouds:
    if floating("x", x).device != floating("y", y).device:
        raise InputError(f"x is on the device {x.device}, but y is on {y.device}")
    for name, points in ("x", x), ("y", y):
        if points.ndim < 2 or 0 in points.shape:
            raise InputError(
                f"{name} must have shape (rows, columns) or (batch, rows, columns), with none of them 0, "
                f"not {tuple(points.shape)}"
            )
    if x.shape[-1] != y.shape[-1]:
        raise InputError(f"x has {x.shape[-1]} columns, but y has {y.shape[-1]}")
    dtype = torch.promote_types(x.dtype, y.dtype)
    given = [x.to(dtype), y.to(dtype), _weights("a", a, x), _weights("b", b, y)]
    pairs = list(zip("xyab", given, (2, 2, 1, 1), strict=True))
    shapes = {name: tuple(each.shape[:-axes]) for name, each, axes in pairs if each is not None}
    try:
        batch = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise InputError(f"the batches must be of one size, but are {shapes}") from None
    x, y, a, b = (
        each if each is None else each.expand(*batch, *each.shape[-axes:]) for _, each, axes in pairs
    )
    _Values.apply(*(each if each is None else each.detach() for each in (x, y, a, b)))
    return Clouds(x, y, a, b)


def _weights(name: str, given: Any, points: Tensor) -> Tensor | None:
    if given is None:
        return None
    weights = as_tensor(name, given).to(points.device, torch.float64)
    if weights.shape[-1:] != points.shape[-2:-1]:
        raise InputError(
            f"{name} must hold one value for each of {points.shape[-2]:,} rows, but has shape {tuple(weights.shape)}"
        )
    return weights


class _Values(OverBatches):
    """Under `vmap`, only a function's own `forward` may branch on values."""

    @staticmethod
    def forward(x: Tensor, y: Tensor, a: Tensor | None, b: Tensor | None) -> Tensor:
        sound = x.isfinite().flatten(-2).all(-1) & y.isfinite().flatten(-2).all(-1)
        for weights in (each for each in (a, b) if each is not None):
            sound &= (weights >= 0).all(-1) & (weights.sum(-1) > 0) & weights.sum(-1).isfinite()
        if sound.all():
            return sound
        # Only now does anything leave the device, so that the library can name the fault.
        place = tuple((~sound).nonzero()[0].tolist())
        problem = f"problem {', '.join(map(str, place))}: " * bool(place)
        try:
            for cloud in as_clouds(
                *(each if each is None else as_numpy(each[place]) for each in (x, y, a, b))
            ):
                cloud.load()
        except InputError as cause:
            raise InputError(f"{problem}{cause}") from None
        raise InputError(f"{problem}the sum of the weights overflows; rescale them")
