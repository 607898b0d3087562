"""Run every test that the inputs allow, and give the verdict."""

import secrets

import numpy as np

from ...arguments import number
from ...errors import InputError
from ...execution.executor import Executor
from ...randomness import stream
from ...tables.names import resolve
from ..sampling.gaps import MIN_GROUP, are_large
from .binning import Binning
from .counts import CountTests
from .design import Design, declared_design, with_equal_chances
from .equality import Equality, too_equal
from .families import MOST_FOR_EQUALITY, AuditTest, draws_for, is_too_close, least_p_value
from .features import FeatureTests
from .inputs import AuditInputs
from .intervals import fairness_intervals, group_rates
from .membership import Membership, look_up_rows
from .pool import POOL_SAMPLE_ROWS, histogram_of, sample_pool, sample_strata, stratum_weights
from .result import AuditResult
from .spreadsheet_rounding import rounded_like

LEVELS = 0.001, 0.2
_NEGLIGIBLE_OVERLAP = 0.01


def fresh_seed() -> int:
    """A seed that whoever made the sample cannot have known, and that JSON holds exactly."""
    return secrets.randbits(53)


def checked_level(level: float) -> float:
    if not LEVELS[0] <= number("level", level) <= LEVELS[1]:
        raise InputError(f"level must be from {LEVELS[0]} to {LEVELS[1]}, not {level!r}")
    return float(level)


def examine(
    inputs: AuditInputs,
    design: Design,
    level: float,
    seed: int,
    executor: Executor,
    min_group: int = MIN_GROUP,
    reference_group: str | None = None,
) -> AuditResult:
    rows = inputs.claimed_counts.reshape(len(inputs.claimed_counts), -1).sum(axis=1)
    reference = int(rows.argmax()) if reference_group is None else _find_group(inputs, rows, reference_group)
    membership = None
    tests = []
    if inputs.role == "population":
        names = [name for name, column in inputs.profile.items() if column.kind != "empty"]
        membership = _look_up(inputs, names, executor)
        tests += [_impossible_rows_test("not in the population", membership.foreign)]
        tests += [_impossible_rows_test("repeated too often", membership.repeated)]
    elif inputs.role == "counts":
        tests += [
            _impossible_rows_test(
                "more than a cell has", np.maximum(inputs.sample_counts - inputs.pool_counts, 0).sum()
            )
        ]
    is_possible = least_p_value(tests) > 0
    tested, even = with_equal_chances(inputs, design, stream(seed, "audit evening"))
    random, equality = _random_tests(tested, even, level, seed, executor)
    tests += random
    p_value = least_p_value(tests)
    only_sizes = is_possible and p_value <= level and _is_only_sizes(inputs, design, level, seed, executor)
    is_large = are_large(inputs.claimed_counts, min_group)
    return AuditResult(
        "detected" if p_value <= level else "not detected",
        p_value,
        level,
        seed,
        tuple(sorted(tests, key=_strength)),
        membership,
        fairness_intervals(*design.sums),
        large_groups=fairness_intervals(*(each[is_large] for each in design.sums))
        if is_large.sum() > 1
        else {},
        groups=group_rates(inputs.cells.group_names, rows, design.sums, is_large, reference),
        least_equality_p_value=equality.least_p_value,
        only_group_sizes=only_sizes,
        tested_rows=tested.sample.rows,
        weighted=design.is_weighted,
        _min_group=min_group,
        _names_reference=reference_group is not None,
    )


def _find_group(inputs: AuditInputs, rows: np.ndarray, text: str) -> int:
    """By its whole name, or by its value where one column makes the groups."""
    first, *others = inputs.cells.sensitive
    names = inputs.cells.group_names
    is_value = not others and text not in names
    group = (
        first.find(text, "`reference_group`")
        if is_value
        else names.index(resolve(text, names, "`reference_group`", "group"))
    )
    if not rows[group]:
        raise InputError(f"`reference_group`: the sample has no decided row with {names[group]}")
    return group


