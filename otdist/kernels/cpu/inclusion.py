"""Inclusion probabilities from potentials, and the solver's step on its tables."""

import numpy as np

from .cells import scatter, sweep_down, sweep_up
from .compiled import inline, kernel, summing
from .exponential import LOG2_E, exp2
from .simd import MOST_LANES, lanes, load, store

# An offset past any potential fixes a group at 0 or at 1.
FIXED = 1e200


@inline
def _logit(offset: float, potential: float, neutral: float, hold: float) -> float:
    """A row's leaf edge holds its logit at the population's, `neutral`, against a pull of up to `hold`."""
    pull = offset - potential - neutral
    return neutral + (pull - min(max(pull, -hold), hold))


@inline
def _sigmoid(padded: np.ndarray, count: int) -> None:
    for i in range(0, count, lanes(padded)):
        store(padded, i, 1.0 / (1.0 + exp2(load(padded, i) * -LOG2_E)))


@kernel
def probabilities(
    potential: np.ndarray,
    leaf: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    neutral: float,
    age: float,
) -> np.ndarray:
    """sigmoid(offset of the group - potential), held back by leaf edges that have pulled for `age`."""
    n = len(potential)
    mu = np.zeros(n + MOST_LANES)
    for i in range(n):
        mu[i] = _logit(offsets[groups[i]], potential[i], neutral, age * leaf[i])
    _sigmoid(mu, n)
    return mu[:n]


@summing
def _mass_and_rate(mu: np.ndarray, slope: np.ndarray) -> tuple[float, float]:
    mass = rate = 0.0
    for i in range(len(slope)):
        slope[i] *= mu[i] * (1.0 - mu[i])
        mass += mu[i]
        rate += slope[i]
    return mass, rate


@kernel
def meet_total(
    potential: np.ndarray,
    leaf: np.ndarray,
    offset: float,
    neutral: float,
    age: float,
    target: float,
    mu: np.ndarray,
) -> float:
    """Find the offset at which one group's probabilities add up to `target`, and write them to `mu`."""
    n = len(potential)
    value = np.zeros(n + MOST_LANES)
    slope = np.empty(n)
    below = -np.inf
    above = np.inf
    reach = 1.0
    for _ in range(200):
        for i in range(n):
            value[i] = _logit(offset, potential[i], neutral, age * leaf[i])
            slope[i] = abs(offset - potential[i] - neutral) >= age * leaf[i]
        _sigmoid(value, n)
        mass, rate = _mass_and_rate(value, slope)
        missing = target - mass
        if abs(missing) <= 0.02 * rate + 1e-13 * target:
            # So near, a linear correction is as good as another round, and its sum is exact.
            change = min(max(missing / max(rate, 1e-300), -0.02), 0.02)
            for i in range(n):
                mu[i] = value[i] + change * slope[i]
            return offset + change
        below, above = (offset, above) if missing > 0 else (below, offset)
        # Newton's method, kept inside a bracket: saturated probabilities make its steps wild.
        offset += min(max(missing / rate, -reach), reach)
        reach *= 2.0
        if not below < offset < above:
            offset = (below + above) / 2
    for i in range(n):
        mu[i] = value[i]
    return offset


@inline
def _rests(mu: float, rate: float) -> bool:
    return abs(mu - rate) <= 1e-12 * rate


@kernel
def tally(mu: np.ndarray, groups: np.ndarray, rate: float, group_count: int) -> np.ndarray:
    """For each group, its total probability and the number of its rows that rest at the population's `rate`."""
    sums = np.zeros((2, group_count))
    for i in range(len(mu)):
        sums[0, groups[i]] += mu[i]
        sums[1, groups[i]] += _rests(mu[i], rate)
    return sums


@kernel
def rescale(
    mu: np.ndarray,
    groups: np.ndarray,
    rate: float,
    factors: np.ndarray,
    shifts: np.ndarray,
    spare: np.ndarray,
) -> np.ndarray:
    """factor * mu + shift by group, except for resting rows in the groups that can `spare` them."""
    out = np.empty(len(mu))
    for i in range(len(mu)):
        group = groups[i]
        out[i] = (
            rate if spare[group] and _rests(mu[i], rate) else min(factors[group] * mu[i] + shifts[group], 1.0)
        )
    return out


@summing
def movement(mu: np.ndarray, previous: np.ndarray, weights: np.ndarray) -> float:
    """The weighted squared change of the probabilities, in the metric of the Bernoulli entropy."""
    moved = 0.0
    for i in range(len(mu)):
        middle = (mu[i] + previous[i]) / 2
        moved += weights[i] * (mu[i] - previous[i]) ** 2 / (middle * (1.0 - middle) + 1e-300)
    return moved


@summing
def _update_duals(
    line: np.ndarray,
    lengths: np.ndarray,
    gain: np.ndarray,
    correction: np.ndarray,
    last_flow: np.ndarray,
    dual: np.ndarray,
    sizes: tuple[float, float, float],
) -> tuple[float, float]:
    """Step one slice's duals by the flows in `line`, and leave there each edge's change of potential."""
    momentum, extrapolation, step = sizes
    distance = answer = 0.0
    for e in range(len(line)):
        flow = line[e] + correction[e]
        change = flow - last_flow[e]
        pushed = min(max(momentum * dual[e] + gain[e] * (flow + extrapolation * change), -1.0), 1.0)
        distance += lengths[e] * abs(flow)
        answer += lengths[e] * gain[e] * change * change
        last_flow[e] = flow
        dual[e] = pushed
        line[e] = step * lengths[e] * pushed
    return distance, answer


@kernel
def primal_dual_step(
    first: int,
    stop: int,
    cells: np.ndarray,
    surplus: np.ndarray,
    lengths: np.ndarray,
    parents: np.ndarray | None,
    edges: np.ndarray,
    potentials: np.ndarray,
    sizes: tuple[float, float, float],
    figures: np.ndarray,
) -> None:
    """One step on the slices `first` to `stop`, four at a time so that their tables stay in the cache.

    `edges` holds four tables: each edge's dual step size, the correction to its flow, its last flow and its dual.
    `figures` receives each slice's distance before the step, and how strongly its flows answered the last one.
    """
    buffer = np.empty((4, lengths.shape[1]))
    for start in range(first, stop, 4):
        end = min(start + 4, stop)
        table = buffer[: end - start]
        table[:] = 0.0
        scatter(cells[start:end], surplus, table)
        sweep_up(table, None if parents is None else parents[start:end])
        for s in range(start, end):
            figures[0, s], figures[1, s] = _update_duals(
                table[s - start], lengths[s], edges[0, s], edges[1, s], edges[2, s], edges[3, s], sizes
            )
        sweep_down(table, None if parents is None else parents[start:end])
        for s in range(start, end):
            for e in range(table.shape[1]):
                potentials[s, e] += table[s - start, e]
