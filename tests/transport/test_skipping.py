"""Sweeps and readings that skip tiles, on problems small enough to be checked against the whole plan."""

import numpy as np
import ot
import pytest
import zarr
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

import otdist
from otdist.execution.budget import memory_limit
from otdist.transport import tiles
from otdist.transport.geometry import Geometry
from otdist.transport.plan import extension
from otdist.transport.sinkhorn import ascent, merging, problem, skipping, sweeps

METRICS = {"sqeuclidean": "sqeuclidean", "euclidean": "euclidean", "l1": "cityblock", "cosine": "cosine"}
ON_WORKERS = {name: getattr(tiles, name) for name in ("_POINTS_AN_ISLAND", "_COLUMNS_A_PART")}


@pytest.fixture(autouse=True)
def small_problems_skip(monkeypatch):
    monkeypatch.setattr(skipping, "_FEWEST_COLUMNS", 900)
    monkeypatch.setattr(skipping, "_MOST_VISITED", 0.95)
    monkeypatch.setattr(merging, "_MOST_PAIRS", 0.5)
    monkeypatch.setattr(ascent, "_NEWTON_COLUMNS", 0)
    monkeypatch.setattr(tiles, "_POINTS_AN_ISLAND", 64)
    monkeypatch.setattr(tiles, "_COLUMNS_A_PART", 256)
    monkeypatch.setattr(extension, "_ROWS", 256)


