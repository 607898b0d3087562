"""From the summaries of two tables to everything that is said about their difference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...randomness import stream
from ...slicing.directions import block_size
from ...slicing.line import power_mean
from ...slicing.result import SlicedDistance
from ...tables.correspondence import Change
from ...tables.names import listed
from ..findings.finding import Finding
from ..findings.measures import Statistic
from .columns import ColumnShift, rank_columns
from .direction import Direction, steepest_direction
from .scheme import DIRECTIONS, Scheme
from .significance import PERMUTATIONS, corrected_p_values, joint_trial, permutation_p_value
from .summary import Segment, TableSummary
from .two_tables import findings_between

_LEAST_P_VALUE = 1 / (1 + PERMUTATIONS)
_NAMED_COLUMNS = 3


@dataclass(frozen=True)
class NoiseFloor:
    halves: float
    """The distance between two random halves of the reference."""
    scaled: float
    """The same at the sizes of the two tables."""


@dataclass(frozen=True)
class SegmentShift:
    """The figures are None for a segment that one table lacks."""

    name: str
    reference_rows: int
    current_rows: int
    distance: float | None = None
    error_bound: float | None = None
    noise_floor: float | None = None
    p_value: float | None = None
    """Corrected for the number of segments."""


@dataclass(frozen=True, eq=False)
class Drift:
    distance: SlicedDistance
    p_value: float
    noise_floor: NoiseFloor | None
    """None if the reference has too few rows to halve."""
    columns: list[ColumnShift]
    direction: Direction
    segments: list[SegmentShift]
    error_estimate: float
    """How much the distance changes with cells twice as wide, which is more than they have likely changed it."""
    findings: list[Finding]


def compare(
    scheme: Scheme, reference: TableSummary, current: TableSummary, p: float, changes: Sequence[Change] = ()
) -> Drift:
    first = reference.segment()
    second = current.segment()
    choices = scheme.choices
    distance, by_direction = _measure(scheme, first.histogram, second.histogram, p)
    trial = joint_trial(first, second, scheme, stream(choices.seed, "drift test"))
    search = stream(choices.seed, "drift search")
    p_value = permutation_p_value(*trial)
    columns = rank_columns(scheme, (reference, current), p, stream(choices.seed, "drift columns"))
    direction = steepest_direction(
        first.subsample, second.subsample, scheme.cells.directions, by_direction, p, search
    )
    must_tell = min([p_value, *(each.p_value for each in columns)]) <= _LEAST_P_VALUE
    assert current.sketch
    findings = findings_between(reference.sketch, current.sketch, changes, scheme.moving, must_tell)
    return Drift(
        distance,
        p_value,
        _noise_floor(scheme, first, second.rows, p),
        columns,
        direction,
        _segments(scheme, reference, current, p) if scheme.by else [],
        abs(_on_wider_cells(scheme, first, second, p) - distance.value),
        _with_the_untold(findings, scheme, columns, direction) if must_tell else findings,
    )


def _with_the_untold(
    findings: list[Finding], scheme: Scheme, columns: list[ColumnShift], direction: Direction
) -> list[Finding]:
    """The tests see changes that no single statistic does, such as a small one in each of a vector's elements."""
    told = [each for each in findings if each.kind != "volume"]
    named = {name for each in told for name in each.columns}
    for each in columns:
        if each.p_value <= _LEAST_P_VALUE and each.name not in named and (each.kind == "vector" or not named):
            sentence = (
                f"The distribution of {each.name!r} has changed by more than chance (p = {each.p_value:.3g})."
            )
            told.append(
                Finding("shift", (each.name,), sentence, 1.0, statistic=Statistic("distribution", each.name))
            )
    if not told:
        origins = [
            scheme.encoding.origins[k]
            for k in np.argsort(-np.abs(direction.weights))[: np.count_nonzero(direction.weights)]
        ]
        names = tuple(dict.fromkeys(origins))[:_NAMED_COLUMNS]
        sentence = (
            f"No column has changed by itself, but the rows have as a whole, most of all in {listed(names)}."
        )
        told.append(Finding("dependence", names, sentence, 1.0))
    return [*told, *(each for each in findings if each.kind == "volume")]


def _on_wider_cells(scheme: Scheme, first: Segment, second: Segment, p: float) -> float:
    (cells, before), (_, now) = (
        scheme.cells.halved(scheme.choices.slices, each.histogram) for each in (first, second)
    )
    return power_mean(cells.distances(before, now, p)[0], None, p)


def _measure(
    scheme: Scheme, first: np.ndarray, second: np.ndarray, p: float
) -> tuple[SlicedDistance, np.ndarray]:
    """The distance over the random directions, and W_p on every direction."""
    values, bounds = scheme.cells.distances(first, second, p)
    slices = scheme.choices.slices
    block = block_size(DIRECTIONS, len(scheme.encoding.names))
    return SlicedDistance.over(values[:slices], p, block, bounds[:slices]), values


def _noise_floor(scheme: Scheme, reference: Segment, current_rows: int, p: float) -> NoiseFloor | None:
    sizes = reference.halves[0].sum(axis=1)
    if not sizes.all():
        return None
    halves = _measure(scheme, reference.halves[:, 0], reference.halves[:, 1], p)[0].value
    return NoiseFloor(
        halves, halves * float(np.sqrt((1 / reference.rows + 1 / current_rows) / np.sum(1 / sizes)))
    )


def _segments(scheme: Scheme, reference: TableSummary, current: TableSummary, p: float) -> list[SegmentShift]:
    pairs = [(name, reference.segment(k), current.segment(k)) for k, name in enumerate(scheme.segment_names)]
    shared = [(name, first, second) for name, first, second in pairs if first.rows and second.rows]
    rng = stream(scheme.choices.seed, "drift segments")
    trials = [joint_trial(first, second, scheme, rng) for _, first, second in shared]
    found = [
        _segment(scheme, *pair, p, p_value)
        for pair, p_value in zip(shared, corrected_p_values(trials), strict=True)
    ]
    lone = [
        SegmentShift(name, one.rows, other.rows)
        for name, one, other in pairs
        if bool(one.rows) != bool(other.rows)
    ]
    # Small segments are far apart by chance alone, so the evidence comes before the distance.
    return sorted(found, key=lambda each: (each.p_value, -(each.distance or 0))) + lone


def _segment(
    scheme: Scheme, name: str, first: Segment, second: Segment, p: float, p_value: float
) -> SegmentShift:
    distance = _measure(scheme, first.histogram, second.histogram, p)[0]
    floor = _noise_floor(scheme, first, second.rows, p)
    scaled = floor.scaled if floor else None
    return SegmentShift(name, first.rows, second.rows, distance.value, distance.error_bound, scaled, p_value)
