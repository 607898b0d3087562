"""Sliced and tree-sliced W1 between two weightings of one table, with subgradients."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import whole
from ..execution.devices import without_gpu
from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.outputs import check_output, deliver, kept_if_small
from ..files.location import PathOrUrl
from ..points.cloud import Cloud, Validator, as_cloud, weighing, weighted
from ..randomness import stream
from ..rows.row_array import RowArray
from ..rows.source import DerivedSource, MemorySource, Source
from .cells import Slices
from .directions import check_slices, choose_directions
from .distances import MAX_SLICES, sorts
from .projections import Grid
from .result import Subgradient
from .sorting import over_slices, prepared_for_sorting, subgradient_task
from .tree_distances import grow_forest
from .trees import TreeShape, from_linkage, refuse_shape

if TYPE_CHECKING:
    from distributed import Client

_BINS = 4096
# Fixed, since the tasks' gradients are added up and the sum must not depend on the cluster.
_TASKS = 8
_MOST_BINNED_SLICES = 2048


def sliced_subgradient(
    x: Any,
    a: Any,
    b: Any = None,
    *,
    slices: int = 128,
    directions: Any = "orthogonal",
    method: str = "auto",
    seed: int = 0,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Subgradient:
    """Sliced W1 between two weightings of one table, and a subgradient in the first (Yamamoto and Hara, ACML 2024).

    Args:
        x: Points (n, d).
        a, b: Two weightings of them, which are normalised; `b` is by default equal.
        out: A new Zarr array for the gradient.
        slices, directions, method, seed, client, device: As for `sliced_wasserstein`.

    Returns:
        The `value`, and the `gradient` (n,) in the normalised `a`, to which any constant may be added.

    Examples:
        >>> found = sliced_subgradient([[0.0], [2.0]], a=[1, 0])
        >>> found.value, float(found.gradient[0] - found.gradient[1])
        (1.0, 2.0)
    """
    check_output(out)
    first, second = _weightings(x, a, b)
    executor = Executor(client, device)
    width = first.points.width
    exact = sorts((first,), method)
    slices = whole("slices", slices, most=MAX_SLICES if exact else _MOST_BINNED_SLICES)
    check_slices(directions, slices)
    axes = choose_directions(directions, 1 if width == 1 else slices, width, stream(seed, "sliced distance"))
    if not exact:
        return _by_cells(
            executor, first, second, Grid(_support(first, second).glimpse(4096), axes, _BINS), out
        )
    surplus = first.shares() - second.shares()
    prepared = prepared_for_sorting(executor, _support(first, second))
    value, gradient = over_slices(executor, prepared, subgradient_task, surplus, axes, _TASKS)
    delivered = _delivered(MemorySource(gradient / len(axes)), executor, out, first, second)
    return Subgradient(value / len(axes), delivered, 0.0)


def tree_sliced_subgradient(
    x: Any,
    a: Any,
    b: Any = None,
    *,
    trees: Any = 10,
    depth: int = 5,
    children: int = 5,
    kind: str = "farthest",
    seed: int = 0,
    out: PathOrUrl | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Subgradient:
    """Tree-sliced W1 between the weights `a` and `b` on the rows of `x`, and a subgradient in `a`.

    These are Algorithms 3 and 4 of Yamamoto and Hara (ACML 2024). Unlike in `tree_sliced_wasserstein`, each row is a
    leaf, joined to its last cluster by an edge as long as their distance.

    Args:
        x: Points (n, d).
        a, b: Two weightings of them, which are normalised; `b` is by default equal.
        out: A new Zarr array for the gradient.
        trees, depth, children, kind, seed, client, device: As for `tree_sliced_wasserstein`.

    Returns:
        The `value`, and the `gradient` (n,) in the normalised `a`, to which any constant may be added.

    Examples:
        >>> round(tree_sliced_subgradient([[0.0], [2.0]], a=[1, 0]).value, 3)
        1.0
    """
    check_output(out)
    first, second = _weightings(x, a, b)
    executor = Executor(client, device)
    if np.ndim(trees):
        without_gpu(device, "A linkage")
        refuse_shape("a linkage is the whole tree", depth, children, kind)
        placed = from_linkage(trees, len(first))
        surplus = first.shares() - second.shares()
        gradient = _delivered(MemorySource(placed.subgradient(surplus)), executor, out, first, second)
        return Subgradient(placed.distance(surplus), gradient, 0.0)
    forest = grow_forest(executor, [_support(first, second)], TreeShape(trees, depth, children, kind), seed)
    return _by_cells(executor, first, second, forest, out)


def _weightings(x: Any, a: Any, b: Any) -> tuple[Cloud, Cloud]:
    first = as_cloud(x, a)
    return first, weighted(first.points, b, ("x", "b"))


def _support(first: Cloud, second: Cloud) -> Cloud:
    """The points, with no weight where neither weighting has any, so that such rows shape no slice."""
    if first.weights is None or second.weights is None:
        return replace(first, weights=None)
    either = DerivedSource(np.logical_or, [first.weights, second.weights])
    return replace(
        first, weights=MemorySource(either.read()) if first.in_memory and second.in_memory else either
    )


def _delivered(
    gradient: Source, executor: Executor, out: PathOrUrl | None, first: Cloud, second: Cloud
) -> RowArray:
    return deliver("write gradient", gradient, executor, out, [*first.sources, *second.sources])


def _by_cells(
    executor: Executor, first: Cloud, second: Cloud, slices: Slices, out: PathOrUrl | None
) -> Subgradient:
    weights = [cloud.weights for cloud in (first, second) if cloud.weights is not None]
    totals = [
        None if cloud.weights is None else run(Rows(executor, cloud.weights), weighing(cloud))[0][-1]
        for cloud in (first, second)
    ]
    surplus = DerivedSource(partial(_surplus, totals, len(first)), weights or [first.points])
    rows = Rows(executor, first.points, surplus)
    step = partial(_count, slices, first.validator)
    ((histogram, sums),) = run(rows, Fold("count cells", step, zeros=partial(_zeros, slices), gpu=True))
    leaf_cost, moved = sums.tolist()
    edges = slices.edges
    table = edges.potentials(np.where(edges.flows(histogram) >= 0, 1.0, -1.0))
    gradient = DerivedSource(partial(_gradient, slices, table), [first.points, surplus])
    # Bins move each row by at most half their width, and those beyond them as far as their leaf edges.
    bound = 0.0 if edges.parents is not None else moved * float(edges.lengths[:, 0].mean()) + 2 * leaf_cost
    delivered = _delivered(
        kept_if_small("gradient", gradient, executor, [first.points, *weights]), executor, out, first, second
    )
    return Subgradient(edges.distance(histogram) + leaf_cost, delivered, bound)


def _surplus(totals: list[float | None], rows: int, *weights: np.ndarray) -> np.ndarray:
    given = iter(weights)
    first, second = (
        1 / rows if total is None else next(given).astype(np.float64) / total for total in totals
    )
    return first - second + np.zeros(len(weights[0]))


def _zeros(slices: Slices) -> tuple[np.ndarray, np.ndarray]:
    """The histogram; and the leaf edges' cost with the mass that moves."""
    return slices.edges.zeros(), np.zeros(2)


def _count(
    slices: Slices, validator: Validator, total: tuple, start: int, x: Any, surplus: np.ndarray
) -> None:
    histogram, sums = total
    validator.check_points(start, x)
    placed = slices.place(x)
    placed.histogram(surplus, into=histogram)
    sums += placed.leaf_cost(surplus), np.abs(surplus).sum()


def _gradient(slices: Slices, table: np.ndarray, x: np.ndarray, surplus: np.ndarray) -> np.ndarray:
    potential, leaf = slices.certify(x, table)
    return potential + np.where(surplus >= 0, leaf, -leaf)
