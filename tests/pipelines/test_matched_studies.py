"""What a matched study needs, against SciPy's assignment and pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from otdist import InputError, match_tables


def patients(rows, seed, treat):
    rng = np.random.default_rng(seed)
    age = rng.normal(50 + 8 * treat, 10, rows)
    return pd.DataFrame(
        {"age": age.round(), "bmi": (0.3 * age + rng.normal(10, 2, rows)).round(seed % 2), "treat": treat}
    )


def best_pairs(costs, allowed, ratio):
    """As many as can be, as evenly as can be, and then the cheapest: their number for each case, and their cost."""
    n = len(costs)
    turns = np.arange(ratio).repeat(n)[:, None]
    gains = np.where(np.tile(allowed, (ratio, 1)), np.tile(costs, (ratio, 1)) - 1e7 * (ratio - turns), 0)
    rows, columns = linear_sum_assignment(gains)
    kept = gains[rows, columns] < 0
    return np.bincount(rows[kept] % n, minlength=n), costs[rows[kept] % n, columns[kept]].mean()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("n", "m", "ratio", "caliper"),
    [
        (100, 900, 3, {}),
        (300, 500, 2, {}),
        (200, 400, 2, {}),
        (600, 900, 1, {"age": 1}),
        (500, 300, 1, {"bmi": 0.2}),
        (300, 1500, 3, {"age": 2, "bmi": 1}),
    ],
)
def test_ratios_and_calipers_give_the_most_pairs_at_the_least_cost(seed, n, m, ratio, caliper):
    a, b = patients(n, seed, 1), patients(m, seed + 2, 0)
    found = match_tables(a, b, ratio=ratio, caliper=caliper, own_units=True)
    pairs = found.pairs.to_pandas()
    allowed = np.ones((n, m), bool)
    for name, width in caliper.items():
        allowed &= cdist(a[[name]], b[[name]]) <= width + 1e-9
    counts, cost = best_pairs(cdist(a[["age", "bmi"]], b[["age", "bmi"]], "sqeuclidean"), allowed, ratio)
    assert pairs.b_row.is_unique and allowed[pairs.a_row, pairs.b_row].all()
    assert sorted(np.bincount(pairs.a_row, minlength=n)) == sorted(counts)
    assert found.cost == pytest.approx(cost, rel=1e-5) and found.gap < 1e-4
    assert sum(found.unmatched["a"].values()) == sum(counts == 0) and sum(
        found.unmatched["b"].values()
    ) == m - len(pairs)
    for side, axis in ("a", 1), ("b", 0):
        assert found.unmatched[side].get("beyond_calipers", 0) == sum(~allowed.any(axis=axis))
    assert found.to_dict()["short_of_partners"] == sum((counts > 0) & (counts < ratio))
    assert list(found.left_out) == ["treat"] and not found.warnings


def test_mahalanobis_is_scipys_with_the_pooled_covariance():
    a, b = (
        each.assign(smoker=np.where(each.index % (3 + each.treat), "no", "yes"))
        for each in (patients(80, 1, 1), patients(500, 3, 0))
    )
    x, y = (each[["age", "bmi"]].assign(smoker=each.smoker == "yes").astype(float) for each in (a, b))
    pooled = (x.cov() * 79 + y.cov() * 499) / 578
    costs = cdist(x, y, "mahalanobis", VI=np.linalg.inv(pooled)) ** 2
    found = match_tables(
        a.eval("twice = 2 * age"), b.eval("twice = 2 * age"), one_to_one=True, metric="mahalanobis"
    )
    assert found.cost == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=1e-4)
    moved = {each["name"]: each["mean_move"] for each in found.to_dict()["columns"]}
    assert moved["bmi"] == pytest.approx(
        b.bmi[found.pairs["b_row"].to_pylist()].mean() - a.bmi.mean(), abs=1e-4
    )


def test_the_command_writes_the_balance_that_pandas_finds_and_says_who_was_left(otdist, result):
    a, b = patients(200, 1, 1), patients(500, 3, 0)
    for each in a, b:
        each["site"] = np.where(each.index % 2, "north", "south")
        each["=kind"] = np.array(list("xyz"))[each.index % (3 - each.treat)]
        each["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(each.index % 50, "D")
        each.loc[::40, "bmi"] = None
    a.loc[:2, "site"] = "east"
    a.to_csv("a.csv", index=False)
    b.to_parquet("b.parquet")
    said = otdist(
        "match",
        "a.csv",
        "b.parquet",
        "--ratio",
        2,
        "--caliper",
        "bmi=1",
        "--caliper",
        "day=10",
        "--by",
        "site",
        "--out",
        "run",
    ).out
    pairs = pd.read_parquet("run/matches.parquet")
    assert (abs(a.day[pairs.a_row].values - b.day[pairs.b_row].values) <= pd.Timedelta(days=10)).all()
    lines = {(each["column"], each["level"]): each for each in result()["balance"]}
    for key, value in (
        (("age", None), lambda rows: rows.age),
        (("=kind", "y"), lambda rows: 1.0 * (rows["=kind"] == "y")),
    ):
        x, y = value(a), value(b)
        after = x[pairs.a_row.unique()].mean(), y[pairs.b_row].groupby(pairs.a_row.values).mean().mean()
        expected = [
            x.mean(),
            y.mean(),
            (x.mean() - y.mean()) / x.std(ddof=0),
            *after,
            (after[0] - after[1]) / x.std(ddof=0),
        ]
        assert list(lines[key].values())[2:8] == pytest.approx(expected, abs=1e-9)
    assert lines["bmi", "(missing)"]["mean_a"] == 0.025
    unmatched = result()["unmatched"]["a"]
    assert (unmatched["no_group"], unmatched["missing_value"]) == (3, 4)
    assert sum(unmatched.values()) == 200 - pairs.a_row.nunique() and "4 with a gap" in " ".join(said.split())
    assert (
        "'=kind" in Path("run/balance.csv").read_text()
        and "Difference after" in Path("run/report.html").read_text()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"caliper": "age"}, "age=5"),
        ({"caliper": "age=-1"}, "width"),
        ({"caliper": "aeg=1"}, "'age'"),
        ({"caliper": ["age=1", "age=2"]}, "twice"),
        ({"caliper": "treat=0.5"}, "no row"),
        ({"caliper": "site=1"}, "`by`"),
        ({"ratio": 2, "weight": "age"}, "weight"),
        ({"ratio": 2, "rounds": 3}, "rounds"),
        ({"tolerance": 0.1, "rounds": 3}, "rounds"),
        ({"metric": "mahalanobis", "own_units": True}, "own_units"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        match_tables(patients(20, 0, 1).assign(site="x"), patients(30, 1, 0).assign(site="x"), **options)


@pytest.mark.parametrize("column", ["age", "bmi"])
def test_a_sentinel_among_the_controls_spoils_no_pair_under_a_caliper(column):
    a, b = patients(300, 1, 1), patients(700, 3, 0)
    # These controls are too young for any case.
    b.loc[:4, "age"] = 5
    clean = match_tables(a, b, ratio=2, caliper="age=1")
    b.loc[:4, column] = 9_999_999_999
    found = match_tables(a, b, ratio=2, caliper="age=1")
    assert found.unmatched == clean.unmatched and found.cost == pytest.approx(clean.cost, rel=1e-6)
    assert found.gap < 1e-6 and found.to_dict()["stopped"] == clean.to_dict()["stopped"] == "proved"


def test_pairs_that_a_time_limit_has_left_out_are_not_blamed_on_the_calipers():
    a, b = patients(200, 1, 1), patients(250, 3, 0)
    with pytest.raises(InputError, match="time_limit"):
        match_tables(a, b, features="age", caliper="age=0", time_limit=1e-9)
    with pytest.warns(UserWarning) as caught:
        found = match_tables(a, b, caliper="age=5", time_limit=1e-9, tolerance=0.01)
    assert any("more rows may have a partner" in str(each.message) for each in caught)
    assert found.gap == 1 and found.to_dict()["converged"] is False


@pytest.mark.parametrize("rows", [3, 60, 77])
def test_a_constant_column_has_no_spread_in_the_balance_however_it_rounds(rows):
    a, b = patients(rows, 1, 1).assign(dose=0.1, site=0.1), patients(300, 3, 0).assign(site=0.0)
    b["dose"] = b.index % 7 / 3
    found = (
        match_tables(a, b, ratio=2, features=["age", "dose", "site"]).balance.to_pandas().set_index("column")
    )
    assert found.before["dose"] == pytest.approx((0.1 - b.dose.mean()) / b.dose.std(ddof=0))
    assert found.loc["site", ["before", "after", "variance_ratio"]].isna().all()


@pytest.mark.parametrize("types", [("f4", "f4"), ("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("width", [0, 0.2, 1])
def test_a_caliper_allows_the_same_pairs_in_float32(types, width):
    tables = patients(150, 1, 1), patients(150, 3, 0)
    copies = (each.astype({"bmi": own}) for each, own in zip(tables, types, strict=True))
    expected, found = (match_tables(*own, features="age", caliper={"bmi": width}) for own in (tables, copies))
    assert found.unmatched == expected.unmatched and found.cost == pytest.approx(expected.cost, rel=1e-3)


def test_a_few_pairs_among_many_rows_that_cannot_have_one_are_proved():
    rng = np.random.default_rng(0)
    a, b = (pd.DataFrame({"age": rng.normal(50, 10, rows), "id": np.arange(rows)}) for rows in (1000, 3000))
    b["id"] += 995
    b.loc[:4, "age"] = a.age[995:].to_numpy() + 1
    found = match_tables(a, b, features="age", caliper="id=0", ratio=30)
    assert len(found.pairs) == 5 and found.gap < 1e-3


@pytest.mark.parametrize("by", [None, "site"])
def test_rows_that_weigh_nothing_are_counted_as_unmatched(by):
    a = pd.DataFrame({"x": [1.0, 2, 3, 9, 4], "w": [1, 2, 0, 0, None], "site": list("ababa")})
    found = match_tables(a, a.assign(w=1.0), weight="w", by=by)
    assert found.unmatched == {"a": {"no_weight": 3}, "b": {}}
