import numpy as np
import ot
import pytest
from references import best_within_quotas, biased_population, sliced_distance, tree_matrix, weighted_clouds
from scipy.cluster import hierarchy
from scipy.sparse import csgraph, csr_array
from scipy.spatial.distance import cdist, squareform

import otdist
from otdist.randomness import stream
from otdist.slicing.trees import Forest, TreeShape

SHAPE = {"trees": 3, "depth": 3, "children": 3}
SHAPES = {"farthest": SHAPE, "quadtree": {"trees": 3, "depth": 3, "kind": "quadtree"}}


def metrics(placed):
    """For each tree, the length of the shortest path between every two rows' last clusters."""
    for lengths, parents, cells in zip(placed.edges.lengths, placed.edges.parents, placed.cells, strict=True):
        graph = csr_array((lengths + 1e-300, (np.arange(len(parents)), parents)), shape=(len(parents),) * 2)
        yield csgraph.shortest_path(graph, directed=False)[np.ix_(cells, cells)]


@pytest.mark.parametrize("kind", ["farthest", "quadtree"])
def test_the_distance_is_exact_transport_on_the_trees(kind):
    x, y, a, b = weighted_clouds(0)
    forest = Forest(np.r_[x[a > 0], y[b > 0]], TreeShape(**SHAPES[kind]), stream(5, "trees"))
    expected = [ot.emd2(a, b, metric[:60, 60:].copy()) for metric in metrics(forest.place(np.r_[x, y]))]
    result = otdist.tree_sliced_wasserstein(x, y, a, b, **SHAPES[kind], seed=5)
    np.testing.assert_allclose(result.by_slice, expected)
    assert result.value == pytest.approx(np.mean(expected))
    assert result.standard_error == pytest.approx(np.std(expected, ddof=1) / np.sqrt(3))
    assert otdist.tree_sliced_wasserstein(y, x, b, a, **SHAPES[kind], seed=5).value == pytest.approx(
        result.value
    )


@pytest.mark.parametrize("kind", ["farthest", "quadtree"])
def test_the_subgradient_is_the_matrix_form_with_leaf_edges(kind):
    x, _, a, b = weighted_clouds(1, 80, 80)
    a = (a + 0.001) / np.sum(a + 0.001)
    placed = Forest(x, TreeShape(**SHAPES[kind]), stream(0, "trees")).place(x)
    w, below = tree_matrix(placed)
    result = otdist.tree_sliced_subgradient(x, a, b, **SHAPES[kind])
    assert result.value == pytest.approx(np.abs(w * (below @ (a - b))).sum())
    np.testing.assert_allclose(
        result.gradient, below.T @ (w * np.where(below @ (a - b) >= 0, 1, -1)), atol=1e-12
    )
    leaves = (placed.leaf[:, None] + placed.leaf) * (1 - np.eye(80))
    assert result.value == pytest.approx(
        np.mean([ot.emd2(a, b, metric + leaves) for metric in metrics(placed)])
    )


def test_clusters_are_by_farthest_points_and_sit_at_their_means():
    x = weighted_clouds(2, 200)[0]
    forest = Forest(x, TreeShape(1, depth=1, children=4), np.random.default_rng(0))
    (tree,), placed = forest.trees, forest.place(x)
    centres, means = (
        nodes[1:5] * forest.frame.unit + forest.frame.centre for nodes in (tree.centres.T, tree.means)
    )
    for k in range(1, 4):
        np.testing.assert_allclose(centres[k], x[cdist(x, centres[:k]).min(axis=1).argmax()])
    nearest = cdist(x, centres).argmin(axis=1)
    np.testing.assert_allclose(means, [x[nearest == k].mean(axis=0) for k in range(4)])
    np.testing.assert_allclose(placed.leaf, np.linalg.norm(x - means[nearest], axis=1))


@pytest.mark.parametrize("width", [2, 9])
def test_a_quadtree_halves_its_cells(width):
    x = np.random.default_rng(0).random((3000, width))
    (cells,) = Forest(x, TreeShape(1, depth=5, kind="quadtree"), np.random.default_rng(0)).place(x).cells
    halvings = 5 * min(width, 6) // width
    assert max(np.ptp(x[cells == cell], axis=0).max() for cell in set(cells)) <= 2 / 2**halvings


def test_a_linkage_is_a_tree_with_the_cophenetic_metric():
    x, y, a, b = weighted_clouds(3, 30, 30)
    linkage = hierarchy.linkage(np.r_[x, y], "average")
    expected = ot.emd2(a, b, squareform(hierarchy.cophenet(linkage))[:30, 30:].copy())
    assert otdist.tree_sliced_wasserstein(x, y, a, b, trees=linkage).value == pytest.approx(expected)
    own = hierarchy.linkage(x, "ward")
    result = otdist.tree_sliced_subgradient(x, a, b, trees=own)
    assert [result.value, (a - b) @ result.gradient] == pytest.approx(
        [ot.emd2(a, b, squareform(hierarchy.cophenet(own)))] * 2
    )
    with pytest.raises(otdist.InputError, match="these 60 rows"):
        otdist.tree_sliced_wasserstein(x, y, trees=own)


def test_trees_grown_on_a_subsample_tell_a_shift_from_noise():
    x, y, z = np.random.default_rng(0).normal(size=(3, 100_000, 3))
    noise, shifted = (
        otdist.tree_sliced_wasserstein(x, other, trees=3, depth=3).value for other in (y, z + 0.3)
    )
    assert shifted > 5 * noise > 0


@pytest.mark.parametrize("seed", range(3))
def test_fast_sbs_on_trees_reaches_the_linear_program(seed):
    x, groups, quotas = biased_population(150, seed, noise=0.3)
    lengths, below = tree_matrix(Forest(x, TreeShape(**SHAPE), stream(0, "fitted slices")).place(x))
    optimum = best_within_quotas(lengths, below, groups, quotas)
    result = otdist.fast_sbs(
        x, groups, quotas, slicing="trees", slices=3, depth=3, children=3, tolerance=0.01
    )
    reached = lengths @ np.abs(below @ (np.asarray(result.inclusion) / quotas.sum() - 1 / len(x)))
    assert optimum * (1 - 1e-6) <= reached <= 1.02 * optimum
    assert result.objective == pytest.approx(reached, rel=1e-4)
    assert 0.9 * optimum <= result.lower_bound <= optimum


@pytest.mark.parametrize("slicing", ["trees", "quadtrees"])
@pytest.mark.parametrize(
    ("method", "rows"), [("primal-dual", 3000), ("primal-dual", 100_000), ("paper", 1000)]
)
def test_fast_sbs_on_trees_beats_case_control_on_projections(slicing, method, rows):
    x, groups, quotas = biased_population(rows, size=200, noise=2.0)
    result = otdist.fast_sbs(x, groups, quotas, slicing=slicing, method=method)
    np.testing.assert_allclose(np.bincount(groups, result.inclusion), quotas)
    assert sliced_distance(x, result.inclusion) < 0.5 * result.case_control


def test_a_quadtree_still_parts_the_bulk_beside_a_wild_row():
    x, wild = np.random.default_rng(0).normal(size=(2000, 3)), np.full((1, 3), 99999)
    assert otdist.tree_sliced_wasserstein(np.r_[x, wild], np.r_[x + 3, wild], kind="quadtree").value > 5
