"""Rates that are too equal, and samples whose design is declared."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import otdist
from otdist.fairness.audit import examination, pool
from otdist.fairness.audit.counts import CountTests
from otdist.fairness.audit.equality import too_equal
from otdist.fairness.audit.families import least_p_value


def equality(counts, drawn_share=0.0, level=1.0, draws=999, seed=0):
    claims = np.array([[counts]] * 3, float)
    return too_equal(claims, np.array([drawn_share]), level, draws, np.random.default_rng(seed))


def audit(sample, population=None, **options):
    return otdist.audit(
        sample, population, **{"sensitive": "sex", "outcome": "approved", "seed": 1} | options
    )


def test_two_groups_can_do_no_better_than_the_likeliest_table():
    counts = [[330, 270], [220, 180]]
    found = equality(counts, draws=50_000)
    likeliest = stats.hypergeom.pmf(180, 1000, 450, 400)
    assert (found.tests[0].p_value, found.least_p_value) == pytest.approx((likeliest, likeliest), 0.05)
    assert not equality(counts, level=0.04).tests
    assert equality(10 * np.array(counts), level=0.04).tests


def test_large_counts_follow_the_lower_tail_of_chi_square():
    counts = np.array([[50_000, 50_000], [30_080, 29_920], [19_950, 20_050], [40_000, 40_000]])
    expected = 1 - stats.chi2_contingency(counts).pvalue
    assert equality(counts, draws=50_000).tests[0].p_value == pytest.approx(expected, 0.08)


@pytest.mark.parametrize("size", [400, 3000, 3900])
def test_honest_samples_of_an_exactly_fair_population_are_not_accused(size):
    population = np.outer([2000, 1200, 600, 200], [0.6, 0.4]).astype(int)
    samples = np.random.default_rng(size).multivariate_hypergeometric(population.ravel(), size, 400)
    p_values = [
        least_p_value(equality(each.reshape(4, 2), size / 4000, draws=399, seed=k).tests)
        for k, each in enumerate(samples)
    ]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.075


def test_equalised_odds_are_found_where_parity_is_not_met():
    labels = np.array([[100, 400], [200, 200], [250, 50]])
    counts = labels[:, :, None] * np.array([[0.8, 0.2], [0.3, 0.7]])
    p_values = {test.name: test.p_value for test in equality(counts, level=0.05, draws=9999).tests}
    assert p_values["equalised odds"] < 0.002 < p_values["parity"]


def test_stratified_counts_are_accused_at_the_level():
    population = np.array([[[900, 300], [100, 200]], [[50, 20], [400, 900]], [[5, 5], [9, 1]]])
    rng, sizes = np.random.default_rng(0), np.array([50, 400, 20])
    tests = CountTests(population, sizes, 1999, rng)
    samples = [
        [
            rng.multivariate_hypergeometric(each.ravel(), size)
            for each, size in zip(population, sizes, strict=True)
        ]
        for _ in range(400)
    ]
    p_values = np.array([[test.p_value for test in tests.test(np.array(each))] for each in samples])
    np.testing.assert_allclose(np.mean(p_values <= 0.2, axis=0), 0.2, atol=0.06)


@pytest.fixture
def by_repayment(people):
    """Those who repaid are a tenth of it, and about half of the people."""
    sizes = {0: 900, 1: 100}
    rows = pd.concat(rows.sample(sizes[value], random_state=1) for value, rows in people.groupby("repaid"))
    return rows.assign(weight=rows.repaid.map(people.repaid.value_counts() / pd.Series(sizes)))


@pytest.mark.parametrize(
    "design", [{"strata": "repaid"}, {"weights": "weight"}, {"strata": "repaid", "weights": "weight"}]
)
@pytest.mark.parametrize("held", ["population", "reference", "counts"])
def test_a_declared_design_is_followed_and_its_gap_weighted(people, by_repayment, design, held):
    tables = {
        "population": people,
        "reference": people.sample(3000, replace=True, random_state=0),
        "counts": people.groupby(["sex", "repaid", "approved"]).size().rename("count").reset_index(),
    }
    found = audit(by_repayment, **{held: tables[held]}, **design)
    rates = by_repayment.groupby("sex").apply(lambda rows: np.average(rows.approved, weights=rows.weight))
    assert found.verdict == "not detected"
    assert found.fairness["parity_gap"].value == pytest.approx(
        np.ptp(rates.to_numpy()), abs=0.03 * (held == "reference") + 1e-9
    )
    assert "weighted=True" in repr(found) and "weighted=True" in repr(found.fairness["parity_gap"])
    assert not audit(people[:200], **{held: tables[held]}).weighted
    assert (found.tested_rows < 1000) == ("strata" not in design)


def test_an_undeclared_design_is_detected_and_a_large_population_is_stood_in_for(
    people, by_repayment, monkeypatch
):
    found = audit(by_repayment, people)
    assert (found.verdict, found.only_group_sizes) == ("detected", False)
    for module in pool, examination:
        monkeypatch.setattr(module, "POOL_SAMPLE_ROWS", 2000)
    assert audit(by_repayment, people, strata="repaid").verdict == "not detected"


def test_declaring_strata_does_not_hide_rigging(people, rigged):
    assert audit(rigged, people, strata="sex").verdict == "detected"
    assert not audit(rigged, people).only_group_sizes
    for design, message in [
        ({"strata": "approved"}, "chosen by their outcome"),
        ({"strata": "income"}, "`strata`: column 'income' has more than"),
        ({"weights": "debt"}, "above 0 in every row"),
        ({"reference_group": "nobody"}, "reference_group"),
    ]:
        with pytest.raises(otdist.InputError, match=message):
            audit(rigged, people, **design)


def test_each_groups_rate_has_wilsons_interval(people):
    sample = people[:300]
    found = audit(sample, reference_group="female", min_group=150)
    male, female = found.groups
    own = sample.approved[sample.sex == "male"]
    assert (male.rate.low, male.rate.high) == pytest.approx(
        stats.binomtest(own.sum(), len(own)).proportion_ci(method="wilson")
    )
    assert (male.is_large, female.is_large, female.difference, found.large_groups) == (True, False, None, {})
    gap = found.fairness["parity_gap"]
    assert (male.difference.value, male.difference.high) == pytest.approx((gap.value, gap.high))
