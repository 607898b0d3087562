"""Differentiable losses and layers for PyTorch, which the `torch` extra installs."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "otdist.torch needs PyTorch: install otdist with its `torch` extra", name="torch"
    )

from .divergence import sinkhorn_divergence
from .permutations import gumbel_sinkhorn, sinkhorn_operator
from .sliced import sliced_wasserstein

__all__ = ["gumbel_sinkhorn", "sinkhorn_divergence", "sinkhorn_operator", "sliced_wasserstein"]
