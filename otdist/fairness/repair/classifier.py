"""How well boosted trees tell groups apart, on rows that they were not fitted to."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

LEAST_ROWS = 20
"""A smaller group is not judged."""
_BINS = 64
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
    """Each label's rows are in random order. Three quarters fit the trees, and the others judge them."""
    # Loaded late, since `transform` needs no classifier and this import takes a third of a second.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    is_judged = np.arange(len(labels)) % 4 == 3
    model = HistGradientBoostingClassifier(
        learning_rate=0.25,
        max_iter=60,
        max_depth=5,
        min_samples_leaf=5,
        l2_regularization=5,
        early_stopping=True,
        validation_fraction=1 / 6,
        n_iter_no_change=12,
        random_state=0,
    )
    # With one thread, the sums and so the choice of map are the same on every machine.
    with threadpool_limits(1, "openmp"):
        model.fit(codes.T[~is_judged], labels[~is_judged])
        scores = model.decision_function(codes.T[is_judged])
    judged = labels[is_judged]
    error = np.sqrt((len(judged) + 1) / (12 * judged.sum() * (~judged).sum()))
    return Separation(float(roc_auc_score(judged, scores)), float(error))
