"""The monitor job's report. Its plots are drawn by the browser, so that hundreds of them stay quick."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from otdist.drift import Finding, Monitoring, Timeline, monitoring_details

from ...report.findings import cells
from ...report.page import figure, render

WIDTH = 920
LEFT = 130
_SMALL_WIDTH = 400
_SMALL_LEFT = 56
_HEAT_COLUMNS = 40
_HEAT_CELLS = 400
_FAINTEST = 0.6
_TOLD_ALARMS = 60
_TOLD_FINDINGS = 8
_PLOTTED_FINDINGS = 3
_PAST_PERIODS = 42
_TICKS = 7


class Plot(NamedTuple):
    """In the units of its SVG."""

    title: str
    left: int
    width: int
    height: int
    line: str
    band: str
    dots: list[tuple[float, float, int]]
    """Each with its period's place."""
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    learning: float
    """Where that ends."""


def _places(count: int, left: int, width: int) -> np.ndarray:
    return left + (np.arange(count) + 0.5) * (width - left - 8) / count


def _ticks(starts: Sequence[str], x: np.ndarray, count: int) -> list[tuple[float, str]]:
    chosen = np.unique(((np.arange(count) + 0.5) / count * len(starts)).astype(int))
    return [(round(x[at], 1), starts[at][:16].replace("T", " ")) for at in chosen]


def _plot(
    title: str,
    values: np.ndarray,
    starts: Sequence[str],
    marked: Sequence[int],
    *,
    band: np.ndarray | None = None,
    learning: int = 0,
    is_small: bool = False,
    as_share: bool = False,
) -> Plot:
    left, width, height = (_SMALL_LEFT, _SMALL_WIDTH, 110) if is_small else (LEFT, WIDTH, 170)
    band = np.full((len(values), 2), np.nan) if band is None else band
    known = np.r_[values, band.ravel(), [] if is_small else [0]]
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    x = _places(len(values), left, width)

    def y(value: Any) -> Any:
        return np.round(height - 22 - (value - low) / ((high - low) or 1) * (height - 44), 1)

    has = np.isfinite(values)
    line = "".join(
        f"{'L' if at and has[at - 1] else 'M'}{x[at]:.1f} {y(values[at])}" for at in np.flatnonzero(has)
    )
    step = (width - left - 8) / len(values)
    strips = (
        f"M{x[at] - step / 2:.1f} {y(band[at, 0])}h{step:.2f}V{y(band[at, 1])}h{-step:.2f}z"
        for at in np.flatnonzero(np.isfinite(band[:, 0]))
    )
    dots = [(round(x[at], 1), y(values[at] if has[at] else low), at) for at in marked]
    digits = int(np.clip(np.log10(max(abs(low), abs(high), 1e-300) / ((high - low) or np.inf) + 1) + 2, 3, 7))
    labels = [
        f"{100 * each:.3g}%" if as_share else figure(each) if digits == 3 else f"{each:,.{digits}g}"
        for each in (low, high)
    ]
    levels = list(zip((y(low), y(high)), labels, strict=True))
    ticks = _ticks(starts, x, 3 if is_small else _TICKS)
    return Plot(
        title, left, width, height, line, "".join(strips), dots, levels, ticks, left + learning * step
    )


def _heat(timeline: Timeline) -> dict[str, Any]:
    """The columns that came nearest to their limits, and then all the others as one."""
    verdicts = [each.verdict for each in timeline.periods]
    names = list(dict.fromkeys(name for each in verdicts for name in each.by_column))
    strengths = np.array([[each.by_column.get(name, 0) for each in verdicts] for name in names]).reshape(
        -1, len(verdicts)
    )
    # A column that only moved with another's fault must not look like the fault.
    blamed = [{name for found in each.findings for name in found.columns} for each in verdicts]
    strengths = np.where(
        [[name in own for own in blamed] for name in names], strengths, strengths.clip(max=0.99)
    )
    order = np.argsort(-np.sum(np.minimum(strengths, 2) ** 8, axis=1), kind="stable")
    lines = [(names[at], strengths[at]) for at in order[:_HEAT_COLUMNS]]
    if len(order) > _HEAT_COLUMNS:
        lines.append(
            (f"(the other {len(order) - _HEAT_COLUMNS:,})", strengths[order[_HEAT_COLUMNS:]].max(axis=0))
        )
    lines.insert(
        0,
        (
            "(rows)",
            np.array(
                [
                    max((found.strength for found in each.findings if found.kind == "volume"), default=0)
                    for each in verdicts
                ]
            ),
        ),
    )
    x = _places(len(verdicts), LEFT, WIDTH)
    width = max(2.0, (WIDTH - LEFT - 8) / len(verdicts))

    def marks(line: np.ndarray) -> list[tuple[float, float, int]]:
        strongest = np.argsort(line, kind="stable")[-_HEAT_CELLS:]
        return [(round(x[at] - width / 2, 1), line[at], at) for at in strongest if line[at] >= _FAINTEST]

    starts = [each.start for each in timeline.periods]
    return {
        "lines": [(name, marks(line)) for name, line in lines],
        "width": round(width, 2),
        "ticks": _ticks(starts, x, _TICKS),
    }


def _own_history(timeline: Timeline, at: int, finding: Finding) -> Plot | None:
    if finding.place is None:
        return None
    recent = slice(max(0, at - _PAST_PERIODS), min(at + 8, len(timeline.periods)))
    values = timeline.statistics.shown[recent, finding.place]
    starts = [each.start for each in timeline.periods[recent]]
    measure = timeline.statistics.statistics[finding.place].measure
    title = {"mean": "mean", "spread": "spread, relative to the first periods'"}.get(
        measure, finding.unit or ""
    )
    return _plot(
        title, values, starts, [at - recent.start], is_small=True, as_share=finding.unit == "share of rows"
    )


def monitor_report(found: Monitoring, result: dict[str, Any]) -> bytes:
    timeline, examples, _ = monitoring_details(found)
    periods = result["periods"]
    starts = [each["start"] for each in periods]
    alarms = [at for at, each in enumerate(periods) if each["alarm"]]
    learning = next((at for at, each in enumerate(periods) if not each["learning"]), len(periods))
    resized = [at for at in alarms if any(each["kind"] == "volume" for each in periods[at]["findings"])]
    band = np.array([each["band"] or (np.nan, np.nan) for each in periods])
    band[:learning] = np.nan
    distances, rows = (np.array([each[key] for each in periods], float) for key in ("distance", "rows"))
    shown = {(each.labels["period"], each.labels["finding"]): cells(each.rows) for each in examples}
    told = [at for at, each in enumerate(periods) if each["findings"]][::-1][:_TOLD_ALARMS]
    findings = {
        at: [
            (
                each,
                _own_history(timeline, at, each) if place < _PLOTTED_FINDINGS else None,
                shown.get((starts[at], place)),
            )
            for place, each in enumerate(timeline.periods[at].verdict.findings[:_TOLD_FINDINGS])
        ]
        for at in told
    }
    return render(
        "monitor/report.html",
        result=result,
        headline=found.summary().title,
        plots=[
            _plot(
                "Distance from like periods, and its usual band",
                distances,
                starts,
                alarms,
                band=band,
                learning=learning,
            ),
            _plot("Rows", rows, starts, resized, learning=learning),
        ],
        heat=_heat(timeline),
        alarms=alarms,
        findings=findings,
        counts=[len(each.verdict.findings) for each in timeline.periods],
        left=LEFT,
        width=WIDTH,
    )
