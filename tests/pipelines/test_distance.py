import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import otdist as library

ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
FIGURES = (
    "distance",
    "standard_error",
    "noise_floor",
    "p_value",
    "columns",
    "direction",
    "segments",
    "reference",
)


@pytest.fixture
def distance(otdist, loans):
    """Compare `current`, a data frame, with the loans."""

    def run(current, *extra, reference="loans.csv", out="run", expect=0):
        current.to_csv("now.csv", index=False)
        return otdist(
            "distance", reference, "now.csv", *extra, expect=expect, defaults={"--out": out, "--slices": 16}
        )

    return run


def figures(result):
    return {name: result[name] for name in FIGURES}


def test_a_copy_with_its_columns_reordered_and_respelt_has_not_moved(distance, loans, result):
    distance(loans[loans.columns[::-1]].rename(columns=str.upper), "--fail-above", 0)
    assert (result()["distance"], result()["p_value"], result()["warnings"]) == (0, 1, [])


def test_a_distance_above_the_limit_exits_3_with_its_results_written(distance, loans, result):
    outcome = distance(loans.assign(income=loans.income + 12), "--fail-above", 0.05, expect=3)
    assert "above 0.05" in outcome.err and result()["above_limit"] and Path("run/report.html").exists()
    first = result()["columns"][0]
    assert first["name"] == "income" == result()["direction"]["weights"][0]["name"]
    assert first["distance"] == pytest.approx(12 / loans.income.std(ddof=0), abs=0.002)


def test_a_stored_reference_gives_the_tables_own_numbers_without_the_table(distance, loans, result):
    current = loans[::2].assign(balance=loans.balance * 1.2)
    distance(current, "--store-reference", "--by", "region", "--where", "income > 35", "--seed", 4)
    Path("loans.csv").unlink()
    distance(current, "--by", "Region", reference="run/reference.otdist", out="again")
    assert figures(result("again")) == figures(result())
    assert result("again")["current"]["selected_rows"] == (current.income > 35).sum()
    for option, message in [(("--seed", 0), "with --seed 4"), (("--exclude", "sex"), "without --exclude")]:
        assert message in distance(current, *option, reference="run/reference.otdist", out="no", expect=2).err


def test_a_cluster_gives_the_same_numbers(distance, loans, result, client):
    current = pd.concat([loans] * 7).assign(income=np.random.default_rng(1).normal(51, 12, 21_000))
    distance(current, "--by", "sex")
    distance(current, "--by", "sex", "--scheduler", client.scheduler.address, out="cluster")
    assert figures(result("cluster")) == figures(result())


def test_mismatched_columns_are_named_and_the_others_compared(distance, loans, result):
    changed = loans.rename(columns={"income": "pay"}).drop(columns="sex").assign(balance=loans.balance * 100)
    error = distance(changed, "--id", "id", expect=3, out="lacking").err
    assert "lacks the reference's 'sex', 'income', and has 'pay'" in error
    findings = [(each["kind"], *each["columns"]) for each in result("lacking")["findings"]]
    assert findings == [("schema", "sex"), ("schema", "income"), ("schema", "pay"), ("shift", "balance")]
    rows = pd.read_parquet("lacking/rows.parquet")
    assert set(rows.finding) == {3} and list(rows.id) == list(loans.id[rows.row])
    error = distance(loans.assign(region=1), expect=3, out="retyped").err
    assert "'region' holds text in the reference, but numbers" in error
    assert "--by" in distance(loans, "--by", "income", expect=2).err
    assert not Path("run").exists()
    assert "Only the current table has 'extra'" in distance(loans.assign(extra=1)).err
    assert (result()["schema_changed"], result("retyped")["schema_changed"]) == (False, True)


def test_columns_that_empty_fill_or_turn_into_free_text_are_reported(distance, loans, result):
    loans = loans.assign(note=None, version=1, shop=[f"s{k % 50}" for k in range(3000)], day="2024-01-01")
    loans.to_csv("loans.csv", index=False)
    words = [f"<b>{k}" if k % 5 else "north" for k in range(3000)]
    distance(loans.assign(note="late", version=2, balance=None, shop=None, region=words, day="2024-01-02"))
    moved = {column["name"]: column["distance"] for column in result()["columns"] if column["distance"]}
    changed = dict.fromkeys(["note", "version", "balance", "shop", "day"], 1)
    assert moved == pytest.approx(changed | {"region": 0.8})
    assert all(any(repr(name) in warning for warning in result()["warnings"]) for name in moved)


def test_tables_of_one_row_and_markup_in_levels(otdist, result):
    Path("a.csv").write_text("x,y,c\n1,2,<b>\n")
    Path("b.csv").write_text("x,y,c\n3,5,<script>\n")
    otdist("distance", "a.csv", "b.csv", "--features", "x,y,c", "--by", "c", "--out", "run")
    assert (result()["noise_floor"], result()["p_value"]) == (None, 1)
    assert "&lt;script&gt;" in Path("run/report.html").read_text()


def test_reading_options_go_to_the_table_that_is_text(otdist, loans, result):
    otdist("ingest", "loans.csv", "--out", "loans.zarr")
    loans.to_csv("german.csv", index=False, sep=";", decimal=",")
    otdist("distance", "loans.zarr", "german.csv", "--decimal", ",", "--slices", 4, "--out", "run")
    assert result()["distance"] == 0


