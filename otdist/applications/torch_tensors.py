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
    return int(torch.randint(2**62, ())) if seed is None else seed
