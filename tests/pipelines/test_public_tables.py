"""Adult and COMPAS through the jobs with default settings, checked against pandas and POT."""

from functools import partial

import numpy as np
import ot
import pandas as pd
import pytest

ADULT = "age work fnlwgt education years marital job relation race sex gain loss hours country income"
ROLES = {"adult": ("sex", "income", ">50K"), "compas": ("race", "two_year_recid", 1)}
pytestmark = pytest.mark.parametrize("name", ROLES)


@pytest.fixture
def table(public_data, tmp_path, name):
    """Also saved as all.csv, and two parts of it as a.csv and b.csv."""
    if name == "adult":
        frame = pd.read_csv(public_data / "adult.data", names=ADULT.split(), skipinitialspace=True)
    else:
        frame = pd.read_csv(public_data / "compas-scores-two-years.csv")
    for file, rows in ("all", frame), ("a", frame[:700]), ("b", frame[700:1200]):
        rows.to_csv(tmp_path / f"{file}.csv", index=False)
    return frame


def costs_by_the_manual(a, b, encoding, between_codes=2.0):
    """Numbers in the first table's deviations, with gaps marked; and 2 for each category in which two rows differ."""
    costs = np.zeros((len(a), len(b)))
    for feature in encoding["used"]:
        first, second = a[feature["name"]], b[feature["name"]]
        if feature["kind"] == "time":
            first, second = (
                (pd.to_datetime(each) - pd.Timestamp(0)).dt.total_seconds() for each in (first, second)
            )
        if feature["kind"] in ("number", "time"):
            scale = first.std(ddof=0) or second.std(ddof=0)
            x, y = (((each - first.mean()) / scale).fillna(0).to_numpy() for each in (first, second))
            x, y = (
                np.where(abs(z) > 20, np.sign(z) * 20 * (1 + np.log(abs(z).clip(20) / 20)), z) for z in (x, y)
            )
            costs += np.subtract.outer(x, y) ** 2 + np.not_equal.outer(
                first.isna().values, second.isna().values
            )
        else:
            codes = pd.factorize(pd.concat([first, second]))[0]
            costs += (2 if codes.max() < 128 else between_codes) * np.not_equal.outer(
                codes[: len(a)], codes[len(a) :]
            )
    return costs


def assert_between_the_cheapest_and_dearest_codes(cost, solve, table, encoding):
    """They are the same unless a category has over 128 levels."""
    low, high = (
        solve(costs_by_the_manual(table[:700], table[700:1200], encoding, each)) for each in (2, 2.57)
    )
    assert low * (1 - 1e-3) <= cost <= high * (1 + 1e-3)


def test_match_is_pots_optimum(otdist, result, table):
    otdist("match", "a.csv", "b.csv", "--out", "run")
    costs = costs_by_the_manual(table[:700], table[700:1200], result()["encoding"])
    pairs = pd.read_parquet("run/matches.parquet")
    best = ot.emd2([], [], costs)
    assert pairs.groupby("a_row").mass.sum().to_numpy() == pytest.approx(np.full(700, 1 / 700))
    assert pairs.groupby("b_row").mass.sum().to_numpy() == pytest.approx(np.full(500, 1 / 500))
    assert pairs.mass @ costs[pairs.a_row, pairs.b_row] == pytest.approx(best, rel=1e-3)
    assert_between_the_cheapest_and_dearest_codes(
        result()["cost"], partial(ot.emd2, [], []), table, result()["encoding"]
    )


def test_sinkhorn_is_pots_and_near_the_optimum(otdist, result, table):
    otdist("sinkhorn", "a.csv", "b.csv", "--out", "run")
    found = result()
    costs = costs_by_the_manual(table[:700], table[700:1200], found["encoding"])
    entropic = partial(
        ot.sinkhorn2,
        [],
        [],
        reg=found["epsilon"],
        method="sinkhorn_stabilized",
        stopThr=1e-6,
        numItermax=10**5,
    )
    assert_between_the_cheapest_and_dearest_codes(found["cost"], entropic, table, found["encoding"])
    assert 1 < found["cost"] / ot.emd2([], [], costs) < 1.15


def test_a_sample_holds_the_tables_rows_at_equal_rates(otdist, result, table, name):
    sensitive, outcome, positive = ROLES[name]
    otdist(
        "sample", "all.csv", "--sensitive", sensitive, "--outcome", outcome, "--size", 1000, "--out", "run"
    )
    drawn = pd.read_csv("run/sample.csv")
    assert drawn.otdist_row.nunique() == 1000 and drawn.otdist_notice.str.contains("biased", case=False).all()
    for column in sensitive, outcome, "age":
        assert drawn[column].tolist() == table[column][drawn.otdist_row].tolist()
    before, after = ((each[outcome] == positive).groupby(each[sensitive]).mean() for each in (table, drawn))
    assert result()["parity_gap"] == pytest.approx({"before": np.ptp(before), "after": np.ptp(after)})
    assert np.ptp(after[drawn[sensitive].value_counts() >= 30]) < 0.01


def test_a_repair_levels_the_groups_and_leaves_possible_rows(otdist, table, name):
    sensitive, outcome, _ = ROLES[name]
    otdist("repair", "all.csv", "--sensitive", sensitive, "--outcome", outcome, "--out", "run")
    repaired = pd.read_parquet("run/repaired.parquet")
    assert all(repaired[column].tolist() == table[column].tolist() for column in (sensitive, outcome))
    larger = table[sensitive].value_counts().index[:2]
    for column in "age", {"adult": "hours", "compas": "decile_score"}[name]:
        before, after = (
            ot.wasserstein_1d(*(each[column][each[sensitive] == group].to_numpy(float) for group in larger))
            for each in (table, repaired)
        )
        assert after < 0.15 * before
        assert (
            repaired[column].dtype == np.int64
            and repaired[column].between(*table[column].agg(["min", "max"])).all()
        )
    if name == "compas":
        assert not ((repaired.end < repaired.start) & (table.end >= table.start)).any()
        assert repaired.decile_score.equals(repaired["decile_score.1"])
