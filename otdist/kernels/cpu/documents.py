"""Lower bounds on the Word Mover's Distance, and the parts of one exact problem.

A document is its words' numbers, ascending, and their counts. `floors[w, i]` is at most the distance from word w
of the vocabulary to the query's i-th word.
"""

import numpy as np

from .boxes import pair_cost
from .compiled import inline, kernel, summing
from .softmin import EUCLIDEAN

_EPSILON = 0.012
"""Sinkhorn's regularisation, as a share of the relaxed cost."""
_ROUNDS = 3
_STEPS = 8
# Keeps float32 clear of infinite and subnormal numbers. Any potentials give a true bound, so clipping is safe.
_TINY = np.float32(1e-12)
_HUGE = np.float32(1e12)
_ROUNDING = 2.0**-22


@kernel
def surplus(words: np.ndarray, counts: np.ndarray, others: np.ndarray, other_counts: np.ndarray) -> tuple:
    """What each word of two documents has to move, in units of one over the product of their lengths.

    Under a metric, what they share can stay where it is. Whole numbers make that subtraction exact.
    """
    supply = counts * other_counts.sum()
    demand = other_counts * counts.sum()
    j = 0
    for i in range(len(words)):
        while j < len(others) - 1 and others[j] < words[i]:
            j += 1
        if others[j] == words[i]:
            shared = min(supply[i], demand[j])
            supply[i] -= shared
            demand[j] -= shared
    return supply, demand


@kernel
def distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    costs = np.empty((len(x), len(y)))
    for i in range(len(x)):
        for j in range(len(y)):
            costs[i, j] = pair_cost(x, i, y, j, EUCLIDEAN)
    return costs


@kernel
def to_floors(products: np.ndarray, norms: np.ndarray, query_norms: np.ndarray) -> np.ndarray:
    """Turn inner products into distances in place, and return each row's least."""
    nearest = np.empty(len(products), np.float32)
    for w in range(len(products)):
        row = products[w]
        norm = norms[w]
        for i in range(len(row)):
            row[i] = np.sqrt(max(norm + query_norms[i] - (row[i] + row[i]), np.float32(0)))
        nearest[w] = _least(row)
    return nearest


@inline
def _least(values: np.ndarray) -> np.float32:
    """Of floats without a sign, which order as their bits do. A minimum of integers vectorises."""
    bits = values.view(np.int32)
    least = np.int32(2**31 - 1)
    for i in range(len(bits)):
        least = min(least, bits[i])
    return np.int32(least).view(np.float32)


@inline
def _lower(least: np.ndarray, costs: np.ndarray, row: int, dual: float) -> None:
    for i in range(len(least)):
        # `min` minds NaN, which is slower.
        value = costs[np.uint64(row), i] - dual
        old = least[i]
        least[i] = value if value < old else old


@summing
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    total = x[0] * y[0]
    for i in range(1, len(x)):
        total += x[np.uint64(i)] * y[np.uint64(i)]
    return total


