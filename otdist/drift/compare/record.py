"""A comparison of two tables as plain values: the job's own keys of result.json."""

from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from ...arguments import recorded_by
from ...jobs.describing import describe_columns, describe_input, why_left_out
from ...tables.correspondence import added_columns
from ...tables.encoding.hashing import hashed_columns
from ...tables.encoding.points import Encoding
from ...tables.selection.rows import Selection
from ...tables.values import spelt
from .columns import ColumnShift
from .comparison import Drift
from .direction import Direction
from .significance import PERMUTATIONS
from .stored import Reference

_LISTED_LEVELS = 20


def record_of(reference: Reference, given: Any, current: Selection, drift: Drift, p: float) -> dict[str, Any]:
    """`given` is the current table as the caller named it."""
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
        "p": p,
        "slices": distance.slices,
        "seed": scheme.choices.seed,
        "where": list(scheme.choices.where),
        "columns": [_column(shift, encoding, sizes) for shift in drift.columns],
        "added_columns": [] if scheme.choices.features else added,
        "direction": _direction(drift.direction, encoding),
        "by": recorded_by(scheme.by.columns if scheme.by else ()),
        "segments": [asdict(segment) for segment in drift.segments],
        "reference": reference.origin,
        "current": describe_input(given, current),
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
