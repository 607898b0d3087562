"""How many rows to take from each cell, so that a sample meets a fairness criterion.

Counts and quotas are arrays by [group, outcome] or [group, label, outcome]. Each group, or each group and
label, keeps its share of the population; only the rate of positive outcomes within it changes.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ...errors import InputError

# Far above any squared difference of rates: a group is never dropped to narrow the gap.
_COST_OF_DROPPING = 1e3
_WEIGHT_OF_SHARES = 1e-3


def demographic_parity(
    counts: np.ndarray, size: int, groups: Sequence[str], rate: float | None = None
) -> np.ndarray:
    """Quotas with one `rate` of positive outcomes in every group; by default the population's."""
    if counts.ndim == 2:
        return _quotas(counts, np.full(len(counts), _rate(counts, rate)), size, groups)
    totals = counts.sum(axis=1)
    quotas = demographic_parity(totals, size, groups, rate)
    truly_positive = np.rint(quotas * (counts[:, 1] / np.maximum(totals, 1))).astype(np.int64)
    return np.stack([quotas - truly_positive, truly_positive], axis=1)


def equal_opportunity(
    counts: np.ndarray, size: int, groups: Sequence[str], rate: float | None = None
) -> np.ndarray:
    """Quotas with one true-positive `rate` in every group. Each group keeps its false-positive rate."""
    negatives = _labelled(counts, "Equal opportunity")[:, 0]
    return _by_label(counts, negatives[:, 1] / np.maximum(negatives.sum(axis=1), 1), rate, size, groups)


def equalised_odds(
    counts: np.ndarray, size: int, groups: Sequence[str], rate: float | None = None
) -> np.ndarray:
    """Quotas with one true-positive `rate`, and the population's false-positive rate, in every group."""
    return _by_label(counts, _rate(_labelled(counts, "Equalised odds")[:, 0], None), rate, size, groups)


def narrowed_gap(counts: np.ndarray, size: int, share: float) -> np.ndarray | None:
    """Quotas that move each group's rate this share of the way to the population's; None if rows run out."""
    rates = (1 - share) * counts[:, 1] / np.maximum(counts.sum(axis=1), 1) + share * _rate(counts, None)
    try:
        return _quotas(counts, rates, size, [""] * len(counts))
    except InputError:
        return None


def _labelled(counts: np.ndarray, criterion: str) -> np.ndarray:
    if counts.ndim != 3:
        raise InputError(f"{criterion} needs the true label: name its column with `label`")
    return counts


def _rate(counts: np.ndarray, rate: float | None) -> float:
    if rate is None:
        return float(counts[:, 1].sum() / max(1, counts.sum()))
    if not 0 <= rate <= 1:
        raise InputError(f"`rate` must be from 0 to 1, not {rate}")
    return rate


def _by_label(
    counts: np.ndarray, false_rates: np.ndarray | float, rate: float | None, size: int, groups: Sequence[str]
) -> np.ndarray:
    rates = np.empty((len(counts), 2))
    rates[:, 0] = false_rates
    rates[:, 1] = _rate(counts[:, 1], rate)
    strata = [f"{group} with a {label} label" for group in groups for label in ("negative", "positive")]
    return _quotas(counts.reshape(-1, 2), rates.ravel(), size, strata).reshape(counts.shape)


def _quotas(counts: np.ndarray, rates: np.ndarray, size: int, strata: Sequence[str]) -> np.ndarray:
    """Quotas by [stratum, outcome] that keep each stratum's share and give it its rate."""
    if size < 1:
        raise InputError(f"`size` must be at least 1, not {size}")
    shares = counts.sum(axis=1, keepdims=True) / counts.sum() * np.column_stack([1 - rates, rates])
    _check_possible(counts, shares, size, strata)
    return _rounded(size * shares, counts, rates, size)


def _check_possible(counts: np.ndarray, shares: np.ndarray, size: int, strata: Sequence[str]) -> None:
    """A size works if no cell's exact quota, rounded to the nearest row, is more than the cell has."""
    rows = int(counts.sum())
    with np.errstate(divide="ignore"):
        limits = np.ceil((counts + 0.5) / shares) - 1
    stratum, outcome = np.unravel_index(limits.argmin(), limits.shape)
    largest = int(min(limits.min(), rows))
    if size <= largest:
        return
    if largest == rows:
        raise InputError(
            f"`size` {size:,} is more rows than there are. The largest size that works is {rows:,}"
        )
    needed = max(round(size * shares[stratum, outcome]), counts[stratum, outcome] + 1)
    remedy = f"The largest size that works is {largest:,}" if largest else "No size works"
    raise InputError(
        f"A sample of {size:,} needs {needed:,} {'positive' if outcome else 'negative'} outcomes from "
        f"{strata[stratum]}, which has {counts[stratum, outcome]:,}. {remedy}; "
        "or change `rate`, or leave the group out with `where`"
    )


def _rounded(targets: np.ndarray, counts: np.ndarray, rates: np.ndarray, size: int) -> np.ndarray:
    """Round each target up or down, so that they sum to `size` with the least squared error in the rates."""
    low = np.minimum(np.floor(targets + 1e-9).astype(np.int64), counts)
    high = np.minimum(np.ceil(targets - 1e-9).astype(np.int64), counts)
    # Where several cells are taken whole, the others may have to make up more than their own fractions.
    high = np.minimum(high + max(0, size - high.sum()), counts)
    spare = size - int(low.sum())
    # Dynamic programming over the strata: for each number of spare rows given out, the best way so far.
    best: dict[int, tuple[float, tuple]] = {0: (0.0, ())}
    for least, most, target, rate in zip(
        low.tolist(), high.tolist(), targets.sum(axis=1), rates, strict=True
    ):
        following: dict[int, tuple[float, tuple]] = {}
        for pair in product(range(least[0], most[0] + 1), range(least[1], most[1] + 1)):
            cost = _cost(pair, float(target), float(rate), size)
            extra = sum(pair) - sum(least)
            for given, (total, pairs) in best.items():
                if given + extra <= spare and total + cost < following.get(given + extra, (np.inf,))[0]:
                    following[given + extra] = (total + cost, (*pairs, pair))
        best = following
    return np.array(best[spare][1], np.int64)


def _cost(pair: tuple[int, ...], target: float, rate: float, size: int) -> float:
    rows = sum(pair)
    off_share = _WEIGHT_OF_SHARES * ((rows - target) / size) ** 2
    if not rows:
        return off_share + (_COST_OF_DROPPING if target >= 1 else 0.0)
    return off_share + (pair[1] / rows - rate) ** 2
