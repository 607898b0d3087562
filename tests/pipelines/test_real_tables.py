"""Every job, on tables as other tools leave them."""

import json
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import otdist as library
from otdist.errors import InputWarning
from otdist.tables import Purpose, ReadOptions, find_inputs, ingest_inputs

ROWS = 900
WHO = "--sensitive", "city", "--outcome", "ok"
HONEST = "--seed", "0123456789abcdef", "--size", 40


def orders(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "amount": rng.normal(size=ROWS),
            "fee": rng.choice([0.1, 0.2, 0.7], ROWS),
            "rate": 0.3,
            "city": rng.choice(["Zürich", "Oslo"], ROWS),
            "branch": pd.Categorical(rng.choice([1, 2, 900], ROWS)),
            "wait": rng.integers(1, 500_000, ROWS).astype("m8[s]"),
            "day": pd.Timestamp("2024-01-28") + pd.to_timedelta(np.arange(ROWS) % 4, "D"),
            "ok": rng.integers(2, size=ROWS),
        }
    )


def with_vector(frame, shift=0.0, seed=0):
    x = np.random.default_rng(seed).normal(5, 3, (len(frame), 24)) + shift
    return frame.assign(embedding=[None, *x[1:]], tags=[["a"] * (row % 3) for row in range(len(frame))])


def decomposed(frame):
    return frame.assign(city=frame.city.str.normalize("NFD"))


def as_folders(frame, path):
    for day, part in frame.groupby("day"):
        (path / f"day={day.date()}").mkdir(parents=True)
        part.drop(columns="day").to_csv(path / f"day={day.date()}/0.csv", index=False)


