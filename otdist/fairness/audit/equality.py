"""The test of rates that are too equal. Even in a fair population, chance scatters the groups' rates in a sample.

The statistic is Pearson's, less what rounding to whole rows explains, and its lower tail is found by permuting the
outcomes. Real differences only widen the scatter, so a fair population is the hardest case for an honest sample.
"""

from typing import NamedTuple

import numpy as np

from ...drift.compare.significance import permutation_p_value
from .families import EQUALITY, GAP, AuditTest, share_level

# A group of which nearly all rows were drawn has no scatter to test.
_LEAST_VARIANCE = 0.1
_BREAKING_TIES = 1e-3
_MARGIN = 1 + 1e-9


class Equality(NamedTuple):
    tests: list[AuditTest]
    """Those that can reach the level, corrected for one another."""
    least_p_value: float
    """The least that any sample with these totals could have."""

    def beside(self, others: list[AuditTest], level: float) -> list[AuditTest]:
        """All the tests, corrected for one another. Beside a test of the gap, these get no more than their share."""
        has_gap = any(test.family == GAP for test in others)
        needed = 0.0 if has_gap or not self.tests else min(1.0, _MARGIN * self.least_p_value / level)
        return share_level([*others, *self.tests], needed)


class _Scatter(NamedTuple):
    values: np.ndarray
    """The sample's, and then the permutations'."""
    inflation: float
    """How many times likelier the design makes a small value than permuting does."""

    def p_value(self, value: float) -> float:
        return min(1.0, self.inflation * permutation_p_value(-value, -self.values[1:]))


def too_equal(
    claims: np.ndarray, drawn_shares: np.ndarray, level: float, draws: int, rng: np.random.Generator
) -> Equality:
    """`claims` are a `Design`'s, and `drawn_shares` each stratum's share of rows that are in the sample, or 0."""
    scatters = {
        "parity": _scatter(claims if claims.ndim == 4 else claims.sum(axis=3), drawn_shares, draws, rng)
    }
    if claims.ndim == 5:
        false, true = (_scatter(claims[:, :, :, label], drawn_shares, draws, rng) for label in (0, 1))
        scatters["equal opportunity"] = true
        scatters["equalised odds"] = _Scatter(false.values + true.values, false.inflation * true.inflation)
    least = {name: each.p_value(each.values.min()) for name, each in scatters.items()}
    # A test that cannot reach its share of the level takes none of it (Tarone, 1990).
    names = sorted(least, key=least.__getitem__)
    count = max((k for k in range(1, len(names) + 1) if k * least[names[k - 1]] <= level), default=0)
    tests = [
        AuditTest(
            EQUALITY,
            name,
            min(1.0, count * each.p_value(each.values[0])),
            float(each.values[0]),
            each.values[1:],
        )
        for name, each in scatters.items()
        if name in names[:count]
    ]
    return Equality(tests, max(1, count) * least[names[0]])


def _scatter(claims: np.ndarray, drawn_shares: np.ndarray, draws: int, rng: np.random.Generator) -> _Scatter:
    """From sums by [power of the weight, stratum, group, outcome]."""
    variances = _variances(claims, drawn_shares)
    counts, weighted = claims[:2].sum(axis=1)
    kept = (counts.sum(axis=1) > 0) & (variances >= _LEAST_VARIANCE)
    rows = counts[kept].sum(axis=1).round().astype(np.int64)
    positives = rows * weighted[kept, 1] / weighted[kept].sum(axis=1)
    if len(rows) < 2 or not 0 < (total := round(positives.sum())) < rows.sum():
        return _Scatter(np.zeros(1 + draws), 1.0)
    tables = np.vstack([positives, rng.multivariate_hypergeometric(rows, total, draws)])
    rates = tables.sum(axis=1, keepdims=True) / rows.sum()
    misses = np.abs(tables - rows * rates)
    squares = np.maximum(misses - 0.5, 0) ** 2 + _BREAKING_TIES * misses**2
    inflation = np.prod(np.minimum(variances[kept], 1) ** -((1 - rows / rows.sum()) / 2))
    return _Scatter(np.sum(squares / (rows * rates * (1 - rates)), axis=1).round(12), float(inflation))


def _variances(claims: np.ndarray, drawn_shares: np.ndarray) -> np.ndarray:
    """Of each group's rate under the design, over the variance that independent rows would give it."""
    counts, weighted, squared = claims
    rows, totals = counts.sum(axis=(0, 2)), weighted.sum(axis=(0, 2)).clip(1e-100)
    rates = weighted[..., 1].sum(axis=0) / totals
    misses = np.column_stack([-rates, 1 - rates])
    sizes = counts.sum(axis=(1, 2)).clip(1)[:, None]
    within = np.sum(squared * misses**2, axis=2) - np.sum(weighted * misses, axis=2) ** 2 / sizes
    binomial = rates * (1 - rates) / rows.clip(1)
    left = 1 - drawn_shares.clip(0, 1)
    undrawn = left @ counts.sum(axis=2) / rows.clip(1)
    return np.divide(left @ within / totals**2, binomial, out=undrawn, where=binomial > 1e-15)
