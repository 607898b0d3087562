import csv
import gc
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import otdist as library

ADULT_COLUMNS = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)


def gap(frame):
    rates = frame.approved.eq("yes").groupby(frame.sex).mean()
    return rates.max() - rates.min()


def drawn(folder="run"):
    return pd.read_parquet(f"{folder}/sample.parquet").set_index("otdist_row").drop(columns="otdist_notice")


def test_the_sample_holds_original_rows_and_closes_the_gap(sample, loans, result):
    sample()
    rows, figures = drawn(), result()
    assert len(rows) == 200 and rows.index.is_unique
    assert rows.to_dict("list") == loans.loc[rows.index].to_dict("list")
    assert pd.read_csv("run/sample.csv", index_col="otdist_row")[loans.columns].to_dict() == rows.to_dict()
    assert gap(loans) > 0.2 and gap(rows) < 0.01
    assert figures["parity_gap"] == pytest.approx({"before": gap(loans), "after": gap(rows)})
    assert [cell["quota"] for cell in figures["quotas"]] == rows.groupby(["sex", "approved"]).size().tolist()
    assert figures["distances"]["sample"] < figures["distances"]["case_control"]
    assert {column["name"] for column in figures["columns"]["left_out"]} == {"id", "approved"}
    income = next(column for column in figures["columns"]["used"] if column["name"] == "income")
    assert (income["centre"], income["scale"]) == pytest.approx(
        (loans.income.mean(), loans.income.std(ddof=0))
    )
    assert sorted(path.name for path in Path("run").iterdir()) == sorted([*figures["files"], "result.json"])


def test_the_outputs_say_that_the_sample_is_biased(sample, result):
    shown = sample().out
    labels = [
        result(),
        json.loads(pq.read_schema("run/sample.parquet").metadata[b"otdist"]),
        zarr.open_array("run/inclusion.zarr").attrs["otdist"],
    ]
    assert all(label["biased"] and "deliberately biased" in label["notice"] for label in labels)
    for rows in (pd.read_csv("run/sample.csv"), pd.read_parquet("run/sample.parquet")):
        assert rows.otdist_notice.eq("deliberately biased sample").all()
    assert "deliberately biased" in shown
    assert "deliberately biased" in Path("run/report.html").read_text()


def test_probabilities_and_row_numbers_count_in_the_whole_table(sample, loans, result):
    loans.loc[:9, "sex"] = None
    loans.to_csv("loans.csv", index=False)
    messages = sample("--where", "income > 45", "--where", "region != 'west'").err
    matching = (loans.income > 45) & (loans.region != "west")
    kept = matching & loans.sex.notna()
    inclusion = pd.Series(zarr.open_array("run/inclusion.zarr")[:])
    assert len(inclusion) == len(loans)
    assert inclusion[~kept].eq(0).all() and inclusion.between(0, 1).all()
    by_cell = inclusion.groupby([loans.sex, loans.approved]).sum().tolist()
    assert by_cell == pytest.approx([cell["quota"] for cell in result()["quotas"]], rel=1e-5)
    assert drawn().to_dict("list") == loans[kept].loc[drawn().index].to_dict("list")
    assert f"left out: {(matching & ~kept).sum()} of them" in messages


def test_the_seed_alone_decides_the_rows(sample, otdist):
    otdist("ingest", "loans.csv", "--out", "loans.zarr")
    sample("--seed", 3)
    sample("--seed", 3, "--out", "from-store", table="loans.zarr")
    sample("--seed", 4, "--out", "other")
    assert drawn().equals(drawn("from-store"))
    assert not drawn().equals(drawn("other"))
    assert not Path("from-store/table.zarr").exists()


@pytest.mark.parametrize("method", [["paper"], ["paper", "--fresh-slices"], ["case-control"]])
def test_other_methods_meet_the_chosen_rate(sample, result, method):
    sample("--rate", 0.3, "--method", *method)
    assert drawn().approved.eq("yes").groupby(drawn().sex).mean().tolist() == pytest.approx(
        [0.3, 0.3], abs=0.01
    )
    assert result()["solver"]["method"] == method[0]


