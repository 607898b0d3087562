"""What the distance job says about its work: result.json's own keys, the warnings and the summary."""

from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from otdist.arguments import recorded_by
from otdist.drift import PERMUTATIONS, ColumnShift, Direction, Drift, Reference
from otdist.jobs import Summary, describe_columns, describe_input, in_segments, why_left_out
from otdist.tables import (
    Encoding,
    Selection,
    added_columns,
    hashed_columns,
    listed,
    spelling_cautions,
    spelt,
)

from ...output.folder import REPORT, OutputFolder
from .report import SIGNIFICANT, formula, headline
from .settings import DistanceSettings

_LISTED_LEVELS = 20
_TOLD = 5
_SHARE_WORTH_A_WARNING = 0.01


def describe(
    settings: DistanceSettings, reference: Reference, current: Selection, drift: Drift
) -> dict[str, Any]:
    scheme = reference.scheme
    distance = drift.distance
    encoding = scheme.encoding
    sizes = (reference.summary.rows, current.rows)
    added = added_columns([*encoding.columns, *encoding.left_out], current.table.columns)
    return {
        "distance": distance.value,
        "standard_error": distance.standard_error,
        "error_bound": distance.error_bound,
        "error_estimate": drift.error_estimate,
        "findings": [each.to_json() for each in drift.findings],
        "noise_floor": asdict(drift.noise_floor) if drift.noise_floor else None,
        "p_value": drift.p_value,
        "permutations": PERMUTATIONS,
        "above_limit": settings.fail_above is not None and distance.value > settings.fail_above,
        "p": settings.p,
        "slices": distance.slices,
        "seed": scheme.choices.seed,
        "where": list(scheme.choices.where),
        "columns": [_column(shift, encoding, sizes) for shift in drift.columns],
        "added_columns": [] if scheme.choices.features else added,
        "direction": _direction(drift.direction, encoding),
        "by": recorded_by(scheme.by.columns if scheme.by else ()),
        "segments": [asdict(segment) for segment in drift.segments],
        "reference": reference.origin,
        "current": describe_input([settings.current], current),
        "encoding": describe_columns(encoding) | {"hashed": hashed_columns(encoding)},
    }


def _column(shift: ColumnShift, encoding: Encoding, sizes: tuple[int, int]) -> dict[str, Any]:
    means = [
        spelt(mean, "time") if shift.kind == "time" and mean is not None else mean for mean in shift.mean
    ]
    return {
        "name": shift.name,
        "kind": shift.kind,
        "measure": shift.measure,
        "distance": shift.distance,
        "p_value": shift.p_value,
        "left_out": why_left_out(encoding, shift.name),
        "mean": {"reference": means[0], "current": means[1]},
        "missing": {"reference": shift.missing[0], "current": shift.missing[1]},
        "unseen": _levels(shift.unseen, sizes[1]),
        "vanished": _levels(shift.vanished, sizes[0]),
    }


def _levels(counts: dict[str, int], rows: int) -> dict[str, Any]:
    levels = list(islice(counts, _LISTED_LEVELS))
    return {"count": len(counts), "share": sum(counts.values()) / rows, "levels": levels}


def _direction(direction: Direction, encoding: Encoding) -> dict[str, Any]:
    weights = direction.weights
    columns = encoding.origins
    order = np.argsort(-np.abs(weights), kind="stable")[: np.count_nonzero(weights)]
    terms = [{"name": encoding.names[k], "column": columns[k], "weight": float(weights[k])} for k in order]
    return {"distance": direction.distance, "found_by": direction.found_by, "weights": terms}


def cautions(result: dict[str, Any]) -> list[str]:
    found = [caution for column in result["columns"] for caution in _column_cautions(column)]
    for side, other in ("reference", "current"), ("current", "reference"):
        if alone := [
            each["name"] for each in result["segments"] if each[f"{side}_rows"] and not each[f"{other}_rows"]
        ]:
            found.append(f"Only the {side} table has rows {in_segments(result['by'], alone)}.")
    if added := result["added_columns"]:
        found.append(f"Only the current table has {listed(added)}, which could not be compared.")
    return found


def _column_cautions(column: dict[str, Any]) -> list[str]:
    name = repr(column["name"])
    unseen = column["unseen"]
    vanished = column["vanished"]
    if column["left_out"] in ("constant", "empty") and column["distance"]:
        return [
            f"{name} was {column['left_out']} in the reference, and differs from that in "
            f"{100 * column['distance']:.3g}% of the current rows. It is no part of the joint distance."
        ]
    before, now = column["missing"].values()
    found = spelling_cautions(column["name"], vanished["levels"], unseen["levels"], now - before)
    if column["p_value"] > SIGNIFICANT:
        return found
    if abs(now - before) >= _SHARE_WORTH_A_WARNING:
        found.append(f"{name} is missing in {now:.1%} of rows, against {before:.1%} in the reference.")
    if unseen["share"] >= _SHARE_WORTH_A_WARNING:
        gone = f" No row has {listed(vanished['levels'][:4])} any more." if vanished["count"] else ""
        found.append(
            f"{name} has values that the reference lacks, such as {listed(unseen['levels'][:4])}, in "
            f"{unseen['share']:.1%} of rows.{gone}"
        )
    return found


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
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
    facts["Report"] = output.show(REPORT)
    limit = result["settings"]["fail_above"]
    finding = f"The distance {result['distance']:.6g} is above {limit:g}" if result["above_limit"] else None
    return Summary(headline(result), facts, tuple(result["warnings"]), finding)


def _moved(parts: list[dict[str, Any]]) -> str:
    moved = [
        f"{each['name']} ({each['distance']:.3g})" for each in parts if (each["p_value"] or 1) <= SIGNIFICANT
    ]
    more = f" and {len(moved) - 5:,} more" if len(moved) > 5 else ""
    return ", ".join(moved[:5]) + more or "none beyond chance"
