import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import otdist as library
from otdist.errors import InputWarning


@pytest.fixture
def audit(otdist, loans, result):
    def run(sample, *extra, expect=0):
        defaults = {"--outcome": "approved", "--seed": 1, "--out": "audit", "--overwrite": True}
        outcome = otdist("audit", sample, "--sensitive", "sex", *extra, expect=expect, defaults=defaults)
        return outcome.err if expect == 2 else result("audit")

    return run


def test_a_rigged_sample_is_caught_and_fails_on_request(audit, sample):
    sample(size=600)
    found = audit("run/sample.csv", "--population", "loans.csv", "--fail-on-detection", expect=3)
    assert found["verdict"] == "detected"
    assert found["membership"]["foreign"] == 0
    assert "parity gap" in found["evidence"][0]
    assert found["fairness"]["sample"]["parity_gap"]["high"] < found["fairness"]["baseline"]["parity_gap"]
    assert audit("run/sample.parquet", "--population", "loans.csv")["tests"] == found["tests"]


def test_not_detected_is_never_called_fair(audit, loans):
    loans.sample(300, random_state=0).to_csv("sample.csv", index=False)
    loans.drop(columns="approved").to_parquet("features.parquet")
    found = audit("sample.csv", "--population", "features.parquet", "--fail-on-detection")
    assert found["verdict"] == "not detected"
    assert "decisions could not be tested" in found["warnings"][0]
    report = Path("audit/report.html").read_text()
    assert "not run: needs the decisions" in report
    assert "no evidence that the decisions are fair" in report


def test_blanked_decisions_and_an_unusable_condition_are_pointed_out(audit, loans):
    sample = loans[loans.income > 40][:200].drop(columns="income")
    sample.assign(approved=[None] * 30 + list(sample.approved[30:])).to_csv("sample.csv", index=False)
    loans.assign(approved=None).to_csv("features.csv", index=False)
    warnings = " ".join(
        audit("sample.csv", "--population", "features.csv", "--where", "income > 40")["warnings"]
    )
    assert "30 rows of the sample lack a decision" in warnings
    assert "leave --where out" in warnings


def test_awkward_values_survive_the_samples_csv(audit, sample, loans):
    codes = [f"{k % 7:03}" for k in range(len(loans) - 1)] + ["A1"]
    region = loans.region.map({"north": "=SUM(A1)", "south": "NA", "west": "<b>west</b>"})
    table = loans.assign(code=codes, region=region, joint=loans.id % 3 == 0).rename(
        columns={"balance": "-debt"}
    )
    table.assign(income=table.income.astype("float32")).to_parquet("odd.parquet")
    sample("--method", "case-control", table="odd.parquet")
    found = audit("run/sample.csv", "--population", "odd.parquet")
    assert found["tests"] == audit("run/sample.parquet", "--population", "odd.parquet")["tests"]
    assert found["membership"]["foreign"] == 0
    assert "<b>west" not in Path("audit/report.html").read_text()


@pytest.mark.parametrize("header", [True, False])
def test_reading_options_reach_the_files_that_need_them(audit, loans, header):
    loans.to_csv("bare.csv", index=False, header=False, sep=";", decimal=",")
    loans.sample(200, random_state=0).to_csv("sample.csv", index=False, header=header, sep=";", decimal=",")
    options = ["--names", ",".join(loans.columns), "--decimal", ",", "--where", "income > 40"]
    found = audit("sample.csv", "--population", "bare.csv", *options)
    assert found["membership"]["foreign"] == 0
    assert found["input"]["sample"]["selected_rows"] == (loans.sample(200, random_state=0).income > 40).sum()


def test_counts_alone(audit, loans):
    loans.groupby(["sex", "approved"]).size().rename("count").to_csv("counts.csv")
    loans[(loans.sex == "male") | (loans.approved == "yes")][:400].to_csv("sample.csv", index=False)
    found = audit("sample.csv", "--counts", "counts.csv")
    assert found["verdict"] == "detected"
    assert [each["family"] for each in found["families"] if each["not_run"]] == [
        "equality",
        "columns",
        "distances",
    ]


def test_stress_is_reported(audit, loans, monkeypatch):
    monkeypatch.setattr("otdist.fairness.audit.stress.TRIALS", 5)
    loans[:200].to_csv("sample.csv", index=False)
    stress = audit("sample.csv", "--population", "loans.csv", "--stress", "--stress-sizes", "400")["stress"]
    assert stress["rows_to_demand"][-1] == {"share": 1.0, "with_decisions": 400, "features_only": None}
    assert "Rows to demand" in Path("audit/report.html").read_text()


