from itertools import permutations

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp

from otdist import ConvergenceWarning, InputError, gumbel_sinkhorn, matching, sinkhorn_operator


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def by_logsumexp(logits, sweeps=300):
    for _ in range(sweeps):
        for axis in (-1, -2):
            logits = logits - logsumexp(logits, axis=axis, keepdims=True)
    return np.exp(logits)


def assert_balanced(plans, tolerance=1e-6):
    assert plans.min() >= 0
    np.testing.assert_allclose(plans.sum(-1), 1, rtol=0, atol=1e-12)
    np.testing.assert_allclose(plans.sum(-2), 1, rtol=0, atol=tolerance)


def test_matching_equals_brute_force():
    scores = normal(3, 4, 5, 5)
    scores[..., 0, 1:3] = -np.inf
    orders = np.array(list(permutations(range(5))))
    best = orders[scores[..., np.arange(5), orders].sum(-1).argmax(-1)]
    np.testing.assert_array_equal(matching(scores), np.eye(5)[best])


@pytest.mark.parametrize("temperature", [0.7, 50])
@pytest.mark.parametrize("forbidden", [0, -1e9, -1e30, -np.inf])
def test_operator_equals_alternate_normalisation(temperature, forbidden):
    scores = normal(2, 3, 7, 7) + np.where(block_diag(np.ones((3, 3)), np.ones((4, 4))), 0, forbidden)
    plans = sinkhorn_operator(scores, temperature=temperature, tolerance=1e-12)
    np.testing.assert_allclose(plans, by_logsumexp(scores / temperature), rtol=1e-8)


@pytest.mark.parametrize("temperature", [1, 0.05, 1e-3])
def test_two_by_two_has_a_closed_form(temperature):
    scores = normal(500, 2, 2)
    margin = np.trace(scores, axis1=1, axis2=2) - scores[:, 0, 1] - scores[:, 1, 0]
    plans = sinkhorn_operator(scores, temperature=temperature, tolerance=1e-12)
    np.testing.assert_allclose(plans[:, 0, 0], expit(margin / temperature / 2), atol=1e-10)


@pytest.mark.parametrize("temperature", [0.1, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("n", [1, 6, 60])
def test_cold_operator_is_balanced_and_within_its_entropy_of_the_best(n, temperature):
    sorting = normal(10, n, 1) * np.arange(n) / n
    scores = np.concatenate([normal(10, n, n), sorting, normal(10, n, n).round()])
    plans = sinkhorn_operator(scores, temperature=temperature, tolerance=1e-9)
    assert_balanced(plans, 1e-9)
    shortfall = np.sum((matching(scores) - plans) * scores, axis=(1, 2))
    assert np.all((shortfall > -1e-6) & (shortfall <= temperature * n * np.log(n) + 1e-6))


def test_limits_of_temperature():
    scores = normal(20, 9, 9)
    for cold in (1e-7, 1e-320):
        np.testing.assert_allclose(sinkhorn_operator(scores, temperature=cold), matching(scores), atol=1e-4)
    np.testing.assert_allclose(sinkhorn_operator(scores, temperature=1e308), 1 / 9)


def test_shifting_rows_and_columns_changes_nothing():
    scores, shifts = normal(8, 8), 1e6 * normal(2, 8)
    shifted = scores + shifts[0] + shifts[1][:, None]
    np.testing.assert_allclose(sinkhorn_operator(shifted), sinkhorn_operator(scores), atol=1e-5)


def test_pairs_that_no_permutation_can_use_get_no_mass():
    plan = sinkhorn_operator(np.where(np.tri(30), normal(30, 30), -np.inf), tolerance=1e-9)
    np.testing.assert_allclose(plan, np.eye(30), atol=1e-6)
    assert not np.triu(plan, 1).any()


@pytest.mark.parametrize("limit", [{"max_iterations": 2}, {"tolerance": 1e-30}])
def test_stopping_early_warns(limit):
    scores = np.stack([np.zeros((32, 32)), normal(32, 32)])
    with pytest.warns(ConvergenceWarning, match=r"1 of 2 matrices, first scores\[1\]"):
        sinkhorn_operator(scores, temperature=0.1, **limit)


def test_hard_samples_follow_the_law_of_gumbel_noise():
    # Each row's difference of noises is logistic. One is integrated in closed form, the other by sampling.
    logistic = np.random.default_rng(1).logistic(size=10**6)
    drawn = gumbel_sinkhorn([[3.0, 0], [0, 0]], noise=2, samples=20_000, hard=True)
    assert drawn[:, 0, 0].mean() == pytest.approx(expit(1.5 + logistic).mean(), abs=0.012)


def test_samples_are_seeded_and_soft_ones_cool_to_the_hard_ones():
    scores = normal(4, 6, 6)
    hard = gumbel_sinkhorn(scores, samples=3, hard=True, seed=5)
    assert hard.shape == (3, 4, 6, 6)
    np.testing.assert_allclose(gumbel_sinkhorn(scores, samples=3, temperature=1e-6, seed=5), hard, atol=1e-4)
    assert not np.array_equal(hard, gumbel_sinkhorn(scores, samples=3, hard=True, seed=6))
    np.testing.assert_array_equal(gumbel_sinkhorn(scores, noise=0), sinkhorn_operator(scores))


@pytest.mark.parametrize("function", [matching, sinkhorn_operator, gumbel_sinkhorn])
class TestEach:
    def test_keeps_shape_precision_and_input(self, function):
        scores = (100 * normal(3, 4, 4)).mT
        assert function(scores.astype(np.float32)).dtype == np.float32
        assert function(scores.astype(int)).dtype == np.float64
        assert function(scores[:0]).shape == (0, 4, 4)
        assert_balanced(function(scores))
        np.testing.assert_array_equal(scores, (100 * normal(3, 4, 4)).mT)

    @pytest.mark.parametrize(
        ("scores", "message"),
        [
            (np.zeros((2, 3)), r"square.*\(2, 3\)"),
            (np.zeros(3), "square"),
            (np.zeros((0, 0)), "square"),
            ([[0, np.nan], [0, 0]], r"nan at \(0, 1\)"),
            ([[0, 0], [np.inf, 0]], r"inf at \(1, 0\)"),
            ([["a"]], "real numbers"),
            ([np.eye(2), [[0, -np.inf], [0, -np.inf]]], r"scores\[.*1\] forbids"),
            ([[-np.inf]], "scores forbids"),
        ],
    )
    def test_refuses_bad_scores(self, function, scores, message):
        with pytest.raises(InputError, match=message):
            function(scores)


@pytest.mark.parametrize("name", ["temperature", "noise", "samples", "seed", "tolerance", "max_iterations"])
def test_bad_settings_are_named(name):
    with pytest.raises(InputError, match=name):
        gumbel_sinkhorn(np.eye(2), **{name: -1})
