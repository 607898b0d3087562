"""What the sinkhorn job says about its work: result.json's own keys, the warnings and the summary."""

from dataclasses import asdict
from typing import Any

import numpy as np

from otdist.jobs import Summary, describe_columns, describe_input
from otdist.table_transport import (
    PARTNERLESS,
    Flows,
    Movement,
    Segment,
    Sides,
    TableTransport,
    UnmatchedRows,
    by_columns,
    column_cautions,
)
from otdist.tables import (
    hashed_columns,
    listed,
)
from otdist.transport import MinibatchResult

from ...output.folder import REPORT, OutputFolder
from .report import headline
from .settings import SinkhornSettings

_LISTED_FLOWS = 8
_LEAST_FLOW = 0.0005
_SHOWN_LETTERS = 80


def of_solution(solution: TableTransport) -> dict[str, Any]:
    result = solution.result
    return {
        "cost": float(result.cost),
        "objective": float(result.objective),
        "mass": result.mass,
        "divergence": solution.divergence,
        "converged": bool(solution.converged),
        "marginal_error": float(result.marginal_error),
        "epsilon": result.epsilon,
        "iterations": result.iterations,
        "minibatch": None,
    }


def of_leftovers(sides: list[UnmatchedRows]) -> dict[str, Any]:
    def of_side(side: UnmatchedRows) -> dict[str, Any]:
        rows = zip(side.rows, side.moved_shares, side.values.to_pylist() if side.values else (), strict=True)
        listed = [
            {
                "row": int(row),
                "moved_share": float(share),
                "values": {key: _shown(each) for key, each in values.items()},
            }
            for row, share, values in rows
        ]
        return {"rows": side.total, "least_moved": listed}

    return {"below": PARTNERLESS, "reference": of_side(sides[0]), "current": of_side(sides[1])}


def _shown(value: Any) -> str:
    return (
        "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)[:_SHOWN_LETTERS]
    )


def of_movement(movement: Movement) -> dict[str, Any]:
    return {
        "followed_rows": len(movement.shares),
        "numbers": [each._asdict() for each in movement.shifts()],
        "categories": list(map(_of_flows, movement.flows())),
    }


def _of_flows(flows: Flows) -> dict[str, Any]:
    name, levels, shares = flows
    largest = zip(
        *np.unravel_index(np.argsort(-shares, axis=None)[:_LISTED_FLOWS], shares.shape), strict=True
    )
    shown = [
        {"from": levels[i], "to": levels[j], "share": float(shares[i, j])}
        for i, j in largest
        if shares[i, j] >= _LEAST_FLOW
    ]
    return {"name": name, "changed": float(shares.sum()), "flows": shown}


def of_minibatches(result: MinibatchResult) -> dict[str, Any]:
    return {
        "cost": result.cost,
        "objective": result.objective,
        "mass": 1.0,
        "unmatched": None,
        "divergence": None,
        "converged": result.converged,
        "marginal_error": float(result.batches.marginal_error.max()),
        "epsilon": result.epsilon,
        "iterations": int(result.batches.iterations.max()),
        "minibatch": {
            "size": result.batch_size,
            "batches": len(result.batches.cost),
            "standard_error": result.standard_error,
            "bias": result.bias,
        },
        "movement": None,
    }


def describe(
    settings: SinkhornSettings, sides: Sides, whole: dict[str, Any], segments: list[Segment]
) -> dict[str, Any]:
    a, b = sides
    columns = {"hashed": hashed_columns(a.encoding), "scaled": not settings.own_units}
    return whole | {
        "converged": whole["converged"] and all(each.converged is not False for each in segments),
        "by": by_columns(a, settings.choices),
        "segments": list(map(asdict, segments)),
        "reference": describe_input([settings.reference], a.selection),
        "current": describe_input([settings.current], b.selection),
        "encoding": describe_columns(a.encoding) | columns,
    }


def cautions(result: dict[str, Any], sides: Sides) -> list[str]:
    found = []
    if result["minibatch"]:
        found.append(f"The cost is biased upward. {result['minibatch']['bias']}")
    if names := [each["name"] for each in result["segments"] if each["converged"] is False]:
        found.append(f"These segments did not converge: {listed(names)}.")
    if names := [each["name"] for each in result["segments"] if each["cost"] is None]:
        found.append(f"These segments lack mass in one of the tables, and were not solved: {listed(names)}.")
    if result["unmatched"] and result["unmatched"]["reference"]["rows"] == sides[0].selection.rows:
        found.append("No row of A found a partner. Raise --relax or --mass.")
    for label, side in zip("AB", sides, strict=True):
        if count := side.selection.incomplete:
            found.append(f"{count:,} rows of {label} have no {side.weight!r}, and were left out.")
    return found + column_cautions(sides)


def summary_of(result: dict[str, Any], output: OutputFolder) -> Summary:
    settings = result["settings"]
    batches = result["minibatch"]
    error = f", standard error {batches['standard_error']:.2g}, biased upward" if batches else ""
    facts = {
        "Cost": f"{result['cost']:.6g} ({settings['cost']}{error})",
        "Objective": f"{result['objective']:.6g}",
    }
    if result["divergence"] is not None:
        facts["Divergence"] = f"{result['divergence']:.6g}"
    if unmatched := result["unmatched"]:
        counts = unmatched["reference"]["rows"], unmatched["current"]["rows"]
        facts["Mass moved"] = f"{result['mass']:.6g}"
        facts["Without a partner"] = "{:,} rows of A and {:,} of B".format(*counts)
    facts["Epsilon"] = f"{result['epsilon']:.6g}"
    facts["Marginal error"] = f"{result['marginal_error']:.2g} after {result['iterations']:,} sweeps"
    units = "in their own units" if settings["own_units"] else "scaled by their spread in A (see --own-units)"
    facts["Columns"] = f"{len(result['encoding']['used']):,}, with numbers {units}"
    measure = "divergence" if settings["divergence"] else "cost"
    if solved := [each for each in result["segments"] if each["cost"] is not None]:
        more = f" and {len(solved) - 5:,} more" if len(solved) > 5 else ""
        facts[f"Segments by {measure}"] = (
            ", ".join(f"{each['name']} ({each[measure]:.3g})" for each in solved[:5]) + more
        )
    facts["Report"] = output.show(REPORT)
    return Summary(headline(result), facts, tuple(result["warnings"]))
