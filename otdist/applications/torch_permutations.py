"""The Sinkhorn operator as a PyTorch layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import permutations
from .permutations import MAX_ITERATIONS, TOLERANCE
from .torch_tensors import as_numpy, floating, seed_or_fresh

# Adding a constant to the potentials of any linked block changes nothing, so the system is singular without it.
_RIDGE = 1e-12


def sinkhorn_operator(
    scores: Tensor,
    *,
    temperature: float = 1.0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """`otdist.sinkhorn_operator`, differentiable in `scores` (..., n, n).

    The gradient is that of the balanced matrix, by one linear solve, so no iteration is stored.
    """
    return _Operator.apply(floating("scores", scores), 0.0, False, temperature, tolerance, max_iterations)


def gumbel_sinkhorn(
    scores: Tensor,
    *,
    temperature: float = 1.0,
    noise: float = 1.0,
    samples: int | None = None,
    hard: bool = False,
    seed: int | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """`otdist.gumbel_sinkhorn`, differentiable in `scores`.

    With `hard`, the result is a permutation and its gradient is the soft sample's (straight through). Without a
    `seed`, each call takes a new one from PyTorch's generator.
    """
    shift = permutations.gumbel_noise(floating("scores", scores).shape, noise, samples, seed_or_fresh(seed))
    return _Operator.apply(scores.expand(shift.shape), shift, hard, temperature, tolerance, max_iterations)


class _Operator(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        scores: Tensor,
        shift: np.ndarray | float,
        hard: bool,
        temperature: float,
        tolerance: float,
        max_iterations: int,
    ) -> Tensor:
        shifted = as_numpy(scores).astype(np.float64) + shift
        ctx.temperature = temperature
        ctx.plan = permutations.sinkhorn_operator(
            shifted, temperature=temperature, tolerance=tolerance, max_iterations=max_iterations
        )
        return scores.new_tensor(permutations.matching(shifted) if hard else ctx.plan)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradient = _through_balancing(ctx.plan, as_numpy(upstream)) / ctx.temperature
        return upstream.new_tensor(gradient), None, None, None, None, None


def _through_balancing(plan: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    """The gradient in the logits: plan * (upstream - u - v), with the u and v that make every line sum to 0."""
    links = plan.mT @ plan
    diagonal = np.eye(plan.shape[-1])
    links *= 1 - diagonal
    laplacian = diagonal * (links.sum(axis=-1, keepdims=True) + _RIDGE) - links
    v = np.linalg.solve(laplacian, _through_softmax(plan, upstream).sum(axis=-2)[..., None])
    return _through_softmax(plan, upstream - v.mT)


def _through_softmax(plan: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    # The gradient of log(plan) is infinite or NaN at a forbidden pair, which no score can move.
    upstream = np.where(plan > 0, upstream, 0)
    return plan * (upstream - np.sum(plan * upstream, axis=-1, keepdims=True))
