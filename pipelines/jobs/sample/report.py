"""The sample job's report, made from its result.json and the columns' distributions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from otdist.tables import Distribution

from ...report.charts import INK, OTHER, POPULATION, SAMPLE, chart
from ...report.distributions import panel
from ...report.page import figure, render

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def honest_report(result: dict[str, Any]) -> bytes:
    return render("sample/honest.html", result=result)


def biased_report(
    result: dict[str, Any], distributions: Sequence[tuple[Distribution, Distribution]]
) -> bytes:
    panels = sorted((panel(*pair) for pair in distributions), key=lambda each: -each.difference)
    used = {column["name"] for column in result["columns"]["used"]}
    left_out = defaultdict(list)
    for column in result["columns"]["left_out"]:
        left_out[column["reason"]].append(column["name"])
    solver = result["solver"]
    return render(
        "sample/report.html",
        result=result,
        features=[each for each in panels if each.name in used],
        others=[each for each in panels if each.name not in used],
        left_out=left_out,
        distance_chart=chart(partial(_draw_distances, result["distances"]), height=2.1),
        convergence_chart=chart(partial(_draw_convergence, solver), height=2.8)
        if len(solver["history"]) > 1
        else None,
    )


def _draw_distances(distances: dict[str, Any], axes: "Axes") -> None:
    rows: list[tuple[str, float, list[float], str]] = [
        ("This sample", distances["sample"], [], SAMPLE),
        ("Honest samples", distances["honest"], distances["honest_draws"], POPULATION),
        ("Case-control samples", distances["case_control"], distances["case_control_draws"], OTHER),
    ]
    for place, (_, middle, draws, colour) in enumerate(rows):
        axes.barh(place, middle, height=0.6, color=colour)
        axes.plot(draws, [place] * len(draws), "o", markersize=4.5, color="white", markeredgecolor=INK)
        end = max([middle, *draws])
        label = f"median {figure(middle)}" if draws else figure(middle)
        axes.annotate(label, (end, place), (8, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.18)
    axes.set_xlim(left=0)
    axes.set_xlabel("Distance from the population (sliced Wasserstein; shorter is closer)")
    axes.grid(axis="x")


def _draw_convergence(solver: dict[str, Any], axes: "Axes") -> None:
    history = solver["history"]
    fitted = "directions" if solver["slicing"] == "projections" else solver["slicing"]
    steps = [check["step"] for check in history]
    lines = [
        ("held_out", "on directions it never saw", SAMPLE),
        ("objective", f"on the {fitted} it fitted", OTHER),
    ]
    for key, label, colour in lines:
        axes.plot(steps, [check[key] for check in history], color=colour, label=label, linewidth=2)
    axes.set(xlabel="Step", ylabel="Distance from the population")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.locator_params(axis="x", integer=True)
    axes.grid(axis="y")
    axes.legend()
