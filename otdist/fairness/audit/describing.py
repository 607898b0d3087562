"""An audit as result.json has it, and the warnings about what it could not test."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ...jobs.describing import describe_columns, describe_input
from ...tables.names import listed
from ...tables.table import Table
from . import wording
from .design import Design
from .families import EQUALITY, AuditTest, is_too_close
from .inputs import OWN_COLUMNS, AuditInputs
from .intervals import Interval, fairness_intervals
from .result import AuditResult
from .stress import AUDITORS, TRIALS, Stress


def describe(
    given: tuple[Any, Any], inputs: AuditInputs, design: Design, found: AuditResult, sample: Table
) -> dict[str, Any]:
    """`given` are the sample and the baseline as the caller gave them, and `sample` is the first as it was read."""
    role = inputs.role
    whole = fairness_intervals(inputs.baseline_counts) if inputs.knows_decisions else {}
    names = [each.name for each in found.groups if each.is_large]
    is_large = np.isin(inputs.cells.group_names, names)
    among_large = fairness_intervals(inputs.baseline_counts[is_large]) if whole and found.large_groups else {}
    return {
        "only_group_sizes": found.only_group_sizes,
        "least_equality_p_value": found.least_equality_p_value,
        "design": {
            "strata": design.strata.columns,
            "weights": design.weights,
            "tested_rows": found.tested_rows,
        },
        "held": {
            "role": role,
            "decisions": inputs.knows_decisions,
            "description": wording.baseline_description(inputs),
        },
        "families": wording.families(inputs, found),
        "tests": [_test(test) for test in found.tests],
        "membership": found.membership
        and asdict(found.membership) | {"altered": dict(found.membership.altered)},
        "fairness": {
            "positive": inputs.claimed_cells.outcome.describe(1),
            "weighted": found.weighted,
            "sample": {name: asdict(each) for name, each in found.fairness.items()},
            "unweighted": _values(fairness_intervals(inputs.claimed_counts)),
            "baseline": _values(whole),
            "groups": _groups(inputs, found),
            "reference_group": next(each.name for each in found.groups if each.difference is None),
            "large_groups": {
                "names": names,
                "sample": {name: asdict(each) for name, each in found.large_groups.items()},
                "unweighted": _values(fairness_intervals(inputs.claimed_counts[is_large]))
                if found.large_groups
                else {},
                "baseline": _values(among_large),
            },
        },
        "input": {
            "sample": describe_input(given[0], inputs.sample) | {"fingerprint": sample.fingerprint},
            "baseline": None if role == "alone" else describe_input(given[1], inputs.baseline),
        },
        "columns": inputs.encoding and describe_columns(inputs.encoding),
        "stress": found.stress and _stress(found.stress),
    }


def _values(figures: dict[str, Interval]) -> dict[str, float]:
    return {name: each.value for name, each in figures.items()}


def _test(test: AuditTest) -> dict[str, Any]:
    low, median, high = np.quantile(test.honest, [0.025, 0.5, 0.975]).tolist()
    named = {name: getattr(test, name) for name in ("family", "name", "group", "p_value", "observed")}
    return named | {"honest": {"low": low, "median": median, "high": high}}


def _groups(inputs: AuditInputs, found: AuditResult) -> list[dict[str, Any]]:
    rates = {each.name: each for each in found.groups}

    def in_sample(name: str) -> dict[str, Any]:
        if not (group := rates.get(name)):
            return {"sample": {"rows": 0, "positive_rate": None}, "is_large": False, "difference": None}
        rate = group.rate
        return {
            "sample": {"rows": group.rows, "positive_rate": rate.value, "low": rate.low, "high": rate.high},
            "is_large": group.is_large,
            "difference": group.difference and asdict(group.difference),
        }

    def in_baseline(counts: np.ndarray) -> dict[str, Any]:
        rate = float(counts[..., 1].sum() / counts.sum()) if counts.ndim and counts.sum() else None
        return {"rows": None if inputs.role == "alone" else int(counts.sum()), "positive_rate": rate}

    return [
        {"name": name, **in_sample(name), "baseline": in_baseline(other)}
        for name, other in zip(inputs.cells.group_names, inputs.baseline_counts, strict=True)
        if name in rates or other.any()
    ]


def _stress(stress: Stress) -> dict[str, Any]:
    sizes = sorted({attack.size for attack in stress.attacks})
    return asdict(stress) | {
        "trials": TRIALS,
        "could_hide": [
            {"size": size, **{who: stress.could_hide(size, who) for who in AUDITORS}} for size in sizes
        ],
        "rows_to_demand": [
            {"share": share, **{who: stress.rows_to_demand(share, who) for who in AUDITORS}}
            for share in sorted({attack.share for attack in stress.attacks})
        ],
    }


def cautions(inputs: AuditInputs, design: Design, result: AuditResult) -> list[str]:
    found = []
    tests = result.tests
    sample = inputs.sample
    if inputs.gaps:
        tested = (
            "only the rows that have one were tested"
            if inputs.knows_decisions
            else "no decision could be tested"
        )
        found.append(
            f"The {inputs.role} lacks {inputs.gaps:,} decisions, so {tested}. Blanks can hide a gap."
        )
    elif inputs.role == "alone":
        found.append(
            "The sample was tested alone, for rates that are too equal. A rigger who adds noise to the quotas passes."
        )
    elif not inputs.knows_decisions:
        found.append(
            f"Only the sample's {inputs.cells.outcome.name!r} is known, so the decisions could not be tested. "
            "A well-rigged sample, with noise in its quotas, passes the other tests."
        )
    if not (inputs.knows_decisions or any(test.family == EQUALITY for test in tests)):
        found.append(
            f"Rates that are too equal could not be tested: {wording.why_equality_is_out_of_reach(result)}."
        )
    if inputs.unshared:
        found.append(f"The sample lacks {listed(inputs.unshared)}, which could therefore not be tested.")
    if left_out := sample.table.rows - sample.rows:
        found.append(
            f"{left_out:,} rows of the sample were left out, for failing `where` or lacking a group or decision."
        )
    if inputs.undecided:
        found.append(
            f"{inputs.undecided:,} rows of the sample lack a decision or a label, so its fairness figures leave them "
            "out. Blanking chosen rows would hide a gap."
        )
    if not inputs.is_filtered:
        found.append(
            "The sample lacks a column that `where` names, so all its rows were taken to meet the condition. "
            "If it was drawn from the whole table, leave `where` out."
        )
    if inputs.encoding and inputs.role == "reference" and not any(map(is_too_close, tests)):
        found.append("The sample shares rows with the reference, so it was not tested for being too close.")
    if OWN_COLUMNS[1] in [column.name for column in sample.table.columns]:
        notice = sample.table.read(0, OWN_COLUMNS[1:])[0][0].as_py()
        found.append(f"The sample calls itself {notice!r}. The tests take no notice of that.")
    return found + _design_cautions(inputs, design, result)


def _design_cautions(inputs: AuditInputs, design: Design, result: AuditResult) -> list[str]:
    found = []
    if absent := [
        design.strata.names[k] for k in np.flatnonzero((design.sizes == 0) & (design.pool_sizes > 0))
    ]:
        found.append(f"The sample has no row from {listed(absent)}, so its figures say nothing of them.")
    if design.are_weights_off:
        found.append(f"The weights {design.weights!r} give the strata other shares than the population has.")
    if result.tested_rows < inputs.sample.rows and inputs.role != "alone":
        found.append(
            f"The weights vary within strata, so {result.tested_rows:,} of the sample's rows, drawn by weight, were "
            "compared with honest samples. That makes the tests weaker."
        )
    if (
        inputs.role == "alone"
        and not design.weights
        and set(design.strata.columns) - set(inputs.groups.columns)
    ):
        found.append("The strata's sizes are unknown, so the rates are not weighted. Give `weights`.")
    return found
