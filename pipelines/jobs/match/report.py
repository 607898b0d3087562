"""The match job's report."""

from functools import partial
from typing import TYPE_CHECKING, Any

from otdist.table_transport import line_name, rounded, unmatched_in_words, verdict

from ...report.charts import INK, POPULATION, SAMPLE, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTTED_LINES = 30
_WELL_BALANCED = 0.1


def match_report(result: dict[str, Any]) -> bytes:
    trace = (
        chart(partial(_draw_trace, result), height=2.8)
        if result["rounds"] and result["gap"] is None
        else None
    )
    lines = [each | {"name": line_name(each)} for each in result["balance"]]
    known = [each for each in lines if None not in (each["before"], each["after"])]
    worst = sorted(known, key=lambda each: -max(abs(each["before"]), abs(each["after"])))[:_PLOTTED_LINES]
    return render(
        "match/report.html",
        result=result,
        verdict=verdict(result),
        trace=trace,
        unmatched=unmatched_in_words(result),
        balance=lines,
        rounded=rounded,
        plot=chart(partial(_draw_balance, worst), height=1.2 + 0.24 * len(worst)) if worst else None,
    )


def _draw_balance(lines: list[dict[str, Any]], axes: "Axes") -> None:
    places = range(len(lines))
    axes.axvspan(-_WELL_BALANCED, _WELL_BALANCED, color=POPULATION, alpha=0.15, linewidth=0)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.plot(
        [each["before"] for each in lines], places, "o", color=POPULATION, fillstyle="none", label="before"
    )
    axes.plot([each["after"] for each in lines], places, "o", color=SAMPLE, label="after")
    axes.set_yticks(places, [each["name"][:40] for each in lines])
    axes.set(xlabel="Standardised difference, A less B", ylim=(len(lines) - 0.5, -0.5))
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_trace(result: dict[str, Any], axes: "Axes") -> None:
    axes.plot(result["trace"], "o-", markersize=3, color=SAMPLE, label="cost")
    axes.axhline(result["lower_bound"], color=INK, linestyle="--", linewidth=1, label="lower bound")
    axes.set(xlabel="Round", ylabel="Mean squared distance")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
