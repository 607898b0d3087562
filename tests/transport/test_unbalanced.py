"""Unbalanced and partial transport, against POT, closed forms and their own optimality conditions."""

import numpy as np
import ot
import pytest
import zarr
from scipy.sparse import coo_array
from scipy.special import kl_div, softmax

import otdist
from otdist.execution import memory_limit

TIGHT = {"tolerance": 1e-10}


def clouds(seed=0, n=40, m=25, d=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), rng.normal(size=(m, d)) + 0.5, rng.random(n) * 3, rng.random(m)


def objective(plan, costs, a, b, epsilon, relax):
    sides = zip(relax, (plan.sum(axis=1), plan.sum(axis=0)), (a, b), strict=True)
    penalties = sum(rho * kl_div(sums, weights).sum() for rho, sums, weights in sides if rho)
    return np.sum(plan * costs) + epsilon * kl_div(plan, np.outer(a, b)).sum() + penalties


def with_dummies(costs, a, b, epsilon, share):
    """POT's balanced solver on the problem with one more point a side."""
    extended = np.pad(costs, (0, 1))
    extended[-1, -1] = 1e9
    weights = (np.append(each / each.sum(), 1 - share) for each in (a, b))
    options = {"method": "sinkhorn_log", "stopThr": 1e-13, "numItermax": 100_000}
    return ot.sinkhorn(*weights, extended, epsilon, **options)[:-1, :-1]


@pytest.mark.parametrize("sizes", [(40, 25), (25, 40)])
@pytest.mark.parametrize("relax", [(1.0, 1.0), (0.2, 7.0), (None, 2.0), (2.0, None)])
def test_an_unbalanced_plan_is_pots(sizes, relax):
    x, y, a, b = clouds(0, *sizes)
    costs = ot.dist(x, y)
    rhos = [np.inf if each is None else each for each in relax]
    expected = ot.sinkhorn_unbalanced(a, b, costs, 0.5, rhos, reg_type="kl", stopThr=1e-14, numItermax=10**5)
    v = np.arange(len(y))
    for found in (
        otdist.sinkhorn(x, y, a, b, epsilon=0.5, relax=relax, **TIGHT),
        otdist.solve(costs, a, b, epsilon=0.5, relax=relax, **TIGHT),
    ):
        np.testing.assert_allclose(found.plan(), expected, rtol=1e-6, atol=1e-12)
        f, g = np.asarray(found.f), np.asarray(found.g)
        np.testing.assert_allclose(np.outer(a, b) * np.exp((f[:, None] + g - costs) / 0.5), expected, 1e-6)
        assert found.mass == pytest.approx(expected.sum())
        assert found.cost == pytest.approx(np.sum(expected * costs))
        assert found.objective == pytest.approx(objective(expected, costs, a, b, 0.5, relax))
        np.testing.assert_allclose(found.apply(v), expected @ v, 1e-6)
        np.testing.assert_allclose(found.unmatched(), a - expected.sum(axis=1), atol=1e-7)
        np.testing.assert_allclose(found.transposed().moved_share(), expected.sum(axis=0) / b, 1e-6)
        best = found.best_matches()
        np.testing.assert_allclose(best.shares[:][:, 0], expected.max(axis=1) / expected.sum(axis=1), 1e-6)


@pytest.mark.parametrize("relax", [1e-3, 1.0, 1e12])
def test_two_points_exchange_the_mass_of_the_closed_form(relax):
    found = otdist.sinkhorn([[0]], [[2]], [3], [3], epsilon=0.1, relax=relax)
    assert found.mass == pytest.approx(3 * np.exp((0.1 * np.log(3) - 4) / (0.1 + 2 * relax)), 1e-9)


