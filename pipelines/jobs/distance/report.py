"""The distance job's report."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from otdist.drift import (
    SIGNIFICANT,
    ColumnShift,
    Comparison,
    Direction,
    comparison_details,
    formula,
    own_units,
)
from otdist.execution import thinned
from otdist.tables import REACH, Encoding, Scaled, spelt

from ...report.charts import POPULATION, SAMPLE, chart
from ...report.distributions import Bar, Panel
from ...report.findings import cells
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEVELS = 8
_MOST_PANELS = 48
_BARS = 24
_DOTS = 700
_TAIL = 0.005
_TABLES = (("reference", POPULATION), ("current", SAMPLE))


def distance_report(found: Comparison, result: dict[str, Any]) -> bytes:
    encoding, direction, examples = comparison_details(found)
    sizes = np.array([result[table]["selected_rows"] for table, _ in _TABLES])
    drawn = [shift for shift in found.columns if shift.measure != "missing-rate"]
    pair = _leading_pair(result["direction"], encoding)
    return render(
        "distance/report.html",
        result=result,
        headline=found.summary().title,
        rows={each.labels["finding"]: cells(each.rows) for each in examples if len(each.rows)},
        significant=SIGNIFICANT,
        reach=REACH,
        formula=formula(result["direction"]),
        panels=[_panel(shift, sizes) for shift in drawn[:_MOST_PANELS]],
        direction_chart=chart(partial(_draw_direction, direction), height=2.6),
        pair_chart=chart(partial(_draw_pair, direction, pair), height=4.2) if pair else None,
    )


def _panel(shift: ColumnShift, sizes: np.ndarray) -> Panel:
    missing = Bar("(missing)", *shift.missing) if any(shift.missing) else None
    if shift.values is not None and shift.value_counts is not None:
        edges = _edges(shift.values, shift.value_counts)
        values = shift.values.clip(edges[0], edges[-1])
        shares = (
            np.array([np.histogram(values, edges, weights=row)[0] for row in shift.value_counts]).T / sizes
        )
        labels = [spelt(edge, "time") if shift.kind == "time" else f"{edge:.12g}" for edge in edges.tolist()]
        bars = [Bar(f"from {label}", *pair) for label, pair in zip(labels, shares.tolist(), strict=False)]
        return Panel(shift.name, bars, shift.distance, (labels[0], labels[-1]), missing)
    shares = np.array(list(shift.levels.values())).reshape(-1, 2) / sizes
    bars = [
        Bar(level, *pair) for level, pair in zip(shift.levels, shares[:_MOST_LEVELS].tolist(), strict=False)
    ]
    if len(shares) > _MOST_LEVELS:
        bars.append(Bar("(the rest)", *shares[_MOST_LEVELS:].sum(axis=0).tolist()))
    return Panel(shift.name, bars + ([missing] if missing else []), shift.distance)


def _edges(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Round edges that hold the bulk of each table."""
    from matplotlib.ticker import MaxNLocator

    running = (row.cumsum() / row.sum() for row in counts if row.any())
    ends = values[np.concatenate([np.searchsorted(shares, [_TAIL, 1 - _TAIL]) for shares in running])]
    low, high = (ends.min(), ends.max()) if np.ptp(ends) else (values[0], values[-1])
    return np.asarray(MaxNLocator(_BARS, steps=[1, 2, 5, 10]).tick_values(low, high))


def _draw_direction(direction: Direction, axes: "Axes") -> None:
    positions = [rows @ direction.weights for rows in direction.rows]
    ends = np.array([np.quantile(each, [_TAIL, 1 - _TAIL]) for each in positions])
    edges = np.histogram_bin_edges(ends, 2 * _BARS)
    for each, (label, colour) in zip(positions, _TABLES, strict=True):
        shares = np.histogram(each.clip(edges[0], edges[-1]), edges)[0] / len(each)
        axes.stairs(100 * shares, edges, fill=True, alpha=0.55, color=colour, label=label)
    axes.set(xlabel="Position along the direction", ylabel="% of rows")
    axes.legend()


def _leading_pair(direction: dict[str, Any], encoding: Encoding) -> list[tuple[int, Scaled]]:
    """The direction's two heaviest dimensions, if both are numbers."""
    numbers = {
        each.name: each for each in encoding.features if isinstance(each, Scaled) and each.kind == "number"
    }
    names = [term["name"] for term in direction["weights"][:2] if term["name"] in numbers]
    return [(encoding.origins.index(name), numbers[name]) for name in names] if len(names) == 2 else []


def _draw_pair(direction: Direction, pair: list[tuple[int, Scaled]], axes: "Axes") -> None:
    for rows, (label, colour) in zip(direction.rows, _TABLES, strict=True):
        points = rows[:, [place for place, _ in pair]]
        dots, outline = (
            [own_units(line, feature) for line, (_, feature) in zip(each.T, pair, strict=True)]
            for each in (thinned(points, _DOTS), _ellipse(points))
        )
        axes.plot(*dots, "o", markersize=3.5, markeredgewidth=0, alpha=0.5, color=colour, label=label)
        axes.plot(*outline, color=colour, linewidth=2.5, zorder=3)
    axes.set(xlabel=pair[0][1].name, ylabel=pair[1][1].name)
    axes.legend(markerscale=2)


def _ellipse(points: np.ndarray) -> np.ndarray:
    """Two standard deviations around the mean, which shows a correlation that overlapping dots hide."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    angles = np.linspace(0, 2 * np.pi, 97)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return points.mean(axis=0) + 2 * (circle * np.sqrt(variances.clip(0))) @ axes.T
