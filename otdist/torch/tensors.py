"""Between PyTorch's tensors and the library's arrays."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..points.conversion import as_array


def floating(name: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor) or not value.is_floating_point():
        found = value.dtype if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{name} must be a tensor of floating-point numbers, not {found}")
    return value


def as_tensor(name: str, value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(as_array(value, name).astype(np.float64))


def as_numpy(value: Any) -> Any:
    """A tensor as a copy, which an optimiser's step cannot change, in at least float32. Anything else as it is."""
    if not isinstance(value, Tensor):
        return value
    return value.detach().to("cpu", torch.promote_types(value.dtype, torch.float32), copy=True).numpy()


def seed_or_fresh(seed: int | None) -> int:
    """Training needs new randomness at each step, and `torch.manual_seed` should decide it."""
    return int(_FreshSeed.apply(torch.empty(0))) if seed is None else seed


class _FreshSeed(torch.autograd.Function):
    """Inside a function's own `forward`, `vmap` allows one draw for its whole batch."""

    @staticmethod
    def forward(nothing: Tensor) -> Tensor:
        return torch.randint(2**62, (), device="cpu")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: tuple, nothing: Tensor) -> tuple[Tensor, None]:
        return _FreshSeed.apply(nothing), None


class OverBatches(torch.autograd.Function):
    """A function whose tensors, given and returned, all share any leading axes. `vmap` then adds one more."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        pass

    @classmethod
    def vmap(cls, info: Any, axes: tuple, *inputs: Any) -> tuple[Any, Any]:
        def batched(value: Any, axis: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            return value.expand(info.batch_size, *value.shape) if axis is None else value.movedim(axis, 0)

        return cls.apply(*map(batched, inputs, axes)), 0
