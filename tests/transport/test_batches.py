import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from references import cost_matrix, entropic_plan, weighted_clouds

import otdist


def ragged(count):
    return list(zip(*(weighted_clouds(k, 3 + 11 * k, 40 - 5 * k) for k in range(count)), strict=True))


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
@pytest.mark.parametrize(("tolerance", "error"), [(1e-9, 1e-7), (2e-5, 1e-4)])
def test_ragged_problems_match_pot(cost, tolerance, error):
    xs, ys, a, b = ragged(5)
    result = otdist.sinkhorn_batch(xs, ys, a, b, cost=cost, tolerance=tolerance)
    for k in range(5):
        costs = cost_matrix(xs[k], ys[k], cost)
        assert result.epsilon[k] == pytest.approx(otdist.solve(costs, a[k], b[k]).epsilon)
        expected = entropic_plan(costs, a[k], b[k], result.epsilon[k])[1:]
        assert [result.cost[k], result.objective[k]] == pytest.approx(expected, rel=error)
    assert result.converged.all()
    assert len(set(result.iterations)) > 1


@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_a_tiny_epsilon_gives_exact_transport(tolerance):
    xs, ys, a, b = ragged(6)
    result = otdist.sinkhorn_batch(xs, ys, a, b, epsilon=1e-4, tolerance=tolerance)
    expected = [ot.emd2(u, v, cost_matrix(x, y)) for x, y, u, v in zip(xs, ys, a, b, strict=True)]
    np.testing.assert_allclose(result.cost, expected, rtol=1e-4 + 10 * tolerance)


def test_batches_in_zarr_spread_over_a_cluster(client, tmp_path):
    rng = np.random.default_rng(0)
    xs, ys = (rng.normal(size=(300, size, 3)).astype(np.float32) + 1e3 for size in (17, 9))
    b, epsilons = rng.random(9), np.linspace(0.2, 2, 300)
    stored = [
        zarr.create_array(tmp_path / n, data=v, chunks=(50, *v.shape[1:])) for n, v in (("x", xs), ("y", ys))
    ]
    result = otdist.sinkhorn_batch(*stored, None, b, epsilon=epsilons, client=client)
    np.testing.assert_allclose(
        result.cost, otdist.sinkhorn_batch(list(xs), ys, None, b, epsilon=epsilons).cost
    )
    for k in 0, 157, 299:
        assert result.cost[k] == pytest.approx(
            entropic_plan(cost_matrix(xs[k], ys[k]), None, b, epsilons[k])[1], rel=3e-4
        )


def test_a_problem_too_large_to_store_goes_to_the_full_solver():
    x, y, *_ = weighted_clouds(0, 2100, 2100)
    result = otdist.sinkhorn_batch([x, x[:1]], [y, y[:1]], epsilon=1.0)
    assert list(result.cost) == pytest.approx(
        [otdist.sinkhorn(x, y, epsilon=1.0).cost, np.sum((x[0] - y[0]) ** 2)]
    )


def test_each_problem_reports_for_itself():
    xs, ys, a, b = ragged(3)
    with pytest.warns(otdist.ConvergenceWarning, match="1 of 3 problems did not converge, first 1"):
        result = otdist.sinkhorn_batch(xs, ys, a, b, epsilon=[50, 1e-3, 50], max_iterations=12)
    assert list(result.converged) == [True, False, True]


@pytest.mark.parametrize("epsilon", [0.5, 0.05, 1e-4])
def test_histograms_on_a_shared_cost_match_pot(epsilon, client):
    x, y, _, b = weighted_clouds(0, 20, 15)
    costs, rng = cost_matrix(x, y), np.random.default_rng(0)
    costs[3, 4], a = np.inf, rng.random((5, 20)) * (rng.random((5, 20)) > 0.2)
    result = otdist.solve_batch(costs, a, b, epsilon=epsilon, tolerance=1e-9, client=client)
    costs[3, 4] = 1e4
    for k, weights in enumerate(a / a.sum(axis=1, keepdims=True)):
        if epsilon > 0.01:
            assert [result.cost[k], result.objective[k]] == pytest.approx(
                entropic_plan(costs, weights, b, epsilon)[1:]
            )
        else:
            assert result.cost[k] == pytest.approx(ot.emd2(weights, b, costs), rel=1e-5)