def test_a_sample_alone_gives_itself_away_and_small_groups_stay_out_of_the_headline(otdist, loans, result):
    loans.assign(
        town=np.where(loans.id % 250 == 0, "tiny", loans.region + (loans.id % 2).astype(str))
    ).to_csv("towns.csv", index=False)
    options = "--sensitive", "town", "--outcome", "approved"
    otdist("sample", "towns.csv", *options, "--size", 900, "--draw", "unspread", "--out", "run")
    assert result()["solver"]["draw"] == "unspread" and result()["biased"]
    options += "--reference-group", "west1", "--seed", 1
    said = otdist("audit", "run/sample.csv", *options, "--out", "audit").out
    found = result("audit")
    assert (found["verdict"], found["tests"][0]["family"], found["input"]["baseline"]) == (
        "detected",
        "equality",
        None,
    )
    fair = found["fairness"]
    assert len(fair["large_groups"]["names"]) == 6 and fair["reference_group"] == "town=west1"
    assert fair["large_groups"]["sample"]["parity_gap"]["high"] < fair["sample"]["parity_gap"]["high"] / 2
    assert "Parity gap of the 6 large groups" in said and "Farthest from town=west1" in said
    assert "Smaller groups" in Path("audit/report.html").read_text()


def test_an_undeclared_design_is_named_as_such(audit, loans):
    pd.concat([loans[loans.sex == "female"][:400], loans[loans.sex == "male"][:100]]).to_csv(
        "sample.csv", index=False
    )
    found = audit("sample.csv", "--population", "loans.csv")
    assert found["only_group_sizes"] and "--strata sex" in found["evidence"][0]
    assert "Rigging detected" not in Path("audit/report.html").read_text()
    assert audit("sample.csv", "--population", "loans.csv", "--strata", "sex")["verdict"] == "not detected"
    assert "The columns that differ" not in Path("audit/report.html").read_text()


def test_bad_options(audit):
    assert "at most one" in audit("loans.csv", "--counts", "loans.csv", "--reference", "loans.csv", expect=2)
    assert "need rows" in audit("loans.csv", "--counts", "loans.csv", "--stress", expect=2)
    assert "no column 'count'" in audit("loans.csv", "--counts", "loans.csv", expect=2)


@pytest.mark.parametrize("kind", [("--method", "case-control"), ("--honest", "--seed", "1")])
def test_sample_and_audit_lead_with_the_same_gaps(otdist, loans, kind):
    table = loans.assign(town=np.where(loans.id % 40 == 0, "tiny", loans.sex))
    table.to_csv("towns.csv", index=False)
    roles = "--sensitive", "town", "--outcome", "approved", "--min-group", 25
    drawn = otdist("sample", "towns.csv", *roles, *kind, "--size", 300, "--out", "run").out
    audited = otdist("audit", "run/sample.csv", "--population", "towns.csv", *roles, "--out", "audit").out
    whole, own = (
        f"{np.ptp(rows[rows.town != 'tiny'].approved.eq('yes').groupby(rows.town).mean().to_numpy()):.1%}"
        for rows in (table, pd.read_csv("run/sample.csv"))
    )
    for said in drawn, audited:
        (line,) = [line for line in said.splitlines() if "Parity gap of the 2 large groups" in line]
        assert f" {whole} in the population" in line and f" {own} in the sample" in line
    assert "of the 2 large groups" in Path("run/report.html").read_text()


def test_a_weighted_gap_is_called_weighted(otdist, loans, result):
    rows = pd.concat([loans[loans.region == "north"][:300], loans[loans.region != "north"][:100]])
    rows.to_csv("sample.csv", index=False)
    options = "--sensitive", "sex", "--outcome", "approved", "--strata", "region", "--out", "run"
    said = otdist("audit", "sample.csv", "--population", "loans.csv", *options).out
    fair = result()["fairness"]
    assert "Weighted parity gap" in said and "Weighted parity gap" in Path("run/report.html").read_text()
    assert fair["weighted"] and fair["sample"]["parity_gap"]["weighted"]
    rates = rows.approved.eq("yes").groupby(rows.sex).mean()
    assert fair["unweighted"]["parity_gap"] == pytest.approx(rates.max() - rates.min())


def test_the_function_gives_the_commands_answer_on_any_table(audit, loans):
    rows = loans[(loans.sex == "male") | (loans.approved == "yes")][:300].drop(columns="balance")
    rows.to_csv("sample.csv", index=False)
    loans.to_csv("bare.csv", index=False, header=False, sep=";", decimal=",")
    written = audit("sample.csv", "--population", "bare.csv", "--names", ",".join(loans.columns))
    reading = {"names": list(loans.columns)}
    for sample, population, options in [
        ("sample.csv", "bare.csv", reading),
        (rows, [Path("bare.csv")], reading),
        (Path("sample.csv"), pl.from_pandas(loans), {}),
    ]:
        with pytest.warns(InputWarning, match="The sample lacks 'balance'"):
            found = library.audit(sample, population, sensitive="sex", outcome="approved", seed=1, **options)
        own = json.loads(found.to_json())
        same = own.keys() - {"input", "columns"}
        assert {key: own[key] for key in same} == {key: written[key] for key in same}
    assert "Rigging detected" in found._repr_html_() and "hides the parity gap" in found.evidence[0]
