"""Sinkhorn's sweeps and a plan's slopes in PyTorch's own operations, for a whole batch on any device.

The library's loop takes each step on the host. Training has many small problems, and would wait for every one.
"""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from ..errors import ConvergenceWarning
from ..kernels.cpu.annealing import early_stages
from ..transport.epsilon import EASY_SHARE
from ..transport.gaps import sure_tolerance
from ..transport.sinkhorn.api import Settings

_PAIRS_A_BLOCK = 2**24
# Each look at the error makes the host wait for the device.
_SWEEPS_A_LOOK = 8


class Pairs:
    """The costs between two batches of clouds, a block of rows at a time."""

    def __init__(self, x: Tensor, y: Tensor, cost: str, dtype: torch.dtype) -> None:
        # Offsets from a point among the data keep distant data's digits.
        origin = y.median(dim=-2, keepdim=True).values.double()
        self.x, self.y = ((each - origin).to(dtype) for each in (x, y))
        self.cost = cost
        self._rows = max(1, _PAIRS_A_BLOCK // y[..., 0].numel())
        self._kept = self._costs(self.x) if self._rows >= x.shape[-2] else None

    def _costs(self, x: Tensor) -> Tensor:
        if self.cost == "sqeuclidean":
            return x.square().sum(-1)[..., None] + self.y.square().sum(-1)[..., None, :] - 2 * x @ self.y.mT
        return torch.cdist(
            x, self.y, 1 if self.cost == "l1" else 2, compute_mode="donot_use_mm_for_euclid_dist"
        )

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        for start in range(0, self.x.shape[-2], self._rows):
            rows = slice(start, start + self._rows)
            yield rows, self._costs(self.x[..., rows, :]) if self._kept is None else self._kept

    def sweep(self, log_a: Tensor, log_b: Tensor, g: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
        """The rows' potential for `g`, and the columns' for that."""
        pieces, sums = [], []
        for rows, costs in self.blocks():
            logits = costs / -epsilon
            pieces.append(-(logits + (g / epsilon + log_b)[..., None, :]).logsumexp(dim=-1))
            sums.append((logits + (pieces[-1] + log_a[..., rows])[..., None]).logsumexp(dim=-2))
        return epsilon * torch.cat(pieces, dim=-1), -epsilon * torch.stack(sums).logsumexp(dim=0)

    def slopes(self, a: Tensor, b: Tensor, f: Tensor, g: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
        """The gradients of <P, C> in x and in y, with P held still."""
        along_x, along_y = torch.zeros_like(self.x), torch.zeros_like(self.y)
        for rows, costs in self.blocks():
            x = self.x[..., rows, :]
            logits = (f[..., rows, None] + g[..., None, :] - costs) / epsilon
            plan = (logits + a[..., rows, None].log() + b[..., None, :].log()).exp()
            if self.cost == "l1":
                for k in range(x.shape[-1]):
                    pulls = plan * (x[..., k, None] - self.y[..., None, :, k]).sign()
                    along_x[..., rows, k] = pulls.sum(-1)
                    along_y[..., k] -= pulls.sum(-2)
                continue
            pulls = 2 * plan if self.cost == "sqeuclidean" else torch.where(costs > 0, plan / costs, 0)
            along_x[..., rows, :] = pulls.sum(-1)[..., None] * x - pulls @ self.y
            along_y += pulls.sum(-2)[..., None] * self.y - pulls.mT @ x
        return along_x, along_y


def potentials_on_device(
    x: Tensor, y: Tensor, a: Tensor, b: Tensor, cost: str, settings: Settings
) -> tuple[Tensor, Tensor]:
    """In float64. The sweeps are in float32 if the points are, and if that leaves most of the tolerance to them."""
    assert settings.epsilon
    is_symmetric = bool(x.shape == y.shape and (x == y).all() & (a == b).all())
    with torch.autocast(x.device.type, enabled=False):
        pairs = Pairs(x, y, cost, x.dtype)
        means = [a[..., None, rows] @ costs.double() @ b[..., None] for rows, costs in pairs.blocks()]
        typical = float(torch.stack(means).sum(dim=0).max())
        dearest = max(float(costs.max()) for _, costs in pairs.blocks())
        # The objective is not known yet, but no plan costs less than every row's cheapest pair.
        cheapest = torch.cat([costs.amin(dim=-1) for _, costs in pairs.blocks()], dim=-1)
        least = float((a * cheapest).sum(dim=-1).min())
        goal = settings.tolerance
        if not is_symmetric:
            goal = float(sure_tolerance(goal, least, settings.epsilon, dearest))
        if torch.finfo(x.dtype).eps * (2 + typical / settings.epsilon) > goal / 4:
            pairs = Pairs(x, y, cost, torch.float64)
        log_a, log_b = (each.log().to(pairs.x.dtype) for each in (a, b))
        g = torch.zeros_like(log_b)
        stages = early_stages(EASY_SHARE * typical, settings.epsilon, goal)
        sweeps = 0
        for epsilon, tolerance in [*stages, (settings.epsilon, goal)]:
            while True:
                f, answer = pairs.sweep(log_a, log_b, g, epsilon)
                sweeps += 1
                if sweeps % _SWEEPS_A_LOOK == 0 or sweeps >= settings.max_iterations:
                    error = float(((log_b + (g - answer) / epsilon).exp() - b).abs().sum(-1).max())
                    if error <= tolerance or sweeps >= settings.max_iterations:
                        break
                # Against itself, a cloud's two potentials are equal, and their mean converges in a few steps.
                g = (f + g) / 2 if is_symmetric else answer
    if not error <= goal:
        message = (
            f"Sinkhorn stopped after {sweeps:,} sweeps at a marginal error of {error:.2g}, without converging; raise "
            "max_iterations, the tolerance or epsilon"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return f.double(), g.double()
