import numpy as np
import pytest
from fairlearn import metrics
from scipy import stats

from otdist.execution.executor import Executor
from otdist.fairness.audit.binning import Binning
from otdist.fairness.audit.counts import CountTests
from otdist.fairness.audit.families import least_p_value, share_level
from otdist.fairness.audit.features import FeatureTests
from otdist.fairness.audit.inputs import AuditChoices, prepare_inputs
from otdist.fairness.audit.intervals import fairness_intervals
from otdist.fairness.audit.pool import PoolSample
from otdist.tables.readers.frames import ArrowTable


@pytest.mark.parametrize(("pooled", "size"), [(16000, 200), (4000, 200), (4000, 3000)])
def test_honest_samples_are_accused_at_the_level(people, pooled, size):
    """With the whole population held, with a part of it, and with a sample too large to draw from that part."""
    rng = np.random.default_rng(size)
    table = ArrowTable(people.apply(lambda column: rng.choice(column, 16000)))
    case = prepare_inputs(table, table, "population", AuditChoices(["sex"], "approved"), Executor())
    x, groups = case.encoding.points(case.baseline).read(), case.groups.source(case.baseline).read()
    binning = Binning(x[:pooled], case.encoding, np.bincount(groups), rng)

    def histogram(rows):
        counts = np.zeros(binning.size)
        binning.count(x[rows], groups[rows], counts)
        return counts

    subsample = PoolSample(x[:pooled], groups[:pooled], len(x))
    tests = FeatureTests(binning, subsample, histogram(slice(None)), size, "fm", 499, rng)
    found = [tests.test(histogram(rng.choice(len(x), size, replace=False))) for _ in range(150)]
    for family in "columns", "distances":
        p_values = [least_p_value([test for test in each if test.family == family]) for each in found]
        assert 0.1 < np.mean(np.array(p_values) <= 0.2) < 0.3


def test_the_gap_test_agrees_with_the_normal_approximation():
    pool, sample = np.array([[1514, 1661], [1281, 822]]), np.array([[305, 295], [222, 178]])
    rates, rows = pool[:, 1] / pool.sum(axis=1), sample.sum(axis=1)
    error = np.sqrt(np.sum(rates * (1 - rates) / rows) * (1 - rows.sum() / pool.sum()))
    expected = stats.norm.cdf((-np.diff(sample[:, 1] / rows) + np.diff(rates)) / error)[0]
    gap, _ = tests = CountTests(pool, 1000, 200_000, np.random.default_rng(0)).test(sample)
    assert gap.p_value == pytest.approx(expected, rel=0.15)
    assert share_level(tests)[0].p_value == 2 * gap.p_value


def test_a_tiny_group_does_not_hide_the_gap():
    pool = np.array([[1795, 1901], [1488, 966], [405, 232], [244, 133], [23, 9], [8, 10]])
    parity = np.array([[281, 231], [187, 153], [48, 40], [29, 24], [2, 2], [2, 1]])
    assert (
        least_p_value(share_level(CountTests(pool, 1000, 9999, np.random.default_rng(0)).test(parity))) < 0.01
    )


def test_figures_match_fairlearn(people):
    counts = people.groupby(["region", "repaid", "approved"]).size().to_numpy().reshape(4, 2, 2)
    found, arguments = fairness_intervals(counts), (people.repaid, people.approved)
    for name, metric in {
        "parity_gap": metrics.demographic_parity_difference,
        "parity_ratio": metrics.demographic_parity_ratio,
        "equalised_odds_gap": metrics.equalized_odds_difference,
    }.items():
        assert found[name].value == pytest.approx(metric(*arguments, sensitive_features=people.region))
        assert found[name].low <= found[name].value <= found[name].high


def test_two_groups_give_newcombes_published_interval():
    gap = fairness_intervals(np.array([[14, 56], [32, 48]]))["parity_gap"]
    assert (gap.low, gap.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("rates", [(0.3, 0.3), (0.02, 0.2), (0.5, 0.4, 0.45, 0.2)])
def test_intervals_cover_the_truth(rates):
    rng, rows = np.random.default_rng(0), np.array([80, 300, 15, 150][: len(rates)])
    truth = {"parity_gap": max(rates) - min(rates), "parity_ratio": min(rates) / max(rates)}
    draws = [
        fairness_intervals(np.c_[rows - yes, yes]) for yes in rng.binomial(rows, rates, (600, len(rows)))
    ]
    for name, value in truth.items():
        assert np.mean([each[name].low <= value <= each[name].high for each in draws]) > 0.93
