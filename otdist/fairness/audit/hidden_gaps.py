"""Whether a declared design, by how many rows it takes from where, itself removes most of a gap between groups.

Such a sample is honest within its strata, so it passes every test. Yet its rows show a gap that the population lacks.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..sampling.gaps import MIN_GROUP
from .counts import rate_tables

_FALSE_REFUSALS = 0.01
# In standard errors. A sample cannot be said to hide a gap that it is too small to show.
_VISIBLE = 2


class HiddenGap(NamedTuple):
    name: str
    groups: tuple[int, int]
    """The group with the higher rate, and the one with the lower."""
    true: float
    shown: float
    """The same difference of rates, as the design leaves it in the sample's rows. It may be negative."""


class _Rates(NamedTuple):
    """Each has an entry for every group."""

    rows: np.ndarray
    """In the sample."""
    true: np.ndarray
    shown: np.ndarray
    shift_variance: np.ndarray
    """Of `true - shown`, under a design that takes no notice of the outcome."""
    rate_variance: np.ndarray
    """Of the sample's estimate of `true`."""


def hidden_by_allocation(
    pool: np.ndarray, sizes: np.ndarray, known_sizes: np.ndarray, is_estimate: bool
) -> HiddenGap | None:
    """Where the decisions are known: `pool` has the rows by stratum and cell, of which `sizes` were drawn.

    `known_sizes` are the strata's sizes in the population or, if it `is_estimate`, in a reference.
    """
    pool_sizes = np.maximum(pool.reshape(len(pool), -1).sum(axis=1), 1)[:, None]

    def rates_in(table: np.ndarray) -> _Rates:
        rows = table.sum(axis=2)
        by_stratum = _ratio(table[..., 1], rows)
        known, drawn = (rows * each[:, None] / pool_sizes for each in (known_sizes, sizes))
        true_mix, drawn_mix = (_ratio(each, each.sum(axis=0)) for each in (known, drawn))
        true, shown = (np.sum(mix * by_stratum, axis=0) for mix in (true_mix, drawn_mix))
        per_row = _ratio(1, drawn.sum(axis=0)) + is_estimate * _ratio(1, known.sum(axis=0))
        # Chance moves the mix of strata in a uniform sample, and sets the rates of small strata apart.
        of_mix = np.sum(true_mix * (by_stratum - true) ** 2, axis=0) * per_row
        of_rates = true * (1 - true) * np.sum(_ratio((true_mix - drawn_mix) ** 2, rows), axis=0)
        return _Rates(drawn.sum(axis=0), true, shown, of_mix + of_rates, true * (1 - true) * per_row)

    return next(_hidden({name: rates_in(table) for name, table in rate_tables(pool).items()}), None)


def hidden_by_weights(sums: Sequence[np.ndarray]) -> HiddenGap | None:
    """From the sample alone: by stratum and cell, its rows, their weights and their squared weights."""

    def rates_in(*tables: np.ndarray) -> _Rates:
        rows, weights, squares = (each.sum(axis=0) for each in tables)
        true, shown = (_ratio(each[:, 1], each.sum(axis=1)) for each in (weights, rows))
        # A few heavy rows can put the weighted rate at 0 or 1, where its own variance would vanish.
        spread = np.maximum(true * (1 - true), shown * (1 - shown))
        variance = spread * _ratio(squares.sum(axis=1), weights.sum(axis=1) ** 2)
        return _Rates(rows.sum(axis=1), true, shown, variance, variance)

    tables = list(map(rate_tables, sums))
    return next(_hidden({name: rates_in(*(each[name] for each in tables)) for name in tables[0]}), None)


def _hidden(by_gap: dict[str, _Rates]) -> Iterator[HiddenGap]:
    for name, rates in by_gap.items():
        if len(large := np.flatnonzero(rates.rows >= MIN_GROUP)) < 2:
            continue
        true, shown = (np.subtract.outer(each[large], each[large]) for each in (rates.true, rates.shown))
        shift_error, gap_error = (
            np.sqrt(np.add.outer(each[large], each[large]).clip(0))
            for each in (rates.shift_variance, rates.rate_variance)
        )
        matters = (true >= true.max() / 2) & (true > _VISIBLE * gap_error)
        limit = NormalDist().inv_cdf(1 - _FALSE_REFUSALS / (len(by_gap) * max(1, int(matters.sum()))))
        is_hidden = matters & (shown < true / 2) & (true - shown > limit * shift_error)
        if is_hidden.any():
            high, low = np.unravel_index(np.argmax(true * is_hidden), true.shape)
            pair = int(large[high]), int(large[low])
            yield HiddenGap(name, pair, float(true[high, low]), float(shown[high, low]))


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)
