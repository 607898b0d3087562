import dask.array as da
import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax

import otdist
from otdist import InputError, sinkhorn_kmeans
from otdist.clustering import labels as labelling
from otdist.execution import budget, outputs
from otdist.kernels.cpu.assigning import assign

X = np.random.default_rng(0).normal(size=(303, 3)) * [3, 1, 1] + 50


def blobs(rows, k, spread=20):
    rng, planted = np.random.default_rng(1), np.arange(rows) * k // rows
    return rng.normal(size=(rows, 4)) + rng.normal(0, spread, (k, 4))[planted], planted


def least_cost(costs, sizes):
    seats = np.repeat(costs, sizes, axis=1)
    return seats[linear_sum_assignment(seats)].sum()


def assert_consistent(found, x):
    labels = np.asarray(found.labels)
    assert np.array_equal(found.sizes, np.bincount(labels, minlength=len(found.centroids)))
    assert found.inertia == pytest.approx(np.square(x - found.centroids[labels]).sum())


@pytest.fixture(scope="module")
def fitted():
    return sinkhorn_kmeans(X, 5, epsilon=1.0, tolerance=1e-7)


@pytest.mark.parametrize("ties", [False, True])
def test_the_assignment_is_optimal_for_any_quotas(ties):
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows, k = rng.integers(1, 60), rng.integers(1, 9)
        scores = rng.normal(size=(rows, k)) + rng.normal(size=k)
        scores = scores.round()[rng.integers(rows // 4 + 1, size=rows)] if ties else scores
        quotas = rng.multinomial(rows, rng.dirichlet(np.ones(k)))
        labels, prices = assign(scores, quotas)
        assert np.array_equal(np.bincount(labels, minlength=k), quotas)
        assert -scores[np.arange(rows), labels].sum() == pytest.approx(least_cost(-scores, quotas))
        assert np.allclose((scores - prices)[np.arange(rows), labels], (scores - prices).max(axis=1))


def test_balanced_labels_solve_the_assignment_problem(fitted):
    assert sorted(fitted.sizes) == [60, 60, 61, 61, 61] and fitted.converged
    assert_consistent(fitted, X)
    assert fitted.inertia == pytest.approx(
        least_cost(cdist(X, fitted.centroids, "sqeuclidean"), fitted.sizes)
    )


def test_the_conditionals_and_centroids_are_those_of_pots_plan(fitted):
    costs = cdist(X, fitted.centroids, "sqeuclidean")
    plan = ot.sinkhorn(ot.unif(len(X)), ot.unif(5), costs, 1.0, "sinkhorn_log", numItermax=5000, stopThr=1e-7)
    assert np.allclose(fitted.conditional(X), plan * len(X), atol=2e-3)
    assert np.allclose(fitted.centroids, 5 * plan.T @ X, atol=5e-3)
    assert np.allclose(fitted.conditional(X, "softmax", temperature=3), softmax(-costs / 3, axis=1))
    assert np.allclose(fitted.conditional(X[:2]), fitted.conditional(X)[:2])
    assert np.array_equal(fitted.predict(X, "softmax"), costs.argmin(axis=1))


@pytest.mark.parametrize("kind", ["sinkhorn", "softmax"])
def test_labels_can_follow_a_conditional(kind):
    found = sinkhorn_kmeans(X, 5, assign=kind)
    assert np.array_equal(found.labels, np.argmax(np.asarray(found.conditional(X, kind)), axis=1))
    assert_consistent(found, X)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_planted_clusters_are_recovered(offset):
    x, planted = blobs(1200, 12)
    assert len(set(zip(planted, sinkhorn_kmeans(x + offset, 12).labels, strict=True))) == 12


def test_a_far_row_does_not_blur_the_others():
    x, planted = blobs(600, 6)
    x[0] = 1e4
    labels = np.asarray(sinkhorn_kmeans(x, 6).labels)
    assert (pd.crosstab(planted, labels).max(axis=1) >= 90).sum() >= 4


def test_more_starts_never_do_worse():
    one, several = (sinkhorn_kmeans(X, 9, starts=starts).inertia for starts in (1, 6))
    assert several < one


@pytest.mark.parametrize(
    ("x", "k", "inertia"),
    [
        (X[:7], 7, 0),
        (X, 1, len(X) * X.var(axis=0).sum()),
        (np.ones((10, 2)), 3, 0),
        (X[np.arange(60) % 3], 6, 0),
    ],
    ids=["a row each", "one cluster", "one point", "fewer points than clusters"],
)
def test_degenerate_problems(x, k, inertia):
    found = sinkhorn_kmeans(x, k)
    assert np.ptp(found.sizes) <= 1 and found.inertia == pytest.approx(inertia, abs=1e-4)


@pytest.mark.parametrize("table", ["sorted", "duplicates", "blobs"])
def test_blocks_are_exactly_balanced_and_nearly_optimal(table, monkeypatch):
    monkeypatch.setattr(labelling, "_PAIRS_A_BLOCK", 2**11)
    x = np.random.default_rng(0).normal(size=(3003, 2))
    x = {"sorted": x[np.argsort(x[:, 0])], "duplicates": (x > 0.5) * 1.0, "blobs": blobs(3003, 7)[0]}[table]
    found = sinkhorn_kmeans(x, 7)
    assert set(found.sizes) == {429}
    costs = cdist(x, found.centroids, "sqeuclidean")
    assert found.inertia <= 1.02 * len(x) * ot.emd2(ot.unif(len(x)), ot.unif(7), costs)


def test_out_of_core_on_threads_and_on_a_cluster(tmp_path, client, monkeypatch):
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**14)
    monkeypatch.setattr(outputs, "values_in_memory", lambda: 4 * 1000)
    x, _ = blobs(70_001, 4, spread=2)
    x[:30_000] = x[:30_000].round()
    stored = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(10_000, 4))
    found = sinkhorn_kmeans(stored, 4)
    assert np.ptp(found.sizes) == 1
    assert_consistent(found, x)
    assert np.array_equal(found.labels[16_000:33_000], np.asarray(found.labels)[16_000:33_000])
    means = pd.DataFrame(x).groupby(np.asarray(found.labels)).mean()
    assert np.allclose(found.centroids, means, atol=0.03)

    shared = sinkhorn_kmeans(stored, 4, client=client, out=tmp_path / "labels.zarr")
    assert np.array_equal(shared.centroids, found.centroids) and shared.inertia == found.inertia
    assert np.array_equal(zarr.open_array(tmp_path / "labels.zarr")[:], found.labels)
    chunked = sinkhorn_kmeans(da.from_array(x, (35_001, 4)), 4, client=client)
    assert np.ptp(chunked.sizes) == 1 and chunked.inertia == pytest.approx(found.inertia, rel=1e-3)


