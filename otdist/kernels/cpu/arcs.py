"""The pairs that a sparse transport problem may use, listed by row."""

from typing import NamedTuple

import numpy as np

from .boxes import pair_cost
from .compiled import kernel

ARC = np.dtype([("cost", np.float64), ("column", np.int32), ("lot", np.int32)])
"""`lot` is for the auction: where the column keeps the mass that it has from this row, or -1."""


class Graph(NamedTuple):
    starts: np.ndarray
    arcs: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "Graph":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, ARC))


@kernel
def pair_costs(x: np.ndarray, y: np.ndarray, kind: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    costs = np.empty(len(rows))
    for at in range(len(rows)):
        costs[at] = pair_cost(x, rows[at], y, columns[at], kind)
    return costs


@kernel
def extended(
    graph: Graph, starts: np.ndarray, columns: np.ndarray, x: np.ndarray, y: np.ndarray, kind: int
) -> Graph:
    """With each row's `columns` too, which are listed from its place in `starts`. A column of -1 is none."""
    grown = Graph(np.zeros_like(graph.starts), np.empty(len(graph.arcs) + len(columns), ARC))
    last_rows = np.full(len(y), -1, np.int32)
    count = 0
    for row in range(len(graph.starts) - 1):
        for at in range(graph.starts[row], graph.starts[row + 1]):
            grown.arcs[count] = graph.arcs[at]
            count += 1
            if graph.arcs[at].column < len(y):
                last_rows[graph.arcs[at].column] = row
        for at in range(starts[min(row, len(x))], starts[min(row + 1, len(x))]):
            if columns[at] >= 0 and last_rows[columns[at]] != row:
                last_rows[columns[at]] = row
                grown.arcs[count].cost = pair_cost(x, row, y, columns[at], kind)
                grown.arcs[count].column = columns[at]
                count += 1
        grown.starts[row + 1] = count
    return Graph(grown.starts, grown.arcs[:count])


@kernel
def turned(graph: Graph, columns: int) -> Graph:
    """The same arcs, listed by column."""
    starts = np.zeros(columns + 2, np.int64)
    for at in range(len(graph.arcs)):
        starts[graph.arcs[at].column + 2] += 1
    for column in range(columns):
        starts[column + 2] += starts[column + 1]
    arcs = np.empty(len(graph.arcs), ARC)
    for row in range(len(graph.starts) - 1):
        for at in range(graph.starts[row], graph.starts[row + 1]):
            place = starts[graph.arcs[at].column + 1]
            starts[graph.arcs[at].column + 1] += 1
            arcs[place].cost = graph.arcs[at].cost
            arcs[place].column = row
    return Graph(starts[:-1], arcs)


@kernel
def least_values(graph: Graph, prices: np.ndarray) -> np.ndarray:
    """Each row's least cost plus price."""
    least = np.empty(len(graph.starts) - 1)
    for row in range(len(least)):
        own = np.inf
        for at in range(graph.starts[row], graph.starts[row + 1]):
            own = min(own, graph.arcs[at].cost + prices[graph.arcs[at].column])
        least[row] = own
    return least