def test_a_huge_rho_is_the_balanced_problem_in_as_few_sweeps():
    x, y, *_ = clouds(1, 300, 200)
    balanced = otdist.sinkhorn(x, y, epsilon=0.1)
    relaxed = otdist.sinkhorn(x, y, epsilon=0.1, relax=1e14)
    assert relaxed.objective == pytest.approx(balanced.objective, 1e-6)
    assert relaxed.iterations <= balanced.iterations + 3
    assert not np.any(balanced.unmatched())
    assert np.all(balanced.moved_share()[:] == 1)


@pytest.mark.parametrize("sizes", [(40, 25), (25, 40)])
@pytest.mark.parametrize("share", [0.01, 0.6, 0.999])
def test_a_partial_plan_is_the_balanced_one_with_a_dummy_a_side(sizes, share):
    x, y, a, b = clouds(2, *sizes)
    costs = ot.dist(x, y)
    expected = with_dummies(costs, a, b, 0.5, share)
    found = otdist.sinkhorn(x, y, a, b, epsilon=0.5, mass=share, **TIGHT)
    a, b = a / a.sum(), b / b.sum()
    np.testing.assert_allclose(found.plan(), expected, atol=1e-9)
    powers = np.exp((found.f[:][:, None] + found.g[:] - costs) / 0.5)
    np.testing.assert_allclose(np.outer(a, b) * powers, expected, atol=1e-9)
    assert (found.mass, found.cost) == pytest.approx((share, np.sum(expected * costs)))
    stays = a - expected.sum(axis=1), b - expected.sum(axis=0)
    np.testing.assert_allclose(found.unmatched(), stays[0], atol=1e-9)
    np.testing.assert_allclose(found.transposed().unmatched(), stays[1], atol=1e-9)
    parts = (expected, share * np.outer(a, b)), (stays[0], (1 - share) * a), (stays[1], (1 - share) * b)
    assert found.objective == pytest.approx(found.cost + 0.5 * sum(kl_div(*each).sum() for each in parts))


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_a_small_epsilon_gives_the_exact_partial_cost(share):
    x, y, a, b = clouds(3, 60, 50)
    exact = ot.partial.partial_wasserstein2(a / a.sum(), b / b.sum(), ot.dist(x, y), m=share)
    assert otdist.sinkhorn(x, y, a, b, epsilon=1e-4, mass=share).cost == pytest.approx(exact, 2e-3)


def test_a_small_epsilon_gives_the_exact_unbalanced_objective():
    x, y, a, b = clouds(4, 30, 20)
    costs = ot.dist(x, y)
    exact = ot.unbalanced.mm_unbalanced(a, b, costs, 2.0, div="kl", numItermax=20_000)
    found = otdist.sinkhorn(x, y, a, b, epsilon=1e-6, relax=2.0)
    assert found.objective == pytest.approx(objective(exact + 1e-30, costs, a, b, 0, (2, 2)), 1e-4)


@pytest.mark.parametrize("setting", [{"relax": 1.0}, {"relax": (None, 0.01)}, {"mass": 0.7}])
def test_offsets_integers_and_points_without_weight_change_nothing(setting):
    x, y, a, b = clouds(5)
    x, y = (np.round(4 * each).astype(np.int64) for each in (x, y + 3))
    plain = otdist.sinkhorn(x.astype(float), y.astype(float), a, b, epsilon=3.0, **setting, **TIGHT)
    # The points without weight lie on the other side's, where they would be much the cheapest.
    x, y = np.r_[x, y[:3]] + 10**12, np.r_[y, x[:3]] + 10**12
    hard = otdist.sinkhorn(x, y, np.r_[a, 0, 0, 0], np.r_[b, 0, 0, 0], epsilon=3.0, **setting, **TIGHT)
    np.testing.assert_allclose(hard.plan(), np.pad(plain.plan(), (0, 3)), 1e-5, 1e-9 * plain.mass)
    assert hard.objective == pytest.approx(plain.objective)
    assert np.isfinite(np.r_[hard.f[:], hard.g[:], hard.moved_share()[:]]).all()