def clouds(kind="plain", n=1500, m=1200, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.random((n, 2)) - 0.4, rng.random((m, 2)) ** 1.2 - 0.4
    if kind == "ties":
        x, y = x.round(1) + 0.01, y.round(1) + 0.01
    if kind == "outliers":
        x[:3, 0], y[:2, 1] = -9, 9
    if kind == "islands":
        centres = 3 * rng.normal(size=(6, 12))
        x, y = (centres[rng.integers(6, size=size)] + 0.05 * rng.normal(size=(size, 12)) for size in (n, m))
    if kind == "far":
        x, y = x + 1e6 + 50, y + 1e6
    return x, y


def whole_plan(result, x, y, a=None, b=None, cost="sqeuclidean"):
    a, b = (np.full(len(side), 1 / len(side)) if w is None else w / w.sum() for side, w in ((x, a), (y, b)))
    logits = (np.add.outer(result.f[:], result.g[:]) - cdist(x, y, METRICS[cost])) / result.epsilon
    return np.exp(logits) * np.outer(a, b), a, b


def has_skipped(result):
    return result._coupling.tiles != (None, None)


@pytest.mark.parametrize("cost", METRICS)
@pytest.mark.parametrize("kind", ["plain", "ties", "outliers", "islands"])
def test_no_pair_that_matters_is_skipped_whatever_the_potential(kind, cost):
    skipped = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, y = clouds(kind, 700, 900, seed)
        epsilon = 10 ** rng.uniform(-4, -2)
        g = np.sin(y @ rng.normal(size=y.shape[1])) * rng.random() + epsilon * rng.normal(size=len(y))
        b = rng.dirichlet(np.full(len(y), 0.3)) * (rng.random(len(y)) > 0.1)
        logits = (g - cdist(x, y, METRICS[cost])) / epsilon
        log_sums = logsumexp(logits, b=b, axis=1)
        columns = tiles.Tiles.of(y, cost, by_column=True)
        near = tiles.NearColumns.of(Geometry(cost, y.mean(axis=0), epsilon), columns, g, b, 1e-4)
        rows, spans = near.tiles_of(x)
        for span in spans:
            own = rows.order[span]
            left_out = np.delete(logits[own], columns.order[near.near(rows.points[span])], axis=1)
            assert (left_out - log_sums[own, None] <= np.log(1e-4)).all()
            skipped += left_out.size
        np.testing.assert_allclose(near.potential(x), -epsilon * log_sums, atol=1e-4 * epsilon)
    assert skipped > logits.size


@pytest.mark.parametrize(
    ("kind", "cost", "epsilon"),
    [
        ("plain", "sqeuclidean", 1e-3),
        ("ties", "sqeuclidean", 2e-3),
        ("outliers", "sqeuclidean", 3e-3),
        ("islands", "sqeuclidean", 1.0),
        ("far", "sqeuclidean", 1e-3),
        ("plain", "euclidean", 1e-2),
        ("plain", "l1", 1e-2),
        ("plain", "cosine", 3e-3),
    ],
)
def test_the_stated_error_covers_the_whole_plan(kind, cost, epsilon):
    x, y = clouds(kind)
    rng = np.random.default_rng(1)
    a, b = (rng.random(len(side)) * (rng.random(len(side)) > 0.05) for side in (x, y))
    result = otdist.sinkhorn(x, y, a, b, epsilon=epsilon, cost=cost, tolerance=1e-3)
    plan, a, b = whole_plan(result, x, y, a, b, cost)
    error = np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()
    assert has_skipped(result)
    assert result.converged
    assert error <= result.marginal_error + 1e-6 <= 1.001e-3
    assert result.cost == pytest.approx(np.sum(plan * cdist(x, y, METRICS[cost])), rel=1e-3)


def test_merged_stages_lead_to_pots_plan():
    x, y = clouds()
    result = otdist.sinkhorn(x, y, epsilon=2e-3, tolerance=1e-7)
    expected = ot.sinkhorn(
        ot.unif(len(x)), ot.unif(len(y)), ot.dist(x, y), 2e-3, numItermax=10**4, stopThr=1e-10
    )
    assert has_skipped(result)
    assert 0 < result.passes == sum(each.on_all_rows for each in result.history) < result.iterations
    assert np.abs(result.plan() - expected).sum() < 1e-5


def test_a_code_among_the_rows_does_not_spoil_the_merged_stages():
    x, y = clouds()
    x[:8] = 99_999
    assert otdist.sinkhorn(x, y, max_iterations=600).converged


@pytest.mark.parametrize(
    "relaxed", [{"relax": 0.02}, {"relax": (None, 0.1)}, {"relax": (0.1, None)}, {"mass": 0.6}]
)
def test_relaxed_problems_have_the_plan_that_they_have_without_skipping(relaxed, monkeypatch):
    x, y = clouds("outliers")
    y[:, 0] += 0.3
    result = otdist.sinkhorn(x, y, epsilon=2e-3, tolerance=1e-6, **relaxed)
    monkeypatch.setattr(skipping, "_FEWEST_COLUMNS", 10**9)
    expected = otdist.sinkhorn(x, y, epsilon=2e-3, tolerance=1e-6, **relaxed)
    assert has_skipped(result)
    assert np.abs(result.plan() - expected.plan()).sum() < 1e-4
    assert (result.objective, result.mass) == pytest.approx((expected.objective, expected.mass), rel=1e-4)
    for ours, theirs in (result, expected), (result.transposed(), expected.transposed()):
        np.testing.assert_allclose(ours.moved_share(), theirs.moved_share(), atol=2e-3, rtol=1e-3)
        np.testing.assert_allclose(ours.barycentric_map(), theirs.barycentric_map(), atol=1e-3)
        np.testing.assert_allclose(ours.best_matches().shares, theirs.best_matches().shares, atol=1e-3)


@pytest.mark.parametrize("kind", ["plain", "far"])
def test_readings_are_those_of_the_whole_plan_from_either_side(kind):
    x, y = clouds(kind)
    solved = otdist.sinkhorn(x, y, epsilon=3e-4)
    assert has_skipped(solved)
    for result, own, other in (solved, x, y), (solved.transposed(), y, x):
        plan = result.plan()
        sparse = result.plan(sparse=True)
        assert sparse.nnz < plan.size / 5
        assert np.abs(sparse - plan).sum() < 1e-8
        moved = plan @ (other - other[0]) / plan.sum(axis=1, keepdims=True) + other[0]
        np.testing.assert_allclose(result.barycentric_map(), moved, rtol=0, atol=1e-8)
        np.testing.assert_allclose(result.transform(own[::-1]), moved[::-1], rtol=0, atol=1e-8)
        values = np.arange(len(other))
        np.testing.assert_allclose(result.apply(values), plan @ values, atol=1e-9)
        # The last of so many lie far beyond the pairs that any sum needs.
        best = result.best_matches(256).rows[:]
        np.testing.assert_allclose(np.take_along_axis(plan, best, 1), -np.sort(-plan)[:, :256], atol=1e-300)


def test_a_sparse_plan_needs_only_its_own_memory(monkeypatch):
    result = otdist.sinkhorn(*clouds(), epsilon=1e-4, tolerance=1e-2)
    free = type("Memory", (), {"available": 8 * 1500 * 1200})
    monkeypatch.setattr("psutil.virtual_memory", lambda: free)
    assert result.plan(sparse=True).sum() == pytest.approx(1)
    free.available = 10**5
    with pytest.raises(otdist.InputError, match="the sparse 1,500 x 1,200 plan takes"):
        result.plan(sparse=True)


def test_rows_beyond_memory_and_a_cluster_give_the_same_potential(tmp_path, client, monkeypatch):
    x, y = (each.astype(np.float32) for each in clouds(n=9000))
    stored = zarr.create_array(tmp_path / "x", data=x, chunks=(2048, 2))
    monkeypatch.setattr(sweeps, "_WORTH_A_CLUSTER", 0)
    # Workers see none of the patches.
    for name, value in ON_WORKERS.items():
        monkeypatch.setattr(tiles, name, value)
    for limit in None, 100_000:
        with memory_limit(limit):
            here, there = (
                otdist.sinkhorn(stored, y, epsilon=2e-3, tolerance=1e-3, client=each)
                for each in (None, client)
            )
            np.testing.assert_array_equal(here.barycentric_map(), there.barycentric_map())
        assert has_skipped(here)
        assert (here._coupling.tiles[0] is None) == bool(limit)
        np.testing.assert_array_equal(here.g, there.g)
        plan, _, b = whole_plan(here, x, y)
        assert np.abs(plan.sum(axis=0) - b).sum() <= 1e-3


def test_the_limit_on_the_smaller_side_yields_only_where_tiles_are_skipped(monkeypatch):
    for module in problem, skipping:
        monkeypatch.setattr(module, "MAX_COLUMNS", 1000)
    x, y = clouds()
    assert otdist.sinkhorn_divergence(x, x + 0.5, epsilon=1e-3).value == pytest.approx(0.5, rel=1e-3)
    with pytest.raises(otdist.InputError, match="would visit 100% of their pairs"):
        otdist.sinkhorn(x, y, epsilon=1.0)


@pytest.mark.parametrize("setting", [{}, {"relax": 0.05}, {"relax": (0.05, None)}, {"mass": 0.7}])
@pytest.mark.parametrize("sizes", [(150, 120), (1500, 1200)])
def test_a_point_without_weight_draws_nothing_from_a_far_one_beside_it(setting, sizes):
    x, y = clouds("plain", *sizes)
    x[0], y[0] = 5, -5
    x[1:3], y[1:3] = (y[0], (5, -5)), (x[0], (5, -5))
    a, b = (np.r_[1, 0, 0, np.ones(size - 3)] for size in sizes)
    solved = otdist.sinkhorn(x, y, a, b, epsilon=2e-3, **setting)
    assert has_skipped(solved) == (len(x) > 150)
    for result, own, other, weights in (solved, x, y, b), (solved.transposed(), y, x, a):
        logits = (result.g[:] - cdist(own, other, "sqeuclidean")) / result.epsilon
        shares = softmax(np.where(weights > 0, logits, -np.inf), axis=1)
        np.testing.assert_allclose(result.barycentric_map(), shares @ other, atol=1e-3)
        np.testing.assert_allclose(result.best_matches().shares[:][:, 0], shares.max(axis=1), atol=1e-2)
