"""What the repair job says about its work: result.json's own keys, the warnings and the summary."""

from textwrap import shorten
from typing import Any

import numpy as np

from otdist.fairness.repair import Domain, TableRepair, most_telling
from otdist.jobs import Summary, describe_input, why_left_out
from otdist.tables import Groups, Survey, listed

from ...output.folder import REPORT, OutputFolder
from .settings import RepairSettings

REPAIRED = "repaired.parquet"
NOTICE = (
    "These numbers were altered so that they show less of each row's group. They are not what was observed, and are "
    "no evidence of how anyone was treated."
)
_TELLING_AUC = 0.55
_STANDARD_ERRORS = 3
_MOST_RULES_LISTED = 1000


def describe(settings: RepairSettings, survey: Survey, groups: Groups, found: TableRepair) -> dict[str, Any]:
    present = np.flatnonzero(found.counts).tolist()
    moves = found.moves
    verdicts = found.verdicts._asdict()

    def means(sums: np.ndarray, k: int) -> list[float | None]:
        centre = found.features[k].centre
        return [
            float(centre + sums[g, k] / moves.counts[g, k]) if moves.counts[g, k] else None for g in present
        ]

    columns = [
        {
            "name": feature.name,
            "typical_move": float(size := moves.sizes[:, k].sum() / moves.counts[:, k].sum()),
            "typical_move_scaled": float(size / feature.scale),
            "means_before": means(moves.before, k),
            "means_after": means(moves.after, k),
            **_possible_values(found.domains[feature.name]),
        }
        for k, feature in enumerate(found.features)
    ]
    return {
        "repaired": True,
        "amount": settings.amount,
        "map": "sampled" if found.is_sampled else "smooth",
        "sensitive": groups.columns,
        "distance": float(moves.distances.sum() / found.counts.sum()),
        "auc": {name: (most := most_telling(each)) and most._asdict() for name, each in verdicts.items()},
        "groups": [
            {
                "name": groups.names[g],
                "rows": int(found.counts[g]),
                "distance": float(moves.distances[g] / found.counts[g]),
                "auc": {name: each[g]._asdict() if g in each else None for name, each in verdicts.items()},
            }
            for g in present
        ],
        "columns": sorted(columns, key=lambda each: -each["typical_move_scaled"]),
        "rule_count": len(found.rules),
        "rules": [
            {"kind": kind, "rule": text, "columns": list(names), "exceptions": exceptions}
            for kind, text, names, exceptions, _ in found.rules[:_MOST_RULES_LISTED]
        ],
        "not_repaired": _not_repaired(survey, groups, found),
        "dropped": [column.name for column in survey.selection.table.columns if column.unread],
        "input": describe_input(settings.tables, survey.selection),
    }


def _possible_values(domain: Domain) -> dict[str, Any]:
    return {
        "values": None if domain.listed is None else domain.listed.tolist(),
        "step": domain.step / domain.denominator or None,
    }


def _not_repaired(survey: Survey, groups: Groups, found: TableRepair) -> list[dict[str, Any]]:
    reasons = {
        name: why_left_out(survey.encoding, name) for name in survey.encoding.left_out
    } | found.unrepaired
    return [
        {"name": name, "reason": why, "is_feature": name in found.unrepaired}
        for name, why in reasons.items()
        if name not in groups.columns
    ]


def _tells(separation: dict[str, float] | None) -> bool:
    return bool(
        separation
        and separation["auc"] > max(_TELLING_AUC, 0.5 + _STANDARD_ERRORS * separation["standard_error"])
    )


def cautions(result: dict[str, Any]) -> list[str]:
    found = []
    auc = result["auc"]
    others = [each["name"] for each in result["not_repaired"] if each["is_feature"]]
    if result["amount"] == 1 and _tells(auc["after"]):
        repaired = {each["name"] for each in result["columns"]}
        ties = dict.fromkeys(
            name for rule in result["rules"] for name in rule["columns"] if name not in repaired
        )
        found.append(
            f"The repaired columns still show the group, at an AUC of {auc['after']['auc']:.2f}. Missing values, "
            "which stay missing, or a fine pattern between columns can do that."
            + (f" So can the rules that tie them to {listed(list(ties))}, which stay." if ties else "")
        )
    if others and _tells(auc["with_the_rest"]):
        found.append(
            f"These columns cannot be repaired: {listed(others)}. With them a classifier still tells the groups "
            f"apart, at an AUC of {auc['with_the_rest']['auc']:.2f}."
        )
    if small := [each["name"] for each in result["groups"] if not each["auc"]["after"]]:
        found.append(f"These groups have too few rows to judge their repair: {listed(small)}.")
    if result["dropped"]:
        found.append(
            f"These columns could not be read, and are not in {REPAIRED}: {listed(result['dropped'])}."
        )
    return found


def headline(result: dict[str, Any]) -> str:
    count = len(result["columns"])
    how = "Repaired" if result["amount"] == 1 else f"Repaired {100 * result['amount']:g}% of the way:"
    return f"{how} {count:,} column{'s' * (count > 1)} by {' and '.join(result['sensitive'])}"


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    auc = result["auc"]
    facts = {"Repaired": listed([each["name"] for each in result["columns"]])}
    if result["not_repaired"]:
        facts["Not repaired"] = listed([each["name"] for each in result["not_repaired"]])
    if count := result["rule_count"]:
        first = [each["rule"] for each in result["rules"][:3]]
        more = f"; and {count - len(first):,} more" * (count > len(first))
        facts["Rules kept"] = "; ".join(shorten(each, 60, placeholder=" ...") for each in first) + more
    facts["Mean move of a row"] = f"{result['distance']:.3g} standard deviations"
    if auc["after"]:
        facts["Classifier's AUC"] = (
            f"{auc['before']['auc']:.3f} before, {auc['after']['auc']:.3f} after; 0.5 is chance"
        )
    facts |= {"Table": f"{output.show(REPAIRED)} (altered, and labelled so)", "Report": output.show(REPORT)}
    return Summary(headline(result), facts, tuple(result["warnings"]))
