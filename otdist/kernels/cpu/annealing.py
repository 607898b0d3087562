"""The one schedule by which solvers lower epsilon, since each crawls at a small one unless it starts nearby.

It lies among the kernels so that they can compile it. The GPU's `dense.cu` repeats it.
"""

import numpy as np

STAGE_FACTOR = 4.0
STAGE_TOLERANCE = 1e-2
LEAST_STRANDED = 1e-4
"""An early stage may leave this much mass behind wide gaps, or the final tolerance if that is more."""


def stage_count(first: float, epsilon: float) -> int:
    """How many stages come before `epsilon`, when the first may be at about half of `first`."""
    return int(np.log(max(first / epsilon / 2, 1.0)) / np.log(STAGE_FACTOR))


def extrapolated(g: np.ndarray, before: np.ndarray | None) -> np.ndarray:
    """The next stage's potential, from this stage's and the one `before`. It is nearly linear in epsilon."""
    return g if before is None else g + (g - before) / STAGE_FACTOR


def early_stages(first: float, epsilon: float, tolerance: float) -> list[tuple[float, float]]:
    """The epsilon and the tolerance of each of those stages, in order."""
    stages = range(stage_count(first, epsilon), 0, -1)
    return [(epsilon * STAGE_FACTOR**stage, max(tolerance, STAGE_TOLERANCE)) for stage in stages]
