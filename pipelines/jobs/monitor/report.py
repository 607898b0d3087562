"""The monitor job's report. Its plots are drawn by the browser, so that hundreds of them stay quick."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from otdist import MonitoredPeriod
from otdist.drift import Finding, Monitoring, Timeline, monitoring_details

from ...report.distributions import Bar, Panel
from ...report.findings import cells
from ...report.page import figure, render

WIDTH = 920
LEFT = 130
_SMALL_WIDTH = 400
_SMALL_LEFT = 56
_HEAT_COLUMNS = 40
_HEAT_CELLS = 400
_TOLD_INCIDENTS = 60
_TOLD_FINDINGS = 8
_PLOTTED_FINDINGS = 3
_PAST_PERIODS = 42
_TICKS = 7
_STRENGTHS = 0.2, 20
"""The ends of the timeline's axis, which is logarithmic."""


class Plot(NamedTuple):
    """In the units of its SVG."""

    title: str
    left: int
    width: int
    height: int
    line: str
    dots: list[tuple[float, float, int]]
    """Each with its period's place."""
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    learning: float
    """Where that ends."""
    limit: float | None = None
    """The height above which a period alarms."""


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
    learning: int = 0,
    is_small: bool = False,
    as_share: bool = False,
    ends: Sequence[float] = (0,),
) -> Plot:
    left, width, height = (_SMALL_LEFT, _SMALL_WIDTH, 110) if is_small else (LEFT, WIDTH, 170)
    known = np.r_[values, [] if is_small else ends]
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    x = _places(len(values), left, width)

    def y(value: Any) -> Any:
        return np.round(height - 22 - (value - low) / ((high - low) or 1) * (height - 44), 1)

    has = np.isfinite(values)
    # A stroke of no length shows a value that has no neighbours.
    line = "".join(
        ("L{:.1f} {}" if at and has[at - 1] else "M{:.1f} {}h0").format(x[at], y(values[at]))
        for at in np.flatnonzero(has)
    )
    step = (width - left - 8) / len(values)
    dots = [(round(x[at], 1), y(values[at] if has[at] else low), at) for at in marked]
    digits = int(np.clip(np.log10(max(abs(low), abs(high), 1e-300) / ((high - low) or np.inf) + 1) + 2, 3, 7))
    labels = [
        f"{100 * each:.3g}%" if as_share else figure(each) if digits == 3 else f"{each:,.{digits}g}"
        for each in (low, high)
    ]
    levels = list(zip((y(low), y(high)), labels, strict=True))
    ticks = _ticks(starts, x, 3 if is_small else _TICKS)
    return Plot(title, left, width, height, line, dots, levels, ticks, left + learning * step)


def _strengths(periods: Sequence[MonitoredPeriod], starts: Sequence[str], learning: int) -> Plot:
    strengths = np.array(
        [np.nan if each.learning or not (each.rows or each.alarm) else each.strength for each in periods]
    )
    alarms = [at for at, each in enumerate(periods) if each.alarm]
    title = "How near each period came to an alarm: its strongest statistic, in times its limit"
    low, high = ends = np.log(_STRENGTHS)
    plot = _plot(
        title, np.log(strengths.clip(*_STRENGTHS)), starts, alarms, learning=learning, ends=ends.tolist()
    )
    (bottom, _), (top, _) = plot.levels
    limit = round(bottom + (top - bottom) * low / (low - high), 1)
    return plot._replace(
        levels=[(bottom, f"{_STRENGTHS[0]}"), (limit, "limit"), (top, f"{_STRENGTHS[1]} or more")],
        limit=limit,
    )