def _is_only_sizes(inputs: AuditInputs, design: Design, level: float, seed: int, executor: Executor) -> bool:
    if design.is_declared or inputs.role == "alone":
        return False
    own, pool = (
        each.reshape(len(each), -1).sum(axis=1) for each in (inputs.sample_counts, inputs.pool_counts)
    )
    sizes = CountTests(pool, inputs.sample.rows, draws_for(level), stream(seed, "audit sizes")).test(own)
    if least_p_value(sizes) > level:
        return False
    stratified = declared_design(inputs, inputs.groups.columns, None, executor)
    return least_p_value(_random_tests(inputs, stratified, level, seed, executor)[0]) > level


def _look_up(inputs: AuditInputs, names: list[str], executor: Executor) -> Membership:
    return look_up_rows(inputs.sample, rounded_like(inputs.baseline, inputs.sample, names), names, executor)


def _overlaps_reference(inputs: AuditInputs, names: list[str], executor: Executor) -> bool:
    """Two honest samples of a small population share rows, and so lie closer than two parts of one table do."""
    found = _look_up(inputs, names, executor)
    shared = inputs.sample.rows - found.foreign - found.repeated
    return 2 * shared > _NEGLIGIBLE_OVERLAP * (inputs.sample.rows + inputs.baseline.rows)


def _impossible_rows_test(name: str, rows: int) -> AuditTest:
    return AuditTest("rows", name, 0.0 if rows else 1.0, float(rows), np.zeros(1))


def _strength(test: AuditTest) -> tuple[float, float]:
    return test.p_value, -abs(test.observed - test.honest.mean()) / (test.honest.std() or 1)


def _random_tests(
    inputs: AuditInputs, design: Design, level: float, seed: int, executor: Executor
) -> tuple[list[AuditTest], Equality]:
    draws = draws_for(level)
    tests: list[AuditTest] = []
    if inputs.role != "alone" and np.all(design.sizes <= design.pool_sizes):
        counting = CountTests(design.pool_counts, design.sizes, 5 * draws + 4, stream(seed, "audit counts"))
        tests = counting.test(design.sample_counts) + _feature_tests(inputs, design, draws, seed, executor)
    # Only a population or its counts say what share of the rows was drawn. Otherwise that share is taken as 0.
    is_finite = inputs.role in ("population", "counts")
    drawn_shares = (
        design.claims[0].reshape(len(design.sizes), -1).sum(axis=1)
        / np.maximum(design.pool_sizes, 1)
        * is_finite
    )
    reach = level * (MOST_FOR_EQUALITY if tests else 1)
    equality = too_equal(design.claims, drawn_shares, reach, 5 * draws + 4, stream(seed, "audit equality"))
    return equality.beside(tests, level), equality


def _feature_tests(
    inputs: AuditInputs, design: Design, draws: int, seed: int, executor: Executor
) -> list[AuditTest]:
    if (encoding := inputs.encoding) is None:
        return []
    rng = stream(seed, "audit features")
    groups = inputs.groups
    strata = design.strata
    parts = [
        (
            encoding.points(rows),
            groups.source(rows),
            *([rows.derived(strata.of, strata.columns, np.int32)] if strata.parts else ()),
        )
        for rows in (inputs.sample, *inputs.pool)
    ]
    weights = None
    if strata.parts:
        subsample = sample_strata(parts[1:], design.sizes, design.pool_sizes, rng, executor)
        weights = stratum_weights(design.sizes, design.pool_sizes)
    else:
        subsample = sample_pool(parts[1:], POOL_SAMPLE_ROWS, rng, executor)
    by_group = design.pool_counts.reshape(*design.pool_counts.shape[:2], -1).sum(axis=2)
    binning = Binning(subsample.x, encoding, by_group[0] if weights is None else weights @ by_group, rng)
    pool = histogram_of(parts[1:], binning, executor, weights)
    tests = FeatureTests(binning, subsample, pool, design.sizes, groups.group_names, draws, rng)
    found = tests.test(histogram_of(parts[:1], binning, executor.local()))
    if inputs.role == "reference" and _overlaps_reference(inputs, list(encoding.columns), executor):
        return [test for test in found if not is_too_close(test)]
    return found
