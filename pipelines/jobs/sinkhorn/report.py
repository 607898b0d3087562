"""The sinkhorn job's report."""

from typing import TYPE_CHECKING, Any

import numpy as np

from otdist import MinibatchResult, TablePlan, TransportResult
from otdist.execution import thinned
from otdist.table_transport import Movement

from ...report.charts import INK, OTHER, POPULATION, SAMPLE, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ARROWS = 250
_TERMS = 3
_LEAST_ERROR = 1e-16


def sinkhorn_report(plan: TablePlan, result: dict[str, Any]) -> bytes:
    charts = {
        "batches": plan.minibatch and batches_chart(plan.minibatch),
        "convergence": plan.transport and convergence_chart(plan.transport, result["settings"]["tolerance"]),
        "movement": plan.movement and movement_chart(plan.movement),
    }
    return render("sinkhorn/report.html", result=result, headline=plan.headline, charts=charts)


def convergence_chart(result: TransportResult, tolerance: float) -> str:
    sweeps, epsilons, errors, on_all_rows = map(np.array, zip(*result.history, strict=True))
    errors = np.maximum(errors, _LEAST_ERROR)
    final = np.isclose(epsilons / result.epsilon, 1)
    kinds = [
        (~final, "at a larger epsilon", POPULATION),
        (final & ~on_all_rows, "on a subsample", OTHER),
        (final & on_all_rows, "on all rows", SAMPLE),
    ]

    def draw(axes: "Axes") -> None:
        axes.plot(sweeps, errors, color=POPULATION, linewidth=1)
        for chosen, label, colour in kinds:
            if chosen.any():
                dots = thinned(np.flatnonzero(chosen), _ARROWS)
                axes.plot(sweeps[dots], errors[dots], "o", markersize=4, color=colour, label=label)
        axes.axhline(tolerance, color=INK, linestyle="--", linewidth=1, label="tolerance")
        axes.set(xlabel="Sweep", ylabel="Marginal error", yscale="log")
        # The default labels of a logarithmic axis are mathtext, which the charts do not parse.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.locator_params(axis="x", integer=True)
        axes.legend()

    return chart(draw, height=2.8)


def batches_chart(result: MinibatchResult) -> str:
    def draw(axes: "Axes") -> None:
        costs = result.batches.cost
        axes.plot(np.arange(len(costs)) + 1, costs, "o", markersize=4, color=POPULATION)
        axes.axhline(result.cost, color=SAMPLE, label="mean")
        axes.set(xlabel="Pair of batches", ylabel="Cost")
        axes.locator_params(axis="x", integer=True)
        axes.legend()

    return chart(draw, height=2.8)


def movement_chart(movement: Movement) -> str:
    """Arrows in the plane that holds most of the squared movement."""
    plane, labels = _main_axes(movement)
    tails, heads = (thinned(points, _ARROWS) @ plane for points in (movement.starts, movement.ends))
    if len(labels) == 1:
        tails, heads = (np.column_stack([line, np.argsort(tails[:, 0]).argsort()]) for line in (tails, heads))
        labels.append("Rows, in order")

    def draw(axes: "Axes") -> None:
        arrows: dict[str, Any] = {
            "angles": "xy",
            "scale_units": "xy",
            "scale": 1,
            "width": 0.0015,
            "headwidth": 5,
        }
        axes.quiver(*tails.T, *(heads - tails).T, color=POPULATION, alpha=0.6, **arrows)
        axes.plot(*tails.T, "o", markersize=3.5, color=OTHER, label="a row of A")
        axes.plot(*heads.T, "o", markersize=3.5, color=SAMPLE, label="where it goes on average")
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.legend()

    return chart(draw, height=5.5)


def _main_axes(movement: Movement) -> tuple[np.ndarray, list[str]]:
    names = movement.encoding.names
    if len(names) <= 2:
        return np.eye(len(names)), [f"{name}, as encoded" for name in names]
    directions, parts = movement.principal_axes()
    plane = []
    labels = []
    for part, direction in zip(parts[:2], directions, strict=False):
        heaviest = np.argsort(-np.abs(direction))[:_TERMS]
        plane.append(direction * np.sign(direction[heaviest[0]]))
        terms = ", ".join(f"{plane[-1][k]:+.2f} {names[k][:28]}" for k in heaviest)
        labels.append(f"{part:.0%} of the movement\n{terms}")
    return np.array(plane).T, labels
