"""What the audit job says about its work: result.json's own keys, the warnings and the summary."""

from dataclasses import asdict
from typing import Any

import numpy as np

from otdist.auditing import (
    AUDITORS,
    OWN_COLUMNS,
    TRIALS,
    AuditResult,
    AuditTest,
    Evidence,
    Stress,
    fairness_intervals,
    is_too_close,
)
from otdist.tables import Table, listed

from ...output import REPORT, OutputFolder
from ...report.page import figure
from ...summary import Summary
from ...tables import describe_columns, describe_input
from . import wording
from .settings import AuditSettings

_NO_ACQUITTAL = "That is no evidence that the decisions are fair"


def describe(
    settings: AuditSettings, evidence: Evidence, found: AuditResult, sample: Table
) -> dict[str, Any]:
    role, url = settings.baseline
    whole = fairness_intervals(evidence.baseline_counts) if evidence.knows_decisions else {}
    return {
        "verdict": found.verdict,
        "p_value": found.p_value,
        "level": found.level,
        "seed": found.seed,
        "evidence": wording.reasons(evidence, found),
        "held": {
            "role": role,
            "decisions": evidence.knows_decisions,
            "description": wording.baseline_description(evidence),
        },
        "families": wording.families(evidence, found),
        "tests": [_test(test) for test in found.tests],
        "membership": found.membership
        and asdict(found.membership) | {"altered": dict(found.membership.altered)},
        "fairness": {
            "positive": evidence.claimed_cells.outcome.describe(1),
            "sample": {name: asdict(each) for name, each in found.fairness.items()},
            "baseline": {name: each.value for name, each in whole.items()},
            "groups": _groups(evidence),
        },
        "input": {
            "sample": describe_input([settings.sample], evidence.sample)
            | {"fingerprint": sample.fingerprint},
            "baseline": describe_input([url], evidence.baseline),
        },
        "columns": evidence.encoding and describe_columns(evidence.encoding),
        "stress": None,
    }


def _test(test: AuditTest) -> dict[str, Any]:
    low, median, high = np.quantile(test.honest, [0.025, 0.5, 0.975]).tolist()
    named = {name: getattr(test, name) for name in ("family", "name", "group", "p_value", "observed")}
    return named | {"honest": {"low": low, "median": median, "high": high}}


def _groups(evidence: Evidence) -> list[dict[str, Any]]:
    def side(counts: np.ndarray) -> dict[str, Any]:
        rate = float(counts[..., 1].sum() / counts.sum()) if counts.ndim and counts.sum() else None
        return {"rows": int(counts.sum()), "positive_rate": rate}

    triples = zip(evidence.cells.group_names, evidence.claimed_counts, evidence.baseline_counts, strict=True)
    return [
        {"name": name, "sample": side(own), "baseline": side(other)}
        for name, own, other in triples
        if own.any() or other.any()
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


def cautions(evidence: Evidence, tests: tuple[AuditTest, ...]) -> list[str]:
    found = []
    sample = evidence.sample
    if evidence.gaps:
        tested = (
            "only the rows that have one were tested"
            if evidence.knows_decisions
            else "no decision could be tested"
        )
        found.append(
            f"The {evidence.role} lacks {evidence.gaps:,} decisions, so {tested}. Blanks can hide a gap."
        )
    elif not evidence.knows_decisions:
        found.append(
            f"Only the sample's {evidence.cells.outcome.name!r} is known, so the decisions could not be tested. "
            "A well-rigged sample passes tests of features alone."
        )
    if evidence.unshared:
        found.append(f"The sample lacks {listed(evidence.unshared)}, which could therefore not be tested.")
    if left_out := sample.table.rows - sample.rows:
        found.append(
            f"{left_out:,} rows of the sample were left out, for failing --where or lacking a group or decision."
        )
    if evidence.undecided:
        found.append(
            f"{evidence.undecided:,} rows of the sample lack a decision or a label, so its fairness figures leave them "
            "out. Blanking chosen rows would hide a gap."
        )
    if not evidence.is_filtered:
        found.append(
            "The sample lacks a column that --where names, so all its rows were taken to meet the condition. "
            "If it was drawn from the whole table, leave --where out."
        )
    if evidence.encoding and evidence.role == "reference" and not any(map(is_too_close, tests)):
        found.append("The sample shares rows with the reference, so it was not tested for being too close.")
    if OWN_COLUMNS[1] in [column.name for column in sample.table.columns]:
        notice = sample.table.read(0, OWN_COLUMNS[1:])[0][0].as_py()
        found.append(f"The sample calls itself {notice!r}. The tests take no notice of that.")
    return found


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    detected = result["verdict"] == "detected"
    gap = result["fairness"]["sample"]["parity_gap"]
    facts = {"Held": result["held"]["description"]}
    facts["Parity gap"] = f"{gap['value']:.1%} in the sample ({gap['low']:.1%} to {gap['high']:.1%})"
    if (whole := result["fairness"]["baseline"].get("parity_gap")) is not None:
        other = "reference" if result["held"]["role"] == "reference" else "population"
        facts["Parity gap"] += f", {whole:.1%} in the {other}"
    facts |= {f"Evidence {number}": line for number, line in enumerate(result["evidence"][:4], 1)}
    for row in (result["stress"] or {}).get("could_hide", ()):
        facts[f"Could hide in {row['size']:,} rows"] = (
            f"{row['with_decisions']:.1%} with the decisions known, {row['features_only']:.1%} without"
        )
    facts |= {"Seed": str(result["seed"]), "Report": output.show(REPORT)}
    title = f"Rigging {result['verdict']} (p = {figure(result['p_value'])})"
    finding = "Rigging was detected" if detected and result["settings"]["fail_on_detection"] else None
    return Summary(
        title if detected else f"{title}. {_NO_ACQUITTAL}", facts, tuple(result["warnings"]), finding
    )
