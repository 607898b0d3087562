"""What the audit job says about its work: result.json's own keys, the warnings and the summary."""

from dataclasses import asdict
from typing import Any

import numpy as np

from otdist.auditing.case import OWN_COLUMNS, Case
from otdist.auditing.examination import AuditResult
from otdist.auditing.findings import AuditTest, is_too_close
from otdist.auditing.intervals import fairness_intervals
from otdist.auditing.stress import AUDITORS, TRIALS, Stress
from otdist.data.names import listed
from otdist.data.table import Table

from ...output import REPORT, OutputFolder
from ...report.page import figure
from ...summary import Summary
from ...tables import describe_columns, describe_input
from . import wording
from .settings import AuditSettings

_NO_ACQUITTAL = "That is no evidence that the decisions are fair"


def describe(settings: AuditSettings, case: Case, found: AuditResult, sample: Table) -> dict[str, Any]:
    role, url = settings.baseline
    whole = fairness_intervals(case.baseline_counts) if case.knows_decisions else {}
    return {
        "verdict": found.verdict,
        "p_value": found.p_value,
        "level": found.level,
        "seed": found.seed,
        "evidence": wording.evidence(case, found),
        "held": {"role": role, "decisions": case.knows_decisions, "description": wording.holding(case)},
        "families": wording.families(case, found),
        "tests": [_test(test) for test in found.tests],
        "membership": found.membership
        and asdict(found.membership) | {"altered": dict(found.membership.altered)},
        "fairness": {
            "positive": case.claimed_cells.outcome.describe(1),
            "sample": {name: asdict(each) for name, each in found.fairness.items()},
            "baseline": {name: each.value for name, each in whole.items()},
            "groups": _groups(case),
        },
        "input": {
            "sample": describe_input([settings.sample], case.sample) | {"fingerprint": sample.fingerprint},
            "baseline": describe_input([url], case.baseline),
        },
        "columns": case.encoding and describe_columns(case.encoding),
        "stress": None,
    }


def _test(test: AuditTest) -> dict[str, Any]:
    low, median, high = np.quantile(test.honest, [0.025, 0.5, 0.975]).tolist()
    named = {name: getattr(test, name) for name in ("family", "name", "group", "p_value", "observed")}
    return named | {"honest": {"low": low, "median": median, "high": high}}


def _groups(case: Case) -> list[dict[str, Any]]:
    def side(counts: np.ndarray) -> dict[str, Any]:
        rate = float(counts[..., 1].sum() / counts.sum()) if counts.ndim and counts.sum() else None
        return {"rows": int(counts.sum()), "positive_rate": rate}

    triples = zip(case.cells.group_names, case.claimed_counts, case.baseline_counts, strict=True)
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


def cautions(case: Case, tests: tuple[AuditTest, ...]) -> list[str]:
    found, sample = [], case.sample
    if not case.knows_decisions:
        found.append(
            f"Only the sample's {case.cells.outcome.name!r} is known, so the decisions could not be tested. "
            "A well-rigged sample passes tests of features alone."
        )
    if case.unshared:
        found.append(f"The sample lacks {listed(case.unshared)}, which could therefore not be tested.")
    if left_out := sample.table.rows - sample.rows:
        found.append(
            f"{left_out:,} rows of the sample were left out, for failing --where or lacking a group or decision."
        )
    if case.undecided:
        found.append(
            f"{case.undecided:,} rows of the sample lack a decision or a label, so its fairness figures leave them "
            "out. Blanking chosen rows would hide a gap."
        )
    if not case.is_filtered:
        found.append(
            "The sample lacks a column that --where names, so all its rows were taken to meet the condition. "
            "If it was drawn from the whole table, leave --where out."
        )
    if case.encoding and case.role == "reference" and not any(map(is_too_close, tests)):
        found.append("The sample shares rows with the reference, so it was not tested for being too close.")
    if OWN_COLUMNS[1] in [column.name for column in sample.table.columns]:
        notice = sample.table.read(0, OWN_COLUMNS[1:])[0][0].as_py()
        found.append(f"The sample calls itself {notice!r}. The tests take no notice of that.")
    return found


def summarise(result: dict[str, Any], output: OutputFolder) -> Summary:
    detected, gap = result["verdict"] == "detected", result["fairness"]["sample"]["parity_gap"]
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
