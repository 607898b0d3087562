"""The match job's report."""

from functools import partial
from typing import TYPE_CHECKING, Any

from otdist.table_transport import verdict

from ...report.charts import INK, SAMPLE, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def match_report(result: dict[str, Any]) -> bytes:
    trace = chart(partial(_draw_trace, result), height=2.8) if result["rounds"] else None
    return render("match/report.html", result=result, verdict=verdict(result), trace=trace)


def _draw_trace(result: dict[str, Any], axes: "Axes") -> None:
    axes.plot(result["trace"], "o-", markersize=3, color=SAMPLE, label="cost")
    axes.axhline(result["lower_bound"], color=INK, linestyle="--", linewidth=1, label="lower bound")
    axes.set(xlabel="Round", ylabel="Mean squared distance")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
