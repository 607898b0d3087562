"""Answers worked out independently of otdist, with SciPy and plain NumPy."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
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
