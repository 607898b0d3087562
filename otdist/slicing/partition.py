"""A binary tree that cuts several samples into matching cells, and down which any other row can be routed.

Each node cuts every sample along one axis, but each at a threshold of its own. So a cell can hold the same share
of every sample, however differently they lie. The caller's rule says where to cut.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu.picking import uniforms_of

_JITTER = 1e-7
_JITTER_KEY = np.uint64(1)


class Cut(NamedTuple):
    """How a rule would cut one cell."""

    axis: int | np.ndarray
    """A column's number, or a unit direction. All the cuts of a tree are of one kind."""
    threshold: Callable[[np.ndarray], float]
    """Gives a sample's threshold, from where its rows in this cell lie along the axis."""
    gain: float = 0.0
    """The cell that gains most is cut next. With equal gains, the tree grows level by level."""


CutRule = Callable[[int, list[np.ndarray]], Cut | None]
"""Takes a node's number and each sample's rows in that node. Returns None to leave the node uncut."""


class PartitionTree(NamedTuple):
    """Nodes are numbered as they are made, from the root at 0."""

    axes: np.ndarray
    """Each node's column, or each node's direction as a row."""
    children: np.ndarray
    """Each node's lower child, which the upper child follows; 0 for a leaf."""
    thresholds: np.ndarray
    """(samples, nodes)."""

    @property
    def leaves(self) -> int:
        return (len(self.children) + 1) // 2

    def route(self, points: np.ndarray, sample: int = 0, rows: np.ndarray | None = None) -> np.ndarray:
        """The node at which each point ends, by the thresholds of that sample.

        Cuts along directions spread equal points over both sides, by a hash of their numbers in `rows`.
        """
        nodes = np.zeros(len(points), np.intp)
        if self.leaves == 1:
            return nodes
        moving = np.arange(len(points))
        jitter = _jitter(moving if rows is None else rows) if self.axes.ndim == 2 else None
        at = nodes.copy()
        while len(moving):
            if jitter is None:
                along = points[moving, self.axes[at]]
            else:
                along = np.einsum("ij,ij->i", points, self.axes[at]) + jitter
            at = self.children[at] + (along > self.thresholds[sample][at])
            if not (is_inner := self.children[at] > 0).all():
                nodes[moving] = at
                moving, at = moving[is_inner], at[is_inner]
                if jitter is not None:
                    points, jitter = points[is_inner], jitter[is_inner]
        return nodes


def grow_partition(
    samples: Sequence[np.ndarray], rule: CutRule, leaves: int, members: list[np.ndarray] | None = None
) -> PartitionTree:
    """Cut until there are so many `leaves`, or the `rule` cuts no more.

    `members` gives each sample's rows in the order in which the rule is to see them; by default, their own.
    """
    waiting: list[tuple[float, int, Cut, list[np.ndarray]]] = []

    def consider(node: int, rows: list[np.ndarray]) -> None:
        if cut := rule(node, rows):
            heapq.heappush(waiting, (-cut.gain, node, cut, rows))

    consider(0, members or [np.arange(len(each)) for each in samples])
    axes: dict[int, Any] = {}
    children = np.zeros(2 * leaves - 1, np.intp)
    thresholds = np.zeros((len(samples), len(children)))
    count = 1
    while waiting and count < len(children):
        _, node, cut, rows = heapq.heappop(waiting)
        axes[node], children[node] = cut.axis, count
        lines = [_along(cut.axis, sample, own) for sample, own in zip(samples, rows, strict=True)]
        thresholds[:, node] = list(map(cut.threshold, lines))
        for is_upper in False, True:
            sides = zip(rows, lines, thresholds[:, node], strict=True)
            consider(count + is_upper, [own[(line > at) == is_upper] for own, line, at in sides])
        count += 2
    of_a_leaf = np.zeros_like(axes.get(0, 0))
    return PartitionTree(
        np.array([axes.get(node, of_a_leaf) for node in range(count)]),
        children[:count],
        thresholds[:, :count],
    )


def _along(axis: int | np.ndarray, sample: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return sample[rows] @ axis + _jitter(rows) if isinstance(axis, np.ndarray) else sample[rows, axis]


def _jitter(rows: np.ndarray) -> np.ndarray:
    """Tiny beside points of about unit size. Without it, all copies of one point would end in one cell."""
    return _JITTER * uniforms_of(_JITTER_KEY, np.ascontiguousarray(rows))
