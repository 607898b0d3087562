import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

from otdist import repair

REPAIR = "repair", "t.parquet", "--sensitive", "group", "--out", "run"


@threadpool_limits.wrap(limits=1)
def auc(frame, columns, labels):
    model = HistGradientBoostingClassifier(max_iter=30, learning_rate=0.2)
    return cross_val_score(model, frame[columns], labels, cv=2, scoring="roc_auc").mean()


def people(rows=3000):
    rng = np.random.default_rng(0)
    group = rng.random(rows) < 0.25
    return pd.DataFrame(
        {
            "group": np.where(group, "<b>", "a"),
            "pay": rng.normal(100 + 40 * group, 10 + 20 * group),
            "age": rng.poisson(30 + 8 * group).astype(np.int16),
            "town": np.where(rng.random(rows) < 0.2 + 0.6 * group, "north", "south"),
        }
    )


@pytest.mark.parametrize("amount", [0, 0.5, 1])
def test_a_column_goes_that_share_of_the_way_to_the_barycentre_of_gaussians(otdist, result, amount):
    (table := people()).to_parquet("t.parquet")
    otdist(*REPAIR, "--features", "pay", "--amount", amount)
    repaired = pd.read_parquet("run/repaired.parquet")
    found, before = (each.groupby("group").pay.agg(["mean", "std"]) for each in (repaired, table))
    centre = table.group.value_counts(normalize=True) @ before
    np.testing.assert_allclose(found, before + amount * (centre - before), rtol=0.01)
    assert repaired.groupby("group").pay.corr(table.pay, "spearman").min() > 0.9999
    assert result()["columns"][0]["typical_move"] == pytest.approx((repaired.pay - table.pay).abs().mean())
    pd.testing.assert_frame_equal(repaired[["group", "age", "town"]], table[["group", "age", "town"]])


def test_it_is_labelled_and_names_what_still_shows_the_group(otdist, result):
    (table := people()).to_parquet("t.parquet")
    otdist(*REPAIR)
    repaired, found = pd.read_parquet("run/repaired.parquet"), result()
    assert found["map"] == "smooth"
    assert found["auc"]["before"]["auc"] == pytest.approx(auc(table, ["pay", "age"], table.group), abs=0.04)
    assert auc(repaired, ["pay", "age"], table.group) < 0.55 > found["auc"]["after"]["auc"]
    assert found["auc"]["with_the_rest"]["auc"] > 0.7
    assert "'town'" in found["warnings"][0]
    assert set(repaired.otdist_notice) == {"repaired by group, amount 1"}
    assert json.loads(pq.read_schema("run/repaired.parquet").metadata[b"otdist"])["repaired"]
    page = Path("run/report.html").read_text()
    assert "A repaired table" in page and "group: &lt;b&gt;" in page


def test_a_pattern_that_no_correlation_shows_is_repaired_alike_on_a_cluster(otdist, result, client):
    rng = np.random.default_rng(1)
    group, (u, v) = rng.integers(3, size=6000), rng.normal(size=(2, 6000))
    spread = np.where(group == 0, np.abs(u), np.abs(rng.normal(size=6000)))
    (table := pd.DataFrame({"group": group, "u": u, "v": v * spread})).to_parquet(
        "t.parquet", row_group_size=1000
    )
    otdist(*REPAIR)
    repaired = pd.read_parquet("run/repaired.parquet")
    assert result()["map"] == "sampled"
    assert auc(table, ["u", "v"], group == 0) > 0.65 > 0.54 > auc(repaired, ["u", "v"], group == 0)
    np.testing.assert_allclose(repaired[["u", "v"]].std(), table[["u", "v"]].std(), rtol=0.03)
    assert result()["distance"] < 0.4
    otdist(*REPAIR, "--overwrite", "--scheduler", client.scheduler.address)
    pd.testing.assert_frame_equal(pd.read_parquet("run/repaired.parquet"), repaired)


