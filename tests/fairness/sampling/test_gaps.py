import numpy as np
import pytest
from fairlearn import metrics

from otdist.fairness.sampling.gaps import Rates, fairness


@pytest.mark.parametrize("seed", range(3))
def test_figures_equal_fairlearn(seed):
    counts = np.random.default_rng(seed).integers(1, 60, (3, 2, 2))
    group, label, outcome = np.unravel_index(np.repeat(np.arange(12), counts.ravel()), counts.shape)
    found = fairness(counts)
    for ours, theirs in [
        (found.parity.gap, metrics.demographic_parity_difference),
        (found.parity.ratio, metrics.demographic_parity_ratio),
        (found.true_positive.gap, metrics.true_positive_rate_difference),
        (found.false_positive.gap, metrics.false_positive_rate_difference),
        (found.odds_gap, metrics.equalized_odds_difference),
    ]:
        assert ours == pytest.approx(theirs(label, outcome, sensitive_features=group))
    assert fairness(counts.sum(axis=1)).parity == found.parity


def test_empty_groups_have_no_rate_and_no_say_in_the_gap():
    assert fairness(np.array([[3, 1], [0, 0], [1, 1]])).parity == Rates((0.25, None, 0.5), 0.25, 0.5)
    assert fairness(np.array([[3, 0], [1, 0]])).parity.ratio is None
