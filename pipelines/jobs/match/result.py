"""What the match job says about its work: result.json's own keys, and the summary."""

from typing import Any

import numpy as np

from otdist import Matching
from otdist.table_transport import Group
from otdist.tables import Encoding, Scaled

from ...output.folder import REPORT, OutputFolder
from ...runtime.tables import describe_columns, describe_input
from ...summary import Summary
from ..sides import Sides, by_columns
from .report import verdict
from .settings import MatchSettings

MATCHES = "matches.parquet"


def shares_of(groups: list[Group], matchings: list[Matching], settings: MatchSettings) -> np.ndarray:
    """Each group's part of all the mass: by its pairs, or else by its mass in A."""
    masses = (
        [min(each.shape) for each in matchings] if settings.one_to_one else [each.mass for each in groups]
    )
    return np.array(masses) / np.sum(masses)


def describe(
    settings: MatchSettings,
    sides: Sides,
    groups: list[Group],
    matchings: list[Matching],
    alone: dict[str, list[int]],
) -> dict[str, Any]:
    shares = shares_of(groups, matchings, settings)
    rounds = max(each.rounds for each in matchings)
    traces = [np.pad(each.trace, (0, rounds - each.rounds), "edge") for each in matchings]
    named = [
        {"name": group.name, "rows": list(each.shape), "cost": each.cost, "lower_bound": each.lower_bound}
        for group, each in zip(groups, matchings, strict=True)
        if group.name is not None
    ]
    kinds = {each.kind for each in matchings}
    moves = (
        shares @ [each.mean_move for each in matchings],
        shares @ [each.typical_move**2 for each in matchings],
    )
    return {
        "kind": "plan" if "plan" in kinds else min(kinds),
        "cost": float(shares @ [each.cost for each in matchings]),
        "lower_bound": float(shares @ [each.lower_bound for each in matchings]),
        "rounds": rounds,
        "stopped": max(matchings, key=lambda each: (each.stopped != "solved exactly", each.rounds)).stopped,
        "trace": (shares @ traces).tolist(),
        "columns": _columns(sides[0].encoding, *moves),
        "by": by_columns(sides[0], settings),
        "groups": named
        + [{"name": name, "rows": rows, "cost": None, "lower_bound": None} for name, rows in alone.items()],
        "reference": describe_input([settings.reference], sides[0].selection),
        "current": describe_input([settings.current], sides[1].selection),
        "encoding": describe_columns(sides[0].encoding),
    }


def _columns(encoding: Encoding, means: np.ndarray, squares: np.ndarray) -> list[dict[str, Any]]:
    """Each one's share of the cost, and a number's mean and typical move in its own units, or a time's in days."""
    found = []
    for feature, span in zip(encoding.features, encoding.spans, strict=True):
        mean = typical = None
        if isinstance(feature, Scaled):
            unit = feature.scale / (864e8 if feature.kind == "time" else 1)
            mean = float(means[span.start] * unit)
            typical = float(np.sqrt(squares[span.start]) * unit)
        share = float(squares[span].sum() / (squares.sum() or 1))
        found.append({"name": feature.name, "share": share, "mean_move": mean, "typical_move": typical})
    return sorted(found, key=lambda each: -each["share"])


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    facts = {
        "Mean squared distance": f"{result['cost']:.4g}",
        "Lower bound": f"{result['lower_bound']:.4g}. {verdict(result)}",
        "Rounds": f"{result['rounds']:,} ({result['stopped']})",
        "Pairs": output.show(MATCHES),
        "Report": output.show(REPORT),
    }
    return Summary(f"Matched in {result['pairs']:,} pairs", facts, tuple(result["warnings"]))
