"""Tests, the families that they form, and how the chance of a false alarm is shared among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...drift.compare.significance import Trial, corrected_p_values

GAP = "gap"
EQUALITY = "equality"
MOST_FOR_EQUALITY = 0.8
"""The largest share of the level that the test of equal rates may take from the other families."""


@dataclass(frozen=True, eq=False)
class AuditTest:
    """One way in which a sample can differ from honest ones."""

    family: str
    """One of "rows", "gap", "equality", "counts", "columns" or "distances"."""
    name: str
    p_value: float
    """Corrected for all the tests of the audit, so it can be compared with the level as it is."""
    observed: float
    honest: np.ndarray = field(repr=False)
    """The same statistic for honest samples of the same size."""
    group: str | None = None
    """The sensitive group, for a test within one."""


class Measure(NamedTuple):
    name: str
    values: np.ndarray
    """The sample's statistic, and then those of honest samples."""
    suspicion: np.ndarray
    """The same on a scale that is positive, not very skewed, and grows with the evidence."""


def nearly_normal(sums_of_squares: np.ndarray) -> np.ndarray:
    return np.cbrt(sums_of_squares)


def upper_tail(name: str, values: np.ndarray) -> Measure:
    return Measure(name, values, nearly_normal(values))


def lower_tail(name: str, values: np.ndarray) -> Measure:
    return Measure(name, values, values.max() - values)


def both_tails(name: str, values: np.ndarray) -> list[Measure]:
    """By rank, since a distance's lower tail is much the shorter. The value itself only breaks ties."""
    ranks = 0.01 * (values - values.mean()) / (values.std() or 1)
    order = np.argsort(values)
    ranks[order] += np.searchsorted(values[order], values[order])
    return [
        Measure(f"{name}, too far", values, ranks - ranks.min()),
        Measure(f"{name}, too close", values, ranks.max() - ranks),
    ]


def is_too_close(test: AuditTest) -> bool:
    return test.family == "distances" and test.name.endswith("too close")


def family_tests(family: str, measures: Sequence[Measure]) -> list[AuditTest]:
    """Tests that are corrected for one another, by the largest standardised statistic, but not for other families."""
    p_values = corrected_p_values([Trial(each.suspicion[0], each.suspicion[1:]) for each in measures])
    return [
        AuditTest(family, name, p_value, float(values[0]), values[1:])
        for (name, values, _), p_value in zip(measures, p_values, strict=True)
    ]


def share_level(tests: Sequence[AuditTest], needed: float = 0.0) -> list[AuditTest]:
    """Correct between families by Bonferroni's rule.

    Quotas are aimed at the gap, so that gets half of the level, and the other families share the rest equally. Where
    it cannot be tested, equal rates take its half. They take the share `needed` if no less would let them be found.
    """
    families = {test.family for test in tests}
    leader = GAP if GAP in families else EQUALITY
    shares = {leader: 0.5} if leader in families and len(families) > 1 else {}
    others = families - set(shares)
    shares |= dict.fromkeys(others, (1 - sum(shares.values())) / max(1, len(others)))
    if (usual := shares.get(EQUALITY, 1.0)) < needed:
        shares = {family: share * (1 - needed) / (1 - usual) for family, share in shares.items()}
        shares[EQUALITY] = needed
    return [replace(test, p_value=min(1.0, test.p_value / shares[test.family])) for test in tests]


def least_p_value(tests: Sequence[AuditTest]) -> float:
    return min((test.p_value for test in tests), default=1.0)


def draws_for(level: float) -> int:
    """Enough honest samples that a family with a sixth of the level still has over a dozen in its tail."""
    return max(2000, round(100 / level)) - 1
