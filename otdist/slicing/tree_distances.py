"""W1 on random trees."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..execution.devices import without_gpu
from ..execution.executor import Executor
from ..execution.subsample import at_rates
from ..points.cloud import Cloud, as_clouds, subsample_of
from ..points.conversion import as_floats
from ..randomness import row_key, stream
from .binning import histogram_of_shares
from .result import SlicedDistance
from .trees import Forest, TreeShape, from_linkage, refuse_shape

if TYPE_CHECKING:
    from distributed import Client


def tree_sliced_wasserstein(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    trees: Any = 10,
    depth: int = 5,
    children: int = 5,
    kind: str = "farthest",
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> SlicedDistance:
    """The mean over random trees of W1 in the tree's metric (Le et al., NeurIPS 2019).

    The trees are grown on both clouds, or on a subsample of large ones. A node sits at the mean of its rows, and
    a row counts as lying at its last cluster, so a table is at distance 0 from its copy. A wild row lengthens
    the edges above it, so clean such rows first.

    Args:
        x, y, a, b: Points and weights, as for `sliced_wasserstein`.
        trees: How many; or a SciPy linkage of the rows of x followed by those of y, on which two rows lie as far
            apart as the height of their merge.
        depth: Levels below the root.
        children: How many a node has, for farthest-point clustering.
        kind: "farthest" for farthest-point clustering, or "quadtree".
        seed: Decides the trees.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".

    Returns:
        The `value`, and its `standard_error` over the trees.

    Examples:
        >>> round(tree_sliced_wasserstein([[0.0, 0.0]], [[3.0, 4.0]]).value, 3)
        5.0
    """
    first, second = as_clouds(x, y, a, b)
    executor = Executor(client, device)
    if np.ndim(trees):
        without_gpu(device, "A linkage")
        refuse_shape("a linkage is the whole tree", depth, children, kind)
        placed = from_linkage(trees, len(first) + len(second))
        value = placed.distance(np.concatenate([first.shares(), -second.shares()]))
        return replace(SlicedDistance.over(np.array([value]), 1.0), standard_error=0.0)
    forest = grow_forest(executor, [first, second], TreeShape(trees, depth, children, kind), seed)
    surplus = histogram_of_shares(executor, first, forest) - histogram_of_shares(executor, second, forest)
    return SlicedDistance.over(forest.edges.distances(surplus), 1.0)


def grow_forest(executor: Executor, clouds: list[Cloud], shape: TreeShape, seed: int) -> Forest:
    rows = shape.most_rows(clouds[0].points.width) // len(clouds)
    key = row_key(seed, "tree rows")
    found = [subsample_of(cloud, at_rates(key, rows / len(cloud)), executor).values for cloud in clouds]
    samples = [as_floats(x[weights[0] > 0] if weights else x) for x, *weights in found]
    # Weight that lies on a few rows of a large table can escape the subsample.
    samples = [
        each if len(each) else cloud.glimpse(rows) for each, cloud in zip(samples, clouds, strict=True)
    ]
    return Forest(np.concatenate(samples), shape, stream(seed, "trees"))
