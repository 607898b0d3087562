"""Grow a tree of clusters, and route rows down it.

Nodes are numbered as they are made, from the root at 0, and a node's children are consecutive. `children` holds
each node's first child and their number. A row goes to the child with the nearest centre.
"""

import numpy as np

from .compiled import inline, kernel
from .farthest import farthest_points, squared_distance
from .picking import row_uniform
from .simd import MOST_LANES, filled, lanes, load, multiply_add, store

PADDING = MOST_LANES
_QUADTREE_COLUMNS = 6


@inline
def _quadrants(
    x: np.ndarray, rows: np.ndarray, middle: np.ndarray, side: float, level: int, centres: np.ndarray
) -> np.ndarray:
    """Halve a cube, in up to six columns taken in turn, and keep the occupied parts. Returns each row's part."""
    width = x.shape[1]
    cut = min(width, _QUADTREE_COLUMNS)
    nearest = np.empty(len(rows), np.int64)
    child_at = np.full(1 << cut, -1)
    children = 0
    for i in range(len(rows)):
        corner = 0
        for bit in range(cut):
            k = (level * cut + bit) % width
            corner |= (x[rows[i], k] > middle[k]) << bit
        if child_at[corner] < 0:
            child_at[corner] = children
            centres[children] = middle
            for bit in range(cut):
                quarter = side / 2 ** ((level * cut + bit) // width + 2)
                centres[children, (level * cut + bit) % width] += quarter if corner >> bit & 1 else -quarter
            children += 1
        nearest[i] = child_at[corner]
    return nearest


@kernel
def grow(
    x: np.ndarray, key: np.uint64, depth: int, most: int, middle: np.ndarray, side: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each node's parent, children, centre (as a column) and mean, down to `depth`.

    With a positive `side` this is the quadtree of that cube about `middle`. Otherwise each node is cut into
    up to `most` children by farthest-point clustering.
    """
    order = np.arange(len(x))
    found = np.empty((max(most, 1 << _QUADTREE_COLUMNS), x.shape[1]))
    nodes = [(0, 0, len(x), 0)]
    centres = [middle]
    children = [(0, 0)][:0]
    means = [middle][:0]
    while len(children) < len(nodes):
        node = len(children)
        _, start, stop, level = nodes[node]
        rows = order[start:stop]
        mean = np.zeros(x.shape[1])
        for row in rows:
            for k in range(len(mean)):
                mean[k] += x[row, k] / len(rows)
        means.append(mean)
        first = len(nodes)
        if level < depth and len(rows) > 1:
            if side > 0:
                nearest = _quadrants(x, rows, centres[node], side, level, found)
            else:
                at_random = int(row_uniform(key, node) * len(rows))
                chosen, nearest, _ = farthest_points(x, rows, at_random, most, False)
                for child in range(len(chosen)):
                    found[child] = x[chosen[child]]
            counts = np.bincount(nearest)
            # Rows that are all equal are one cluster for good, but a smaller cube may yet part a quadrant's.
            if len(counts) > 1 or side > 0:
                places = np.cumsum(counts) - counts
                unsorted = rows.copy()
                for child in range(len(counts)):
                    nodes.append(
                        (node, start + places[child], start + places[child] + counts[child], level + 1)
                    )
                    centres.append(found[child].copy())
                for i in range(len(rows)):
                    rows[places[nearest[i]]] = unsorted[i]
                    places[nearest[i]] += 1
        children.append((first, len(nodes) - first))
    lines = np.zeros((x.shape[1], len(nodes) + PADDING))
    table = np.empty((len(nodes), x.shape[1]))
    links = np.empty((len(nodes), 3), np.int32)
    for node in range(len(nodes)):
        links[node, 0] = nodes[node][0]
        links[node, 1] = children[node][0]
        links[node, 2] = children[node][1]
        for k in range(x.shape[1]):
            lines[k, node] = centres[node][k]
            table[node, k] = means[node][k]
    return links[:, 0].copy(), links[:, 1:].copy(), lines, table


@inline
def _nearest_child(
    x: np.ndarray, i: int, lines: np.ndarray, first: int, count: int, distances: np.ndarray
) -> int:
    width = lanes(lines)
    for at in range(0, count, 2 * width):
        a = b = filled(lines, 0)
        for k in range(len(lines)):
            u = load(lines, (k, first + at)) - x[i, k]
            v = load(lines, (k, first + at + width)) - x[i, k]
            a = multiply_add(u, u, a)
            b = multiply_add(v, v, b)
        store(distances, at, a)
        store(distances, at + width, b)
    # Compared on their bits, which order as they do, the distances need no branch that would be mispredicted.
    nearest = np.int64(0)
    least = np.float64(distances[0]).view(np.int64)
    for child in range(1, count):
        bits = np.float64(distances[child]).view(np.int64)
        nearest += (child - nearest) & ((bits - least) >> 63)
        least = min(least, bits)
    return int(first + nearest)


@kernel
def route(
    x: np.ndarray,
    children: np.ndarray,
    lines: np.ndarray,
    means: np.ndarray,
    root: int,
    cells: np.ndarray,
    leaf: np.ndarray,
) -> None:
    """Write each row's last cluster, counted back from `root`, and add its distance from that cluster's mean.

    `lines` holds the nodes' centres as columns, and then `PADDING` more. Rows go down a level at a time, so that
    the processor can work on several at once.
    """
    distances = np.empty(children[:, 1].max() + PADDING)
    for start in range(0, len(x), 256):
        nodes = np.zeros(min(256, len(x) - start), np.uint64)
        descending = True
        while descending:
            descending = False
            for i in range(len(nodes)):
                first = children[nodes[i], 0]
                count = children[nodes[i], 1]
                if count:
                    nodes[i] = _nearest_child(x, start + i, lines, first, count, distances)
                    descending = True
        for i in range(len(nodes)):
            cells[start + i] = root - np.int64(nodes[i])
            leaf[start + i] += np.sqrt(squared_distance(x, start + i, means, np.int64(nodes[i])))
