"""The benchmark's page: every figure, beside a small chart of its history."""

from typing import Any, NamedTuple

from ...benchmarks.regressions import Row, series_of
from ...report.page import render

_RUNS_SHOWN = 60
_WIDTH = 200
_HEIGHT = 30


class Point(NamedTuple):
    x: float
    y: float
    row: Row


class Trend(NamedTuple):
    points: list[Point]
    baseline: float | None
    """Its height in the chart."""
    least: float
    most: float


def benchmark_report(result: dict[str, Any], rows: list[Row], earlier: dict[tuple, list[Row]]) -> bytes:
    series = [[*earlier.get(series_of(row), ()), row] for row in rows]
    # One time axis for all, so that a bad night lines up down the page.
    times = sorted({row["time"] for each in series for row in each})[-_RUNS_SHOWN:]
    places = {time: _WIDTH * index / max(1, len(times) - 1) for index, time in enumerate(times)}
    figures = [row | {"trend": _trend(each, places)} for row, each in zip(rows, series, strict=True)]
    return render(
        "benchmark/report.html", result=result, figures=figures, times=times, width=_WIDTH, height=_HEIGHT
    )


def _trend(series: list[Row], places: dict[Any, float]) -> Trend | None:
    shown = [row for row in series if row["time"] in places]
    baseline = series[-1]["baseline"]
    if len(shown) < 2:
        return None
    values = [row["value"] for row in shown]
    # From zero, or else every chart's noise would fill it and look like news.
    bottom = min(0, *values)
    top = max(0, baseline or 0, *values)

    def height(value: float) -> float:
        return round(_HEIGHT * (1 - (value - bottom) / (top - bottom or 1)), 1)

    points = [Point(round(places[row["time"]], 1), height(row["value"]), row) for row in shown]
    return Trend(points, None if baseline is None else height(baseline), min(values), max(values))
