"""Differentiable losses and layers for PyTorch, which is optional: `pip install 'otdist[torch]'`."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("otdist.torch needs PyTorch: pip install 'otdist[torch]'", name="torch")

from .applications.torch_losses import sinkhorn_divergence, sliced_wasserstein
from .applications.torch_permutations import gumbel_sinkhorn, sinkhorn_operator

__all__ = ["gumbel_sinkhorn", "sinkhorn_divergence", "sinkhorn_operator", "sliced_wasserstein"]