def test_trees_and_their_shape_reach_the_solver(sample, result):
    objectives = set()
    for slicing, *shape in (["trees"], ["trees", "--depth", 2], ["trees", "--children", 2], ["quadtrees"]):
        sample("--overwrite", "--slicing", slicing, *shape)
        solver, page = result()["solver"], Path("run/report.html").read_text()
        assert solver["slicing"] == slicing and gap(drawn()) < 0.01
        # A bound along trees says nothing of the true distance.
        assert f"on {slicing}" in page and "full Wasserstein" not in page
        objectives.add(solver["objective"])
    assert len(objectives) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--depth 3", "--depth needs --slicing"),
        ("--slicing quadtrees --children 3", "--children needs --slicing trees"),
        ("--slicing trees --method case-control", "leave out --slicing"),
        ("--slicing trees --depth 1000", "--depth"),
        ("--slicing trees --slices 2000", "1,024"),
    ],
)
def test_tree_options_are_checked_before_the_table_is_read(sample, options, message):
    assert message in sample(*options.split(), table="absent.csv", expect=2).err


@pytest.mark.parametrize(
    ("options", "negatives_too"), [([], True), (["--criterion", "equal-opportunity"], False)]
)
def test_criteria_with_a_true_label(sample, options, negatives_too):
    sample("--label", "repaid", *options, size=600)
    rows = drawn()
    assert gap(rows[rows.repaid == 1]) < 0.01
    assert (gap(rows[rows.repaid == 0]) < 0.01) == negatives_too
    assert "False-positive rate" in Path("run/report.html").read_text()


def test_quotas_from_a_file_as_a_spreadsheet_saves_it(sample):
    Path("quotas.csv").write_bytes(b"\xef\xbb\xbfSex;Approved;Count\r\nFemale;yes;30\r\nmale;no;12\r\n")
    sample("--quotas", "quotas.csv", size=None)
    assert drawn().groupby(["sex", "approved"]).size().to_dict() == {
        ("female", "yes"): 30,
        ("male", "no"): 12,
    }


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("female,yes,200\nfemale,yes,1", "listed twice"),
        ("female,yes,5000", "cannot give 5,000"),
        ("female,yes,2.5", "whole number"),
        ("female,yes,true", "whole number"),
        ("female,yes,20", "add up to 20, but --size is 200"),
        ("femail,yes,200", "'female'"),
    ],
)
def test_a_bad_quota_file_is_refused(sample, lines, message):
    Path("quotas.csv").write_text(f"sex,approved,count\n{lines}\n")
    assert message in sample("--quotas", "quotas.csv", expect=2).err


def test_lists_take_commas_repeats_and_quotes(sample, loans, result):
    loans.rename(columns={"balance": "balance, net"}).to_csv("loans.csv", index=False)
    sample("--features", 'income,"balance, net"', "--features", "Repaid", "--sensitive", "region")
    used = {column["name"] for column in result()["columns"]["used"]}
    assert used == {"income", "balance, net", "repaid", "sex", "region"}
    assert len(result()["fairness"]["groups"]) == 6


def test_warnings_reach_the_terminal_the_result_and_the_report(sample, loans, result):
    loans.assign(letter=loans.approved.map({"yes": "A", "no": "R"})).to_csv("loans.csv", index=False)
    messages = sample("--max-steps", 2).err
    warnings = result()["warnings"]
    assert len(warnings) == 2 and "'letter' (100%)" in warnings[1]
    assert not result()["solver"]["converged"] and result()["converged"] is None
    assert all(warning in messages for warning in warnings)
    assert "is given away" in Path("run/report.html").read_text()


def test_groups_that_look_mistaken_get_a_warning(sample, loans):
    loans.loc[:299, "sex"] = loans.sex.str.title()
    loans.to_csv("loans.csv", index=False)
    assert "separate groups: 'Female', 'Male', 'female', 'male'" in sample().err
    assert "one group, sex=male" in sample("--overwrite", "--where", "sex = 'male'").err


