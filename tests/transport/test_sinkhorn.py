import logging

import dask.array
import numpy as np
import ot
import pytest
import zarr
from references import cost_matrix, entropic_plan, marginal_error, weighted_clouds
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import otdist
from otdist.execution import budget, outputs
from otdist.transport.sinkhorn import sweeps

COSTS = ["sqeuclidean", "euclidean", "l1", "cosine"]


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("sizes", [(61, 37), (18, 75)])
@pytest.mark.parametrize(
    ("dtype", "tolerance", "error"), [(np.float64, 1e-9, 1e-7), (np.float32, 2e-5, 1e-4)]
)
def test_cost_objective_and_plan_match_pot(cost, sizes, dtype, tolerance, error):
    x, y, a, b = weighted_clouds(0, *sizes)
    x, y = x.astype(dtype), y.astype(dtype)
    costs = cost_matrix(x, y, cost)
    result = otdist.sinkhorn(x, y, 5 * a, b, cost=cost, tolerance=tolerance)
    plan, *expected = entropic_plan(costs, a, b, result.epsilon)
    assert [result.cost, result.objective] == pytest.approx(expected, rel=error)
    assert np.abs(result.plan() - plan).sum() < 10 * error
    assert marginal_error(result, costs, a, b) <= tolerance


def test_the_hard_cases(hard_cases):
    names = ["small-eps", "zero-weights", "float32-small-eps", "one-point", "integer-sinkhorn"]
    for name in [*names, "lazy-objective", "divergence-definition"]:
        case = hard_cases[name]
        given = case["inputs"]
        clouds = [*(np.array(given[k], given.get("dtype")) for k in "xy"), given.get("a"), given.get("b")]
        solver = otdist.sinkhorn_divergence if "divergence" in name else otdist.sinkhorn
        result = solver(*clouds, epsilon=given["eps"], tolerance=1e-9)
        value = getattr(
            result, {"lazy-objective": "objective", "divergence-definition": "value"}.get(name, "cost")
        )
        assert abs(value - case["expected"]) <= case["tolerance"] * max(1, case["expected"]), name
    lists = hard_cases["greenkhorn-lists"]
    result = otdist.solve(*(lists["inputs"][k] for k in ("cost", "a", "b")), epsilon=0.7, tolerance=1e-9)
    assert result.cost == pytest.approx(lists["expected"], rel=1e-6)


