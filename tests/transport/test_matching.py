import gc

import numpy as np
import ot
import pytest
import zarr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import otdist
from otdist.execution import budget
from otdist.transport.matching import api, proved, rounds


def clouds(n, m, d=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)), np.exp(rng.normal(size=(m, d)) / 2)


def cost_of(x, y, partner):
    return np.mean(np.sum((x - y[partner]) ** 2, axis=1))


def least_cost(x, y):
    costs = cdist(x, y, "sqeuclidean")
    return costs[linear_sum_assignment(costs)].mean()


@pytest.fixture(params=["in memory", "in files"])
def by_rounds(request, monkeypatch):
    """So that problems small enough to check are not solved exactly."""
    monkeypatch.setattr(rounds, "EXACT_PAIRS", 0)
    monkeypatch.setattr(api, "may_be_quick", lambda *_: False)
    if request.param == "in files":
        monkeypatch.setattr(budget, "_MOST_VALUES", 2**14)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (200, 200), (1, 5), (70, 31), (31, 70)])
def test_small_inputs_are_solved_exactly(shape):
    x, y = clouds(*shape)
    assert otdist.match(x, y, one_to_one=True).cost == pytest.approx(least_cost(x, y), rel=1e-12)
    a = np.random.default_rng(1).integers(4, size=len(x)) + np.eye(len(x))[0]
    found = otdist.match(x, y, a)
    assert (
        found.lower_bound == found.cost == pytest.approx(ot.emd2(a / a.sum(), [], cdist(x, y, "sqeuclidean")))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounds_come_close_to_the_best_permutation_and_never_lose(by_rounds, dtype):
    x, y = (each.astype(dtype) for each in clouds(1700, 1700))
    found = otdist.match(x, y)
    partner = np.asarray(found.partner)
    assert np.array_equal(np.sort(partner), np.arange(1700))
    assert found.cost == pytest.approx(cost_of(x, y, partner), rel=1e-5) == found.trace[-1]
    assert 0.8 * found.cost < found.lower_bound <= least_cost(x, y) > found.cost / 1.005
    assert np.all(np.diff(found.trace) <= 1e-7 * found.cost) and found.stopped == "rounds no longer pay"
    np.testing.assert_allclose(found.mean_move, y.mean(axis=0) - x.mean(axis=0), atol=1e-5)


def test_a_plan_has_exact_marginals_and_few_entries(by_rounds):
    x, y = clouds(900, 1300)
    a = np.exp(x[:, 0]) * (np.arange(900) % 10 > 0)
    found = otdist.match(x, y, a, rounds=12)
    plan = found.plan()
    np.testing.assert_allclose(plan.sum(axis=1), a / a.sum(), atol=1e-13)
    np.testing.assert_allclose(plan.sum(axis=0), 1 / 1300, atol=1e-13)
    costs = cdist(x, y, "sqeuclidean")
    assert found.cost == pytest.approx(np.sum(plan.toarray() * costs)) and plan.nnz < 1.4 * 2200
    assert found.lower_bound <= ot.emd2(a / a.sum(), [], costs) > found.cost / 1.02
    with pytest.raises(otdist.InputError, match="one_to_one"):
        found.partner  # noqa: B018


@pytest.mark.parametrize("shape", [(400, 2500), (2500, 400)])
def test_each_row_of_the_smaller_side_gets_a_partner_of_its_own(by_rounds, shape):
    x, y = clouds(*shape)
    found = otdist.match(x, y, one_to_one=True)
    partner = np.asarray(found.partner)
    matched = partner >= 0
    assert matched.sum() == len(set(partner[matched])) == 400
    assert found.cost == pytest.approx(cost_of(x[matched], y, partner[matched]))
    assert found.lower_bound <= least_cost(x, y) > found.cost / 1.03


@pytest.mark.parametrize("kind", ["far from the origin", "ties", "all equal", "one outlier"])
def test_a_shuffled_copy_is_found_again(by_rounds, kind):
    x = clouds(1500, 1)[0]
    x = {
        "far from the origin": x + 1e9,
        "ties": x.round(),
        "all equal": 0 * x,
        "one outlier": np.r_[x[1:], [[1e12] * 3]],
    }[kind]
    found = otdist.match(x, np.random.default_rng(0).permutation(x))
    assert found.cost < 0.02 and len(set(np.asarray(found.partner))) == 1500


def test_a_cluster_gives_the_same_matching_of_stores_and_clears_its_scratch(client, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_MOST_VALUES", 2**15)
    x, y = clouds(5000, 5000)
    stores = [
        zarr.create_array(tmp_path / name, data=each, chunks=(700, 3)) for name, each in (("x", x), ("y", y))
    ]
    there = otdist.match(*stores, rounds=5, scratch=tmp_path / "scratch", client=client)
    np.testing.assert_array_equal(there.partner, otdist.match(x, y, rounds=5).partner)
    assert (there.rounds, there.stopped) == (5, "round limit")
    del there
    gc.collect()
    assert not any((tmp_path / "scratch").iterdir())


def test_a_time_limit_leaves_a_valid_matching():
    found = otdist.match(*clouds(3000, 3000), time_limit=1e-9)
    assert found.stopped == "time limit" and len(set(np.asarray(found.partner))) == 3000


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.empty((0, 3)), {}, "no rows|empty"),
        (np.full((4, 3), np.nan), {}, "NaN"),
        (np.ones((4, 2)), {}, "columns"),
        (np.ones((4, 3)), {"rounds": -1}, "rounds"),
        (np.ones((4, 3)), {"b": [1, 1, 1, 1], "one_to_one": True}, "no weights"),
        (np.ones((4, 3)), {"b": [0, 0, 0, 0]}, "positive"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.match(clouds(4, 4)[0], y, **options)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(("n", "m"), [(1600, 1600), (1100, 2500), (2500, 1100)])
def test_by_default_a_matching_is_proved(n, m, is_tied):
    x, y = (each.round() if is_tied else each for each in clouds(n, m))
    costs = cdist(x, y, "sqeuclidean")
    best = costs[linear_sum_assignment(costs)].mean()
    found = otdist.match(x, y, one_to_one=True)
    assert (
        found.lower_bound <= best <= found.cost * (1 + 1e-12)
        and found.gap <= 1e-3
        and found.stopped == "proved"
    )
    partner = found.partner[:]
    rows = np.flatnonzero(partner >= 0)
    assert len(set(partner[rows])) == len(rows) == min(n, m)
    assert costs[rows, partner[rows]].mean() == pytest.approx(found.cost)
    np.testing.assert_allclose(found.mean_move, (y[partner[rows]] - x[rows]).mean(axis=0), atol=1e-9)
    weights = np.arange(n) % 3
    plan = otdist.match(x, y, weights, tolerance=1e-7)
    assert (
        plan.cost == pytest.approx(otdist.exact_transport(x, y, weights).cost, rel=1e-6) and plan.gap <= 1e-7
    )
    np.testing.assert_allclose(plan.plan().sum(axis=1), weights / weights.sum())


def test_beyond_a_quick_proof_the_rounds_take_merged_rows_and_the_gap_is_unknown(monkeypatch):
    x, y = np.random.default_rng(0).integers(1, 6, (2, 16_000, 3))
    best = otdist.match(x, y).cost
    monkeypatch.setattr(proved, "_ALWAYS_PROVED", 0)
    monkeypatch.setattr(proved, "_MOST_SECONDS", 0)
    found = otdist.match(x, y)
    assert found.cost == pytest.approx(best, rel=2e-3) and sorted(found.partner[:]) == list(range(len(y)))
    assert "gap=unknown" in repr(found)
