"""Run every test that the evidence allows, and give the verdict."""

import secrets
from dataclasses import dataclass, field

import numpy as np

from ..arguments import number
from ..errors import InputError
from ..execution.executor import Executor
from ..randomness import stream
from .counts import CountTests
from .evidence import Evidence
from .features import FeatureTests
from .findings import AuditTest, draws_for, is_too_close, least_p_value, share_level
from .intervals import Interval, fairness_intervals
from .layout import Layout
from .membership import Membership, look_up_rows
from .spreadsheet_rounding import rounded_like
from .stress import Stress
from .urn import URN_SAMPLE_ROWS, histogram_of, sample_urn

LEVELS = 0.001, 0.2
_NEGLIGIBLE_OVERLAP = 0.01


@dataclass(frozen=True, eq=False)
class AuditResult:
    verdict: str
    """Either "detected" or "not detected". The second is no evidence that the decisions are fair."""
    p_value: float
    """The least of the tests'; 0 if the sample has rows that no draw could have given."""
    level: float
    seed: int
    tests: tuple[AuditTest, ...] = field(repr=False)
    """The strongest evidence first."""
    membership: Membership | None = field(repr=False)
    """None without the population's rows."""
    fairness: dict[str, Interval] = field(repr=False)
    """What the sample shows."""
    stress: Stress | None = field(default=None, repr=False)


def fresh_seed() -> int:
    """A seed that whoever made the sample cannot have known, and that JSON holds exactly."""
    return secrets.randbits(53)


def checked_level(level: float) -> float:
    if not LEVELS[0] <= number("level", level) <= LEVELS[1]:
        raise InputError(f"level must be from {LEVELS[0]} to {LEVELS[1]}, not {level!r}")
    return float(level)


def examine(evidence: Evidence, level: float, seed: int, executor: Executor) -> AuditResult:
    membership = None
    tests = []
    if evidence.role == "population":
        names = [name for name, column in evidence.profile.items() if column.kind != "empty"]
        membership = _look_up(evidence, names, executor)
        tests += [_certain("not in the population", membership.foreign)]
        tests += [_certain("repeated too often", membership.repeated)]
    elif evidence.role == "counts":
        tests += [
            _certain(
                "more than a cell has", np.maximum(evidence.sample_counts - evidence.urn_counts, 0).sum()
            )
        ]
    if evidence.sample.rows <= evidence.urn_counts.sum():
        tests += share_level(_random_tests(evidence, draws_for(level), seed, executor))
    p_value = least_p_value(tests)
    return AuditResult(
        "detected" if p_value <= level else "not detected",
        p_value,
        level,
        seed,
        tuple(sorted(tests, key=_strength)),
        membership,
        fairness_intervals(evidence.claimed_counts),
    )


def _look_up(evidence: Evidence, names: list[str], executor: Executor) -> Membership:
    return look_up_rows(
        evidence.sample, rounded_like(evidence.baseline, evidence.sample, names), names, executor
    )


def _overlaps_reference(evidence: Evidence, names: list[str], executor: Executor) -> bool:
    """Two honest samples of a small population share rows, and so lie closer than two parts of one table do."""
    found = _look_up(evidence, names, executor)
    shared = evidence.sample.rows - found.foreign - found.repeated
    return 2 * shared > _NEGLIGIBLE_OVERLAP * (evidence.sample.rows + evidence.baseline.rows)


def _certain(name: str, rows: int) -> AuditTest:
    return AuditTest("rows", name, 0.0 if rows else 1.0, float(rows), np.zeros(1))


def _strength(test: AuditTest) -> tuple[float, float]:
    return test.p_value, -abs(test.observed - test.honest.mean()) / (test.honest.std() or 1)


def _random_tests(evidence: Evidence, draws: int, seed: int, executor: Executor) -> list[AuditTest]:
    size = evidence.sample.rows
    counts = evidence.urn_counts
    by_count = CountTests(counts, size, 5 * draws + 4, stream(seed, "audit counts")).test(
        evidence.sample_counts
    )
    if evidence.encoding is None:
        return by_count
    rng = stream(seed, "audit features")
    encoding = evidence.encoding
    groups = evidence.groups
    parts = [(encoding.points(rows), groups.source(rows)) for rows in (evidence.sample, *evidence.urn)]
    stand_in = sample_urn(parts[1:], URN_SAMPLE_ROWS, rng, executor)
    layout = Layout(stand_in.x, encoding, counts.reshape(len(counts), -1).sum(axis=1), rng)
    urn = histogram_of(parts[1:], layout, executor)
    tests = FeatureTests(layout, stand_in, urn, size, groups.group_names, draws, rng)
    by_feature = tests.test(histogram_of(parts[:1], layout, executor.local()))
    if evidence.role == "reference" and _overlaps_reference(evidence, list(encoding.columns), executor):
        by_feature = [test for test in by_feature if not is_too_close(test)]
    return by_count + by_feature
