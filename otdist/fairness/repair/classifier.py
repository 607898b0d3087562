"""How well boosted trees tell groups apart, on rows that they were not fitted to."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

LEAST_ROWS = 20
"""A smaller group is not judged."""
_BINS = 64
_TREES = 60
_DEPTH = 5
_RATE = 0.25
_RIDGE = 5.0
_PATIENCE = 12
_MOST_VALUES = 2**19
_ROWS = 2**12, 2**15


class Separation(NamedTuple):
    auc: float
    """0.5 if the group cannot be told from the others, and 1 if it always can."""
    standard_error: float
    """Of the AUC, were there no difference."""


def separations(x: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> dict[int, Separation]:
    """Of each group from the rest, by the columns of `x`. NaN is a value of its own."""
    codes = np.array([_binned(column) for column in x.T])
    present = np.flatnonzero(np.bincount(groups)).tolist()
    judged = present[:1] if len(present) == 2 else present
    most = int(np.clip(_MOST_VALUES // (len(codes) * len(judged)), *_ROWS)) // 2
    found = {}
    for group in judged:
        own, rest = (rng.permutation(np.flatnonzero((groups == group) == side))[:most] for side in (1, 0))
        if min(len(own), len(rest)) >= LEAST_ROWS:
            rows = np.concatenate([own, rest[: 4 * len(own)]])
            found[group] = _held_out(codes[:, rows], np.arange(len(rows)) < len(own))
    return dict.fromkeys(present, *found.values()) if found and len(present) == 2 else found


def most_telling(found: dict[int, Separation]) -> Separation | None:
    """Of the group that is most surely told apart, so that a small one's luck does not decide."""
    return max(found.values(), key=lambda each: each.auc - 3 * each.standard_error, default=None)


def _binned(column: np.ndarray) -> np.ndarray:
    """A common value gets a bin to itself, so that an atom which only one group has is seen."""
    ordered = np.sort(column[~np.isnan(column)])
    marks = np.unique(ordered)
    if len(marks) >= _BINS // 2:
        marks = np.unique(ordered[np.linspace(0, len(ordered) - 1, _BINS // 2 - 1).astype(int)])
    bins = np.searchsorted(marks, column) + np.searchsorted(marks, column, "right")
    return np.where(np.isnan(column), _BINS - 1, bins).astype(np.uint8)


def _held_out(codes: np.ndarray, labels: np.ndarray) -> Separation:
    """Each label's rows are in random order. Five in eight fit the trees, one chooses how many, and two judge them."""
    parts = np.arange(len(labels)) % 8
    order = np.argsort(parts, kind="stable")
    fitted, checked = np.searchsorted(parts[order], [5, 6])
    codes = np.ascontiguousarray(codes[:, order])
    labels = labels[order]
    scores = np.full(len(labels), np.log(labels.mean() / (1 - labels.mean())))
    best = -np.inf, 0, scores
    for tree in range(_TREES):
        chances = expit(scores[:fitted])
        scores = scores + _RATE * _tree(codes, labels[:fitted] - chances, chances * (1 - chances))
        if (auc := _auc(scores[fitted:checked], labels[fitted:checked])) > best[0]:
            best = auc, tree, scores
        elif tree >= best[1] + _PATIENCE:
            break
    judged = labels[checked:]
    error = np.sqrt((len(judged) + 1) / (12 * judged.sum() * (~judged).sum()))
    return Separation(_auc(best[2][checked:], judged), float(error))


def _tree(codes: np.ndarray, gradients: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Every row's Newton step, from a tree that is grown on the first rows, which have the gradients."""
    count = len(gradients)
    rows = np.arange(codes.shape[1])
    nodes = np.zeros(len(rows), np.intp)
    for depth in range(_DEPTH):
        width = 2**depth
        first = nodes[:count] * _BINS
        sums = np.empty((2, width, len(codes), _BINS))
        for column, bins in enumerate(codes):
            cells = first + bins[:count]
            for each, values in zip(sums, (gradients, curvatures), strict=True):
                each[:, column] = np.bincount(cells, values, width * _BINS).reshape(width, _BINS)
        left = sums.cumsum(axis=3)
        right = left[..., -1:] - left
        gains = left[0] ** 2 / (left[1] + _RIDGE) + right[0] ** 2 / (right[1] + _RIDGE)
        columns, cuts = np.divmod(gains.reshape(width, -1).argmax(axis=1), _BINS)
        nodes = 2 * nodes + (codes[columns[nodes], rows] > cuts[nodes])
    gradient, curvature = (np.bincount(nodes[:count], each, 2**_DEPTH) for each in (gradients, curvatures))
    return (gradient / (curvature + _RIDGE))[nodes]


def _auc(scores: np.ndarray, labels: np.ndarray) -> float:
    return float((rankdata(scores)[labels].mean() - (labels.sum() + 1) / 2) / (~labels).sum())
