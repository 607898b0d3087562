import itertools
import re

import numpy as np
import pytest

from otdist.errors import InputError
from otdist.fairness.sampling.gaps import fairness
from otdist.fairness.sampling.quotas import demographic_parity, equal_opportunity, equalised_odds

GROUPS = [f"g{number}" for number in range(64)]
LABELLED = np.array([[[3000, 1000], [1000, 3000]], [[900, 100], [500, 500]]])


def test_parity_in_closed_form():
    counts = np.array([[500, 100], [100, 300]])
    assert demographic_parity(counts, 100, GROUPS).tolist() == [[36, 24], [24, 16]]
    assert demographic_parity(counts, 100, GROUPS, 0.25).tolist() == [[45, 15], [30, 10]]
    assert demographic_parity(counts, 100, GROUPS, 0).tolist() == [[60, 0], [40, 0]]


def test_labelled_criteria_in_closed_form():
    opportunity = equal_opportunity(LABELLED, 1000, GROUPS[:2])
    assert opportunity.tolist() == [[[300, 100], [120, 280]], [[90, 10], [30, 70]]]
    odds = equalised_odds(LABELLED, 1000, GROUPS[:2], 0.5)
    assert odds.tolist() == [[[312, 88], [200, 200]], [[78, 22], [50, 50]]]


@pytest.mark.parametrize("seed", range(20))
def test_rounding_is_within_a_row_and_no_other_comes_closer_to_the_rate(seed):
    rng = np.random.default_rng(seed)
    counts, size = rng.integers(1000, 9000, (4, 2)), int(rng.integers(40, 1000))
    targets = size * np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum() ** 2
    quotas = demographic_parity(counts, size, GROUPS)
    assert quotas.sum() == size
    assert np.all(abs(quotas - targets) < 1)
    roundings = (np.floor(targets) + np.reshape(up, (4, 2)) for up in itertools.product((0, 1), repeat=8))
    rate = counts[:, 1].sum() / counts.sum()

    def error(rounded):
        return np.square(rounded[:, 1] / rounded.sum(axis=1) - rate).sum()

    assert error(quotas) <= 1.01 * min(error(each) for each in roundings if each.sum() == size)
    assert fairness(quotas).parity.gap < 1 / quotas.sum(axis=1).min()


@pytest.mark.parametrize("criterion", [demographic_parity, equal_opportunity, equalised_odds])
@pytest.mark.parametrize("seed", range(30))
def test_every_size_up_to_the_largest_works_and_the_next_does_not(criterion, seed):
    rng = np.random.default_rng(seed)
    groups = GROUPS[: rng.integers(2, 6)]
    counts, rate = rng.integers(0, rng.choice([4, 30]), (len(groups), 2, 2)), rng.choice([None, 0, 0.3, 1])
    with pytest.raises(InputError) as error:
        criterion(counts, 10**6, groups, rate)
    largest = int(re.search(r"largest size that works is (\d+)", str(error.value))[1])
    for size in range(1, largest + 1):
        quotas = criterion(counts, size, groups, rate)
        assert quotas.sum() == size
        assert np.all((quotas >= 0) & (quotas <= counts))
    with pytest.raises(InputError):
        criterion(counts, largest + 1, groups, rate)


def test_impossible_quotas_name_the_group():
    with pytest.raises(InputError, match=r"needs 100 positive outcomes from g1, which has 10\..* is 41;"):
        demographic_parity(np.array([[250, 250], [490, 10]]), 400, GROUPS, 0.5)


def test_tiny_and_empty_groups_do_not_block_a_sample():
    counts = np.array([[400_000, 100_000], [200_000, 300_000], [5, 0], [0, 0]])
    assert demographic_parity(counts, 1000, GROUPS).tolist() == [[300, 200], [300, 200], [0, 0], [0, 0]]


def test_a_group_due_a_row_is_not_dropped_to_narrow_the_gap():
    assert demographic_parity(np.array([[4940, 4940], [60, 60]]), 100, GROUPS, 0.3)[1].sum() >= 1


def test_the_most_groups_there_can_be():
    counts = np.random.default_rng(0).integers(10**6, 10**7, (64, 2, 2))
    quotas = equalised_odds(counts, 10**7 + 1, GROUPS)
    assert quotas.sum() == 10**7 + 1
    assert fairness(quotas).odds_gap < 1e-4


@pytest.mark.parametrize(
    ("criterion", "size", "rate", "message"),
    [
        (demographic_parity, 0, None, "at least 1"),
        (demographic_parity, 41, None, "more rows than there are"),
        (demographic_parity, 5, 40, "`rate` must be from 0 to 1"),
        (demographic_parity, 5, float("nan"), "`rate` must be from 0 to 1"),
        (equal_opportunity, 5, None, "`label"),
        (equalised_odds, 5, None, "`label"),
    ],
)
def test_bad_settings(criterion, size, rate, message):
    with pytest.raises(InputError, match=message):
        criterion(np.full((2, 2), 10), size, GROUPS[:2], rate)
