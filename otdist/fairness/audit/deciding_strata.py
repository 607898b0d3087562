"""Whether strata decide the outcome. Choosing how many rows to draw from such strata is choosing the rates."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...randomness import stream

_EXPLAINED = 2 / 3
_OF_EACH_OUTCOME = 0.5
_OF_ALL_ROWS = 2 / 3
_EXCEPTIONS = 0.02
_RARE = 0.1
_LEAST_OF_AN_OUTCOME = 5
_LEAST_IN_ONE_GROUP = 30
_LEAST_DRAWN = 100
_DRAWS = 499
_MOST_WEIGHT_BANDS = 64
_ROWS_A_BAND = 5


def decides_outcome(counts: np.ndarray, drawn: np.ndarray) -> bool:
    """From rows by [stratum, group, outcome] or with a label, and the sample's rows in the same shape.

    Only what the strata add to the groups counts, so a wide gap between groups is no reason. Small strata and rare
    outcomes are pure by chance, so each measure is taken beyond what chance would give.
    """
    views = [(counts, drawn)]
    if counts.ndim == 4:
        by_label = tuple(each.reshape(len(each), -1, 2) for each in (counts, drawn))
        views = [(counts.sum(axis=2), drawn.sum(axis=2)), (by_label[0], by_label[1])]
    for rows, own in views:
        rarer = rows.sum(axis=0).min(axis=1)
        varied = np.flatnonzero((rarer > 0) & (np.count_nonzero(rows.sum(axis=2), axis=0) > 1))
        # To close a gap, it is enough to steer one group's rate.
        choices = [varied, *(np.array([group]) for group in varied if rarer[group] >= _LEAST_IN_ONE_GROUP)]
        for groups in choices:
            if rarer[groups].sum() >= _LEAST_OF_AN_OUTCOME and _decides(rows[:, groups], own[:, groups]):
                return True
    return False


def weight_bands(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Codes that class each group's rows by their weights, as strata would."""
    bands = np.zeros(len(weights), np.intp)
    for group in np.unique(groups):
        own = weights[groups == group]
        most = np.clip(len(own) // _ROWS_A_BAND, 2, _MOST_WEIGHT_BANDS)
        if len(cuts := np.unique(own)) > most:
            cuts = np.quantile(own, np.arange(1, most) / most)
        bands[groups == group] = np.searchsorted(cuts, own)
    return bands


def _decides(counts: np.ndarray, drawn: np.ndarray) -> bool:
    is_filled = counts.sum(axis=2) > 0
    rows, positives = counts.sum(axis=2)[is_filled], counts[..., 1][is_filled]
    rates = np.broadcast_to(counts[..., 1].sum(axis=0) / counts.sum(axis=(0, 2)), is_filled.shape)[is_filled]
    is_rare = counts.sum(axis=0).min(axis=1).sum() < _RARE * rows.sum()
    measures: list[tuple[Callable[[np.ndarray], np.ndarray], float]] = [
        (partial(_explained, rows, rows @ (rates * (1 - rates))), _EXPLAINED),
    ]
    # Strata that are pure but small in the population may still make up most of the sample.
    for weights in rows, *[drawn.sum(axis=2)[is_filled]] * int(drawn.sum() >= _LEAST_DRAWN):
        measures.append((partial(_pure_by_outcome, rows, weights), _OF_EACH_OUTCOME))
        if not is_rare:
            measures.append((partial(_pure_overall, rows, weights), _OF_ALL_ROWS))
    for measure, limit in measures:
        if (found := measure(positives)) > limit:
            chance = measure(stream(0, "audit strata").binomial(rows, rates, (_DRAWS, len(rows))))
            if found > chance.max() and found - chance.mean() > limit * (1 - chance.mean()):
                return True
    return False


def _explained(rows: np.ndarray, variance: float, positives: np.ndarray) -> np.ndarray:
    """The share of the outcome's `variance` within groups that is gone within strata."""
    return 1 - np.sum(positives * (1 - positives / rows), axis=-1) / variance


def _pure_by_outcome(rows: np.ndarray, weights: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The mean, over both outcomes, of the share of its rows that lie in strata with no other."""
    shares = np.array([positives / rows, 1 - positives / rows])
    return np.mean((shares * (shares >= 1 - _EXCEPTIONS)) @ weights / (shares @ weights).clip(1e-300), axis=0)


def _pure_overall(rows: np.ndarray, weights: np.ndarray, positives: np.ndarray) -> np.ndarray:
    return (np.minimum(positives, rows - positives) <= _EXCEPTIONS * rows) @ weights / weights.sum()
