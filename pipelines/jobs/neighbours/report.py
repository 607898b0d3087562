"""The report of a nearest-document search."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from otdist import TableNeighbours

from ...report.charts import OTHER, POPULATION, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def neighbours_report(found: TableNeighbours, result: dict[str, Any]) -> bytes:
    answered = found.search.rows[:, 0] >= 0
    histogram = chart(partial(_draw_distances, found.search.distances[answered]), 2.8)
    return render("neighbours/report.html", result=result, examples=found.examples(), histogram=histogram)


def _draw_distances(distances: np.ndarray, axes: "Axes") -> None:
    edges = np.linspace(0, distances.max() or 1, 51).tolist()
    k = distances.shape[1]
    if k > 1:
        axes.hist(distances[:, -1], edges, color=POPULATION, alpha=0.6, label=f"neighbour {k}")
    axes.hist(distances[:, 0], edges, color=OTHER, alpha=0.8, label="nearest neighbour")
    axes.set(xlabel="Word Mover's Distance", ylabel="queries")
    axes.legend()