def test_minibatches_are_biased_upward_and_their_error_is_their_spread(client):
    x, y, *_ = weighted_clouds(0, 3000, 2500)
    results = [
        otdist.sinkhorn_minibatch(x, y, batch_size=32, batches=20, epsilon=1.0, seed=s) for s in range(40)
    ]
    costs = [each.cost for each in results]
    larger = otdist.sinkhorn_minibatch(x, y, batch_size=512, batches=20, epsilon=1.0, client=client)
    assert np.mean([each.standard_error for each in results]) == pytest.approx(np.std(costs), rel=0.3)
    assert np.mean(costs) > larger.cost + 0.3
    assert larger.cost == pytest.approx(otdist.sinkhorn(x, y, epsilon=1.0).cost, rel=0.06)
    assert "bias" in repr(larger)


def test_minibatches_draw_rows_by_their_weight():
    x, a = np.arange(50_000.0)[:, None], np.zeros(50_000)
    a[[10, 40_000]] = 3, 1
    result = otdist.sinkhorn_minibatch(x, [[0]], a, cost="l1", batch_size=100)
    assert result.cost == pytest.approx(10_007.5, abs=4 * result.standard_error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: otdist.sinkhorn_batch(np.ones((2, 3, 1)), np.ones((3, 3, 1))), "equally many"),
        (lambda: otdist.sinkhorn_batch([], []), "equally many"),
        (lambda: otdist.sinkhorn_batch(np.ones((3, 1)), np.ones((3, 1))), "3 dimensions"),
        (lambda: otdist.sinkhorn_batch([[[1]], [[np.nan]]], np.ones((2, 3, 1))), "problem 1: xs has NaN"),
        (
            lambda: otdist.sinkhorn_batch([[[1]], np.ones((0, 1))], np.ones((2, 3, 1))),
            "problem 1: xs has shape",
        ),
        (lambda: otdist.sinkhorn_batch(np.ones((1, 3, 2)), np.ones((1, 3, 1))), "xs has 2 columns"),
        (lambda: otdist.sinkhorn_batch(*np.ones((2, 2, 2, 1)), [[1, 1], [0, 0]]), "problem 1: a must"),
        (lambda: otdist.sinkhorn_batch(*np.ones((2, 2, 2, 1)), [1, 1, 1]), "3 weights for 2 points"),
        (lambda: otdist.sinkhorn_batch(*np.ones((2, 2, 2, 1)), epsilon=-1), "epsilon"),
        (lambda: otdist.solve_batch(np.ones((2, 3)), np.ones((4, 2)), np.ones(2)), "b must have 3 weights"),
        (
            lambda: otdist.solve_batch([[1, np.inf], [np.inf] * 2], [[1, 0], [1, 1]], [1, 0]),
            "problem 1: row 1",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(otdist.InputError, match=message):
        call()


@pytest.mark.parametrize("width", [0.02, 0.05])
def test_weights_that_fade_to_nothing_lose_no_mass(width):
    grid = np.linspace(0, 1, 100)[:, None]
    a, b = (np.exp(-(((grid[:, 0] - middle) / width) ** 2) / 2) for middle in (0.2, 0.7))
    result = otdist.sinkhorn_batch([grid], [grid], [a], [b], epsilon=1e-3)
    assert result.cost[0] == pytest.approx(entropic_plan(cost_matrix(grid, grid), a, b, 1e-3)[1], rel=2e-4)


@pytest.mark.parametrize("epsilon", [1e4, 1e9, 1e18])
def test_a_huge_epsilon_gives_the_independent_plan_everywhere(epsilon):
    x, y, *_ = weighted_clouds(0)
    x, y, costs = x.astype(np.float32), y.astype(np.float32), cost_matrix(x, y)
    for result in (
        otdist.sinkhorn(x, y, epsilon=epsilon),
        otdist.solve(costs, epsilon=epsilon),
        otdist.sinkhorn_batch([x], [y], epsilon=epsilon),
        otdist.solve_batch(costs, None, None, epsilon=epsilon),
    ):
        np.testing.assert_allclose([result.cost, result.objective], costs.mean(), rtol=1e-6 + 10 / epsilon)
        assert result.epsilon == epsilon


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(weighted_clouds(0)[0] * [1, 5, 20], columns=list("abc"))
    result = otdist.sinkhorn_batch([frame], [frame[list("cba")]], epsilon=1.0)
    assert result.cost[0] == pytest.approx(otdist.sinkhorn(frame, frame, epsilon=1.0).cost, rel=1e-2)
