"""The Sinkhorn divergence as a PyTorch loss. Its gradients are read off the optimal plans, not through the steps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import number, one_of
from ..errors import InputError
from ..transport.geometry import KINDS
from ..transport.sinkhorn.api import MAX_ITERATIONS, Settings, sinkhorn
from .clouds import checked_clouds
from .sweeps import Pairs, potentials_on_device
from .tensors import OverBatches, as_numpy


def sinkhorn_divergence(
    x: Tensor,
    y: Tensor,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """The `value` of `otdist.sinkhorn_divergence`, differentiable once in the points and the weights.

    Gradients are read off the optimal plans (Feydy et al., AISTATS 2019).

    Args:
        x, y: Points (n, d) and (m, d), either or both of which may have batch axes in front.
        a, b: Their weights (n,) and (m,), with or without those axes.
        epsilon: It has no default, since one that followed the points would change the loss at every step.
        cost, tolerance, max_iterations: As in the library. `tolerance` sets the gradients' accuracy too.

    Returns:
        One value for each problem. Asking for a second derivative raises an error.

    Examples:
        >>> x = torch.tensor([[0.0], [1.0]])
        >>> round(sinkhorn_divergence(x, x + 3, epsilon=1.0).item(), 3)
        9.0
    """
    x, y, a, b = checked_clouds(x, y, a, b)
    settings = Settings(number("epsilon", epsilon, strictly=True), tolerance, max_iterations)
    dtype = x.dtype
    x, y = (each.to(torch.promote_types(dtype, torch.float32)) for each in (x, y))
    if one_of("cost", cost, KINDS) == "cosine":
        x, y, cost = _on_sphere(x), _on_sphere(y), "sqeuclidean"
    a, b = (_shares(*side) for side in ((x, a), (y, b)))
    across, first, second = (
        _Transport.apply(*problem, cost, settings)[0]
        for problem in ((x, y, a, b), (x, x, a, a), (y, y, b, b))
    )
    return (across - (first + second) / 2).to(dtype)


def _shares(points: Tensor, weights: Tensor | None) -> Tensor:
    weights = points.new_ones(points.shape[:-1], dtype=torch.float64) if weights is None else weights
    return weights / weights.sum(dim=-1, keepdim=True)


def _on_sphere(x: Tensor) -> Tensor:
    """The cosine cost is a squared distance between points of length 1/sqrt(2)."""
    x = x / x.detach().abs().amax(dim=-1, keepdim=True)
    return x / (2**0.5 * torch.linalg.vector_norm(x, dim=-1, keepdim=True))


def _is_compiled(x: Tensor) -> bool:
    return x.device.type == "cpu"


class _Transport(OverBatches):
    """The objective, and the potentials."""

    @staticmethod
    def forward(
        x: Tensor, y: Tensor, a: Tensor, b: Tensor, cost: str, settings: Settings
    ) -> tuple[Tensor, ...]:
        if x.isnan().any() | y.isnan().any():
            raise InputError("the cosine cost is not defined for a point at the origin; drop such rows")
        solve = _compiled_potentials if _is_compiled(x) else potentials_on_device
        f, g = solve(x, y, a, b, cost, settings)
        return (a * f).sum(dim=-1) + (b * g).sum(dim=-1), f, g

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        *tensors, ctx.cost, ctx.settings = inputs
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*tensors, *output[1:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        wanted = any(ctx.needs_input_grad[:2])
        slopes = _Slopes.apply(*ctx.saved_tensors, ctx.cost, ctx.settings, wanted)
        scales = (upstream[..., None, None],) * 2 + (upstream[..., None],) * 2
        return (
            *(slope * scale.to(slope.dtype) for slope, scale in zip(slopes, scales, strict=True)),
            None,
            None,
        )


class _Slopes(OverBatches):
    """It takes everything that the slopes depend on, so that differentiating them fails rather than gives 0."""

    @staticmethod
    def forward(*inputs: Any) -> tuple[Tensor, ...]:
        x, y, a, b, f, g, cost, settings, in_points = inputs
        if not in_points:
            return torch.zeros_like(x), torch.zeros_like(y), f.clone(), g.clone()
        along_x, along_y = Pairs(x, y, cost, torch.float64).slopes(a, b, f, g, settings.epsilon)
        return along_x.to(x.dtype), along_y.to(y.dtype), f.clone(), g.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise NotImplementedError("sinkhorn_divergence has no second derivative; sliced_wasserstein has one")


def _compiled_potentials(
    x: Tensor, y: Tensor, a: Tensor, b: Tensor, cost: str, settings: Settings
) -> tuple[Tensor, Tensor]:
    arrays = [as_numpy(each) for each in (x, y, a, b)]
    f, g = np.empty(a.shape), np.empty(b.shape)
    for place in np.ndindex(a.shape[:-1]):
        result = sinkhorn(
            *(each[place] for each in arrays),
            epsilon=settings.epsilon,
            cost=cost,
            tolerance=settings.tolerance,
            max_iterations=settings.max_iterations,
        )
        f[place], g[place] = result.f, result.g
    return torch.from_numpy(f), torch.from_numpy(g)