def test_types_gaps_and_the_outcome_stay_as_they_were(otdist, result):
    rng = np.random.default_rng(2)
    group, gaps = rng.integers(2, size=400), rng.random(400) < 0.1
    values = rng.normal(5 + group)
    table = pa.table(
        {
            "group": pa.array(np.array(["x", "y"])[group], mask=np.arange(400) < 3),
            "single": pa.array(values.astype(np.float32), mask=gaps),
            "small": pa.array(rng.poisson(3 + 3 * group).astype(np.uint8), mask=gaps[::-1]),
            "flag": rng.random(400) < 0.2 + 0.6 * group,
            "far": 10**12 + rng.integers(50, size=400) + 20 * group,
            "day": pa.array(rng.integers(100, size=400).astype("datetime64[D]")),
            "hired": rng.integers(2, size=400),
        }
    )
    pq.write_table(table, "t.parquet")
    otdist(*REPAIR, "--outcome", "hired", "--features", "single,small,flag,far,day")
    repaired = pq.read_table("run/repaired.parquet").drop_columns("otdist_notice")
    assert repaired.schema.types[1:] == table.schema.types[1:]
    for name in table.column_names:
        assert repaired[name].is_null() == table[name].is_null()
        assert (repaired[name].to_pylist() == table[name].to_pylist()) == (name in ("group", "day", "hired"))
    means = repaired.to_pandas().groupby("group")[["flag", "far"]].mean()
    assert np.all(np.ptp(means.to_numpy(), axis=0) < [0.1, 0.5])
    assert [each["rows"] for each in result()["groups"]][-1] == 3


def test_chosen_rows_are_numbered_and_bad_settings_named(otdist):
    (table := people(300)).to_parquet("t.parquet")
    for extra, message in [
        (("--amount", 2), "--amount"),
        (("--features", "town"), "town is a category"),
        (("--features", "group,pay"), "makes the groups"),
        (("--where", "group == 'a'"), "nothing to repair"),
        (("--sensitive", "pay"), "distinct values"),
        (("--sensitive", "grup"), "group"),
    ]:
        assert message in otdist(*REPAIR, *extra, expect=2).err
    otdist(*REPAIR, "--where", "age > 30")
    assert pd.read_parquet("run/repaired.parquet").otdist_row.tolist() == table.index[table.age > 30].tolist()


def test_adult_no_longer_shows_sex_in_its_numbers(otdist, public_data):
    names = "age,work,weight,education,years,marital,job,relation,race,sex,gain,loss,hours,country,income"
    numbers = ["age", "weight", "years", "gain", "loss", "hours"]
    options = "--names", names, "--features", ",".join(numbers), "--sensitive", "sex"
    otdist("repair", public_data / "adult.data", *options, "--out", "run")
    repaired = pd.read_parquet("run/repaired.parquet")
    assert 0.45 < auc(repaired, numbers, repaired.sex) < 0.55
    assert (repaired.gain == 0).mean() > 0.88


def test_the_command_gives_the_functions_answer_and_applies_it_to_later_rows(otdist, result):
    people(600).to_parquet("t.parquet")
    people(300).to_csv("new.csv", index=False)
    otdist(*REPAIR, "--amount", 0.5, "--features", "pay")
    own = repair("t.parquet", sensitive="group", amount=0.5, features="pay")
    assert pq.read_table("run/repaired.parquet").to_pydict() == own.rows.to_pydict()
    assert (result()["columns"], result()["auc"]) == (own.to_dict()["columns"], own.to_dict()["auc"])
    later = "repair", "new.csv", "--apply", "run/repair.otdist", "--out", "later"
    assert "leave out --amount" in otdist(*later, "--amount", 1, expect=2).err
    assert "leave out --sensitive" in otdist(*later, "--sensitive", "town", expect=2).err
    Path("run/repair.otdist").chmod(0o600)
    otdist(*later)
    assert pq.read_table("later/repaired.parquet").to_pydict() == own.transform("new.csv").to_pydict()
    assert Path("later/repaired.parquet").stat().st_mode & 0o777 == 0o600
