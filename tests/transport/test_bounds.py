"""Whatever is called exact or a bound, against an optimum in fractions, on costs that span up to 16 digits."""

import numpy as np
import ot
import pytest
from references import clouds_of_many_scales, cost_matrix, least_cost_in_fractions
from scipy.sparse import coo_array

import otdist
from otdist.transport.matching import api, rounds

SEEDS = [*range(25), 126]


def test_the_reference_agrees_with_pot_on_ordinary_costs():
    rng = np.random.default_rng(0)
    costs, a, b = rng.random((5, 4)), np.array([1, 3, 2, 2, 4]), np.array([5, 1, 3, 3])
    assert least_cost_in_fractions(costs, a, b) == pytest.approx(ot.emd2(a / 12, b / 12, costs), rel=1e-12)


def matchings(seed):
    """One of each kind, with its optimum."""
    x, y, a, b = clouds_of_many_scales(seed)
    costs = cost_matrix(x, y)
    best = least_cost_in_fractions(costs, a, b)
    rows, columns = np.repeat(x, a, 0), np.repeat(y, b, 0)
    yield otdist.match(x, y, a, b), best
    yield otdist.match(rows, columns), best
    yield otdist.match(x[:5], columns, one_to_one=True), least_cost_in_fractions(costs[:5], 1, b)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_matching_that_is_solved_exactly_is_the_best(seed):
    for found, best in matchings(seed):
        assert found.stopped == "solved exactly"
        assert found.cost == found.lower_bound == pytest.approx(best, rel=1e-6, abs=0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_proved", [False, True])
def test_the_best_matching_lies_between_the_bound_and_the_cost(seed, is_proved, monkeypatch):
    monkeypatch.setattr(rounds, "EXACT_PAIRS", 0)
    monkeypatch.setattr(api, "may_be_quick", lambda *_: is_proved)
    for found, best in matchings(seed):
        assert found.lower_bound <= best * (1 + 1e-6) and best <= found.cost * (1 + 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_exact_solves_and_proved_bounds_on_a_matrix(seed):
    x, y, a, b = clouds_of_many_scales(seed)
    costs = cost_matrix(x, y)
    best = least_cost_in_fractions(costs, a, b)
    every_pair = coo_array((costs.ravel(), np.indices(costs.shape).reshape(2, -1)))
    for given in costs, every_pair:
        assert otdist.solve(given, a, b, method="exact").cost == pytest.approx(best, rel=1e-9, abs=0)
    accuracy = 0.01 * best + 1e-9 * costs.max()
    near = otdist.approximate_ot(costs, a, b, accuracy=accuracy)
    assert near.lower_bound <= best * (1 + 1e-9) and best * (1 - 1e-9) <= near.cost <= best + accuracy


@pytest.mark.parametrize("seed", SEEDS)
def test_sliced_and_projected_distances_lie_on_either_side_of_the_exact_one(seed):
    x, y, a, b = clouds_of_many_scales(seed)
    best = np.sqrt(least_cost_in_fractions(cost_matrix(x, y), a, b))
    exact, counted = (
        otdist.sliced_wasserstein(x, y, a, b, slices=8, method=each) for each in ("exact", "cells")
    )
    assert (
        exact.value
        <= best * (1 + 1e-6)
        <= otdist.projected_wasserstein(x, y, a, b, slices=8).value * (1 + 2e-6)
    )
    assert abs(counted.value - exact.value) <= counted.error_bound + 1e-6 * best


@pytest.mark.parametrize("far_rows", [(3, 2), (3, 0), (3, 5), (300, 200)])
@pytest.mark.parametrize("one_to_one", [False, True])
def test_ordinary_rows_get_their_best_partners_beside_a_sentinel(far_rows, one_to_one):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 3)), rng.normal(size=(400, 3))
    x[: far_rows[0], 0] = y[: far_rows[1], 0] = 99_999_999
    ordinary = np.s_[far_rows[0] :, far_rows[1] :]
    plan = otdist.match(x, y, one_to_one=one_to_one).plan().toarray()[ordinary]
    costs = cost_matrix(x, y)[ordinary]
    assert np.sum(plan * costs) == pytest.approx(ot.emd2(plan.sum(axis=1), plan.sum(axis=0), costs), rel=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_biased_sample_comes_closer_than_the_samplers_bounds(seed):
    """Each of 8 rows offers two units, and asks for one. A group's own sink takes what its quota leaves."""
    x = np.concatenate(clouds_of_many_scales(seed)[:2])[:8]
    groups, quotas = np.arange(8) % 2, np.array([3, 1])
    sinks = np.where(groups[:, None] == np.arange(2), 0, 1e300)
    demand = np.r_[np.ones(8, int), 2 * (4 - quotas)]

    def best(cost):
        return 2 * least_cost_in_fractions(np.c_[cost_matrix(x, x, cost), sinks], 2, demand)

    exact = otdist.exact_sbs(x, groups, quotas)
    assert exact.lower_bound <= best("sqeuclidean") * (1 + 1e-6)
    assert exact.objective == pytest.approx(best("sqeuclidean"), rel=1e-6, abs=0)
    assert otdist.fast_sbs(x, groups, quotas).lower_bound <= best("euclidean") * (1 + 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_distances_on_a_line_and_between_documents_are_exact(seed):
    x, y, a, b = clouds_of_many_scales(seed)
    on_a_line = least_cost_in_fractions(cost_matrix(x[:, :1], y[:, :1]), a, b)
    assert otdist.wasserstein_1d(x[:, 0], y[:, 0], a, b, p=2) ** 2 == pytest.approx(
        on_a_line, rel=1e-6, abs=0
    )
    vectors = {str(word): point for word, point in enumerate(np.r_[x, y])}
    words = np.repeat(list(vectors), np.r_[a, b]).tolist()
    best = least_cost_in_fractions(cost_matrix(x, y, "euclidean"), a, b)
    assert otdist.word_movers_distance(words[:12], words[12:], vectors) == pytest.approx(
        best, rel=1e-6, abs=0
    )


def test_no_rounding_error_of_the_weights_crosses_to_a_sentinel():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(21_000, 3)), rng.normal(size=(14_000, 3))
    x[:105, 0] = y[:70, 0] = 999_999_999
    assert otdist.match(x, y, np.full(21_000, 0.1), rounds=4).cost < 0.1
