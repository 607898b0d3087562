"""Fairness figures with 95% confidence intervals, as they would hold if the sample were honest.

A gap is the largest difference over all pairs of groups, so each pair gets an interval from its two Wilson
intervals (Newcombe, 1998; for ratios Donner and Zou, 2012), and the pairs share the 5%.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import hypot
from statistics import NormalDist

import numpy as np

from ..sampling.gaps import fairness
from .counts import rate_tables

_MISSES = 0.05


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    weighted: bool = False
    """Whether rows count by the weights of a declared design."""


@dataclass(frozen=True)
class GroupRate:
    """One group's positive rate in the sample."""

    name: str
    rows: int
    rate: Interval
    is_large: bool
    """Whether it has at least `min_group` rows."""
    difference: Interval | None
    """Its rate less the reference group's. None for that group itself."""


def fairness_intervals(counts: np.ndarray, squares: np.ndarray | None = None) -> dict[str, Interval]:
    """From rows by [group, outcome] or [group, label, outcome]. A figure that is undefined is left out.

    With `squares`, the two are the sums of the rows' weights and of their squares, and the figures are weighted.
    """
    figures = fairness(counts)
    totals, *by_label = _effective(counts, counts if squares is None else squares)
    found = {"parity_gap": Interval(figures.parity.gap, *_gap(totals, _MISSES))}
    if figures.parity.ratio is not None:
        found["parity_ratio"] = Interval(figures.parity.ratio, *_ratio(totals))
    if figures.true_positive and figures.false_positive and figures.odds_gap is not None:
        found["true_positive_rate_gap"] = Interval(figures.true_positive.gap, *_gap(by_label[0], _MISSES))
        found["false_positive_rate_gap"] = Interval(figures.false_positive.gap, *_gap(by_label[1], _MISSES))
        ends = zip(*(_gap(each, _MISSES / 2) for each in by_label), strict=True)
        found["equalised_odds_gap"] = Interval(figures.odds_gap, *map(max, ends))
    return {name: replace(each, weighted=squares is not None) for name, each in found.items()}


def group_rates(
    names: Sequence[str], rows: np.ndarray, sums: Sequence[np.ndarray], is_large: np.ndarray, reference: int
) -> tuple[GroupRate, ...]:
    """Of the groups that have rows, largest first. Each interval holds by itself, not together with the others.

    `sums` are the arguments of `fairness_intervals`.
    """
    tables = _effective(sums[0], sums[-1])[0]
    weighted = len(sums) > 1
    present = [group for group in np.argsort(-rows, kind="stable").tolist() if rows[group]]
    rates = {
        group: replace(
            Interval(*(each.item() for each in _wilson(tables[[group]], _MISSES))), weighted=weighted
        )
        for group in present
    }

    def difference(own: Interval, other: Interval) -> Interval:
        value = own.value - other.value
        below = hypot(own.value - own.low, other.high - other.value)
        return Interval(
            value, value - below, value + hypot(own.high - own.value, other.value - other.low), weighted
        )

    return tuple(
        GroupRate(
            names[group],
            int(rows[group]),
            rates[group],
            bool(is_large[group]),
            None if group == reference else difference(rates[group], rates[reference]),
        )
        for group in present
    )


def _effective(counts: np.ndarray, squares: np.ndarray) -> list[np.ndarray]:
    """The `rate_tables`, with as many rows as would make their rates as exact (Kish, 1965)."""
    pairs = zip(*(rate_tables(each[None]).values() for each in (counts, squares)), strict=True)
    return [
        own[0] * (own[0].sum(axis=1) / np.maximum(other[0].sum(axis=1), 1e-300))[:, None]
        for own, other in pairs
    ]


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
