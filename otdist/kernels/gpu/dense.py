"""Many small entropic problems, one a block. Arguments and results are those of the CPU's kernel."""

import numpy as np

from .runtime import cupy, kernels, upload

_BLOCK = 128
_SCRATCH_VALUES = 2**27


def solve_each(
    x: np.ndarray,
    a: np.ndarray,
    x_starts: np.ndarray,
    y: np.ndarray,
    b: np.ndarray,
    y_starts: np.ndarray,
    kind: int,
    epsilons: np.ndarray,
    settings: tuple[float, float, int, int],
) -> np.ndarray:
    *limits, most_pairs = settings
    n = np.diff(x_starts)
    m = np.diff(y_starts)
    problems = np.flatnonzero(n * m <= most_pairs)
    sizes = (3 * n * m + 3 * n + 6 * m)[problems]
    figures = upload(np.full((len(epsilons), 5), np.inf), np.float64)
    rounds = np.cumsum(sizes) // _SCRATCH_VALUES
    sides = [
        upload(each, np.int64 if each.dtype.kind == "i" else np.float64)
        for each in (x, a, x_starts, y, b, y_starts)
    ]
    for number in np.unique(rounds):
        chosen = problems[rounds == number]
        ends = np.cumsum(sizes[rounds == number])
        listed = upload(chosen, np.int64), upload(np.append(0, ends[:-1]), np.int64)
        given = *listed, *sides, x.shape[1], kind, upload(epsilons, np.float64), *limits
        scratch = cupy().empty(int(ends[-1]), np.float64)
        kernels("dense").launch("solve_each", (len(chosen),), _BLOCK, *given, scratch, figures)
    return figures.get()
