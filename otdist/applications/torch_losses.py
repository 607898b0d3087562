"""Distances between point clouds as PyTorch losses."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..arguments import number, whole
from ..errors import InputError
from ..kernels.cpu.line import SAME_SHARE
from ..points.cloud import as_clouds
from ..randomness import stream
from ..slicing.directions import choose_directions
from ..slicing.distances import MAX_SLICES
from ..transport.plan.result import TransportResult
from ..transport.sinkhorn.api import MAX_ITERATIONS, sinkhorn
from .torch_tensors import as_numpy, as_tensor, floating, seed_or_fresh


def sliced_wasserstein(
    x: Tensor,
    y: Tensor,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    slices: int = 128,
    directions: Any = "orthogonal",
    seed: int | None = None,
) -> Tensor:
    """The `value` of `otdist.sliced_wasserstein`, with the root, differentiable in the points and the weights.

    Without a `seed`, each call takes a new one from PyTorch's generator. At distance 0 the gradient is 0. Directions
    that are given get no gradient.
    """
    x, y, a, b = _checked(x, y, a, b)
    p = number("p", p, 1)
    slices = whole("slices", slices, most=MAX_SLICES)
    width = x.shape[1]
    rng = stream(seed_or_fresh(seed), "sliced distance")
    dtype = x.dtype
    x, y = (each.to(torch.promote_types(dtype, torch.float32)) for each in (x, y))
    axes = x.new_tensor(choose_directions(as_numpy(directions), 1 if width == 1 else slices, width, rng))
    # Projecting from a point among the data keeps distant data's digits.
    origin = x.detach().median(dim=0).values
    with torch.autocast(x.device.type, enabled=False):
        x_lines, y_lines = ((axes @ (each - origin).T).sort(dim=1) for each in (x, y))
    return _power_mean(*_gaps_and_mass(x_lines, y_lines, a, b), p).to(dtype)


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
    """The `value` of `otdist.sinkhorn_divergence`, differentiable in the points and the weights.

    `epsilon` has no default, since one that followed the points would change the loss at every step. The gradients
    are read off the optimal plans, so their accuracy is set by `tolerance`.
    """
    x, y, a, b = _checked(x, y, a, b)
    epsilon = number("epsilon", epsilon, strictly=True)
    settings = {"epsilon": epsilon, "cost": cost, "tolerance": tolerance, "max_iterations": max_iterations}
    return _Divergence.apply(
        x, y, *(each if each is None else each / each.sum() for each in (a, b)), settings
    )


def _checked(x: Tensor, y: Tensor, a: Any, b: Any) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Points (n, d) of one type, and weights (n,) in float64 beside them, all of which the library would accept."""
    if floating("x", x).device != floating("y", y).device:
        raise InputError(f"x is on the device {x.device}, but y is on {y.device}")
    for cloud in as_clouds(*map(as_numpy, (x, y, a, b))):
        cloud.load()
    dtype = torch.promote_types(x.dtype, y.dtype)
    x = x.to(dtype)
    y = y.to(dtype)
    a, b = (
        None if each is None else as_tensor(name, each).to(x.device, torch.float64).flatten()
        for name, each in (("a", a), ("b", b))
    )
    return x, y, a, b


def _gaps_and_mass(x: Any, y: Any, a: Tensor | None, b: Tensor | None) -> tuple[Tensor, Tensor]:
    """The monotone plan between each pair of sorted lines: how far each of its pieces moves, and its mass."""
    n = x.values.shape[1]
    if a is None and b is None and n == y.values.shape[1]:
        return (x.values - y.values).abs(), x.values.new_full((1, n), 1 / n)
    shares = [_running_shares(a, x.indices), _running_shares(b, y.indices)]
    rows = max(map(len, shares))
    cuts, origins = torch.cat([each.expand(rows, -1) for each in shares], dim=1).sort(dim=1, stable=True)
    # Each cut advances one side alone, even at a tie, which makes the weights' gradient a dual potential.
    i, j = (
        torch.nn.functional.pad(advances.cumsum(dim=1), (1, 0)).expand(len(x.values), -1)
        for advances in (origins < n - 1, origins >= n - 1)
    )
    ends = torch.nn.functional.pad(cuts, (0, 1), value=1.0)
    mass = ends - torch.nn.functional.pad(cuts, (1, 0))
    rounding = mass.detach() * (mass < SAME_SHARE * ends)
    return (x.values.gather(1, i) - y.values.gather(1, j)).abs(), (mass - rounding).to(x.values.dtype)


def _running_shares(weights: Tensor | None, order: Tensor) -> Tensor:
    """The share of the weight up to each place but the last. Equal weights need one row for all the slices."""
    totals = (torch.ones_like(order[:1], dtype=torch.float64) if weights is None else weights[order]).cumsum(
        1
    )
    return totals[:, :-1] / totals[:, -1:]


def _power_mean(gaps: Tensor, mass: Tensor, p: float) -> Tensor:
    largest = (gaps.detach() * (mass > 0)).max()
    if largest == 0:
        # The root has an infinite slope here.
        return 0 * (gaps * mass).sum()
    # Only a gap without mass can exceed the largest, and its power must not overflow.
    ratios = (gaps / largest).clamp(max=torch.finfo(gaps.dtype).max ** (0.5 / p))
    return largest * (ratios**p * mass).sum(dim=1).mean() ** (1 / p)


class _Divergence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, a: Tensor | None, b: Tensor | None, settings: dict) -> Tensor:
        xs, ys, a_shares, b_shares = map(as_numpy, (x, y, a, b))
        ctx.between = sinkhorn(xs, ys, a_shares, b_shares, **settings)
        ctx.selves = [
            sinkhorn(points, points, shares, shares, **settings)
            for points, shares in ((xs, a_shares), (ys, b_shares))
        ]
        return x.new_tensor(ctx.between.objective - sum(each.objective for each in ctx.selves) / 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        sides = list(zip((ctx.between, ctx.between.transposed()), ctx.selves, strict=True))
        slopes = [(slope, *side) for slope in (_in_points, _in_weights) for side in sides]
        gradients = [
            torch.tensor(slope(between, own) * upstream.item(), device=upstream.device) if wanted else None
            for wanted, (slope, between, own) in zip(ctx.needs_input_grad[:4], slopes, strict=True)
        ]
        return *gradients, None


def _in_points(between: TransportResult, own: TransportResult) -> np.ndarray:
    """A side's plan with itself is symmetric, so its two halves of the gradient are equal."""
    return np.asarray(between.gradient()) - np.asarray(own.gradient())


def _in_weights(between: TransportResult, own: TransportResult) -> np.ndarray:
    return np.asarray(between.f) - (np.asarray(own.f) + np.asarray(own.g)) / 2