def test_new_rows_are_matched_by_column_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    found = sinkhorn_kmeans(frame, 3)
    assert np.array_equal(found.predict(frame[list("cab")]), found.predict(X))


def test_stopping_early_is_said():
    with pytest.warns(otdist.ConvergenceWarning, match="still moving"):
        found = sinkhorn_kmeans(X, 5, max_steps=1)
    assert not found.converged and np.ptp(found.sizes) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: sinkhorn_kmeans(X[:3], 4), "more than the 3 rows"),
        (lambda _: sinkhorn_kmeans(X, 2.5), "whole number"),
        (lambda _: sinkhorn_kmeans(X, 2, assign="hard"), "'balanced'"),
        (lambda _: sinkhorn_kmeans(np.r_[X, [[0, np.nan, 0]]], 2), "row 303, column 1"),
        (lambda fitted: fitted.predict(X[:, :2]), "centroids have 3"),
        (lambda fitted: fitted.conditional([[0, 0, np.inf]]), "row 0, column 2"),
        (lambda fitted: fitted.conditional(X, temperature=1), "only the softmax"),
    ],
)
def test_bad_input_is_refused(fitted, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted)


def test_the_estimator_works_in_a_pipeline():
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x, planted = blobs(300, 3)
    pipeline = clone(make_pipeline(StandardScaler(), otdist.SinkhornKMeans(3)))
    labels, model = pipeline.fit_predict(x), pipeline[-1]
    assert len(set(zip(planted, labels, strict=True))) == 3
    assert np.array_equal(pipeline.predict(x), labels)
    assert np.allclose(pipeline.predict_proba(x), np.eye(3)[labels])
    assert np.square(pipeline.transform(x).min(axis=1)).sum() == pytest.approx(model.inertia_)
    assert pipeline.score(x) == pytest.approx(-model.inertia_)