def test_sides_too_far_apart_exchange_nothing():
    x, y, a, b = clouds(6)
    found = otdist.sinkhorn(x, y + 1000, a, b, epsilon=1.0, relax=1.0)
    assert (found.mass, found.cost) == (0, 0)
    assert found.objective == pytest.approx(a.sum() * b.sum() + a.sum() + b.sum())
    np.testing.assert_allclose(found.unmatched(), a)


@pytest.mark.parametrize("setting", [{"relax": 1.0}, {"mass": 0.5}])
def test_a_point_with_no_allowed_pair_stays(setting):
    x, y, a, b = clouds(7, 6, 5)
    costs = ot.dist(x, y)
    costs[0] = costs[:, 0] = np.inf
    pairs = np.nonzero(costs < np.inf)
    expected = otdist.solve(np.minimum(costs, 1e4), a, b, epsilon=0.5, **setting, **TIGHT).plan()
    for given in costs, coo_array((costs[pairs], pairs), costs.shape):
        found = otdist.solve(given, a, b, epsilon=0.5, **setting, **TIGHT)
        np.testing.assert_allclose(found.plan(), expected, atol=1e-8)
        assert found.cost == pytest.approx(np.sum(expected[1:, 1:] * costs[1:, 1:]))


@pytest.mark.parametrize("setting", [{"relax": 3.0}, {"mass": 0.9}])
@pytest.mark.parametrize(("n", "m", "d"), [(2000, 100, 64), (16_500, 16_400, 1)])
def test_stored_costs_and_blocks_of_columns_give_a_stationary_plan(setting, n, m, d):
    x, y, *_ = (each.astype(np.float32) / np.float32(d**0.5) for each in clouds(8, n, m, d))
    found = otdist.sinkhorn(x, y, epsilon=2.0, tolerance=1e-2 if d == 1 else 1e-4, **setting)
    f, g = found.f[:], found.g[:]
    sent = np.exp((f[:50, None] + g - ot.dist(x[:50], y)) / 2).mean(axis=1)
    received = np.exp((f[:, None] + g[:50] - ot.dist(x, y[:50])) / 2).mean(axis=0)
    np.testing.assert_allclose(sent, found.moved_share()[:50], 1e-4)
    np.testing.assert_allclose(received, found.transposed().moved_share()[:50], 1e-4)
    if "relax" in setting:
        np.testing.assert_allclose(received, np.exp(-g[:50] / 3), 3e-2 if d == 1 else 1e-3)


@pytest.mark.parametrize("setting", [{"relax": 4.0}, {"mass": 0.98}])
def test_a_store_on_a_cluster_takes_few_passes_and_finds_its_outliers(setting, client, tmp_path):
    x, y, *_ = clouds(9, 200_000, 16, 2)
    x[::1000] += 30
    zarr.create_array(tmp_path / "x", data=x, chunks=(20_000, 2))
    local = otdist.sinkhorn(x, y, epsilon=0.5, **setting)
    with memory_limit(2**20):
        found = otdist.sinkhorn(tmp_path / "x", y, epsilon=0.5, client=client, **setting)
        shares = found.moved_share(out=tmp_path / "shares")
    assert found.passes <= 8
    assert found.objective == pytest.approx(local.objective, 1e-5)
    assert np.flatnonzero(shares[:] < 1e-20).tolist() == list(range(0, len(x), 1000))


@pytest.mark.parametrize("setting", [{"relax": 2.0}, {"mass": 0.5}])
def test_a_warm_start_needs_no_more_sweeps(setting):
    x, y, a, b = clouds(10)
    first = otdist.sinkhorn(x, y, a, b, **setting)
    assert otdist.sinkhorn(x, y, a, b, warm_start=first, **setting).iterations == 1


