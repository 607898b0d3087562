import numpy as np
import ot
import pytest
import zarr
from scipy.linalg import sqrtm

import otdist
from otdist.execution import memory_limit


def exact_objective(points, clouds, weights):
    return sum(w * ot.emd2([], [], ot.dist(points, x)) for w, x in zip(weights, clouds, strict=True))


def test_on_a_line_it_is_the_mean_of_the_quantiles():
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(600, 1)), 5 * rng.exponential(size=(900, 1))]
    found = otdist.barycenter(clouds, weights=[1, 3], size=10)
    means = [np.sort(x.ravel()).reshape(10, -1).mean(axis=1) for x in clouds]
    np.testing.assert_allclose(np.sort(found.points.ravel()), (means[0] + 3 * means[1]) / 4, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_on_a_line_any_weights_ties_and_sentinels_are_exact(seed):
    rng = np.random.default_rng(seed)
    clouds = [rng.normal(size=(n, 1)).round(seed % 3) + 1e6 * (seed == 3) for n in (70, 41, 5)]
    clouds[0][: seed % 4] = 9999
    counts = [rng.multinomial(91, ot.unif(len(x))) for x in clouds]
    found = otdist.barycenter(clouds, row_weights=counts, size=13)
    parts = [np.sort(np.repeat(x, each)).reshape(13, 7) for x, each in zip(clouds, counts, strict=True)]
    points = np.mean(parts, axis=(0, 2))
    np.testing.assert_allclose(found.points.ravel(), points, rtol=1e-9, atol=1e-9)
    assert found.objective == pytest.approx(np.mean((parts - points[:, None]) ** 2), rel=1e-7)


def test_a_long_line_is_counted_into_cells():
    x = np.random.default_rng(0).lognormal(size=(300_000, 1))
    found = otdist.barycenter([x], size=500)
    np.testing.assert_allclose(
        found.points.ravel(), np.sort(x.ravel()).reshape(500, -1).mean(axis=1), rtol=1e-4
    )


@pytest.mark.parametrize("kind", ["alike", "clusters", "sentinel"])
def test_hard_clouds_converge_to_about_pots_objective(kind):
    rng = np.random.default_rng(6)
    clouds = list(rng.normal(size=(3, 300, 2)))
    if kind == "clusters":
        centres = 30 * rng.normal(size=(6, 2))
        clouds = [x + rng.choice(centres, 300, p=rng.dirichlet(np.ones(6))) for x in clouds]
    clouds[0][:2, 0] += 9999 * (kind == "sentinel")
    found = otdist.barycenter(clouds, size=100)
    theirs = ot.lp.free_support_barycenter(clouds, [ot.unif(300)] * 3, clouds[1][:100])
    assert found.objective == pytest.approx(exact_objective(found.points, clouds, ot.unif(3)), rel=1e-6)
    assert found.objective <= 1.03 * exact_objective(theirs, clouds, ot.unif(3))
    np.testing.assert_array_equal(
        otdist.barycenter(clouds, size=100, row_weights=np.ones((3, 300))).points, found.points
    )


def test_gaussians_keep_the_covariance_of_their_closed_form():
    rng = np.random.default_rng(1)
    clouds = [rng.normal(size=(2000, 2)) @ shear for shear in ([[2, 1], [0, 0.5]], [[0.5, 0], [-1, 2]])]
    first, second = (np.cov(x.T) for x in clouds)
    root = sqrtm(first)
    halfway = (np.eye(2) + np.linalg.inv(root) @ sqrtm(root @ second @ root) @ np.linalg.inv(root)) / 2
    found = otdist.barycenter(clouds, size=100)
    np.testing.assert_allclose(np.cov(found.points.T, ddof=0), halfway @ first @ halfway, atol=0.08)


@pytest.mark.parametrize("width", [2, 8])
def test_the_objective_is_exact_and_no_worse_than_pots(width):
    rng = np.random.default_rng(2)
    clouds = [rng.normal(k, 1 + k, size=(200 + 50 * k, width)) for k in range(3)]
    weights = np.array([0.5, 0.3, 0.2])
    found = otdist.barycenter(clouds, weights=weights, size=20)
    exact = exact_objective(found.points, clouds, weights)
    theirs = ot.lp.free_support_barycenter(
        clouds, [ot.unif(len(x)) for x in clouds], clouds[0][:20], weights=weights
    )
    assert found.objective == pytest.approx(exact, 5e-3)
    assert exact <= 1.005 * exact_objective(theirs, clouds, weights)


def test_far_integer_copies_meet_at_the_mean_shift():
    x = np.random.default_rng(3).permutation(np.mgrid[:4, :3].reshape(2, -1).T)
    found = otdist.barycenter([x + 10**12, x[::-1] + 10**12 + 10**6, x * 1000], weights=[1, 1, 0])
    assert ot.emd2([], [], ot.dist(found.points - 10**12 - 500_000, x.astype(float))) < 1e-3


def test_rows_without_weight_do_not_count_and_single_points_are_allowed():
    found = otdist.barycenter([[[0], [4], [1000]], [[2]]], row_weights=[[1, 1, 0], None], size=2)
    np.testing.assert_allclose(np.sort(found.points.ravel()), [1, 3], atol=1e-3)
    assert found.objective == pytest.approx(1, 1e-2)
    assert otdist.barycenter([[[1, 1]], [[3, 1]]], size=3).points.tolist() == [[2, 1]] * 3


@pytest.mark.parametrize("epsilon", [None, 0.05])
def test_stores_on_a_cluster_give_what_threads_do(client, tmp_path, epsilon):
    rng = np.random.default_rng(4)
    stores = [tmp_path / "a", tmp_path / "b"]
    for k, store in enumerate(stores):
        zarr.create_array(store, data=rng.normal(4 * k, 1 + 2 * k, (60_000, 1)), chunks=(10_000, 1))
    with memory_limit(2**20):
        found = otdist.barycenter(stores, size=2, epsilon=epsilon, client=client)
        np.testing.assert_array_equal(found.points, otdist.barycenter(stores, size=2, epsilon=epsilon).points)
    np.testing.assert_allclose(
        np.sort(found.points.ravel()), 2 + 2 * np.sqrt(2 / np.pi) * np.array([-1, 1]), atol=0.03
    )


def test_too_few_steps_are_warned_of():
    clouds = np.random.default_rng(5).normal(size=(2, 200, 3))
    with pytest.warns(otdist.ConvergenceWarning, match="still moving"):
        assert not otdist.barycenter(clouds, size=20, max_steps=1).converged


@pytest.mark.parametrize(
    ("clouds", "settings", "message"),
    [
        ([], {}, "empty"),
        ([[[0]], [[0, 1]]], {}, r"clouds\[1\] has 2"),
        ([[[0]], [[np.nan]]], {}, r"clouds\[1\] has NaN"),
        ([[[0]], [[1]]], {"weights": [1, -1]}, "none negative"),
        ([[[0]], [[1]]], {"weights": [1]}, "each of 2 clouds"),
        ([[[0]]], {"size": 0}, "size"),
        ([[[0]]], {"epsilon": 0}, "epsilon"),
    ],
)
def test_bad_input_is_named(clouds, settings, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.barycenter(clouds, **settings)
