"""The default epsilon follows the part of the cost that decides the plan."""

import numpy as np
import ot
import pytest
from references import cost_matrix, weighted_clouds
from scipy.stats import norm

import otdist
from otdist.errors import InputWarning


def gaussians(width=8, rows=(500, 400)):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(count, width)) for count in rows]


def variance_kept(x, y, rows=slice(None), **settings):
    """In the last column, which no test disturbs."""
    return np.asarray(otdist.sinkhorn(x, y, **settings).barycentric_map())[rows, -1].var() / y[:, -1].var()


def test_it_is_a_share_of_the_upper_quartile_of_a_swaps_gain():
    # Between unit Gaussians in d dimensions, a swap gains 2 <x - x', y - y'>, which is near N(0, 16 d).
    assert otdist.sinkhorn(*gaussians(100)).epsilon == pytest.approx(0.04 * norm.ppf(0.875) * 40, rel=0.06)


@pytest.mark.parametrize("rows", [(60, 45), (700, 400)])
def test_a_shift_an_order_a_swap_or_a_unit_changes_nothing(rows):
    x, y = gaussians(3, rows)
    epsilon = otdist.sinkhorn(x, y).epsilon
    shuffled = np.random.default_rng(1).permutation
    same = [(x, y + 100), (shuffled(x), shuffled(y)), (y, x), (x / 7, y * 7), (x + 1e6, y + 1e6)]
    assert [otdist.sinkhorn(*pair).epsilon for pair in same] == pytest.approx([epsilon] * 5, rel=0.005)
    assert otdist.sinkhorn(1e-4 * x, 1e-4 * y).epsilon == pytest.approx(1e-8 * epsilon)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
def test_every_solver_has_the_same_default(cost):
    x, y, a, b = weighted_clouds(0)
    costs = cost_matrix(x, y, cost)
    offsets = np.random.default_rng(0).normal(0, 100, (len(x), 1))
    others = [
        otdist.solve(costs, a, b),
        otdist.solve(costs + offsets, a, b),
        otdist.solve(costs, a, b, method="greenkhorn"),
        otdist.solve_batch(costs, a, b),
        otdist.sinkhorn_batch([x], [y], a, b, cost=cost),
        otdist.sinkhorn_divergence(x, y, a, b, cost=cost),
    ]
    assert np.hstack([each.epsilon for each in others]) == pytest.approx(
        otdist.sinkhorn(x, y, a, b, cost=cost).epsilon
    )


@pytest.mark.parametrize("far_rows", [(1, 0), (0, 1), (5, 9), (100, 50), (250, 200)])
@pytest.mark.parametrize("sentinel", [-999, 99_999])
def test_sentinels_leave_the_map_its_spread(far_rows, sentinel):
    x, y = gaussians()
    plain = variance_kept(x, y)
    x[: far_rows[0], 0] = y[: far_rows[1], 0] = sentinel
    assert variance_kept(x, y, slice(far_rows[0], None)) > 0.85 * plain > 0.6


@pytest.mark.parametrize("rows", [(90, 60), (60, 90)])
@pytest.mark.parametrize("shift", [100, 1e9])
def test_a_shift_of_any_size_moves_the_map_and_nothing_else(rows, shift):
    x, y = gaussians(3, rows)
    plain, moved = (otdist.sinkhorn(x, each, tolerance=1e-8) for each in (y, y + shift))
    gap = y.mean(axis=0) - x.mean(axis=0)
    assert moved.cost == pytest.approx(plain.cost + 2 * shift * gap.sum() + 3 * shift**2, rel=1e-9)
    np.testing.assert_allclose(moved.plan(), plain.plan(), atol=1e-7)
    np.testing.assert_allclose(np.asarray(moved.transform(x / 2)) - shift, plain.transform(x / 2), atol=1e-4)
    np.testing.assert_allclose(
        moved.transposed().transform(y / 2 + shift), plain.transposed().transform(y / 2), atol=1e-4
    )
    if shift < 1e3:
        density = np.exp((np.add.outer(moved.f, moved.g) - cost_matrix(x, y + shift)) / moved.epsilon)
        np.testing.assert_allclose(density / density.size, plain.plan(), atol=1e-7)
        assert otdist.sinkhorn(x, y + shift, warm_start=moved).iterations == 1