def test_adult_differs_only_in_how_income_is_spelt(otdist, public_data, result):
    command = [
        "distance",
        public_data / "adult.data",
        public_data / "adult.test",
        "--names",
        ADULT,
        "--na",
        "?",
    ]
    otdist(*command, "--out", "run")
    first, *others = result()["columns"]
    assert (first["name"], first["unseen"]["levels"]) == ("income", ["<=50K.", ">50K."])
    assert all(column["p_value"] > 0.05 for column in others)
    otdist(*command, "--exclude", "income", "--out", "rest")
    assert result("rest")["p_value"] > 0.05


def test_a_vanished_segment_is_in_the_headline_unless_chance_explains_it(distance, loans):
    shops = loans.assign(shop=["kiosk"] + ["east", "west"] * 99 + ["main"] * (len(loans) - 199))
    shops.to_csv("shops.csv", index=False)
    for gone, said in [("east", "a segment is in only one table"), ("kiosk", "No difference beyond chance")]:
        distance(
            shops.replace({"shop": {gone: "main"}}),
            "--features",
            "income",
            "--by",
            "shop",
            reference="shops.csv",
            out=gone,
        )
        assert said in Path(gone, "report.html").read_text()


def test_the_largest_float_as_a_sentinel_is_reported(distance, loans, result):
    largest = np.finfo(float).max
    distance(loans.assign(income=np.resize([largest, -largest, 40], len(loans))))
    assert result()["columns"][0]["name"] == "income" and Path("run/report.html").exists()


def test_a_level_that_only_the_reference_has_can_be_filtered_or_is_named(distance, loans, result):
    current = loans[loans.region != "west"]
    distance(current, "--where", "region != 'west'")
    assert result()["distance"] == 0
    outcome = distance(current, "--by", "region", "--features", "income", out="by")
    assert "Only the reference table has rows whose 'region' is" in outcome.err
    assert "'west'" in distance(current, "--where", "region != 'wset'", out="typo", expect=2).err


@pytest.mark.parametrize("order", [1, -1])
def test_a_level_that_csv_reads_as_missing_is_named(otdist, loans, result, order):
    frame = loans.assign(region=loans.region.replace("north", "NA"))
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv", index=False)
    tables = ["t.parquet", "t.csv"][::order]
    assert "--text 'region'" in otdist("distance", *tables, "--slices", 8, "--out", "run").err
    otdist("distance", *tables, "--slices", 8, "--text", "region", "--out", "run", "--overwrite")
    assert result()["distance"] == 0


@pytest.mark.parametrize("saved_twice", [False, True])
def test_an_unnamed_index_is_not_a_feature(otdist, loans, result, saved_twice):
    for name, first in ("a.csv", 0), ("b.csv", 9000):
        loans[["income"]].set_index(
            first + np.random.default_rng(first).permutation(9000)[: len(loans)]
        ).to_csv(name)
        if saved_twice:
            pd.read_csv(name).to_csv(name)
    otdist("distance", "a.csv", "b.csv", "--slices", 8, "--out", "run")
    assert result()["distance"] == 0
    assert all("index" in each["reason"] for each in result()["encoding"]["left_out"])


def test_several_columns_make_the_segments_of_a_stored_reference(distance, loans, result):
    current = loans.assign(income=loans.income + 12 * ((loans.region == "west") & (loans.sex == "male")))
    distance(current, "--by", "region", "--by", "sex", "--store-reference")
    sizes = loans.groupby(["region", "sex"]).size()
    assert {each["name"]: each["current_rows"] for each in result()["segments"]} == {
        f"region={region}, sex={sex}": rows for (region, sex), rows in sizes.items()
    }
    assert result()["segments"][0]["name"] == "region=west, sex=male"
    stored = {"reference": "run/reference.otdist", "out": "again"}
    assert "--by region, sex" in distance(current, "--by", "sex", **stored, expect=2).err
    distance(current, "--by", "sex,region", **stored)
    assert result("again")["segments"] == result()["segments"] and result("again")["by"] == ["region", "sex"]


def test_reading_options_reach_parquet_beside_csv(otdist, loans, result):
    loans = loans.assign(region=loans.region.replace("west", "unknown"))[:300]
    loans.to_csv("a.csv", index=False, sep="|")
    loans.to_parquet("b.parquet")
    otdist("distance", "a.csv", "b.parquet", "--na", "unknown", "--delimiter", "|", "--out", "run")
    (region,) = (each for each in result()["columns"] if each["name"] == "region")
    assert list(region["missing"].values()) == pytest.approx([(loans.region == "unknown").mean()] * 2)


@pytest.mark.filterwarnings("error::otdist.errors.InputWarning")
def test_the_function_gives_the_commands_answer_on_any_table(distance, loans, result):
    current = loans[::2].drop(columns="sex").assign(balance=loans.balance * 3, region="north")
    distance(current, "--id", "id", "--fail-above", 0.1, "--na", "west", expect=3)
    gaps = loans.replace("west", None)
    for tables, reading in [
        (("loans.csv", Path("now.csv")), {"na": "west"}),
        ((gaps, pl.from_pandas(current)), {}),
    ]:
        found = library.compare(*tables, id="id", fail_above=0.1, slices=16, **reading)
        assert found.schema_changed and found.above_limit
        assert found.examples.to_pydict() == pq.read_table("run/rows.parquet").to_pydict()
        own = json.loads(found.to_json())
        same = own.keys() - {"reference", "current", "encoding"}
        assert {key: own[key] for key in same} == {key: result()[key] for key in same}
    found.save_reference("saved.otdist")
    distance(current, reference="saved.otdist", out="again", expect=3)
    assert result("again")["findings"] == result()["findings"]