def test_gaussians_meet_their_closed_form():
    # In one dimension the entropic plan between Gaussians is Gaussian, with this covariance.
    grid, s, t, shift, epsilon = np.linspace(-9, 9, 901), 1.0, 1.7, 0.8, 0.6
    covariance = (np.sqrt(epsilon**2 + 16 * (s * t) ** 2) - epsilon) / 4
    cost = shift**2 + s**2 + t**2 - 2 * covariance
    weights = np.exp(-(grid**2) / 2)
    result = otdist.sinkhorn(
        s * grid[:, None], t * grid[:, None] + shift, weights, weights, epsilon=epsilon, tolerance=1e-10
    )
    assert result.cost == pytest.approx(cost, rel=1e-7)
    assert result.objective == pytest.approx(
        cost - epsilon / 2 * np.log(1 - (covariance / s / t) ** 2), rel=1e-7
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sizes", [(5, 4), (40, 40), (150, 90)])
def test_a_hundred_thousandth_of_the_costs_gives_exact_transport(seed, sizes):
    x, y, a, b = weighted_clouds(seed, *sizes)
    a, b = (a, b) if seed % 2 else (np.full(k, 1 / k) for k in sizes)
    x, y = (each.astype(np.float32 if seed % 3 else float) for each in (x, y))
    costs = cost_matrix(x, y)
    result = otdist.sinkhorn(x, y, a, b, epsilon=1e-5 * costs.mean(), tolerance=1e-8)
    assert result.cost == pytest.approx(ot.emd2(a, b, costs), rel=1e-4)
    with np.errstate(over="raise"):
        assert marginal_error(result, costs, a, b) <= 1e-8


@pytest.mark.parametrize("share", [0.1, 0.01, 0.004, 0.001])
@pytest.mark.parametrize("kind", ["plain", "far from the origin", "far apart", "outlier"])
def test_float32_converges_only_when_the_true_marginals_do(share, kind):
    x, y, *_ = weighted_clouds(1, 700, 300, dimensions=8)
    x[0] *= 300 if kind == "outlier" else 1
    offsets = {"far from the origin": (1e4, 1e4), "far apart": (0, 30)}.get(kind, (0, 0))
    x, y = (x + offsets[0]).astype(np.float32), (y + offsets[1]).astype(np.float32)
    costs = cost_matrix(x, y)
    result = otdist.sinkhorn(x, y, epsilon=share * np.median(costs))
    assert marginal_error(result, costs, None, None) <= 1e-4
    assert result.cost == pytest.approx(np.sum(result.plan() * costs), rel=1e-4)


def test_points_without_weight_get_their_optimal_potentials():
    x, y, a, b = weighted_clouds(2)
    result = otdist.sinkhorn(x, y, a, b, tolerance=1e-10)
    density = np.exp((np.add.outer(result.f, result.g) - cost_matrix(x, y)) / result.epsilon)
    assert min(a) == min(b) == 0
    np.testing.assert_allclose(np.r_[density @ b, a @ density], 1, atol=1e-6)


def test_any_chunking_or_cluster_gives_the_same_answer(start_cluster, client, tmp_path, monkeypatch):
    x, y, a, b = weighted_clouds(3, 150_000, 40)
    expected = otdist.sinkhorn(x, y, a, b, tolerance=1e-7)
    assert expected.passes <= 8
    assert marginal_error(expected, cost_matrix(x, y), a, b) <= 1e-7
    monkeypatch.setattr(budget, "_MOST_VALUES", 120_000)
    monkeypatch.setattr(outputs, "values_in_memory", lambda: 4 * 10)
    monkeypatch.setattr(sweeps, "_WORTH_A_CLUSTER", 0)
    stored = [
        zarr.create_array(tmp_path / n, data=v, chunks=(7_777, *v.shape[1:])) for n, v in (("x", x), ("a", a))
    ]
    with start_cluster(1) as single:
        runs = [
            (*stored, None),
            (*stored, single),
            (*stored, client),
            (dask.array.from_array(x, 50_000), a, client),
        ]
        results = [
            otdist.sinkhorn(points, y, w, b, tolerance=1e-7, client=where) for points, w, where in runs
        ]
    assert [each.cost for each in results] == pytest.approx([results[0].cost] * 4, rel=1e-11)
    assert results[1].cost == pytest.approx(expected.cost, rel=1e-6)
    np.testing.assert_allclose(results[1].f, expected.f, atol=1e-4)
    results[2].barycentric_map(out=tmp_path / "map")
    np.testing.assert_allclose(zarr.open_array(tmp_path / "map")[:], expected.barycentric_map(), atol=1e-4)
    turned = otdist.sinkhorn(
        y, stored[0], b, stored[1], tolerance=1e-7, client=client, out=tmp_path / "turned"
    )
    np.testing.assert_allclose(zarr.open_array(tmp_path / "turned" / "g")[:], expected.f, atol=1e-4)
    np.testing.assert_allclose(turned.apply(np.ones(len(x))), b, atol=1e-7)


def test_two_large_sides_go_in_blocks_after_a_time_estimate(caplog):
    rng = np.random.default_rng(0)
    few_x, few_y = rng.normal(size=(50, 2)).astype(np.float32), rng.normal(size=(40, 2)).astype(np.float32)
    expected = otdist.sinkhorn(few_x, few_y, epsilon=8.0, tolerance=1e-9)
    with caplog.at_level(logging.INFO, "otdist"):
        x, y = np.repeat(few_x, 1220, axis=0), np.repeat(few_y, 412, axis=0)
        result = otdist.sinkhorn(x, y, epsilon=8.0, warm_start=(None, np.repeat(expected.g, 412)))
    assert "A sweep over 1.0e+09 pairs will take about" in caplog.text
    assert result.iterations == 1
    assert [result.cost, result.objective] == pytest.approx([expected.cost, expected.objective], rel=1e-5)


def test_a_warm_start_saves_sweeps():
    x, y, *_ = weighted_clouds(4, 300, 500)
    first = otdist.sinkhorn(x, y, epsilon=0.05)
    assert otdist.sinkhorn(x, y, epsilon=0.05, warm_start=first).iterations == 1
    assert (
        otdist.sinkhorn(x, y + 1e-4, epsilon=0.05, warm_start=(first.f, first.g)).iterations
        < first.iterations / 2
    )


def test_stopping_early_warns_and_reports_the_true_error():
    x, y, a, b = weighted_clouds(5)
    with pytest.warns(otdist.ConvergenceWarning, match="without converging"):
        result = otdist.sinkhorn(x, y, a, b, epsilon=0.01, max_iterations=5)
    assert not result.converged
    assert result.marginal_error == pytest.approx(marginal_error(result, cost_matrix(x, y), a, b))


def test_the_divergence_follows_its_definition():
    x, y, a, b = weighted_clouds(6, 30, 25)
    terms = [
        entropic_plan(cost_matrix(p, q), u, v, 2.0)[2]
        for p, q, u, v in ((x, y, a, b), (x, x, a, a), (y, y, b, b))
    ]
    result = otdist.sinkhorn_divergence(x, y, a, b, epsilon=2.0, tolerance=1e-8)
    assert result.value == pytest.approx(terms[0] - terms[1] / 2 - terms[2] / 2, rel=1e-7)
    assert otdist.sinkhorn_divergence(x, x.copy(), a, a).value == 0


@pytest.mark.parametrize("sizes", [(30, 20), (20, 30)])
@pytest.mark.parametrize("forbidden", [np.inf, 1e30, 1e9])
def test_a_matrix_with_forbidden_pairs(sizes, forbidden):
    x, y, a, b = weighted_clouds(7, *sizes)
    costs, closed = cost_matrix(x, y) - 1, np.random.default_rng(0).random(sizes) < 0.3
    result = otdist.solve(np.where(closed, forbidden, costs), a, b, tolerance=1e-10)
    plan, *expected = entropic_plan(np.where(closed, 1e4, costs), a, b, result.epsilon)
    assert result.epsilon < 1
    assert [result.cost, result.objective] == pytest.approx(expected, rel=1e-7)
    np.testing.assert_allclose(result.plan(), plan, atol=1e-9)
    assert not result.plan(sparse=True).toarray()[closed].any()


def test_a_stored_matrix_on_a_cluster(client, tmp_path, monkeypatch):
    x, y, a, b = weighted_clouds(8, 3000, 30)
    monkeypatch.setattr(budget, "_MOST_VALUES", 30_000)
    stored = zarr.create_array(tmp_path / "cost", data=cost_matrix(x, y), chunks=(512, 30))
    result = otdist.solve(stored, a, b, epsilon=1.0, tolerance=1e-8, client=client)
    assert result.cost == pytest.approx(otdist.sinkhorn(x, y, a, b, epsilon=1.0, tolerance=1e-8).cost)


def test_weights_that_the_allowed_pairs_cannot_carry_never_converge():
    with pytest.warns(otdist.ConvergenceWarning, match="allowed pairs"):
        assert not otdist.solve([[0, np.inf], [1, 2]], [0.8, 0.2], [0.5, 0.5]).converged


@pytest.mark.parametrize("max_kl", [0.01, 0.5, 1.5])
def test_the_kl_constraint_binds(max_kl):
    x, y, a, b = weighted_clouds(9, 25, 20)
    result = otdist.sinkhorn(x, y, a, b, max_kl=max_kl, tolerance=1e-8)
    plan, cost, _ = entropic_plan(cost_matrix(x, y), a, b, result.epsilon)
    assert rel_entr(plan, np.outer(a, b)).sum() == pytest.approx(max_kl, rel=1e-5)
    assert result.cost == pytest.approx(cost)


def test_the_kl_constraint_spans_independence_to_exact_transport():
    x, y, a, b = weighted_clouds(9, 25, 20)
    costs = cost_matrix(x, y)
    assert otdist.solve(costs, a, b, max_kl=0).cost == pytest.approx(a @ costs @ b, rel=1e-6)
    assert otdist.solve(costs, a, b, max_kl=50, tolerance=1e-6).cost == pytest.approx(
        ot.emd2(a, b, costs), rel=1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: otdist.sinkhorn([[0], [np.nan]], [[1]]), "x has NaN"),
        (lambda: otdist.sinkhorn([[0]], [[1]], epsilon=0), "epsilon must be a finite number above 0"),
        (lambda: otdist.sinkhorn([[0]], [[1]], epsilon=1, max_kl=1), "not both"),
        (lambda: otdist.sinkhorn([[0]], [[1]], cost="chebyshev"), "'sqeuclidean'"),
        (lambda: otdist.sinkhorn([[0]], [[1]], cost="cosine"), "origin"),
        (lambda: otdist.sinkhorn([[1e200]], [[-1e200]]), "overflow"),
        (lambda: otdist.sinkhorn([[0]], [[1]], warm_start=([0], [0, 0])), "warm_start"),
        (lambda: otdist.sinkhorn(*[np.zeros((2**22 + 1, 1))] * 2), "sinkhorn_minibatch"),
        (lambda: otdist.solve(np.ones((3, 3)), [0.5, 0.5], [0.5, 0.5]), "each of 3 rows"),
        (lambda: otdist.solve([[0, np.nan, 1], [1, 2, 3]]), "nan in row 0, column 1"),
        (lambda: otdist.solve([[0, 1, 1], [np.inf] * 3]), "row 1 of cost"),
        (lambda: otdist.solve([[0, np.inf], [1, np.inf], [2, np.inf]]), "column 1 of cost"),
        (lambda: otdist.solve([[1]]).gradient(), "needs points"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(otdist.InputError, match=message):
        call()


@pytest.mark.parametrize("row", [0, 1, 777])
def test_one_float32_outlier_anywhere_keeps_its_mass(row):
    x, y, *_ = weighted_clouds(0, 2000, 300)
    plain = otdist.sinkhorn(x, y).epsilon
    x[row] = 1e4
    x, y = x.astype(np.float32), y.astype(np.float32)
    assert otdist.sinkhorn(x, y, epsilon=0.3).plan()[row].sum() == pytest.approx(1 / 2000)
    assert otdist.sinkhorn(x, y).epsilon == pytest.approx(plain, rel=0.15)


def test_the_default_epsilon_ignores_a_majority_of_varied_huge_costs():
    x, y, *_ = weighted_clouds(0)
    rng, costs = np.random.default_rng(0), cost_matrix(x, y)
    closed = rng.random(costs.shape) < 0.6
    huge, infinite = (
        otdist.solve(np.where(closed, each, costs)) for each in (1e9 * (1 + rng.random(costs.shape)), np.inf)
    )
    assert huge.cost == pytest.approx(infinite.cost)
    with pytest.raises(otdist.InputError, match="forbidden"):
        otdist.solve(1e35 * costs)


def test_a_poor_warm_start_is_dropped():
    x, y, a, b = weighted_clouds(0)
    result = otdist.sinkhorn(x, y, a, b, epsilon=1e-3, warm_start=otdist.sinkhorn(10 * x, 10 * y))
    assert result.cost == pytest.approx(ot.emd2(a, b, cost_matrix(x, y)), rel=1e-3)


def test_changing_small_input_afterwards_changes_no_result():
    x, y, *_ = weighted_clouds(0)
    result = otdist.sinkhorn(x, y)
    x += 1
    assert result.plan().sum() == pytest.approx(1)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
def test_stored_costs_of_wide_rows_serve_every_stage(cost):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(130, 50)), rng.normal(size=(70, 50)) + 0.1
    costs = cdist(x, y, cost.replace("l1", "cityblock"))
    epsilon = 0.004 * costs.mean()
    found = otdist.sinkhorn(x, y, cost=cost, epsilon=epsilon, tolerance=1e-9)
    plan = np.exp((np.add.outer(found.f, found.g) - costs) / epsilon) / costs.size
    assert len({each.epsilon for each in found.history}) > 1
    assert np.abs(plan.sum(axis=0) - 1 / 70).sum() + np.abs(plan.sum(axis=1) - 1 / 130).sum() < 2e-9
    assert found.cost == pytest.approx(np.sum(plan * costs), rel=1e-9)
