import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, fisher_exact

from otdist.drift.compare import significance, summary
from otdist.drift.compare.columns import rank_columns
from otdist.drift.compare.significance import (
    Trial,
    corrected_p_values,
    counts_trial,
    permutation_p_value,
    sliced_trial,
)


def test_the_observed_value_counts_as_a_permutation():
    assert permutation_p_value(5.0, [0.1, 0.4, 0.2, 0.9, 0.3, 0.7, 0.5, 0.6, 0.8]) == 0.1
    assert permutation_p_value(0.1 + 0.2, [0.3, 0.3, 0.1]) == 0.75


def sorted_table(rng, rows, levels):
    names = np.array([f"level {k}" for k in range(levels)])
    frame = pd.DataFrame({"c": rng.choice(names, rows), "ties": rng.poisson(1, rows)})
    frame["skewed"] = np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows))
    return frame.sort_values(["c", "skewed"])


@pytest.mark.parametrize(
    ("sizes", "levels", "columns"),
    [((90, 40), 4, None), ((3000, 2000), 4, None), ((3000, 30), 4, None), ((2000, 2000), 150, ["c"])],
    ids=["whole", "subsampled", "unequal", "many levels"],
)
def test_p_values_are_uniform_without_drift(summaries, monkeypatch, sizes, levels, columns):
    monkeypatch.setattr(summary, "SUBSAMPLE_ROWS", 300)
    monkeypatch.setattr(significance, "PERMUTATIONS", 99)
    rng, joint, by_column = np.random.default_rng(0), [], []
    # Small tables are quick, and their p-values are the coarsest.
    for seed in range(240 if sizes[0] < 100 else 120):
        frames = (sorted_table(rng, rows, levels) for rows in sizes)
        scheme, first, second = summaries(
            *(each[columns or list(each)] for each in frames), slices=4, seed=seed
        )
        joint.append(
            permutation_p_value(*sliced_trial(first.segment(), second.segment(), scheme.cells, slice(4), rng))
        )
        by_column.append(min(each.p_value for each in rank_columns(scheme, (first, second), 1, rng)))
    for p_values in (np.array(joint), np.array(by_column)):
        assert 0 < np.mean(p_values <= 0.05) < 0.11
        assert p_values.mean() == pytest.approx(0.5, abs=0.08)


def test_counts_agree_with_fisher_and_beyond_a_billion_rows_with_chi_square():
    rng = np.random.default_rng(0)
    small = np.array([[12, 28], [20, 20]])
    assert permutation_p_value(*counts_trial(*small, False, rng)) == pytest.approx(
        fisher_exact(small).pvalue, abs=0.03
    )
    huge = np.array([[10**9, 10**9, 10**9], [10**9 + 70_000, 10**9, 10**9 - 30_000]])
    expected = chi2_contingency(huge).pvalue
    assert permutation_p_value(*counts_trial(*huge, False, rng)) == pytest.approx(expected, abs=0.04)


def test_one_clear_change_stands_out_among_a_thousand_trials():
    draws = np.random.default_rng(0).chisquare(5, (1000, 1000))
    trials = [
        Trial(200, draws[0, 1:]),
        Trial(0, np.zeros(999)),
        *(Trial(row[0], row[1:]) for row in draws[1:]),
    ]
    changed, constant, *others = corrected_p_values(trials)
    assert (changed, constant) == (0.001, 1) and min(others) > 0.05