def test_a_value_beyond_what_float64_can_resolve_is_not_passed_in_silence():
    x, y = gaussians()
    y[0, 0] = 1e10
    with pytest.warns(InputWarning, match="blurs the plan"):
        assert otdist.sinkhorn(x, y).converged


@pytest.mark.parametrize("huge", [999, 1e6])
def test_it_does_not_depend_on_the_number_that_bars_most_pairs(huge):
    costs = cost_matrix(*gaussians(3, (150, 150)))
    barred = np.random.default_rng(1).random(costs.shape) < 0.9
    typed, infinite = (otdist.solve(np.where(barred, each, costs)) for each in (huge, np.inf))
    assert typed.cost == pytest.approx(infinite.cost, rel=1e-3)


def test_empty_bins_have_no_say_in_a_batch_of_histograms():
    bins = np.arange(300.0)
    a, b = (np.exp(-((bins - centre) ** 2) / 18) for centre in (100, 103))
    assert otdist.solve_batch((bins[:, None] - bins) ** 2, [a, b], [b, a]).cost == pytest.approx(
        [9, 9], rel=0.1
    )


def test_a_heavy_tail_that_stays_behind_does_not_set_the_blur():
    x, y = (np.exp(2 * each) for each in gaussians(3, (150, 150)))
    best = ot.partial.partial_wasserstein2(ot.unif(150), ot.unif(150), cost_matrix(x, y), m=0.5)
    assert otdist.sinkhorn(x, y, mass=0.5).cost < 2.5 * best


@pytest.mark.parametrize("width", [1, 50, 384])
def test_the_map_keeps_its_spread_in_any_dimension(width):
    assert variance_kept(*gaussians(width)) > 0.45


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["one-hot", "grid", "line"])
def test_swaps_that_gain_nothing_or_a_rounding_error_do_not_count(kind, dtype):
    rng = np.random.default_rng(0)
    x, y = {
        "one-hot": 0.3 * np.eye(50)[rng.integers(50, size=(2, 300))],
        "grid": 0.1 * rng.integers(1, 4, size=(2, 300, 2)),
        "line": rng.random((2, 300, 1)),
    }[kind].astype(dtype)
    cost = "l1" if kind == "line" else "sqeuclidean"
    costs = cost_matrix(x, y, cost)
    for result in otdist.sinkhorn(x, y, cost=cost), otdist.solve(costs.astype(dtype)):
        assert 0.01 < result.epsilon / costs.mean() < 0.2


@pytest.mark.parametrize("mass", [0.9, 0.2])
def test_rows_that_stay_behind_do_not_set_the_blur(mass):
    x, y = gaussians(5, (150, 100))
    x[:3] += 100
    best = ot.partial.partial_wasserstein2(ot.unif(150), ot.unif(100), cost_matrix(x, y), m=mass)
    assert otdist.sinkhorn(x, y, mass=mass).cost < 1.5 * best


def test_with_a_small_rho_the_blur_does_not_decide_what_moves():
    x, _ = gaussians(2, (200, 1))
    y = np.r_[x[:190], x[190:] + 50]
    moved = np.asarray(otdist.sinkhorn(x, y, relax=0.05).transposed().moved_share())
    assert moved[:190].min() > 0.8 and moved[190:].max() < 1e-6


@pytest.mark.parametrize("outlier", [100, 999])
def test_an_outlier_does_not_blur_an_alignment(outlier):
    x = gaussians(3, (200, 1))[0] * [1, 2, 3]
    x[0, 0] = outlier
    found = otdist.gromov_wasserstein(x, x[:, ::-1])
    assert np.mean(np.asarray(found.best_matches().rows)[:, 0] == np.arange(200)) > 0.9


@pytest.mark.parametrize("sentinel", [9999, 9_999_999])
def test_an_outlier_neither_blurs_the_other_clusters_nor_stops_them_early(sentinel):
    x = gaussians(3, (2000, 1))[0]
    plain = otdist.sinkhorn_kmeans(x, 10).inertia / 2000
    x[:3, 0] = sentinel
    found = otdist.sinkhorn_kmeans(x, 10)
    labels = np.asarray(found.labels)
    others = [(x[labels == k], found.centroids[k]) for k in set(range(10)) - set(labels[:3])]
    assert np.mean([rows.var(axis=0).sum() for rows, _ in others]) < 1.05 * plain
    assert max(np.abs(rows.mean(axis=0) - centroid).max() for rows, centroid in others) < 0.04
