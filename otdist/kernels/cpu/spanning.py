"""Spanning trees over a few hubs, each of which stands for the points nearest to it."""

import numpy as np

from .compiled import kernel
from .farthest import farthest_points
from .softmin import EUCLIDEAN, MANHATTAN


@kernel
def farthest_hubs(y: np.ndarray, kind: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each next hub is the point farthest from the others. Returns them, each point's hub, and the cost to it."""
    hubs, owners, leaves = farthest_points(y, np.arange(len(y)), 0, most, kind == MANHATTAN)
    for j in range(len(y) if kind == EUCLIDEAN else 0):
        leaves[j] = np.sqrt(leaves[j])
    return hubs, owners, leaves


@kernel
def cheapest_rows(costs: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple:
    """Among `rows` and `columns`: each row's least cost, each column's least cost above that, and the row it is in."""
    least = np.full(len(costs), np.inf)
    leaves = np.full(len(columns), np.inf)
    owners = np.full(len(columns), rows[0])
    for i in rows:
        for j in columns:
            least[i] = min(least[i], costs[i, j])
        for place, j in enumerate(columns):
            if costs[i, j] - least[i] < leaves[place]:
                leaves[place] = costs[i, j] - least[i]
                owners[place] = i
    return least, leaves, owners


@kernel
def links_by_rows(
    costs: np.ndarray,
    least: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    owners: np.ndarray,
    hubs: int,
) -> np.ndarray:
    """Between two hubs' columns, the least that any row must pay beyond its best to turn from one to the other."""
    links = np.full((hubs, hubs), np.inf)
    for i in rows:
        home = 0
        for place, j in enumerate(columns):
            if costs[i, j] == least[i]:
                home = owners[place]
        for place, j in enumerate(columns):
            if costs[i, j] - least[i] < links[home, owners[place]]:
                links[home, owners[place]] = costs[i, j] - least[i]
    return links


@kernel
def least_spanning_tree(links: np.ndarray, root: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Prim's. Returns the hubs in an order that puts parents first, each one's parent, and the length of that link."""
    count = len(links)
    order = np.empty(count, np.int64)
    parents = np.full(count, root)
    lengths = np.full(count, np.inf)
    is_joined = np.zeros(count, np.bool_)
    lengths[root] = 0
    newest = root
    for place in range(count):
        order[place] = newest
        is_joined[newest] = True
        nearest = -1
        for hub in range(count):
            if not is_joined[hub]:
                if links[newest, hub] < lengths[hub]:
                    lengths[hub] = links[newest, hub]
                    parents[hub] = newest
                if nearest < 0 or lengths[hub] < lengths[nearest]:
                    nearest = hub
        newest = nearest
    return order, parents, lengths


@kernel
def subtree_sums(
    values: np.ndarray, owners: np.ndarray, order: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """For each hub, the sum over its own points and those of all hubs below it."""
    sums = np.zeros(len(order))
    for j in range(len(values)):
        sums[owners[j]] += values[j]
    for place in range(len(order) - 1, 0, -1):
        sums[parents[order[place]]] += sums[order[place]]
    return sums
