"""The reproduce job's plots and report, made from its result.json."""

import base64
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...report.charts import INK, OTHER, POPULATION, SAMPLE, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TITLES = {
    "synthetic": "Synthetic data",
    "compas": "COMPAS",
    "adult-logistic": "Adult, logistic regression",
    "adult-forest": "Adult, random forest",
    "epsilon": "The stopping threshold",
    "slices": "The number of slices",
    "timing": "Run time",
}


class Method(NamedTuple):
    label: str
    colour: str
    line: str


_METHODS = {
    "honest": Method("Honest sample", INK, "--"),
    "case-control": Method("Case-control", POPULATION, "-"),
    "sbs": Method("SBS", "#15803d", "-"),
    "fastsbs": Method("FastSBS", OTHER, "-"),
    "fastsbs-fresh": Method("FastSBS, a fresh slice each step", OTHER, ":"),
    "fastsbs-tree": Method("FastSBS-Tree", "#9333ea", "-"),
    "otdist": Method("otdist", SAMPLE, "-"),
    "otdist-spread": Method("otdist, spread draw", SAMPLE, ":"),
}
_SETTINGS = {"alpha": "Positive rate, alpha", "epsilon": "Epsilon", "slices": "Slices, S", "rows": "Rows, N"}
_LOGARITHMIC = ("steps", "seconds")
_SVG = "data:image/svg+xml;base64,"

Figures = list[dict[str, Any]]


def _measures(name: str, varies: str) -> dict[str, str]:
    """What an experiment shows, with the heading of each."""
    if varies == "rows":
        return {"seconds": "Seconds", "steps": "Steps"}
    distance = "KS rejections" if name == "synthetic" else "Transport cost"
    held_out = {"held_out": "Sliced W1 over case-control's"}
    if varies == "alpha":
        return {
            "overall": distance,
            "half_0": f"{distance}, s = 0",
            "half_1": f"{distance}, s = 1",
        } | held_out
    return {"overall": distance} | held_out | {"steps": "Steps"}


def _by(key: str, figures: Figures) -> dict[str, Figures]:
    grouped = defaultdict(list)
    for each in figures:
        grouped[each[key]].append(each)
    return grouped


def plot(name: str, experiment: dict[str, Any]) -> bytes:
    """An SVG with a row of panels for each data set, and a panel for each measure."""
    height = 0.9 + 2.4 * len(_by("data", experiment["figures"]))
    return base64.b64decode(chart(partial(_draw, name, experiment), height).removeprefix(_SVG))


def _draw(name: str, experiment: dict[str, Any], whole: "Axes") -> None:
    varies = experiment["varies"]
    data_sets = _by("data", experiment["figures"])
    measures = _measures(name, varies)
    figure = whole.figure
    whole.remove()
    grid = figure.subplots(len(data_sets), len(measures), squeeze=False, gridspec_kw={"hspace": 0.08})
    for row, (data, figures) in zip(grid, data_sets.items(), strict=True):
        row[0].set_ylabel(TITLES[data])
        for axes, (measure, heading) in zip(row, measures.items(), strict=True):
            axes.set_title(heading, fontsize="medium")
            _draw_panel(axes, figures, measure, varies)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _draw_panel(axes: "Axes", figures: Figures, measure: str, varies: str) -> None:
    # Case-control takes no steps, and 0 has no place on a logarithmic axis.
    shown = [each for each in figures if measure in each and (each[measure]["mean"] or measure != "steps")]
    settings = sorted({each["setting"] for each in figures} - {None})
    for method, cases in _by("method", shown).items():
        label, colour, line = _METHODS[method]
        places = [case["setting"] for case in cases]
        marker = "o"
        if places == [None]:
            places = [settings[0], settings[-1]]
            cases = cases * 2
            marker = ""
        means = np.array([case[measure]["mean"] for case in cases])
        errors = np.array([case[measure]["standard_error"] or 0 for case in cases])
        axes.plot(places, means, color=colour, linestyle=line, marker=marker, markersize=3, label=label)
        axes.fill_between(places, means - errors, means + errors, color=colour, alpha=0.1, linewidth=0)
    if varies != "alpha":
        axes.set_xscale("log")
    if measure in _LOGARITHMIC:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_formatter("")
        axes.set_yticks(_round_numbers(*axes.get_ylim()))
    elif measure == "held_out":
        axes.set_ylim(bottom=0)
    axes.set_xticks(settings, [f"{each:,g}" for each in settings])
    axes.minorticks_off()
    axes.set_xlabel(_SETTINGS[varies])
    axes.grid(axis="y")


def _round_numbers(low: float, high: float) -> list[float]:
    return [
        tick for power in range(-4, 6) for digit in (1, 2, 5) if low <= (tick := digit * 10.0**power) <= high
    ]


def reproduce_report(result: dict[str, Any], plots: dict[str, bytes]) -> bytes:
    sections = [
        {
            **experiment,
            "title": TITLES[name],
            "image": _SVG + base64.b64encode(plots[name]).decode(),
            "setting": _SETTINGS[experiment["varies"]],
            "measures": ({"parity_gap": "Parity gap"} if experiment["varies"] == "alpha" else {})
            | _measures(name, experiment["varies"]),
        }
        for name, experiment in result["experiments"].items()
    ]
    return render("reproduce/report.html", result=result, sections=sections, methods=_METHODS, titles=TITLES)
