"""Sinkhorn on random batches, for two sides that are both too large to sweep."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ...arguments import one_of, whole
from ...errors import InputError
from ...execution.executor import Executor
from ...points.cloud import Cloud, as_clouds, draw_by_weight
from ...randomness import stream
from ..geometry import KINDS
from ..sinkhorn.api import MAX_ITERATIONS, Settings
from ..sinkhorn.problem import between_points
from .api import sinkhorn_batch
from .result import MinibatchResult

if TYPE_CHECKING:
    from distributed import Client

_MOST_VALUES = 2**26


def sinkhorn_minibatch(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    batch_size: int = 1024,
    batches: int = 64,
    epsilon: float | None = None,
    cost: str = "sqeuclidean",
    tolerance: float = 1e-4,
    max_iterations: int = MAX_ITERATIONS,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> MinibatchResult:
    """The mean of `sinkhorn` over `batches` pairs of `batch_size` rows, drawn by weight and with replacement.

    This is a biased estimate: batches cost more to transport than the whole tables do (Fatras et al., AISTATS
    2020). Compare it only with figures at the same batch size and epsilon.

    Args:
        batch_size: The rows that a batch takes from each side.
        batches: How many pairs of batches.
        seed: Decides the batches.
        x, y, a, b, epsilon, cost, tolerance, max_iterations, client, device: As for `sinkhorn`, at any sizes.

    Returns:
        The mean `cost` and `objective`, and a `standard_error` that does not cover the bias.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(100, 2))
        >>> sinkhorn_minibatch(x, x, batch_size=10).cost > sinkhorn(x, x).cost
        True
    """
    one_of("cost", cost, KINDS)
    settings = Settings(epsilon, tolerance, max_iterations)
    executor = Executor(client, device)
    clouds = as_clouds(x, y, a, b)
    shape = (whole("batches", batches, 2), whole("batch_size", batch_size))
    if (values := batches * batch_size * clouds[0].points.width) > _MOST_VALUES:
        raise InputError(f"these batches hold {values:,} values a side, and the limit is {_MOST_VALUES:,}")
    drawn = [
        _draw(executor, cloud, batches * batch_size, stream(seed, f"batches of {cloud.roles[0]}"))
        for cloud in clouds
    ]
    some = between_points(drawn[0][: 2**16], drawn[1][: 2**16], None, None, cost, executor.local())
    epsilon = settings.epsilon or some.default_epsilon()
    options: dict[str, Any] = {
        "tolerance": tolerance,
        "max_iterations": max_iterations,
        "client": client,
        "device": device,
    }
    solved = sinkhorn_batch(
        *(each.reshape(*shape, -1) for each in drawn), epsilon=epsilon, cost=cost, **options
    )
    spread = float(solved.cost.std(ddof=1) / np.sqrt(batches))
    converged = bool(solved.converged.all())
    return MinibatchResult(
        float(solved.cost.mean()),
        float(solved.objective.mean()),
        spread,
        epsilon,
        converged,
        batch_size,
        solved,
    )


def _draw(executor: Executor, cloud: Cloud, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows drawn independently, by weight."""
    return draw_by_weight(cloud, np.sort(rng.random(count)), rng, executor)