@pytest.mark.parametrize("setting", [{"relax": (2.0, None)}, {"mass": 0.5}])
def test_a_batch_is_each_problem_alone(setting):
    xs, ys, a, b = zip(*(clouds(seed, 10 + seed, 15 - seed) for seed in range(6)), strict=True)
    found = otdist.sinkhorn_batch(xs, ys, a, b, **setting)
    for k, problem in enumerate(zip(xs, ys, a, b, strict=True)):
        alone = otdist.sinkhorn(*problem, **setting)
        assert (found.cost[k], found.objective[k], found.mass[k]) == (alone.cost, alone.objective, alone.mass)
        np.testing.assert_array_equal(found.unmatched[k], alone.unmatched())
    with pytest.raises(otdist.InputError, match=r"problem 1: .*NaN"):
        otdist.sinkhorn_batch([xs[0], xs[1] * np.nan], ys[:2], **setting)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"relax": each}, "relax must be") for each in (0, -1, np.nan, "1", (1, 2, 3), (1, 0), True)),
        *(({"mass": each}, "share to move") for each in (0, 1.5, np.nan, "half")),
        ({"relax": 1, "mass": 0.5}, "not both"),
        ({"relax": 1, "max_kl": 0.5}, "max_kl is for balanced"),
        ({"relax": (None, None)}, "holds both sides exactly"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.sinkhorn(*clouds(), **settings)


def test_the_semi_relaxed_solver_reports_what_it_leaves():
    x, y, a, b = clouds()
    found = otdist.solve(ot.dist(x, y), a, b, method="semi-relaxed")
    np.testing.assert_allclose(found.unmatched(), a / a.sum() - found.plan().sum(axis=1), atol=1e-15)
    with pytest.raises(otdist.InputError, match="takes no relax"):
        otdist.solve(ot.dist(x, y), method="exact", relax=1)


@pytest.mark.parametrize("relaxed", [{"relax": 1.0}, {"mass": 0.8}])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_point_of_the_smaller_side_that_moves_nothing_still_has_its_best_match(relaxed, as_matrix):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=(50, 2))
    x[:2] = [300, 0], [0, -300]
    costs = ot.dist(x, y)
    result = otdist.solve(costs, **relaxed) if as_matrix else otdist.sinkhorn(x, y, **relaxed)
    rows, shares = (np.asarray(each)[:2, 0] for each in result.best_matches())
    assert np.asarray(result.moved_share())[:2].max() < 1e-12
    assert rows.tolist() == costs[:2].argmin(axis=1).tolist() and shares == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("setting", [{"relax": 0.1}, {"relax": 1.0}, {"mass": 0.8}])
@pytest.mark.parametrize("sizes", [(60, 200), (200, 60)])
@pytest.mark.parametrize("far", [(100, 30), (30, 100)])
def test_far_points_that_move_nothing_still_map_as_the_potentials_say(setting, sizes, far):
    x, y = (np.random.default_rng(size).normal(size=(size, 2)) for size in sizes)
    x[0], y[0] = far
    result = otdist.sinkhorn(x, y, epsilon=0.1, **setting)
    expected = softmax((np.asarray(result.g) - ot.dist(x, y)) / 0.1, axis=1) @ y
    for found in result.barycentric_map(), result.transform(x):
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("seed", [21, 27, 39])
def test_newtons_steps_leave_points_without_weight_a_potential_that_can_be_read(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.lognormal(0, 3, (200, 2)), rng.lognormal(0, 3, (100, 2))
    a, b = rng.random(200) ** 8, rng.random(100) ** 8 * (rng.random(100) > 0.1)
    result = otdist.sinkhorn(x, y, a, b, cost="l1", epsilon=0.02, mass=0.8)
    costs = ot.dist(y, x, "cityblock")
    assert result.converged and np.abs(result.g).max() < 2 * costs.max()
    expected = softmax((result.f[:] - costs) / 0.02 + np.log(a), axis=1) @ x
    np.testing.assert_allclose(result.transposed().barycentric_map(), expected, rtol=1e-3)
