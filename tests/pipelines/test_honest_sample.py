import datetime as dt
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import otdist as library
from otdist_pipelines.jobs.sample.settings import SampleSettings

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "formats.md"
SEED = "<b>née</b> 'x' " + "9" * 5000
DRAW = {"--seed": SEED, "--size": 200}


@pytest.fixture
def honest(otdist, loans):
    def run(*extra, table="loans.csv", expect=0):
        return otdist("sample", table, "--honest", *extra, expect=expect, defaults=DRAW | {"--out": "run"})

    return run


@pytest.fixture
def verify(otdist):
    def run(file, *extra, table="loans.csv", expect=0):
        defaults = DRAW | {"--out": "check", "--overwrite": True}
        return otdist("verify", table, "--sample", file, *extra, expect=expect, defaults=defaults)

    return run


def test_the_manuals_rule_gives_the_commands_rows(otdist, honest, loans, result):
    where = ["--where", "income > 45", "--na", 'a,"b,c"']
    (committed,) = re.findall(
        "[0-9a-f]{64}", otdist("fingerprint", "loans.csv", *where, "--out", "first").out
    )
    honest(*where, "--fingerprint", committed.upper())
    manual = {}
    exec(
        re.search(r"```python\n(from hashlib.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], manual
    )
    kept = loans[loans.income > 45]
    expected = kept.iloc[manual["honest_rows"](committed, SEED, len(kept), 200)]
    drawn = pd.read_parquet("run/sample.parquet")
    assert drawn.otdist_row.tolist() == expected.index.tolist()
    assert drawn[loans.columns].to_dict("list") == expected.to_dict("list")
    assert "Verified" in otdist(*shlex.split(result()["verify"])[1:]).out
    assert result("verified")["verified"] and result("verified")["warnings"] == []
    for folder, words in {"first": "Send the fingerprint", "verified": "is the honest sample"}.items():
        report = Path(folder, "report.html").read_text(encoding="utf-8")
        assert committed in report and words in report and "<b>née" not in report
    assert result("verified")["settings"]["na"] == ["a", "b,c"]


def test_fairness_is_reported_and_changes_no_row(honest, loans, result):
    loans.loc[::7, "sex"] = None
    loans.to_parquet("loans.parquet")
    loans.to_csv("loans.csv", index=False)
    honest("--out", "plain", table="loans.parquet")
    shown = honest("--sensitive", "sex", "--outcome", "approved", "--label", "repaid").out
    assert Path("run/sample.csv").read_bytes() == Path("plain/sample.csv").read_bytes()
    report = Path("run/report.html").read_text(encoding="utf-8")
    for when, rows in {"before": loans, "after": pd.read_csv("run/sample.csv")}.items():
        rates = (rows.approved == "yes").groupby(rows.sex).mean()
        assert result()["parity_gap"][when] == pytest.approx(rates.max() - rates.min())
        assert f"{rates.max() - rates.min():.1%}" in report
    assert result()["fairness"]["incomplete_rows"] == loans.sex.isna().sum()
    for text in (shown, report, Path("run/sample.csv").read_text(), result()["notice"]):
        assert "honest uniform sample" in text and "otdist verify" in text and "biased" not in text
    assert "<b>née" not in report and "primal-dual" not in report
    label = json.loads(pq.read_metadata("run/sample.parquet").metadata[b"otdist"])
    assert label["biased"] is result()["biased"] is False and label["verify"] == result()["verify"].replace(
        "run/sample", "sample"
    )


def test_a_group_that_chance_left_out_is_named(honest):
    assert "no row from sex=" in honest("--size", 1, "--sensitive", "sex", "--outcome", "approved").err


TAMPERED = {
    "another value of 'income': 1 ": lambda rows: rows.assign(income=rows.income + 1e-9 * (rows.index == 3)),
    "another value of 'repaid': 1 ": lambda rows: rows.assign(repaid=rows.repaid.mask(rows.index == 3)),
    "another value of 'approved'": lambda rows: rows.assign(approved="yes"),
    "another value of 'balance': 200 ": lambda rows: rows.assign(balance="hidden"),
    "missing: 1 ": lambda rows: rows[1:],
    "missing: 200 ": lambda rows: rows[:0],
    "repeated: 1 ": lambda rows: pd.concat([rows, rows[:1]]),
    "not drawn: 1": lambda rows: pd.concat([rows, rows[:1].assign(otdist_row=3000)]),
    "Missing columns: 'sex'": lambda rows: rows.drop(columns="sex"),
    "Extra columns: 'score'": lambda rows: rows.assign(score=1),
}


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_only_the_drawn_rows_with_their_values_verify(honest, verify, result, save):
    honest("--keep-store")
    rows, store = pd.read_parquet("run/sample.parquet"), "run/table.zarr"
    getattr(rows.iloc[::-1, ::-1].drop(columns="otdist_notice").astype({"id": float}), save)(
        "file", index=False
    )
    assert "Without --fingerprint" in verify("file", table=store).err
    verify("file", "--seed", "another", table=store, expect=3)
    verify("file", "--size", 199, table=store, expect=3)
    for message, tamper in TAMPERED.items():
        getattr(tamper(rows), save)("file", index=False)
        assert message in verify("file", table=store, expect=3).err
        assert not result("check")["verified"] and len(result("check")["differences"]) == 1


def test_awkward_values_verify_from_both_files(honest, verify):
    columns = {
        "=name": ["=1+1", "'=1+1", " é\r\nb ", "NA", ""],
        "otdist_row": [2**63 - 1, None, 0, -1, 2**53 + 1],
        "otdist_notice": ["007", "7", None, '"', "-1"],
        "single": pa.array([0.1, float("nan"), float("inf"), None, -0.0], pa.float32()),
        "flag": [True, False, None, True, True],
        "day": [dt.date(1960, 1, 2)] * 5,
        "time": pa.array([1, 2, None, -4, 10**18], pa.timestamp("ns", "Europe/Paris")),
        "nothing": pa.nulls(5),
    }
    pq.write_table(pa.table(columns), "odd.parquet")
    honest("--size", 5, table="odd.parquet")
    for file in ("run/sample.csv", "run/sample.parquet"):
        verify(file, "--size", 5, table="odd.parquet")
    written = Path("run/sample.csv").read_bytes()
    for old, new, code in [(b"'=name", b"=name", 0), (b'"007"', b"7", 3), (b"740993", b"740992", 3)]:
        Path("edited.csv").write_bytes(written.replace(old, new))
        verify("edited.csv", "--size", 5, table="odd.parquet", expect=code)


def test_another_population_or_an_unreadable_sample_is_bad_input(honest, verify, loans, result):
    assert "seed is short" in honest("--seed", 1, "--keep-store").err
    committed = ["--fingerprint", result()["population_fingerprint"]]
    loans[::-1].to_csv("shuffled.csv", index=False)
    assert "not the population" in verify("run/sample.csv", *committed, table="shuffled.csv", expect=2).err
    for content in (b"", b"a;b\n1;2\n", b"\xff\xfea\0", b"PAR1\x15 cut short"):
        Path("file").write_bytes(content)
        verify("file", expect=2)
    assert "one Parquet or CSV file" in verify("run/table.zarr", expect=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--honest --size 5", "needs --seed"),
        ("--honest --size 5 --seed ' '", "needs --seed"),
        ("--honest --seed 1", "--size"),
        ("--honest --seed 1 --size 3001", "3,000 rows"),
        ("--honest --seed 1 --size 5 --rate 0", "leave out --rate"),
        ("--honest --seed 1 --size 5 --method primal-dual", "leave out --method"),
        ("--honest --seed 1 --size 5 --exclude id", "leave out --exclude"),
        ("--honest --seed 1 --size 5 --sensitive sex", "need --outcome"),
        ("--honest --seed 1 --size 5 --fingerprint ''", "64 hexadecimal"),
        (f"--honest --seed 1 --size 5 --fingerprint {'0' * 64}", "not the population"),
        (f"--size 5 --fingerprint {'0' * 64}", "needs --honest"),
        ("--size 5", "needs --sensitive and --outcome"),
        ("--size 5 --sensitive sex --outcome approved --seed word", "--seed 'word'"),
        ("--size 5 --sensitive sex --outcome approved --seed -1", "--seed '-1'"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(otdist, loans, options, message):
    assert message in otdist("sample", "loans.csv", "--out", "run", *shlex.split(options), expect=2).err
    assert not Path("run").exists()


def test_recorded_settings_can_be_used_again():
    settings = SampleSettings(tables=["a.csv"], out="run", honest=True, seed=2**200, size=5)
    assert SampleSettings(**settings.model_dump(mode="json")) == settings
    assert settings.seed == str(2**200)


def test_the_functions_agree_with_the_commands_on_any_table(honest, loans, result):
    honest("--where", "income > 45")
    committed, written = result()["population_fingerprint"], pq.read_table("run/sample.parquet")
    agreed = {"seed": SEED, "size": 200, "where": "income > 45", "fingerprint": committed}
    shuffled = written.to_pandas().sample(frac=1, random_state=0)
    coded = pl.from_arrow(written).cast({"sex": pl.Categorical})
    forms = {"run/sample.csv": "loans.csv", "run/sample.parquet": loans}
    for sample, table in [*forms.items(), (shuffled, pl.from_pandas(loans)), (coded, loans)]:
        assert library.fingerprint(table, where="income > 45").fingerprint == committed
        drawn = library.sample(table, honest=True, **agreed)
        assert drawn.rows.to_pydict() == written.to_pydict() and not drawn.biased
        assert library.verify(table, sample=sample, **agreed)
    own, saved = (json.loads(each.schema.metadata[b"otdist"]) for each in (drawn.rows, written))
    assert own | {"verify": saved["verify"]} == saved
    tampered = library.verify(loans, sample=shuffled.assign(approved="yes"), **agreed)
    changed = (shuffled.approved != "yes").sum()
    assert not tampered and f"another value of 'approved': {changed} " in tampered.differences[0]
    assert "Not verified" in tampered._repr_html_()
