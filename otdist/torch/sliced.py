"""The sliced Wasserstein distance as a PyTorch loss, in PyTorch's own operations."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..arguments import number, whole
from ..errors import InputError
from ..kernels.cpu.line import SAME_SHARE
from ..randomness import stream
from ..slicing.directions import check_slices, choose_directions
from ..slicing.distances import MAX_SLICES
from .clouds import checked_clouds
from .tensors import OverBatches, seed_or_fresh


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
    """The `value` of `otdist.sliced_wasserstein`, with the root, differentiable to any order (Rabin et al., 2011).

    Args:
        x, y: Points (n, d) and (m, d), either or both of which may have batch axes in front.
        a, b: Their weights (n,) and (m,), with or without those axes.
        p, slices: As in the library.
        directions: A kind, or an array (slices, d). A tensor gets its gradient too.
        seed: By default each call takes a new one from PyTorch's generator. A batch shares its directions.

    Returns:
        One value for each problem. At distance 0 the gradient is 0.

    Examples:
        >>> x = torch.zeros(2, 5, 1)
        >>> sliced_wasserstein(x, x + torch.tensor([1.0, 3.0])[:, None, None])
        tensor([1., 3.])
    """
    x, y, a, b = checked_clouds(x, y, a, b)
    p = number("p", p, 1)
    slices = whole("slices", slices, most=MAX_SLICES)
    check_slices(directions, slices)
    dtype = x.dtype
    x, y = (each.to(torch.promote_types(dtype, torch.float32)) for each in (x, y))
    axes = _axes(directions, slices, x.shape[-1], seed).to(x)
    # Projecting from a point among the data keeps distant data's digits.
    origin = x.detach().median(dim=-2, keepdim=True).values
    with torch.autocast(x.device.type, enabled=False):
        x_lines, y_lines = ((axes @ (each - origin).mT).sort(dim=-1) for each in (x, y))
    return _power_mean(*_gaps_and_mass(x_lines, y_lines, a, b), p).to(dtype)


def _axes(directions: Any, slices: int, width: int, seed: int | None) -> Tensor:
    if not isinstance(directions, Tensor):
        rng = stream(seed_or_fresh(seed), "sliced distance")
        return torch.from_numpy(choose_directions(directions, 1 if width == 1 else slices, width, rng))
    if directions.ndim != 2 or not len(directions) or directions.shape[1] != width:
        raise InputError(f"directions must have shape (slices, {width}), not {tuple(directions.shape)}")
    axes = directions.to(torch.promote_types(directions.dtype, torch.float32))
    lengths = torch.linalg.vector_norm(axes, dim=1, keepdim=True)
    _Lengths.apply(lengths.detach())
    return axes / lengths


class _Lengths(OverBatches):
    @staticmethod
    def forward(lengths: Tensor) -> Tensor:
        if not (sound := lengths.isfinite() & (lengths > 0)).all():
            raise InputError("every direction must be finite and not zero")
        return sound


def _gaps_and_mass(x: Any, y: Any, a: Tensor | None, b: Tensor | None) -> tuple[Tensor, Tensor]:
    """The monotone plan between each pair of sorted lines: how far each of its pieces moves, and its mass."""
    n = x.values.shape[-1]
    if a is None and b is None and n == y.values.shape[-1]:
        return x.values - y.values, x.values.new_full((1, n), 1 / n)
    shares = [_running_shares(a, x.indices), _running_shares(b, y.indices)]
    lines = torch.broadcast_shapes(*(each.shape[:-1] for each in shares))
    cuts, origins = torch.cat([each.expand(*lines, -1) for each in shares], dim=-1).sort(dim=-1, stable=True)
    # Each cut advances one side alone, even at a tie, which makes the weights' gradient a dual potential.
    i, j = (
        pad(advances.cumsum(dim=-1), (1, 0)).expand(*x.values.shape[:-1], -1)
        for advances in (origins < n - 1, origins >= n - 1)
    )
    ends = pad(cuts, (0, 1), value=1.0)
    mass = ends - pad(cuts, (1, 0))
    rounding = mass.detach() * (mass < SAME_SHARE * ends)
    return x.values.gather(-1, i) - y.values.gather(-1, j), (mass - rounding).to(x.values.dtype)


def _running_shares(weights: Tensor | None, order: Tensor) -> Tensor:
    """The share of the weight up to each place but the last. Equal weights need one row for all the slices."""
    if weights is None:
        totals = torch.arange(1, order.shape[-1] + 1, dtype=torch.float64, device=order.device)[None]
    else:
        totals = weights.unsqueeze(-2).expand(order.shape).gather(-1, order).cumsum(-1)
    return totals[..., :-1] / totals[..., -1:]


def _power_mean(gaps: Tensor, mass: Tensor, p: float) -> Tensor:
    largest = (gaps.detach().abs() * (mass > 0)).amax(dim=(-2, -1))
    # Only a gap without mass can exceed the largest, and its power must not overflow.
    most = torch.finfo(gaps.dtype).max ** (0.5 / p)
    ratios = (gaps / torch.where(largest > 0, largest, 1)[..., None, None]).clamp(-most, most)
    # A square has a second derivative at 0, which that of an absolute value would lose.
    mean = ((ratios.square() if p == 2 else ratios.abs() ** p) * mass).sum(dim=-1).mean(dim=-1)
    # The root has an infinite slope at 0.
    return largest * torch.where(largest > 0, mean, 1) ** (1 / p)
