"""Fairness figures with 95% confidence intervals, as they would hold if the sample were honest.

A gap is the largest difference over all pairs of groups, so each pair gets an interval from its two Wilson
intervals (Newcombe, 1998; for ratios Donner and Zou, 2012), and the pairs share the 5%.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ..sampling.gaps import fairness

_MISSES = 0.05


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def fairness_intervals(counts: np.ndarray) -> dict[str, Interval]:
    """From rows by [group, outcome] or [group, label, outcome]. A figure that is undefined is left out."""
    figures = fairness(counts)
    totals = counts if counts.ndim == 2 else counts.sum(axis=1)
    found = {"parity_gap": Interval(figures.parity.gap, *_gap(totals, _MISSES))}
    if figures.parity.ratio is not None:
        found["parity_ratio"] = Interval(figures.parity.ratio, *_ratio(totals))
    if figures.true_positive and figures.false_positive and figures.odds_gap is not None:
        found["true_positive_rate_gap"] = Interval(figures.true_positive.gap, *_gap(counts[:, 1], _MISSES))
        found["false_positive_rate_gap"] = Interval(figures.false_positive.gap, *_gap(counts[:, 0], _MISSES))
        ends = zip(_gap(counts[:, 0], _MISSES / 2), _gap(counts[:, 1], _MISSES / 2), strict=True)
        found["equalised_odds_gap"] = Interval(figures.odds_gap, *map(max, ends))
    return found


def _wilson(counts: np.ndarray, misses: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's rate and its limits, for the groups that have rows."""
    counts = counts[counts.sum(axis=1) > 0]
    rows = counts.sum(axis=1)
    z = NormalDist().inv_cdf(1 - misses / max(2, len(rows) * (len(rows) - 1)))
    rates = counts[:, 1] / rows
    pull = z * z / rows
    middle = rates + pull / 2
    reach = np.sqrt(pull * (rates * (1 - rates) + pull / 4))
    return (
        rates,
        ((middle - reach) / (1 + pull)).clip(0, rates),
        ((middle + reach) / (1 + pull)).clip(rates, 1),
    )


def _gap(counts: np.ndarray, misses: float) -> tuple[float, float]:
    rates, low, high = _wilson(counts, misses)
    if len(rates) < 2:
        return 0.0, 1.0
    pairs = ~np.eye(len(rates), dtype=bool)
    differences = rates[:, None] - rates
    least = differences - np.hypot((rates - low)[:, None], high - rates)
    most = differences + np.hypot((high - rates)[:, None], rates - low)
    return max(0.0, float(least[pairs].max())), min(1.0, float(most[pairs].max()))


def _ratio(counts: np.ndarray) -> tuple[float, float]:
    rates, low, high = _wilson(counts, _MISSES)
    if len(rates) < 2:
        return 0.0, 1.0
    pairs = ~np.eye(len(rates), dtype=bool)
    products = np.outer(rates, rates)
    above = (low * (2 * rates - low))[:, None]
    below = high * (2 * rates - high)
    root = products + np.sqrt(np.maximum(products**2 - above * below, 0))
    least = (above / np.maximum(root, 1e-300))[pairs]
    # The upper limit of one rate over another is one over the lower limit of the reverse.
    return float(least.min()), 1 / max(1.0, float(least.max()))
