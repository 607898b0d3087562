"""Find columns that alone nearly determine the outcome. No sample can change one and hide it in the other."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .values import kind_of, level_codes, numbers

THRESHOLD = 0.9
_PROBES = 16
_ROWS_PER_PROBE = 256
_BINS = 64
_ROWS_PER_BIN = 10
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Giveaway:
    name: str
    accuracy: float
    """Balanced accuracy of guessing the outcome from this column, on unseen rows: 0.5 is chance."""


def probes(counts: np.ndarray) -> list[tuple[int, int, int]]:
    """From rows by [chunk, outcome], what to read: (chunk, outcome, how many rows).

    Each outcome is probed at its own quantiles, which finds it however rare it is and however the rows lie.
    """
    plan = []
    for outcome, running in enumerate(counts.cumsum(axis=0).T):
        chunks = np.searchsorted(running, (np.arange(_PROBES) + 0.5) / _PROBES * running[-1])
        plan += [(chunk, outcome, hits * _ROWS_PER_PROBE) for chunk, hits in Counter(chunks.tolist()).items()]
    return plan


def spread_rows(mask: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` evenly spaced places where `mask` holds."""
    places = np.flatnonzero(mask)
    taken = min(limit, len(places))
    return places[np.arange(taken) * len(places) // max(1, taken)]


def find_giveaways(rows: pa.Table, outcomes: np.ndarray) -> list[Giveaway]:
    """The columns of `rows` that give `outcomes` away, the worst first."""
    rarer = int(np.bincount(outcomes, minlength=2).min())
    if rarer < _FEWEST_ROWS:
        return []
    bins = min(_BINS, len(outcomes) // _ROWS_PER_BIN)
    scored = (
        Giveaway(name, _accuracy(_binned(name, rows.column(name).combine_chunks(), outcomes, bins), outcomes))
        for name in rows.column_names
    )
    return sorted((each for each in scored if each.accuracy >= THRESHOLD), key=lambda each: -each.accuracy)


def _binned(name: str, array: pa.Array, outcomes: np.ndarray, bins: int) -> np.ndarray:
    if kind_of(name, array.type) in ("category", "text"):
        return level_codes(array.dictionary_encode()).astype(np.intp)
    values = numbers(array).astype(np.float64)
    # Quantiles of each outcome in turn, so that the rarer one gets as many bins. NaN sorts last, on its own.
    sides = [np.sort(values[outcomes == outcome]) for outcome in (0, 1)]
    cuts = [side[np.linspace(0, len(side) - 1, bins // 2).astype(int)] for side in sides]
    return np.searchsorted(np.unique(np.concatenate([*cuts, [np.inf]])), values)


def _accuracy(bins: np.ndarray, outcomes: np.ndarray) -> float:
    """Guess each row's outcome from the other rows in its bin, with the two outcomes weighted equally."""
    counts = np.bincount(2 * bins + outcomes, minlength=2 * bins.max() + 2).reshape(-1, 2)
    totals = counts.sum(axis=0)
    lead = (counts - 1) / (totals - 1) - (counts / totals)[:, ::-1]
    return float((counts / totals * (np.sign(lead) + 1) / 2).sum() / 2)