def _heat(timeline: Timeline) -> dict[str, Any]:
    """The columns that came nearest to their limits, and then all the others as one."""
    verdicts = [each.verdict for each in timeline.periods]
    lines_of: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(verdicts)))
    for at, each in enumerate(verdicts):
        # A column that only moved with another's fault must not look like the fault.
        for name, strength in each.by_column.items():
            lines_of[name][at] = min(strength, 0.99)
        for finding in each.findings if each.alarm else ():
            for name in finding.columns[: 1 + (finding.kind == "dependence")] or [""]:
                lines_of[name][at] = max(lines_of[name][at], finding.strength)
    whole = lines_of.pop("", np.zeros(len(verdicts)))
    names = list(lines_of)
    strengths = np.array(list(lines_of.values())).reshape(-1, len(verdicts))
    order = np.argsort(-np.sum(np.minimum(strengths, 2) ** 8, axis=1), kind="stable")
    lines = [(names[at], strengths[at]) for at in order[:_HEAT_COLUMNS]]
    if len(order) > _HEAT_COLUMNS:
        lines.append(
            (f"(the other {len(order) - _HEAT_COLUMNS:,})", strengths[order[_HEAT_COLUMNS:]].max(axis=0))
        )
    lines.insert(0, ("(whole rows)", whole))
    x = _places(len(verdicts), LEFT, WIDTH)
    width = max(2.0, (WIDTH - LEFT - 8) / len(verdicts))

    def marks(line: np.ndarray) -> list[tuple[float, float, int]]:
        strongest = np.argsort(line, kind="stable")[-_HEAT_CELLS:]
        return [(round(x[at] - width / 2, 1), line[at], at) for at in strongest if line[at]]

    starts = [each.start for each in timeline.periods]
    return {
        "lines": [(name, marks(line)) for name, line in lines],
        "width": round(width, 2),
        "ticks": _ticks(starts, x, _TICKS),
    }


def _plotted(finding: Finding) -> Any:
    """The statistic whose figures the finding gives."""
    statistic = finding.statistic._replace(level="") if finding.kind == "volume" else finding.statistic
    return (
        statistic._replace(measure="mean")
        if statistic.measure == "size" and finding.unit == "mean"
        else statistic
    )


def _own_history(timeline: Timeline, line: np.ndarray, at: int, finding: Finding) -> Plot | None:
    if finding.kind == "schema" or np.isnan(line).all():
        return None
    recent = slice(max(0, at - _PAST_PERIODS), min(at + 8, len(timeline.periods)))
    values = line[recent] / (1e6 if str(finding.unit).endswith("seconds") else 1)
    starts = [each.start for each in timeline.periods[recent]]
    is_share = finding.unit == "share of rows"
    return _plot(finding.unit or "", values, starts, [at - recent.start], is_small=True, as_share=is_share)


def monitor_report(found: Monitoring, result: dict[str, Any]) -> bytes:
    details = monitoring_details(found)
    timeline, periods = details.timeline, found.periods
    starts = [each.start for each in periods]
    learning = next((at for at, each in enumerate(periods) if not each.learning), len(periods))
    resized = [
        at
        for at, each in enumerate(periods)
        if each.alarm and any(own.kind == "volume" for own in each.findings)
    ]
    latest = (periods[each.places[-1]] for each in details.incidents[:_TOLD_INCIDENTS])
    series = timeline.series_of(
        [_plotted(finding) for each in latest for finding in each.findings[:_PLOTTED_FINDINGS]]
    )

    def told(at: int, rank: int, finding: Finding) -> tuple:
        evidence = details.evidence.get((at, rank))
        return (
            finding,
            _own_history(timeline, series.line(_plotted(finding)), at, finding)
            if rank < _PLOTTED_FINDINGS
            else None,
            Panel(finding.columns[0], [Bar(*each) for each in evidence.bars], 0)
            if evidence and evidence.bars
            else None,
            cells(evidence.rows[0][1]) if evidence and evidence.rows else None,
        )

    incidents = [
        (
            record,
            own.places,
            [
                told(own.places[-1], *each)
                for each in enumerate(periods[own.places[-1]].findings[:_TOLD_FINDINGS])
            ],
        )
        for record, own in zip(result["incidents"], details.incidents[:_TOLD_INCIDENTS], strict=False)
    ]
    return render(
        "monitor/report.html",
        result=result,
        headline=found.summary().title,
        current=[finding for _, finding in timeline.current],
        plots=[
            _strengths(periods, starts, learning),
            _plot("Rows", series.rows, starts, resized, learning=learning),
        ],
        heat=_heat(timeline),
        incidents=incidents,
        left=LEFT,
        width=WIDTH,
    )
