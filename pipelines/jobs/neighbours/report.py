"""The report of a nearest-document search."""

from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...output.folder import REPORT, OutputFolder
from ...report.charts import OTHER, POPULATION, chart
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from otdist.text import Neighbours

_EXAMPLES = 6
_NEIGHBOURS_SHOWN = 3


class Documents(Protocol):
    @property
    def openings(self) -> list[str]: ...

    @property
    def labels(self) -> list[str | None] | None: ...


def write_report(
    result: dict[str, Any],
    found: "Neighbours",
    documents: Documents,
    queries: Documents,
    output: OutputFolder,
) -> None:
    answered = np.flatnonzero(found.rows[:, 0] >= 0)
    ranked = answered[np.argsort(found.distances[answered, 0], kind="stable")]
    examples = [
        _line(queries, query) | {"neighbours": _neighbours(found, documents, query)}
        for query in ranked[np.unique(np.linspace(0, len(ranked) - 1, _EXAMPLES).astype(int))]
    ]
    histogram = chart(partial(_draw_distances, found.distances[answered]), 2.8)
    with output.open(REPORT) as file:
        file.write(render("neighbours/report.html", result=result, examples=examples, histogram=histogram))


def _line(side: Documents, row: int) -> dict[str, Any]:
    return {
        "row": int(row),
        "opening": side.openings[row],
        "label": side.labels[row] if side.labels else None,
    }


def _neighbours(found: "Neighbours", documents: Documents, query: int) -> list[dict[str, Any]]:
    pairs = zip(found.rows[query, :_NEIGHBOURS_SHOWN], found.distances[query], strict=False)
    return [_line(documents, row) | {"distance": distance} for row, distance in pairs]


def _draw_distances(distances: np.ndarray, axes: "Axes") -> None:
    edges = np.linspace(0, distances.max() or 1, 51).tolist()
    k = distances.shape[1]
    if k > 1:
        axes.hist(distances[:, -1], edges, color=POPULATION, alpha=0.6, label=f"neighbour {k}")
    axes.hist(distances[:, 0], edges, color=OTHER, alpha=0.8, label="nearest neighbour")
    axes.set(xlabel="Word Mover's Distance", ylabel="queries")
    axes.legend()