COPIES = {
    "float32": lambda frame, path: frame.astype(dict.fromkeys(["amount", "fee", "rate"], "f4")).to_parquet(
        path
    ),
    "last bit": lambda frame, path: frame.assign(
        fee=np.nextafter(frame.fee, 1), rate=np.where(frame.ok, 0.3, 0.1 + 0.2)
    ).to_parquet(path),
    "units and accents": lambda frame, path: decomposed(frame).astype({"wait": "m8[ns]"}).to_parquet(path),
    "index": lambda frame, path: frame.rename_axis("key").sample(frac=1, random_state=0).to_parquet(path),
    "two unnamed indexes": lambda frame, path: frame.set_index(
        [np.arange(ROWS) / 7, frame.city.to_numpy()]
    ).to_csv(path),
    "european": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "folders": as_folders,
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_from_another_writer_has_not_moved(otdist, result, tmp_path, copy, order):
    orders().to_parquet(tmp_path / "a")
    COPIES[copy](orders(), tmp_path / "b")
    otdist("distance", *"ab"[::order], "--by", "fee", "--out", "run")
    found = result()
    assert (found["distance"], found["p_value"], found["warnings"]) == (0, 1, [])
    assert {each["name"]: each["distance"] for each in found["columns"]} == dict.fromkeys(orders(), 0)
    assert [each["distance"] for each in found["segments"]] == [0] * 3


def test_a_declared_category_of_numbers_moves_by_its_shares(otdist, result, tmp_path):
    frame = orders()
    frame.to_parquet(tmp_path / "a")
    frame.assign(branch=frame.branch.astype(int).replace(1, 2)).to_csv(tmp_path / "b")
    otdist("distance", "a", "b", "--where", "branch < 900", "--store-reference", "--out", "first")
    otdist("distance", "first/reference.otdist", "b", "--out", "run")
    first = result()["columns"][0]
    assert (first["name"], first["kind"], first["vanished"]["levels"]) == ("branch", "category", ["1"])
    assert first["distance"] == pytest.approx((frame.branch == 1).sum() / (frame.branch != 900).sum())


def test_a_vector_is_one_column_with_one_scale(otdist, result, tmp_path):
    with_vector(orders()).to_parquet(tmp_path / "a")
    with_vector(orders(), shift=3.0).to_parquet(tmp_path / "b")
    otdist("distance", "a", "b", "--store-reference", "--out", "first")
    otdist("distance", "first/reference.otdist", "b", "--no-store", "--out", "run")
    first, second, *_ = result()["columns"]
    assert (first["name"], first["kind"], first["p_value"], second["distance"]) == (
        "embedding",
        "vector",
        0.001,
        0,
    )
    # Every element moved by its standard deviation, which on a random direction is a half-normal's mean.
    assert first["distance"] == pytest.approx(np.sqrt(2 / np.pi), rel=0.25)
    assert result("first")["warnings"] == [
        "Column 'tags' is left out, since it holds lists of other things than numbers."
    ]
    used = result()["encoding"]["used"][-1]
    assert used["scale"] == pytest.approx(3 * np.sqrt(24), rel=0.02)


def test_every_job_takes_vectors_and_categories(otdist, result, tmp_path):
    frame = with_vector(orders())
    pd.concat([frame[::2], decomposed(frame[1::2])]).to_parquet(tmp_path / "a")
    otdist("sample", "a", *WHO, "--size", 100, "--out", "rigged")
    assert len(result("rigged")["fairness"]["groups"]) == 2
    otdist("sample", "a", "--honest", *HONEST, "--out", "honest")
    drawn = pd.read_parquet(tmp_path / "honest/sample.parquet")
    assert "tags" not in drawn and {len(each) for each in drawn.embedding.dropna()} == {24}
    for file in "honest/sample.parquet", "honest/sample.csv":
        otdist("verify", "a", "--sample", file, *HONEST, "--out", "run", "--overwrite")
        otdist("audit", file, "--population", "a", *WHO, "--seed", 1, "--out", "run", "--overwrite")
        assert result()["verdict"] == "not detected"
    otdist("cluster", "a", "--features", "embedding", "--clusters", 2, "--out", "clusters")
    assert pd.read_csv(tmp_path / "clusters/centroids.csv")["embedding[3]"].mean() == pytest.approx(
        5, abs=0.4
    )
    with_vector(orders(), shift=1.0).to_parquet(tmp_path / "b")
    otdist("sinkhorn", "a", "b", "--features", "embedding", "--out", "moved")
    assert result("moved")["movement"]["numbers"][0]["mean"] == pytest.approx(np.sqrt(24), rel=0.02)


def test_vectors_are_points(tmp_path):
    x = np.random.default_rng(0).random((50, 3))
    pd.DataFrame(
        {"a": x[:, 0], "v": list(x[:, 1:])}, pd.Index(np.arange(50)[::-1] ** 2, name="key")
    ).to_parquet(tmp_path / "t")
    assert library.sliced_wasserstein(tmp_path / "t", x).value == 0


@pytest.mark.parametrize("job", ["distance", "sinkhorn"])
def test_a_level_in_one_table_alone_is_explained(otdist, result, tmp_path, job):
    frame = orders()[["amount", "city"]].assign(region=["NA", "EU", "EU"] * (ROWS // 3))
    frame.to_parquet(tmp_path / "a")
    frame.replace("Oslo", "OSLO").to_csv(tmp_path / "b")
    otdist(job, "a", "b", "--out", "run")
    said = " ".join(result()["warnings"])
    assert "pass --text 'region'" in said and "'Oslo' in one table and 'OSLO' in the other" in said


def test_a_condition_on_a_key_leaves_other_files_unread(otdist, result, tmp_path):
    as_folders(orders(), tmp_path / "a")
    (tmp_path / "a/day=2024-01-28/0.csv").write_bytes(b"\0 damaged")
    otdist("distance", "a", "a", "--where", "day >= 2024-01-30", "--keep-store", "--out", "run")
    assert (result()["current"]["selected_rows"], result()["warnings"]) == (ROWS / 2, [])
    otdist("distance", "run/reference.zarr", "run/current.zarr", "--out", "again")
    assert "holds only the partitions" in result("again")["warnings"][0]


def test_an_excluded_column_is_no_reason_to_refuse(otdist, tmp_path):
    orders().assign(junk=[*range(ROWS - 1), "oops"]).to_csv(tmp_path / "a")
    assert "'oops'" in otdist("distance", "a", "a", "--out", "run", expect=2).err
    for line in (
        ("distance", "a", "a"),
        ("sample", "a", *WHO, "--size", 50),
        ("audit", "a", "--population", "a", *WHO),
    ):
        otdist(*line, "--exclude", "junk", "--out", line[0])


@pytest.fixture
def literal_store(tmp_path):
    """Of a file whose accents, dates and durations an earlier release kept as they were written."""
    frame = decomposed(orders()).assign(
        day=orders().day.dt.strftime("%d/%m/%Y"), wait=orders().wait.astype(str)
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    inputs = find_inputs([tmp_path / "a.csv"])
    store = ingest_inputs(inputs, tmp_path / "old.zarr", ReadOptions(), Purpose(literal=True), False, None)
    assert unicodedata.normalize("NFD", "Zürich") in store.columns[3].levels
    assert [each.kind for each in store.columns[5:7]] == ["text", "text"]


def test_a_commitment_to_the_literal_reading_still_holds(otdist, result, literal_store):
    otdist("sample", "old.zarr", "--honest", *HONEST, "--out", "old")
    committed = "--fingerprint", result("old")["population_fingerprint"]
    otdist("sample", "a.csv", "--honest", *HONEST, *committed, "--out", "again")
    assert pq.read_table("again/sample.parquet").equals(pq.read_table("old/sample.parquet"))
    for extra in (), committed:
        otdist(
            "verify", "a.csv", "--sample", "old/sample.csv", *HONEST, *extra, "--out", "run", "--overwrite"
        )
        assert "literally" in result()["warnings"][0]
    otdist(
        "verify",
        "a.csv",
        "--sample",
        "old/sample.csv",
        "--size",
        40,
        "--seed",
        "another",
        "--out",
        "no",
        expect=3,
    )
    otdist("audit", "old/sample.parquet", "--population", "a.csv", *WHO, "--seed", 0, "--out", "audit")
    assert result("audit")["verdict"] == "not detected"


def with_decimals():
    frame = pd.DataFrame({"price": [Decimal(cents % 90).scaleb(-2) for cents in range(300)]})
    frame.to_parquet("t.parquet")
    return "t.parquet"


def with_quoted_numbers():
    frame = pd.DataFrame({"code": np.arange(300).astype(str), "v": np.arange(300) % 7})
    frame.to_json("t.jsonl", orient="records", lines=True)
    return "t.jsonl"


def with_a_doubtful_total():
    pd.DataFrame({"k": [*"ab" * 150, "Grand total"], "v": np.arange(301) % 7}).to_csv("t.csv", index=False)
    return "t.csv"


def with_deleted_rows():
    write_deltalake("t", pd.DataFrame({"v": np.arange(300) % 7}))
    DeltaTable("t").delete("v = 1")
    return "t/*.parquet"


@pytest.mark.parametrize(
    ("write", "fingerprint"),
    [
        (with_decimals, "36f8288a18bab13fc8f9d3be6b3524cc63fefa20318bd9c3b99de65527e62f73"),
        (with_quoted_numbers, "df8806ff423547998fca15f8cf10694d4594d36a6597ddb9d10bd0309d3ff244"),
        (with_a_doubtful_total, "00a0fd248ca6631c1e3b7e5d5c4178148a52a21b931cf8c2973712e95ded3d9e"),
        (with_deleted_rows, None),
    ],
)
def test_a_commitment_under_the_earlier_rules_still_holds(otdist, result, write, fingerprint):
    """The fingerprints are those that the release before these rules printed."""
    inputs = find_inputs([table := write()], earlier_rules=True)
    ingest_inputs(inputs, "old.zarr", ReadOptions(), Purpose(earlier_rules=True), False, None)
    otdist("sample", "old.zarr", "--honest", *HONEST, "--out", "old")
    committed = result("old")["population_fingerprint"]
    assert committed == (fingerprint or committed)
    for extra in (), ("--fingerprint", committed):
        otdist("verify", table, "--sample", "old/sample.csv", *HONEST, *extra, "--out", "run", "--overwrite")
        assert "earlier otdist" in " ".join(result()["warnings"])


def as_the_release_wrote_it(reference):
    arrays = dict(np.load(reference))
    header = json.loads(arrays["header"].tobytes())
    del header["earlier_decimals"], header["earlier_cells"]
    with open(reference, "wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def with_a_total():
    frame = pd.DataFrame({"k": [*"abc" * 100], "v": np.arange(300) * 7 % 97})
    pd.concat([frame, pd.DataFrame([{"k": "Total", "v": frame.v.sum()}])]).to_csv("t.csv", index=False)
    return "t.csv"


def with_merged_cells():
    frame = pd.DataFrame({"k": np.repeat([*"abc"], 100), "j": [*"xy" * 150], "v": np.arange(300) % 7})
    frame.set_index(["k", "j"]).to_excel("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    ("write", "cause"), [(with_a_total, "Counted as data"), (with_merged_cells, "merged")]
)
def test_a_file_shows_no_drift_from_its_earlier_store_or_reference(otdist, result, write, cause):
    inputs = find_inputs([table := write()])
    ingest_inputs(inputs, "old.zarr", ReadOptions(), Purpose(earlier_rules=True), False, None)
    otdist("distance", "old.zarr", table, "--store-reference", "--out", "old")
    as_the_release_wrote_it("old/reference.otdist")
    otdist("distance", "old/reference.otdist", table, "--out", "run")
    for found in result("old"), result():
        assert (found["distance"], found["findings"]) == (0, [])
        assert any(cause in each and "earlier otdist" in each for each in found["warnings"])


def test_an_earlier_monitor_reads_new_parts_as_it_read_the_old(tmp_path):
    def rows_of_each_day(folder):
        return [
            each.rows
            for each in library.monitor(tmp_path / "lake", time="day", out=tmp_path / folder).periods
        ]

    def add_day(day):
        (part := tmp_path / "lake" / f"day=2026-01-0{day}").mkdir(parents=True)
        (part / "t.csv").write_text("k,v\na,120\nb,345\nc,77\nTotal,542\n")

    (tmp_path / "old/summaries").mkdir(parents=True)
    settings = {"table": str(tmp_path / "lake"), "time": ["day"], "every": "1d", "timezone": None}
    head = {"format_version": 1, "settings": settings, "identity": "0"}
    (tmp_path / "old/summaries/watch.json").write_text(json.dumps(head))
    for day in 1, 2:
        add_day(day)
        with pytest.warns(InputWarning, match="of totals"):
            assert (rows_of_each_day("new"), rows_of_each_day("old")) == ([3] * day, [4] * day)


def test_an_earlier_reference_is_compared_with_rows_that_are_chosen_as_its_own_were(otdist, result):
    inputs = find_inputs([table := with_decimals()])
    ingest_inputs(inputs, "old.zarr", ReadOptions(), Purpose(earlier_rules=True), False, None)
    stored = "--where", "price <= 0.35", "--store-reference"
    otdist("distance", table, table, *stored, "--out", "new")
    otdist("distance", "old.zarr", "old.zarr", *stored, "--out", "old")
    as_the_release_wrote_it("old/reference.otdist")
    for name, rows in ("new", 138), ("old", 135):
        otdist("distance", f"{name}/reference.otdist", table, "--out", "run", "--overwrite")
        assert (result()["distance"], result()["current"]["selected_rows"]) == (0, rows)


def test_options_reach_json_lines_beside_a_csv(otdist, result):
    pd.read_json(with_quoted_numbers(), lines=True).to_csv("t.csv", index=False)
    otdist("distance", "t.jsonl", "t.csv", "--text", "code", "--out", "run")
    assert result()["distance"] == 0


def test_a_literal_store_or_reference_is_compared_with_a_literal_reading(otdist, result, literal_store):
    otdist("distance", "old.zarr", "a.csv", "--store-reference", "--out", "first")
    otdist("distance", "first/reference.otdist", "a.csv", "--out", "second")
    otdist("distance", "a.csv", "old.zarr", "--out", "third")
    assert [result(each)["distance"] for each in ("first", "second", "third")] == [0, 0, 0]
