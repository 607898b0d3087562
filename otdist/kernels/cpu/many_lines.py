"""The cost of transport between pairs among many sorted lines."""

import numpy as np

from .compiled import kernel
from .line import coupled_cost, even_cost

# This much of a hundred lines stays in the second-level cache.
_STRETCH = 1024


@kernel
def even_costs(lines: np.ndarray, squared: bool, costs: np.ndarray) -> None:
    """Add the mean gap, or squared gap, between every two of `lines` (k, n), in the order of an upper triangle."""
    count, length = lines.shape
    for start in range(0, length, _STRETCH):
        stop = min(start + _STRETCH, length)
        share = (stop - start) / length
        pair = 0
        for i in range(count):
            first = lines[i, start:stop]
            for j in range(i + 1, count):
                costs[pair] += share * even_cost(first, lines[j, start:stop], squared)
                pair += 1


@kernel
def coupled_costs(
    values: np.ndarray,
    shares: np.ndarray,
    starts: np.ndarray,
    pairs: np.ndarray,
    squared: bool,
    costs: np.ndarray,
) -> None:
    """The cost of each of `pairs` (2, count) of lines, whose values and running shares lie end to end."""
    for pair in range(len(costs)):
        x = slice(starts[pairs[0, pair]], starts[pairs[0, pair] + 1])
        y = slice(starts[pairs[1, pair]], starts[pairs[1, pair] + 1])
        costs[pair] = coupled_cost(values[x], values[y], shares[x], shares[y], squared)
