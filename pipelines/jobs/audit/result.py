"""What the audit job says about its work: result.json's own keys, the warnings and the summary."""

from dataclasses import asdict
from typing import Any

import numpy as np

from otdist.fairness.audit import (
    AUDITORS,
    EQUALITY,
    OWN_COLUMNS,
    TRIALS,
    AuditInputs,
    AuditResult,
    AuditTest,
    Design,
    Interval,
    Stress,
    fairness_intervals,
    is_too_close,
)
from otdist.fairness.headline_gaps import GAPS, gap_title, why_no_gap
from otdist.jobs import Summary, describe_columns, describe_input
from otdist.tables import Table, listed

from ...output.folder import REPORT, OutputFolder
from ...report.page import figure
from . import wording
from .settings import AuditSettings

_NO_ACQUITTAL = "That is no evidence that the decisions are fair"


def describe(
    settings: AuditSettings, inputs: AuditInputs, design: Design, found: AuditResult, sample: Table
) -> dict[str, Any]:
    role, url = settings.baseline
    whole = fairness_intervals(inputs.baseline_counts) if inputs.knows_decisions else {}
    names = [each.name for each in found.groups if each.is_large]
    is_large = np.isin(inputs.cells.group_names, names)
    among_large = fairness_intervals(inputs.baseline_counts[is_large]) if whole and found.large_groups else {}
    return {
        "verdict": found.verdict,
        "p_value": found.p_value,
        "level": found.level,
        "seed": found.seed,
        "evidence": wording.reasons(inputs, design, found),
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
            "sample": describe_input([settings.sample], inputs.sample) | {"fingerprint": sample.fingerprint},
            "baseline": None if role == "alone" else describe_input([url], inputs.baseline),
        },
        "columns": inputs.encoding and describe_columns(inputs.encoding),
        "stress": None,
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


def describe_stress(stress: Stress) -> dict[str, Any]:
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
            f"{left_out:,} rows of the sample were left out, for failing --where or lacking a group or decision."
        )
    if inputs.undecided:
        found.append(
            f"{inputs.undecided:,} rows of the sample lack a decision or a label, so its fairness figures leave them "
            "out. Blanking chosen rows would hide a gap."
        )
    if not inputs.is_filtered:
        found.append(
            "The sample lacks a column that --where names, so all its rows were taken to meet the condition. "
            "If it was drawn from the whole table, leave --where out."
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
        found.append("The strata's sizes are unknown, so the rates are not weighted. Give --weights.")
    return found


def headline(result: dict[str, Any]) -> str:
    if result["only_group_sizes"]:
        return "Not a uniform sample, but only by its groups' sizes"
    return f"Rigging {result['verdict']}"


def _fairness_facts(result: dict[str, Any]) -> dict[str, str]:
    fair = result["fairness"]
    large = fair["large_groups"]
    if not large["sample"]:
        return {"Parity gap": why_no_gap(result["settings"]["min_group"])}
    other = "reference" if result["held"]["role"] == "reference" else "population"
    facts = {}
    for name in filter(large["sample"].__contains__, GAPS):
        text = "{value:.1%} in the sample ({low:.1%} to {high:.1%})".format(**large["sample"][name])
        if name in large["baseline"]:
            text += f", {large['baseline'][name]:.1%} in the {other}"
        if fair["weighted"]:
            text += f"; unweighted, the sample shows {large['unweighted'][name]:.1%}"
        facts[gap_title(name, len(large["names"]), len(fair["groups"]), fair["weighted"])] = text
    if result["settings"]["reference_group"] and (
        others := [each for each in fair["groups"] if each["is_large"] and each["difference"]]
    ):
        farthest = max(others, key=lambda each: abs(each["difference"]["value"]))
        facts[f"Farthest from {fair['reference_group']}{', weighted' * fair['weighted']}"] = (
            "{}, by {value:+.1%} ({low:+.1%} to {high:+.1%})".format(
                farthest["name"], **farthest["difference"]
            )
        )
    return facts


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    detected = result["verdict"] == "detected"
    facts = {"Held": result["held"]["description"]} | _fairness_facts(result)
    facts |= {f"Evidence {number}": line for number, line in enumerate(result["evidence"][:4], 1)}
    for row in (result["stress"] or {}).get("could_hide", ()):
        facts[f"Could hide in {row['size']:,} rows"] = (
            f"{row['with_decisions']:.1%} with the decisions known, {row['features_only']:.1%} without"
        )
    facts |= {"Seed": str(result["seed"]), "Report": output.show(REPORT)}
    title = f"{headline(result)} (p = {figure(result['p_value'])})"
    finding = (
        headline(result).replace("Rigging", "Rigging was")
        if detected and result["settings"]["fail_on_detection"]
        else None
    )
    return Summary(
        title if detected else f"{title}. {_NO_ACQUITTAL}", facts, tuple(result["warnings"]), finding
    )
