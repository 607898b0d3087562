"""The Sinkhorn operator as a PyTorch layer."""

from typing import Any

import torch
from torch import Tensor

from ..transport import permutations
from ..transport.permutations import MAX_ITERATIONS, TOLERANCE
from .tensors import OverBatches, as_numpy, floating, seed_or_fresh

# Adding a constant to the potentials of any linked block changes nothing, so the system is singular without it.
_RIDGE = 1e-12


def sinkhorn_operator(
    scores: Tensor,
    *,
    temperature: float = 1.0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
) -> Tensor:
    """`otdist.sinkhorn_operator`, differentiable in `scores` (..., n, n) (Mena et al., ICLR 2018).

    The gradient is that of the balanced matrix, by one linear solve, so no iteration is stored.

    Args:
        scores, temperature, tolerance, max_iterations: As in the library.

    Returns:
        Matrices whose rows and columns sum to 1, of the type and on the device of `scores`.

    Examples:
        >>> sinkhorn_operator(torch.zeros(2, 2, requires_grad=True)).requires_grad
        True
    """
    plan = _Operator.apply(floating("scores", scores).double(), temperature, tolerance, max_iterations)
    return plan.to(scores.dtype)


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
    """`otdist.gumbel_sinkhorn`, differentiable in `scores` (Mena et al., ICLR 2018).

    Args:
        hard: Give a permutation, whose gradient is the soft sample's (straight through).
        seed: By default each call takes a new one from PyTorch's generator.
        scores, temperature, noise, samples, tolerance, max_iterations: As in the library.

    Returns:
        Matrices whose rows and columns sum to 1, of the type and on the device of `scores`.

    Examples:
        >>> gumbel_sinkhorn(100 * torch.eye(3), hard=True, seed=0).argmax(-1)
        tensor([0, 1, 2])
    """
    shift = permutations.gumbel_noise(floating("scores", scores).shape, noise, samples, seed_or_fresh(seed))
    shifted = scores.double() + torch.from_numpy(shift).to(scores.device)
    plan = _Operator.apply(shifted, temperature, tolerance, max_iterations)
    return (_Matching.apply(shifted.detach()) + (plan - plan.detach()) if hard else plan).to(scores.dtype)


class _Operator(OverBatches):
    """In float64."""

    @staticmethod
    def forward(scores: Tensor, temperature: float, tolerance: float, max_iterations: int) -> Tensor:
        plan = permutations.sinkhorn_operator(
            as_numpy(scores), temperature=temperature, tolerance=tolerance, max_iterations=max_iterations
        )
        return scores.new_tensor(plan)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.temperature = inputs[1]
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _through_balancing(ctx.saved_tensors[0], upstream) / ctx.temperature, None, None, None


class _Matching(OverBatches):
    @staticmethod
    def forward(scores: Tensor) -> Tensor:
        return scores.new_tensor(permutations.matching(as_numpy(scores)))


def _through_balancing(plan: Tensor, upstream: Tensor) -> Tensor:
    """The gradient in the logits: plan * (upstream - u - v), with the u and v that make every line sum to 0."""
    diagonal = torch.eye(plan.shape[-1], dtype=plan.dtype, device=plan.device)
    links = plan.mT @ plan * (1 - diagonal)
    laplacian = diagonal * (links.sum(dim=-1, keepdim=True) + _RIDGE) - links
    v = torch.linalg.solve(laplacian, _through_softmax(plan, upstream).sum(dim=-2)[..., None])
    return _through_softmax(plan, upstream - v.mT)


def _through_softmax(plan: Tensor, upstream: Tensor) -> Tensor:
    # The gradient of log(plan) is infinite or NaN at a forbidden pair, which no score can move.
    upstream = torch.where(plan > 0, upstream, 0)
    return plan * (upstream - (plan * upstream).sum(dim=-1, keepdim=True))
