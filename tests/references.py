"""Answers worked out independently of otdist, with POT, SciPy and plain NumPy."""

from fractions import Fraction

import numpy as np
import ot
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from scipy.stats import wasserstein_distance


def unit_directions(count, dimensions, seed=0):
    directions = np.random.default_rng(seed).normal(size=(count, dimensions))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def even_directions(count=24):
    """A Fibonacci lattice on half the sphere in three dimensions."""
    height, angle = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.c_[np.sqrt(1 - height**2) * np.cos(angle), np.sqrt(1 - height**2) * np.sin(angle), height]


def sliced_distance(x, mu, directions=None):
    """Sliced W1 between the weights `mu` and uniform weights on the same rows."""
    directions = even_directions() if directions is None else directions
    return np.mean([wasserstein_distance(z, z, np.asarray(mu)) for z in directions @ x.T])


def path_edges(x, directions):
    """For each edge of each projection, its length and the rows below it."""
    lengths, below = [], []
    for z in directions @ x.T:
        order = np.argsort(z)
        lengths.append(np.diff(z[order]) / len(directions))
        below.append(np.argsort(order)[None, :] <= np.arange(len(z) - 1)[:, None])
    return np.concatenate(lengths), np.concatenate(below).astype(float)


def best_within_quotas(lengths, below, groups, quotas):
    """The least sum of lengths * |below @ (mu / K - 1 / N)| over mu in [0, 1] that meets the quotas, by HiGHS."""
    n, identity = len(groups), sparse.identity(len(lengths))
    members = groups[None, :] == np.arange(len(quotas))[:, None]
    solved = linprog(
        np.r_[np.zeros(n), lengths, lengths],
        A_eq=sparse.bmat([[below, -identity, identity], [members.astype(float), None, None]]),
        b_eq=np.r_[below.sum(axis=1) * np.sum(quotas) / n, quotas],
        bounds=[(0, 1)] * n + [(0, None)] * (2 * len(lengths)),
        method="highs",
    )
    assert solved.success
    return solved.fun / np.sum(quotas)


def biased_population(rows, seed=0, dimensions=3, size=None, rate=0.6, noise=1.0):
    """Points, groups and parity quotas for decisions that favour one group."""
    rng = np.random.default_rng(seed)
    features, sensitive = rng.normal(size=(rows, dimensions - 1)), rng.random(rows) < 0.5
    outcome = features[:, 0] + 0.8 * sensitive + noise * rng.normal(size=rows) > 0.4
    shares = np.outer([1 - sensitive.mean(), sensitive.mean()], [1 - rate, rate]).ravel()
    return (
        np.c_[features, sensitive],
        2 * sensitive + outcome,
        np.rint((size or rows // 5) * shares).astype(int),
    )


def weighted_clouds(seed, n=60, m=45, dimensions=3):
    """Two clouds with uneven weights, some of them 0."""
    rng = np.random.default_rng(seed)
    a, b = (rng.random(size) * (rng.random(size) > 0.1) for size in (n, m))
    return (
        rng.normal(size=(n, dimensions)),
        1.5 * rng.normal(size=(m, dimensions)) + 0.5,
        a / a.sum(),
        b / b.sum(),
    )


def tree_matrix(placed):
    """The matrix form of Takezawa et al.: edge lengths w, and B, whose entry says that a row is below an edge."""
    rows, lengths, below = len(placed.leaf), [placed.leaf], [np.eye(len(placed.leaf))]
    for length, parents, cells in zip(placed.edges.lengths, placed.edges.parents, placed.cells, strict=True):
        nodes = len(parents)
        children, leaves = np.zeros((nodes, nodes)), np.zeros((nodes, rows))
        children[parents[:-1], np.arange(nodes - 1)] = 1
        leaves[cells[:rows], np.arange(rows)] = 1
        lengths.append(length / len(placed.cells))
        below.append(np.linalg.solve(np.eye(nodes) - children, leaves))
    return np.concatenate(lengths), np.concatenate(below)


def cost_matrix(x, y, cost="sqeuclidean"):
    return cdist(np.asarray(x, float), np.asarray(y, float), {"l1": "cityblock"}.get(cost, cost))


def entropic_plan(costs, a, b, epsilon):
    """POT's log-domain solver run to convergence: the plan, its cost and its objective."""
    a, b = (
        np.full(k, 1 / k) if w is None else w / np.sum(w) for w, k in zip((a, b), costs.shape, strict=True)
    )
    plan, used = np.zeros(costs.shape), np.ix_(a > 0, b > 0)
    plan[used] = ot.sinkhorn(
        a[a > 0], b[b > 0], costs[used], epsilon, "sinkhorn_log", numItermax=10**5, stopThr=1e-12
    )
    cost = np.sum(plan[plan > 0] * costs[plan > 0])
    return plan, cost, cost + epsilon * rel_entr(plan, np.outer(a, b)).sum()


def marginal_error(result, costs, a, b):
    """From the potentials alone, in float64."""
    a, b = (
        np.full(k, 1 / k) if w is None else w / np.sum(w) for w, k in zip((a, b), costs.shape, strict=True)
    )
    plan = np.outer(a, b) * np.exp((np.add.outer(result.f, result.g) - costs) / result.epsilon)
    return np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()


def clouds_of_many_scales(seed, rows=12):
    """Whole-number weights that add up to `rows` a side, on points with sentinels, outliers, offsets and ties."""
    rng = np.random.default_rng(seed)
    width, unit = rng.integers(1, 4), 10.0 ** rng.integers(-6, 7)
    far = 10.0 ** rng.integers(1, 9, 2) - 1
    sides = []
    for size in rng.integers(rows // 2, rows + 1, 2):
        x = rng.normal(size=(size, width)).round(rng.choice([0, 3, 9]))
        x[: rng.integers(4), 0] = far[0]
        x[-1, -1] -= far[1] * (rng.random() < 0.3)
        counts = 1 + rng.multinomial(rows - size, np.full(size, 1 / size))
        sides.append((unit * (x + far[1] * (seed % 5 == 0)), counts))
    (x, a), (y, b) = sides
    return x, y, a, b


def least_cost_in_fractions(costs, a, b):
    """The mean cost of the best pairing of whole units of `a` with units of `b`, by the Hungarian method.

    Nothing is rounded, so it is right at any range of costs. `b` may have units to spare.
    """
    costs = [[Fraction(each) for each in row] for row in np.repeat(np.repeat(costs, a, 0), b, 1).tolist()]
    columns = range(len(costs[0]))
    f, g, owners = [0] * len(costs), [0] * len(columns), {}
    for first in range(len(costs)):
        slack = {j: (costs[first][j] - g[j], None) for j in columns}
        reached, rows = {}, [first]
        while True:
            j = min(slack, key=lambda each: slack[each][0])
            step, reached[j] = slack.pop(j)
            for i in rows:
                f[i] += step
            for k in reached.keys() - {j}:
                g[k] -= step
            slack = {k: (value - step, before) for k, (value, before) in slack.items()}
            if j not in owners:
                break
            rows.append(i := owners[j])
            slack.update({k: (new, j) for k in slack if (new := costs[i][k] - f[i] - g[k]) < slack[k][0]})
        while j is not None:
            owners[j], j = first if reached[j] is None else owners[reached[j]], reached[j]
    return float(sum(costs[i][j] for j, i in owners.items()) / len(costs))
