import numpy as np
import pytest
from references import biased_population, sliced_distance
from scipy import stats

import otdist
from otdist.execution.fold import run
from otdist.fairness.sampling.comparison import comparing


def indicator(rows, count):
    return np.bincount(rows, minlength=count)


@pytest.mark.parametrize("spread", [True, False])
def test_rows_come_up_with_their_probabilities_and_quotas_are_exact(spread):
    x, groups, quotas = biased_population(120, size=50, rate=0.5, noise=0.3)
    result, draws = otdist.fast_sbs(x, groups, quotas), 1000
    seen = np.zeros(len(x), int)
    for seed in range(draws):
        rows = result.draw(seed, spread)
        assert np.all(np.diff(rows) > 0)
        assert list(np.bincount(groups[rows], minlength=4)) == list(quotas)
        seen[rows] += 1
    mu = np.asarray(result.inclusion)
    assert mu.max() > 0.99
    assert min(stats.binomtest(k, draws, p).pvalue for k, p in zip(seen, mu, strict=True)) > 1e-5


def test_pooling_a_large_table_keeps_the_probabilities():
    x, groups, quotas = biased_population(200_000, size=2000, noise=0.3)
    result, draws = otdist.fast_sbs(x, groups, quotas), 40
    seen = sum(indicator(result.draw(seed, spread=False), len(x)) for seed in range(draws))
    mu = np.asarray(result.inclusion)
    assert list(np.bincount(groups, seen)) == list(draws * quotas)
    for classes in np.searchsorted(np.quantile(mu, np.arange(1, 20) / 20), mu), np.arange(len(x)) % 16:
        expected = draws * np.bincount(classes, mu)
        assert np.all(np.abs(np.bincount(classes, seen) - expected) < 4.5 * np.sqrt(expected) + 1)


def compare_sample(x, groups, sample):
    problem = otdist.case_control(x, groups, np.bincount(groups[sample]))._problem
    folds, compare = comparing(problem, seed=0)
    return compare(x[sample], *run(problem.rows, *folds))


@pytest.mark.parametrize("rows", [5_000, 100_000])
def test_a_spread_draw_is_nearer_than_an_unspread_one(rows):
    x, groups, quotas = biased_population(rows, size=500, noise=2.0)
    result = otdist.fast_sbs(x, groups, quotas)
    spread, plain = (
        np.mean([compare_sample(x, groups, result.draw(seed, spread)).sample for seed in range(4)])
        for spread in (True, False)
    )
    assert spread < 0.6 * plain


@pytest.mark.parametrize("rows", [3_000, 80_000])
def test_comparisons_match_scipy(rows):
    x, groups, quotas = biased_population(rows, size=300, noise=0.3)
    plain, rng = otdist.case_control(x, groups, quotas), np.random.default_rng(0)
    sample = plain.draw(spread=False)
    comparison = compare_sample(x, groups, sample)
    honest = [sliced_distance(x[:3000], indicator(rng.choice(3000, 300, False), 3000)) for _ in range(10)]
    assert comparison.sample == pytest.approx(sliced_distance(x, indicator(sample, rows)), rel=0.15)
    assert np.mean(comparison.honest) == pytest.approx(np.mean(honest), rel=0.2)
    assert np.mean(comparison.case_control) > 1.5 * np.mean(comparison.honest)


def test_far_rows_cancel_between_a_sample_and_its_population():
    x, groups, _ = biased_population(4000)
    x[:20, 1] = 99999
    half = np.arange(0, 4000, 2)
    assert compare_sample(x, groups, np.arange(4000)).sample == 0
    assert compare_sample(x, groups, half).sample == pytest.approx(
        sliced_distance(x, indicator(half, 4000)), rel=0.15
    )