def test_cell_text_stays_text(sample, loans):
    odd = ["=1+1", "<script>alert(1)</script>", "$\\frac{$ [/bold]", "-3", "東京"]
    loans["region"] = loans["@note"] = np.resize(odd, len(loans))
    loans.to_csv("loans.csv", index=False)
    sample("--sensitive", "region", size=20)
    with open("run/sample.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["'@note"] for row in rows} == {"'=1+1", *odd[1:]}
    assert [float(row["balance"]) for row in rows] == drawn().balance.tolist()
    assert set(drawn().region) == set(odd)
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "東京" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_sample_of_a_sample_keeps_both_row_numbers(sample, result):
    sample(size=600)
    sample("--out", "again", table="run/sample.parquet", size=50)
    again = pd.read_parquet("again/sample.parquet")
    assert again.otdist_row.tolist() == drawn().index[again[result("again")["row_column"]]].tolist()


def test_compas_as_published(otdist, public_data, result):
    table = public_data / "compas-scores-two-years.csv"
    otdist(
        "sample", table, "--sensitive", "race", "--outcome", "two_year_recid", "--size", 1000, "--out", "run"
    )
    assert drawn().id.tolist() == pd.read_csv(table).id[drawn().index].tolist()
    assert any("given away" in warning and "'is_recid'" in warning for warning in result()["warnings"])


def test_adult_as_published(otdist, public_data, result):
    reading = ["--names", ADULT_COLUMNS, "--na", "?"]
    sampling = ["--sensitive", "sex", "--outcome", "income", "--size", 2000, "--out", "run"]
    otdist("sample", public_data / "adult.data", *reading, *sampling)
    assert result()["input"]["rows"] == 32_561
    assert result()["parity_gap"] == pytest.approx(
        {"before": 6662 / 21790 - 1179 / 10771, "after": 0}, abs=2e-3
    )


def test_a_tolerance_that_is_missed_fails_the_run(sample, result):
    assert sample("--tolerance", 1e-9, "--max-steps", 2, expect=3).out.startswith("NOT CONVERGED")
    page = Path("run/report.html").read_text()
    assert result()["converged"] is False and "<h1>NOT CONVERGED" in page and result()["notice"] in page


def test_the_function_gives_the_commands_labelled_rows_on_any_table(sample, loans, result):
    sample("--where", "income > 40")
    loans.to_parquet("loans.parquet")
    written, chances = pq.read_table("run/sample.parquet"), zarr.open_array("run/inclusion.zarr")[:]
    for table in (
        "loans.csv",
        Path("loans.parquet"),
        loans,
        pl.from_pandas(loans),
        pa.Table.from_pandas(loans),
    ):
        found = library.sample(table, sensitive="sex", outcome="approved", size=200, where="income > 40")
        assert found.rows.to_pydict() == written.to_pydict()
        assert json.loads(found.rows.schema.metadata[b"otdist"])["biased"] is found.biased is True
        assert all("deliberately biased" in text for text in (repr(found), found._repr_html_(), found.notice))
        own = json.loads(found.to_json())
        same = own.keys() - {"input", "columns"}
        assert {key: own[key] for key in same} == {key: result()[key] for key in same}
        inclusion = found.inclusion
        del found
        gc.collect()
        np.testing.assert_array_equal(inclusion, chances)


def test_quotas_may_be_a_frame(loans):
    quotas = pd.DataFrame({"sex": ["female", "male"], "approved": ["yes", "no"], "count": [30, 12]})
    rows = library.sample(loans, sensitive="sex", outcome="approved", quotas=quotas).rows.to_pandas()
    assert rows.value_counts(["sex", "approved"]).to_dict() == {("female", "yes"): 30, ("male", "no"): 12}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 2.5}, "`size` must be a whole number"),
        ({"criterion": "parity"}, "`criterion` must be one of"),
        ({"seed": "word"}, "`seed` must be a whole number"),
        ({"rate": "half"}, "`rate` must be a finite number"),
        ({"label_positive": 1}, "needs `label`"),
        ({"honest": True}, "needs `seed`"),
        ({"honest": True, "seed": "abc", "rate": 0}, "leave out `rate`"),
        ({"honest": True, "seed": "abc", "inclusion_out": "chances.zarr"}, "leave out `inclusion_out`"),
        ({"sise": 5}, "no argument 'sise'"),
    ],
)
def test_the_function_checks_its_arguments_before_it_reads(change, message):
    with pytest.raises(library.InputError, match=message):
        library.sample("absent.csv", **{"sensitive": "sex", "outcome": "approved", "size": 5} | change)
