import dask.array as da
import numpy as np
import ot
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from otdist import InputError, case_control, exact_sbs

COSTS = ["sqeuclidean", "euclidean"]


def table(rows, width=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    groups = 2 * rng.integers(2, size=rows) + (x[:, 0] + 0.3 * rng.normal(size=rows) > 0)
    return x, groups, np.array([3, 1, 1, 2]) * (rows // 40)


def by_linear_program(x, groups, quotas, cost):
    """A plan whose columns are uniform, and whose rows are capped and add up to each group's share."""
    n, size = len(x), quotas.sum()
    rows, columns = np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))
    sums = np.r_[columns, (groups == np.arange(len(quotas))[:, None]) @ rows]
    totals = np.r_[np.full(n, 1 / n), quotas / size]
    return linprog(cdist(x, x, cost).ravel(), rows, np.full(n, 1 / size), sums, totals).fun


def by_dense_simplex(x, groups, quotas, cost):
    n, costs = len(x), cdist(x, x, cost)
    holds = np.where(groups[:, None] == np.arange(len(quotas)), 0, 2 * costs.max())
    demand = np.r_[np.full(n, quotas.sum() / n), np.bincount(groups) - quotas]
    return ot.emd2(np.ones(n), demand, np.c_[costs, holds], numItermax=10**8) / quotas.sum()


def transport_cost(x, mu, cost):
    return ot.emd2(mu / mu.sum(), np.full(len(x), 1 / len(x)), cdist(x, x, cost), numItermax=10**8)


def checked_inclusion(result, groups, quotas):
    mu = np.asarray(result.inclusion)
    assert result.converged and mu.min() >= 0 and mu.max() <= 1
    np.testing.assert_allclose(np.bincount(groups, mu, len(quotas)), quotas, atol=1e-9)
    np.testing.assert_array_equal(np.bincount(groups[result.draw()], minlength=len(quotas)), quotas)
    return mu


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("case", ["plain", "ties", "none", "all", "empty", "one group", "everything"])
def test_matches_a_linear_program(cost, case):
    for seed in range(3):
        x, groups, _ = table(30, seed=seed)
        x = x.round() if case == "ties" else x
        groups = {"empty": np.where(groups == 1, 0, groups), "one group": 0 * groups}.get(case, groups)
        counts = np.bincount(groups)
        quotas = np.ceil(counts * np.random.default_rng(seed).random(len(counts))).astype(int)
        quotas[0] = {"none": 0, "all": counts[0]}.get(case, quotas[0])
        quotas = counts if case == "everything" else quotas
        result = exact_sbs(x, groups, quotas, cost=cost)
        best = pytest.approx(by_linear_program(x, groups, quotas, cost), rel=1e-7, abs=1e-12)
        assert result.objective == best and result.lower_bound == best
        assert transport_cost(x, checked_inclusion(result, groups, quotas), cost) == best


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("width", [1, 2, 40])
def test_matches_the_dense_simplex(cost, width):
    x, groups, quotas = table(500, width)
    result, best = exact_sbs(x, groups, quotas, cost=cost), by_dense_simplex(x, groups, quotas, cost)
    assert result.objective == pytest.approx(best, rel=1e-7)
    assert best * (1 - 1e-6) <= result.lower_bound <= result.objective
    assert transport_cost(x, checked_inclusion(result, groups, quotas), cost) == pytest.approx(best, rel=1e-7)
    assert result.case_control == pytest.approx(case_control(x, groups, quotas).held_out)


def test_held_out_is_the_sliced_distance():
    x, groups, quotas = table(300, width=1)
    result = exact_sbs(x, groups, quotas, cost="euclidean")
    assert result.held_out == pytest.approx(result.objective, rel=1e-5)


@pytest.mark.parametrize(("unit", "shift"), [(1e-25, 0), (1e25, 0), (1, 1e7)])
def test_units_and_origin_do_not_matter(unit, shift):
    x, groups, quotas = table(200)
    moved = exact_sbs(x * unit + shift, groups, quotas)
    assert moved.objective / unit**2 == pytest.approx(exact_sbs(x, groups, quotas).objective, rel=1e-6)


@pytest.mark.parametrize("far", [1e4, 1e9])
def test_a_wild_value_costs_no_precision(far):
    x, groups, quotas = table(300)
    x[7, 0] = 30
    best = by_dense_simplex(x, groups, quotas, "sqeuclidean")
    x[7, 0] = far
    result = exact_sbs(x, groups, quotas)
    assert result.converged and result.objective == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((20_001, 2), {}, "at most 20,000 rows.*bootstrap=.*fast_sbs"),
        ((10**8, 2), {"bootstrap": 30}, "at most 67,108,864 rows.*fast_sbs"),
        ((10**5, 2), {"bootstrap": 30, "bootstrap_rows": 20_001}, "bootstrap_rows.*20,000"),
        ((10, 2), {"bootstrap": 0}, "bootstrap must be"),
        ((10, 2), {"cost": "cosine"}, "cost must be"),
    ],
)
def test_refuses_before_reading(shape, options, message):
    def unreadable(block):
        raise AssertionError("the points were read")

    x = da.zeros(shape).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(InputError, match=message):
        exact_sbs(x, da.zeros(shape[0], dtype=int), [1], **options)


@pytest.mark.parametrize("subsamples", [1, 5, 7])
def test_bootstrap_meets_every_quota(subsamples):
    x, groups, quotas = table(601)
    groups[:2], groups[2:40], groups[40:70] = 4, 5, 7
    quotas = np.r_[quotas, 1, 0, 0, 30]
    result = exact_sbs(x, groups, quotas, bootstrap=subsamples, bootstrap_rows=130)
    mu, rates = checked_inclusion(result, groups, quotas), quotas / np.maximum(np.bincount(groups), 1)
    assert result.lower_bound == 0
    costs = [transport_cost(x, each, "sqeuclidean") for each in (mu, rates[groups])]
    assert exact_sbs(x, groups, quotas).objective < costs[0] < costs[1]


def test_bootstrap_visits_every_row_when_it_can():
    # The optimum gives the cluster at 0 the rate K/N = 0.2, and a row never visited would keep its group's 0.3.
    rng = np.random.default_rng(0)
    x = np.r_[np.zeros(200), np.full(400, 10.0)][:, None] + 0.01 * rng.normal(size=(600, 1))
    groups = np.repeat([0, 1], [400, 200])
    mu = np.asarray(exact_sbs(x, groups, [120, 0], bootstrap=3, bootstrap_rows=200).inclusion)
    np.testing.assert_allclose(mu[:200], 0.2, atol=0.01)


def test_bootstrap_of_proportional_quotas_is_uniform():
    x, groups = table(700)[0], np.repeat([0, 1], [490, 210])
    result = exact_sbs(x, groups, [49, 21], bootstrap=8, bootstrap_rows=93)
    assert result.objective == 0 and result.converged
    np.testing.assert_allclose(np.asarray(result.inclusion), 0.1)


def test_bootstrap_of_a_small_table_is_exact():
    problem = table(200)
    assert exact_sbs(*problem, bootstrap=30).lower_bound == exact_sbs(*problem).lower_bound > 0


def test_a_cluster_gives_the_same_result(client):
    problem, options = table(600), {"bootstrap": 4, "bootstrap_rows": 200}
    here, there = exact_sbs(*problem, **options), exact_sbs(*problem, **options, client=client)
    np.testing.assert_array_equal(np.asarray(here.inclusion), np.asarray(there.inclusion))
    assert here.objective == there.objective != exact_sbs(*problem, **options, seed=1).objective