@kernel
def relaxed_bounds(
    floors: np.ndarray,
    nearest: np.ndarray,
    query_counts: np.ndarray,
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """For each document: its words go to their nearest in the query, whose words then pay the least extra.

    The query's words going to their nearest is the other relaxation, and the larger of the two counts.
    """
    bounds = np.empty(len(starts) - 1)
    shares = query_counts / query_counts.sum()
    extra = np.empty(len(shares), np.float32)
    least = np.empty(len(shares), np.float32)
    for document in range(len(bounds)):
        extra[:] = np.inf
        least[:] = np.inf
        paid = 0.0
        length = 0
        for at in range(starts[document], starts[document + 1]):
            _lower(extra, floors, words[at], nearest[words[at]])
            _lower(least, floors, words[at], np.float32(0))
            paid = paid + counts[at] * nearest[words[at]]
            length = length + counts[at]
        bounds[document] = max(paid / length + _dot(shares, extra), _dot(shares, least)) * (1 - _ROUNDING)
    return bounds


@kernel
def dual_bounds(
    floors: np.ndarray,
    query_words: np.ndarray,
    query_counts: np.ndarray,
    starts: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    documents: np.ndarray,
    enough: float,
) -> np.ndarray:
    """Tighter bounds for some documents, each given up once it is above `enough`."""
    bounds = np.zeros(len(documents))
    for place, document in enumerate(documents):
        own = slice(starts[document], starts[document + 1])
        supply, demand = surplus(words[own], counts[own], query_words, query_counts)
        rows = np.flatnonzero(supply)
        columns = np.flatnonzero(demand)
        if len(rows):
            costs = np.empty((len(rows), len(columns)), np.float32)
            for j in range(len(rows)):
                source = floors[words[own.start + rows[j]]]
                target = costs[j]
                for i in range(len(columns)):
                    target[i] = source[np.uint64(columns[i])]
            unit = 1 / (counts[own].sum() * query_counts.sum())
            bounds[place] = _ascend(costs, supply[rows] * unit, demand[columns] * unit, enough)
    return bounds


@kernel
def _ascend(costs: np.ndarray, a: np.ndarray, b: np.ndarray, enough: float) -> float:
    """The best dual value on the way through a few Sinkhorn steps."""
    f = np.empty(len(a), np.float32)
    g = np.empty(len(b), np.float32)
    for j in range(len(a)):
        f[j] = _least(costs[j])
    best = _feasible_value(costs, a, b, f, g)
    gibbs = np.empty_like(costs)
    epsilon = _EPSILON * best / a.sum()
    for _ in range(_ROUNDS):
        if best > enough or not epsilon > _TINY:
            break
        _fill_gibbs(gibbs, costs, f, g, epsilon)
        scaling = _row_scaling(gibbs, a.astype(np.float32), b.astype(np.float32))
        for j in range(len(a)):
            f[j] += epsilon * np.log(scaling[j])
        _feasible_value(costs, a, b, f, g)
        _raise_rows(costs, f, g)
        best = max(best, _feasible_value(costs, a, b, f, g))
    return best


@kernel
def _feasible_value(costs: np.ndarray, a: np.ndarray, b: np.ndarray, f: np.ndarray, g: np.ndarray) -> float:
    """Set g to the largest that is feasible beside f. Their value, less its rounding, bounds the cost."""
    g[:] = np.inf
    for j in range(len(f)):
        _lower(g, costs, j, f[j])
    value = _dot(a, f)
    for i in range(len(g)):
        value += b[i] * (g[i] - _ROUNDING * abs(g[i]))
    return value


@kernel
def _raise_rows(costs: np.ndarray, f: np.ndarray, g: np.ndarray) -> None:
    slack = np.empty_like(g)
    for j in range(len(f)):
        row = costs[j]
        dual = f[j]
        for i in range(len(g)):
            slack[i] = abs(row[i] - dual - g[i])
        f[j] += _least(slack)


@kernel
def _fill_gibbs(gibbs: np.ndarray, costs: np.ndarray, f: np.ndarray, g: np.ndarray, epsilon: float) -> None:
    """(1 - x / 16) ** 16 stands in for exp(-x), as it is much quicker."""
    rate = np.float32(1 / (16 * epsilon))
    for j in range(len(f)):
        row = costs[j]
        target = gibbs[j]
        dual = f[j]
        for i in range(len(g)):
            value = max(np.float32(1) - rate * (row[i] - dual - g[i]), np.float32(0.25))
            for _ in range(4):
                value *= value
            target[i] = value


@kernel
def _row_scaling(gibbs: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    u = np.ones_like(a)
    v = np.ones_like(b)
    sums = np.empty_like(b)
    for _ in range(_STEPS):
        sums[:] = 0
        for j in range(len(a)):
            row = gibbs[j]
            u[j] = weight = min(max(a[j] / _dot(row, v), _TINY), _HUGE)
            for i in range(len(b)):
                sums[i] += weight * row[i]
        for i in range(len(b)):
            v[i] = min(max(b[i] / sums[i], _TINY), _HUGE)
    return u
