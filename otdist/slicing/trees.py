"""Random trees of clusters, grown on a subsample, down which any row can be routed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arguments import one_of, refuse_unused, whole
from ..errors import InputError
from ..execution.executor import Executor
from ..execution.fold import run_each
from ..execution.subsample import thinned
from ..kernels.cpu.routing import grow, route
from ..kernels.gpu import placing as gpu
from ..kernels.gpu.block import DeviceBlock
from ..points.conversion import as_array
from .cells import Edges, Placement, Slices
from .projections import Frame, bulk_range, placed_on_gpu, representable

MAX_TREES = 1024
KINDS = ("farthest", "quadtree")
_FOREST_VALUES = 2**26


class Tree(NamedTuple):
    """Nodes from the root down, in the frame of their forest."""

    parents: np.ndarray
    children: np.ndarray
    centres: np.ndarray
    """As padded columns. A row goes to the child whose centre is nearest."""
    means: np.ndarray
    """Where each node sits: at the mean of its rows."""


@dataclass(frozen=True)
class TreeShape:
    """How many trees to grow, and how."""

    trees: int = 10
    depth: int = 5
    children: int = 5
    kind: str = "farthest"

    def __post_init__(self) -> None:
        whole("the number of trees", self.trees, most=MAX_TREES)
        whole("depth", self.depth, most=64)
        whole("children", self.children, 2, most=256)
        if one_of("the kind of tree", self.kind, KINDS) == "quadtree":
            refuse_unused("a quadtree halves its cells", children=self.children != TreeShape.children)

    def most_rows(self, width: int) -> int:
        """How many rows to grow on: all of a small table, but so few that the forest stays small enough to send."""
        rows = max(256, min(2**16, 2**24 // width))
        branches = self.children if self.kind == "farthest" else 2 ** min(width, 6)
        nodes_a_row = 2 if self.kind == "farthest" else self.depth
        affordable = _FOREST_VALUES // (2 * self.trees * width)
        return (
            rows if 2 * branches**self.depth <= affordable else max(256, min(rows, affordable // nodes_a_row))
        )


class Forest(Slices):
    """Trees by farthest-point clustering (Gonzalez, 1985), or randomly shifted quadtrees."""

    def __init__(self, sample: np.ndarray, shape: TreeShape, rng: np.random.Generator) -> None:
        # Sorted, so that the trees do not depend on the order of the rows, or of two tables.
        mixture = rng.standard_normal(sample.shape[1])
        sample = sample[np.argsort(np.sum(sample * mixture, axis=1))]
        self.frame = Frame.around(sample)
        x = self._framed(sample)
        # A quadtree's cube covers the bulk: around a wild row too, all its levels would go by with the rest unparted.
        ordered = np.sort(thinned(x, 4096).T, axis=1)
        low, high = bulk_range(ordered, 0.5)
        low = np.maximum(low, ordered[:, 0])
        high = np.minimum(high, ordered[:, -1])
        extent = float(np.max(high - low))
        side = 2 * extent if shape.kind == "quadtree" else 0.0
        plans = [
            (
                rng.integers(2**64, dtype=np.uint64),
                shape.depth,
                shape.children,
                low + extent * rng.random(len(low)),
                side,
            )
            for _ in range(shape.trees)
        ]
        self.trees = [
            Tree(*tree) for tree in run_each(Executor(), "grow trees", lambda plan: grow(x, *plan), plans)
        ]
        # Cells count back from the root, which is last, so that each comes before its parent.
        size = max(len(tree.parents) for tree in self.trees)
        lengths = np.zeros((shape.trees, size))
        parents = np.full((shape.trees, size), size - 1, np.uint32)
        for tree, length, parent in zip(self.trees, lengths[:, ::-1], parents[:, ::-1], strict=True):
            length[: len(tree.parents)] = (
                np.linalg.norm(tree.means - tree.means[tree.parents], axis=1) * self.frame.unit
            )
            parent[: len(tree.parents)] = size - 1 - tree.parents
        self.edges = Edges(lengths, parents)

    def _framed(self, x: np.ndarray) -> np.ndarray:
        return np.multiply(x - self.frame.centre, 1 / self.frame.unit, order="C")

    def place(self, x: np.ndarray | DeviceBlock) -> Placement:
        size = self.edges.lengths.shape[1]
        if isinstance(x, DeviceBlock):
            return placed_on_gpu(
                self.edges, *gpu.route(x, self.frame.centre, self.frame.unit, self.trees, size - 1)
            )
        x = self._framed(x)
        cells = np.empty((len(self.trees), len(x)), np.uint32)
        leaf = np.zeros(len(x))
        for tree, line in zip(self.trees, cells, strict=True):
            route(x, tree.children, tree.centres, tree.means, size - 1, line, leaf)
        return Placement(self.edges, cells, representable(leaf) * (self.frame.unit / len(self.trees)))

    def certify(self, x: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        placed = self.place(x)
        return placed.look_up(table), placed.leaf


def refuse_shape(reason: str, depth: int, children: int, kind: str) -> None:
    """Refuse any shape but the default, where no tree is grown."""
    usual = TreeShape()
    refuse_unused(
        reason, depth=depth != usual.depth, children=children != usual.children, kind=kind != usual.kind
    )


def from_linkage(linkage: Any, rows: int) -> Placement:
    """A SciPy linkage of `rows` rows, as the tree on which two rows lie as far apart as the height of their merge."""
    merges = as_array(linkage, "the linkage").astype(np.float64)
    if merges.shape != (rows - 1, 4):
        raise InputError(
            f"a linkage of these {rows:,} rows must have shape ({rows - 1}, 4), not {merges.shape}"
        )
    made = rows + np.arange(rows - 1)
    joins_each_once = np.array_equal(np.sort(merges[:, :2], axis=None), np.arange(2 * rows - 2))
    if not (
        joins_each_once and np.all(made > merges[:, :2].T) and np.all(np.isfinite(merges) & (merges >= 0))
    ):
        raise InputError("the linkage is not one that scipy.cluster.hierarchy.linkage could have made")
    parents = np.full(2 * rows - 1, 2 * rows - 2, np.uint32)
    heights = np.r_[np.zeros(rows), merges[:, 2]]
    parents[merges[:, :2].T.astype(np.intp)] = made
    edges = Edges(np.abs(heights[parents] - heights)[None] / 2, parents[None])
    return Placement(edges, np.arange(rows, dtype=np.uint32)[None], np.zeros(rows))
