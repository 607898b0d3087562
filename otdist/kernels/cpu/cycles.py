"""Thin a sparse plan until it is a forest, without changing its marginals or raising its cost."""

import numpy as np

from .compiled import inline, kernel


@inline
def _component(leaders: np.ndarray, node: int) -> int:
    """A leader holds minus its component's size."""
    while leaders[node] >= 0:
        if leaders[leaders[node]] >= 0:
            leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@inline
def _above(ends: np.ndarray, links: np.ndarray, node: int) -> int:
    return ends[links[node], 0] + ends[links[node], 1] - node


@inline
def _hang(ends: np.ndarray, links: np.ndarray, node: int, edge: int) -> None:
    """Make `node` the root of its tree, and hang that tree from `edge`."""
    while edge >= 0:
        above = _above(ends, links, node) if links[node] >= 0 else -1
        links[node], edge = edge, links[node]
        node = above


@inline
def _meeting(ends: np.ndarray, links: np.ndarray, marks: np.ndarray, edge: int) -> int:
    """Where the paths up from an edge's two ends meet. They climb in turn, so this takes as long as the cycle is."""
    first = ends[edge, 0]
    second = ends[edge, 1]
    marks[first] = marks[second] = edge
    while True:
        if links[first] >= 0:
            first = _above(ends, links, first)
            if marks[first] == edge:
                return first
            marks[first] = edge
        first, second = second, first


@kernel
def cancel_cycles(ends: np.ndarray, costs: np.ndarray, mass: np.ndarray, nodes: int) -> None:
    """`ends` holds each entry's row and column, numbered together. Entries that are dropped get no mass."""
    leaders = np.full(nodes, -1)
    links = np.full(nodes, -1)
    marks = np.full(nodes, -1)
    for edge in range(len(ends)):
        first = _component(leaders, ends[edge, 0])
        second = _component(leaders, ends[edge, 1])
        if first != second:
            side = int(leaders[first] < leaders[second])
            small, large = (second, first) if side else (first, second)
            leaders[large] += leaders[small]
            leaders[small] = large
            _hang(ends, links, ends[edge, side], edge)
            continue
        top = _meeting(ends, links, marks, edge)
        # Mass that is added to this entry leaves the first edge of each path, joins the second, and so on.
        change = costs[edge]
        for side in range(2):
            node = ends[edge, side]
            sign = -1.0
            while node != top:
                change += sign * costs[links[node]]
                sign = -sign
                node = _above(ends, links, node)
        sense = 1.0 if change < 0 else -1.0
        amount = np.inf if change < 0 else mass[edge]
        lost = lost_side = -1
        for side in range(2):
            node = ends[edge, side]
            sign = -sense
            while node != top:
                if sign < 0 and mass[links[node]] < amount:
                    amount = mass[links[node]]
                    lost = node
                    lost_side = side
                sign = -sign
                node = _above(ends, links, node)
        mass[edge] += sense * amount
        for side in range(2):
            node = ends[edge, side]
            sign = -sense
            while node != top:
                mass[links[node]] += sign * amount
                sign = -sign
                node = _above(ends, links, node)
        if lost >= 0:
            links[lost] = -1
            _hang(ends, links, ends[edge, lost_side], edge)
