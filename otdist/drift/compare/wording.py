"""What is said of a comparison, given its record: the headline, the summary's facts and the warnings."""

from typing import Any

import numpy as np

from ...jobs.describing import in_segments
from ...tables.correspondence import spelling_cautions
from ...tables.names import listed

SIGNIFICANT = 0.05
_TERMS = 4
_TOLD = 5
_SHARE_WORTH_A_WARNING = 0.01


def headline(result: dict[str, Any]) -> str:
    if result["p_value"] <= SIGNIFICANT:
        return "The tables differ by more than chance"
    if any((each["p_value"] or 1) <= SIGNIFICANT for each in (*result["columns"], *result["segments"])):
        return "No joint difference beyond chance, but a column or segment moved"
    if _came_or_went(result["segments"]):
        return "No joint difference beyond chance, but a segment is in only one table"
    if any(each["kind"] != "volume" for each in result["findings"]):
        return "No joint difference beyond chance, but something has changed"
    return "No difference beyond chance"


def _came_or_went(segments: list[dict[str, Any]]) -> bool:
    """Whether a segment has too many rows for chance to have put them all in one table."""
    rows = np.array([[each["reference_rows"], each["current_rows"]] for each in segments]).reshape(-1, 2)
    shares = rows.sum(axis=0) / max(1, rows.sum())
    chances = np.prod(shares ** rows[~rows.all(axis=1)], axis=1)
    return bool(np.any(2 * len(rows) * chances <= SIGNIFICANT))


def formula(direction: dict[str, Any]) -> str:
    terms = direction["weights"]
    shown = (
        f"{'-' if term['weight'] < 0 else '+'} {abs(term['weight']):.2f} {term['name']}"
        for term in terms[:_TERMS]
    )
    more = f" and {len(terms) - _TERMS:,} more" if len(terms) > _TERMS else ""
    return " ".join(shown).removeprefix("+ ") + more


def misreading_cautions(result: dict[str, Any]) -> list[str]:
    """Differences that may come from how the tables were spelt or read, and not from their data."""
    return [
        caution
        for column in result["columns"]
        if not _was_constant(column)
        for caution in spelling_cautions(
            column["name"],
            column["vanished"]["levels"],
            column["unseen"]["levels"],
            column["missing"]["current"] - column["missing"]["reference"],
        )
    ]


def _was_constant(column: dict[str, Any]) -> bool:
    return column["left_out"] in ("constant", "empty") and bool(column["distance"])


def change_cautions(result: dict[str, Any]) -> list[str]:
    """Changes that the joint distance hides, or leaves out."""
    named = {each["columns"][0] for each in result["findings"] if each["columns"]}
    found = [
        caution
        for column in result["columns"]
        for caution in _column_cautions(column, column["name"] in named)
    ]
    for side, other in ("reference", "current"), ("current", "reference"):
        if alone := [
            each["name"] for each in result["segments"] if each[f"{side}_rows"] and not each[f"{other}_rows"]
        ]:
            found.append(f"Only the {side} table has rows {in_segments(result['by'], alone)}.")
    if added := result["added_columns"]:
        found.append(f"Only the current table has {listed(added)}, which could not be compared.")
    return found


def _column_cautions(column: dict[str, Any], has_finding: bool) -> list[str]:
    name = repr(column["name"])
    unseen = column["unseen"]
    vanished = column["vanished"]
    if _was_constant(column):
        return [
            f"{name} was {column['left_out']} in the reference, and differs from that in "
            f"{100 * column['distance']:.3g}% of the current rows. It is no part of the joint distance."
        ]
    before, now = column["missing"].values()
    if not has_finding:
        return []
    found = []
    if abs(now - before) >= _SHARE_WORTH_A_WARNING:
        found.append(f"{name} is missing in {now:.1%} of rows, against {before:.1%} in the reference.")
    if unseen["share"] >= _SHARE_WORTH_A_WARNING:
        gone = f" No row has {listed(vanished['levels'][:4])} any more." if vanished["count"] else ""
        found.append(
            f"{name} has values that the reference lacks, such as {listed(unseen['levels'][:4])}, in "
            f"{unseen['share']:.1%} of rows.{gone}"
        )
    return found


def facts_of(result: dict[str, Any]) -> dict[str, str]:
    errors = (
        f"standard error {result['standard_error']:.2g}, binning error about {result['error_estimate']:.1g}"
    )
    facts = {"Distance": f"{result['distance']:.3g} ({errors})"}
    if floor := result["noise_floor"]:
        facts["Noise floor"] = f"{floor['scaled']:.3g}"
    facts["p-value"] = f"{result['p_value']:.3g}"
    facts |= {f"Finding {at}": each["sentence"] for at, each in enumerate(result["findings"][:_TOLD], 1)}
    facts["Columns that moved"] = _moved(result["columns"])
    if result["p_value"] <= SIGNIFICANT:
        facts["Direction"] = formula(result["direction"])
    if result["by"]:
        facts["Segments that moved"] = _moved(result["segments"])
    left_out = (each for each in result["columns"] if each["left_out"])
    if unmeasured := [each["name"] for each in left_out if each["measure"] == "missing-rate"]:
        facts["Not compared, as identifiers or text"] = listed(unmeasured)
    return facts


def _moved(parts: list[dict[str, Any]]) -> str:
    moved = [
        f"{each['name']} ({each['distance']:.3g})" for each in parts if (each["p_value"] or 1) <= SIGNIFICANT
    ]
    more = f" and {len(moved) - 5:,} more" if len(moved) > 5 else ""
    return ", ".join(moved[:5]) + more or "none beyond chance"
