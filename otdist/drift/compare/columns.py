"""How far each column moved, on its own."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...slicing.line import Line, line_distance
from ...tables.encoding.features import REACH, Scaled, Vector
from ...tables.schema import Kind
from .scheme import Scheme, Watched
from .significance import Trial, corrected_p_values, counts_trial, sliced_trial
from .summary import TableSummary

_BINS = 32
_LARGEST_DRAWN = 1e300
UNLISTED = "(too many to list)"


@dataclass(frozen=True, eq=False)
class ColumnShift:
    """Pairs hold the reference's figure and the current table's."""

    name: str
    kind: Kind
    measure: str
    """"wasserstein" or "sliced-wasserstein" in reference scales, "total-variation", or "missing-rate" alone."""
    distance: float
    missing: tuple[float, float]
    mean: tuple[float | None, float | None]
    p_value: float = 1.0
    """Corrected for the number of columns."""
    levels: dict[str, tuple[int, int]] = field(default_factory=dict)
    values: np.ndarray | None = None
    """For a number, the upper borders of its occupied cells, in the column's own units."""
    value_counts: np.ndarray | None = None
    """The rows in those cells, by table."""

    @property
    def unseen(self) -> dict[str, int]:
        return {level: now for level, (before, now) in self.levels.items() if not before}

    @property
    def vanished(self) -> dict[str, int]:
        return {level: before for level, (before, now) in self.levels.items() if not now}


def rank_columns(
    scheme: Scheme, tables: tuple[TableSummary, TableSummary], p: float, rng: np.random.Generator
) -> list[ColumnShift]:
    axes = scheme.axes
    vectors = scheme.vector_slices
    shifts = []
    trials = []
    missing_cells = scheme.cells.cells(np.zeros((1, len(scheme.encoding.names)), np.float32))[:, 0]
    for column in scheme.columns:
        missing = np.array([table.tallies[column.name].missing for table in tables])
        shift = _by_missing_rate(column, tables)
        if column.name in vectors:
            slices, vector = vectors[column.name]
            counts = np.array([table.histogram[slices].sum(axis=(1, 2)) for table in tables], np.int64)
            counts[:, np.arange(counts.shape[1]), missing_cells[slices]] -= missing[:, None]
            shifts.append(_by_slices(shift, scheme, slices, vector, counts, p))
            trials.append(sliced_trial(tables[0].segment(), tables[1].segment(), scheme.cells, slices, rng))
            continue
        if column.name in axes:
            place, feature = axes[column.name]
            counts = np.array([table.histogram[place].sum(axis=(0, 1)) for table in tables], np.int64)
            # The encoding puts missing numbers at the centre.
            counts[:, missing_cells[place]] -= missing
            shift = _by_wasserstein(shift, feature, counts, _borders(scheme, place), p)
            counts = _quantile_bins(counts)
        elif column.values is not None:
            shift = _by_total_variation(shift, tables)
            counts = np.array(list(shift.levels.values()), np.int64).reshape(-1, 2).T
        else:
            counts = (np.array([table.rows for table in tables]) - missing)[:, None]
        shifts.append(shift)
        trials.append(_trial(counts, missing, column.name in axes, rng))
    tested = (
        replace(each, p_value=value) for each, value in zip(shifts, corrected_p_values(trials), strict=True)
    )
    return sorted(tested, key=lambda each: -each.distance)


def _trial(counts: np.ndarray, missing: np.ndarray, ordered: bool, rng: np.random.Generator) -> Trial:
    first, second = np.column_stack([counts, missing])
    return counts_trial(first, second, ordered, rng)


def _by_missing_rate(column: Watched, tables: tuple[TableSummary, TableSummary]) -> ColumnShift:
    before, now = (table.tallies[column.name] for table in tables)
    rates = before.missing / tables[0].rows, now.missing / tables[1].rows
    change = abs(rates[1] - rates[0])
    return ColumnShift(column.name, column.kind, "missing-rate", change, rates, (before.mean, now.mean))


def _by_total_variation(shift: ColumnShift, tables: tuple[TableSummary, TableSummary]) -> ColumnShift:
    before, now = (dict(table.tallies[shift.name].counts or {}) for table in tables)
    if unlisted := tables[1].rows - tables[1].tallies[shift.name].missing - sum(now.values()):
        now[UNLISTED] = unlisted
    levels = {level: (before.get(level, 0), now.get(level, 0)) for level in before | now}
    sizes = [table.rows for table in tables]
    gaps = {level: abs(old / sizes[0] - new / sizes[1]) for level, (old, new) in levels.items()}
    ranked = {level: levels[level] for level in sorted(levels, key=lambda level: -gaps[level])}
    distance = (sum(gaps.values()) + shift.distance) / 2
    return replace(shift, measure="total-variation", distance=distance, levels=ranked)


def _borders(scheme: Scheme, place: int) -> np.ndarray:
    return scheme.cells.borders(place) + scheme.cells.directions[place] @ scheme.cells.frame.centre


def _by_wasserstein(
    shift: ColumnShift, feature: Scaled, counts: np.ndarray, borders: np.ndarray, p: float
) -> ColumnShift:
    centres = (borders[1:] + borders[:-1]) / 2
    occupied = counts.any(axis=0)
    moved = 0.0
    if counts[1].any():
        first, second = (Line.binned(centres, mass.astype(np.float64)) for mass in counts)
        moved = line_distance(first, second, p)
    return replace(
        shift,
        measure="wasserstein",
        distance=moved + shift.distance,
        values=own_units(borders[1:][occupied], feature),
        value_counts=counts[:, occupied],
    )


def _by_slices(
    shift: ColumnShift, scheme: Scheme, slices: slice, vector: Vector, counts: np.ndarray, p: float
) -> ColumnShift:
    """The mean over the slices, each scaled to the spread that a number has. Its values are those of the farthest."""
    along = Scaled(vector.name, "number", 0.0, 1.0, False)
    stretch = np.sqrt(vector.width)
    by_slice = [
        _by_wasserstein(shift, along, own, stretch * _borders(scheme, place), p)
        for place, own in enumerate(counts.swapaxes(0, 1), slices.start)
    ]
    farthest = max(by_slice, key=lambda each: each.distance)
    return replace(
        farthest, measure="sliced-wasserstein", distance=float(np.mean([each.distance for each in by_slice]))
    )


@np.errstate(over="ignore")
def own_units(scores: np.ndarray, feature: Scaled) -> np.ndarray:
    """Undo a number's encoding, but stay far enough from overflow to lay out an axis."""
    far = np.sign(scores) * REACH * np.exp(np.abs(scores, dtype=np.float64) / REACH - 1)
    values = feature.centre + feature.scale * np.where(np.abs(scores) > REACH, far, scores)
    return values.clip(-_LARGEST_DRAWN, _LARGEST_DRAWN)


def _quantile_bins(counts: np.ndarray) -> np.ndarray:
    """Join cells into bins of about equal pooled mass. A heavy tie keeps a bin apart from both its neighbours."""
    counts = counts[:, counts.any(axis=0)]
    running = counts.sum(axis=0).cumsum()
    cuts = np.searchsorted(running, np.arange(1, _BINS) / _BINS * running[-1])
    starts = np.unique([0, *cuts, *(cuts + 1)])
    return np.add.reduceat(counts, starts[starts < len(running)], axis=1)
