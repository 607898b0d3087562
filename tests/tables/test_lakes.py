"""Folders and frames as other tools write them."""

import datetime as dt
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from scipy import sparse

import otdist
from otdist.drift.monitor.parts import OpenPart, Watch, find_parts
from otdist.errors import InputError, InputWarning
from otdist.execution import Executor
from otdist.tables.opening import open_table
from otdist.tables.readers.read_options import Purpose
from otdist.tables.selection.rows import load_rows

X, Y = np.random.default_rng(0).poisson(0.6, (2, 300, 4)).astype(float)


def test_a_delta_table_is_read_at_its_current_version(tmp_path):
    regions = ["north", "south east", None]
    write_deltalake(tmp_path, pd.DataFrame({"v": [7, 8, 9], "region": regions}), partition_by="region")
    write_deltalake(tmp_path, pd.DataFrame({"v": [1, 2, 3], "region": regions}), mode="overwrite")
    write_deltalake(tmp_path, pd.DataFrame({"v": [4, 5], "region": "north"}), mode="append")
    DeltaTable(tmp_path).delete("v = 4")
    expected = {"v": [1, 2, 3, 5], "region": [*regions, "north"]}
    assert load_rows(open_table(tmp_path)).sort_by("v").to_pydict() == expected


def test_a_delta_table_asks_for_its_extra(tmp_path, monkeypatch):
    write_deltalake(tmp_path, pd.DataFrame({"v": [1]}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="`delta` extra"):
        open_table(tmp_path)


@pytest.mark.parametrize(
    ("log", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_lakes_are_never_read_as_plain_parquet(tmp_path, log, name):
    table = parts(tmp_path / "t", ".parquet", data={"v": [1]})
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for path in "t", "", "t/data", "t/data/part.parquet", "**/*.parquet", "t/**":
        with pytest.raises(InputError, match=name):
            open_table(tmp_path / path)


@pytest.fixture
def lake(tmp_path):
    """Two tables, each with the live values 4 to 11, of which the even ones are on day 01."""
    for name in "first", "second":
        rows = pa.table({"v": range(12), "day": ["01", "a b"] * 6})
        write_deltalake(tmp_path / "lake" / name, rows, partition_by="day")
        DeltaTable(tmp_path / "lake" / name).delete("v < 4")
        DeltaTable(tmp_path / "lake" / name).create_checkpoint()
    return tmp_path / "lake"


@pytest.mark.parametrize(
    ("path", "values", "has_days"),
    [
        ("first/**/*.parquet", range(4, 12), True),
        ("first/**", range(4, 12), True),
        ("first/*", range(4, 12), True),
        ("first/day=0?/*", range(4, 12, 2), True),
        ("first/day=01", range(4, 12, 2), False),
        ("first/day=01/*.parquet", range(4, 12, 2), False),
        ("", [*range(4, 12)] * 2, True),
        ("*", [*range(4, 12)] * 2, True),
        ("**/*.parquet", [*range(4, 12)] * 2, True),
    ],
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_any_path_into_or_above_a_delta_table_gives_its_live_rows(lake, scheme, path, values, has_days):
    rows = load_rows(open_table(f"{scheme}{lake}/{path}")).to_pydict()
    assert sorted(rows["v"]) == sorted(values)
    assert rows.get("day") == (["a b" if v % 2 else "01" for v in rows["v"]] if has_days else None)


def test_a_delta_tables_files_by_name_or_through_a_link(lake, tmp_path):
    files = sorted(lake.glob("first/day=01/*.parquet"), key=lambda file: len(pd.read_parquet(file)))
    assert otdist.ingest(files, tmp_path / "t.zarr").rows == open_table(files[0]).rows == 4
    with pytest.raises(InputError, match="no rows in the current version"):
        open_table(files[1])
    (tmp_path / "link").symlink_to(files[0].parent)
    assert open_table(tmp_path / "link").rows == open_table(tmp_path / "link/*").rows == 4
    files[0].unlink()
    with pytest.raises(InputError, match=files[0].name):
        open_table(files[0].parent)


def test_plain_files_may_lie_beside_a_delta_table(lake):
    parts(lake, ".parquet", **{"plain/day=02": {"v": [99]}})
    rows = load_rows(open_table(lake)).sort_by("v").to_pydict()
    assert (len(rows["v"]), rows["day"][0], rows["day"][-1]) == (17, "01", "02")


def test_the_monitor_follows_a_delete_through_a_glob(tmp_path):
    rows = pa.table({"v": range(12), "day": [dt.date(2024, 1, 1), dt.date(2024, 1, 2)] * 6})
    write_deltalake(tmp_path / "t", rows, partition_by="day")
    watch = Watch(f"{tmp_path}/t/*/*.parquet", ("day",))
    before = find_parts(watch)
    DeltaTable(tmp_path / "t").delete("v = 1")
    after = find_parts(watch)
    assert [OpenPart.of(watch, part, Executor()).table.rows for part in after] == [6, 5]
    assert [a.version == b.version for a, b in zip(before, after, strict=True)] == [True, False]


def parts(folder, suffix, **frames):
    for name, frame in frames.items():
        (folder / name).mkdir(parents=True)
        path = folder / name / f"part{suffix}"
        pd.DataFrame(frame).to_csv(path, index=False) if suffix == ".csv" else pd.DataFrame(frame).to_parquet(
            path
        )
    return folder


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["09", "10"], [9, 10]),
        (["09"], [9]),
        (["2024-01-31", "__HIVE_DEFAULT_PARTITION__"], [dt.date(2024, 1, 31), None]),
        (["2024-01-31 10%3A00%3A00"], [dt.datetime(2024, 1, 31, 10)]),
        (["0.5", "1", "NULL"], [0.5, 1.0, None]),
        (["NA", "Zu\u0308rich"], ["NA", "Zürich"]),
    ],
)
def test_a_key_is_typed_as_its_writer_meant(tmp_path, suffix, written, meant):
    table = open_table(parts(tmp_path, suffix, **{f"k={key}": {"v": [1]} for key in written}))
    assert load_rows(table).to_pydict() == {"v": [1] * len(meant), "k": meant}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_parts_may_be_empty_or_lack_a_column(tmp_path, suffix):
    parts(
        tmp_path,
        suffix,
        a={},
        b={"v": pd.Series([], dtype=str), "gone": []},
        c={"v": [1, 2], "word": np.nan},
        d={"V": [3], "word": "x", "late": 0.5},
    )
    with pytest.warns(InputWarning) as said:
        rows = load_rows(open_table(tmp_path))
    assert any("'late' is not in" in str(each.message) for each in said)
    assert rows.to_pydict() == {"v": [1, 2, 3], "word": [None, None, "x"], "late": [None, None, 0.5]}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("k = 2", [2]),
        ("k > 1 and v < 0", [2, 3]),
        ("k = 2 or v = 1", [1, 2, 3]),
        ("not (k in [1, 2] or v = 1)", [3]),
        ("k = 'no number'", [1, 2, 3]),
    ],
)
def test_a_condition_skips_only_the_files_that_cannot_meet_it(tmp_path, where, kept):
    parts(tmp_path, ".parquet", **{f"k={k}": {"v": [k]} for k in (1, 2, 3)})
    for k in {1, 2, 3} - set(kept):
        (tmp_path / f"k={k}/part.parquet").write_text("damaged")
    assert load_rows(open_table(tmp_path, purpose=Purpose(where=(where,))))["v"].to_pylist() == kept


def test_a_delta_tables_keys_keep_the_types_in_its_log(tmp_path):
    table = pa.table({"v": [1], "code": ["01"], "day": [dt.date(2024, 1, 2)]})
    write_deltalake(tmp_path, table, partition_by=["code", "day"])
    assert load_rows(open_table(tmp_path)).equals(table)


def test_empty_parts_and_folder_markers_are_not_files(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    (parts / "0.csv").touch()
    (parts / "1.csv").write_text("v\n1\n2\n")
    assert otdist.ingest(parts / "*.csv", tmp_path / "a.zarr").rows == 2
    pd.DataFrame({"v": [1, 2], "d": 1}).to_parquet(tmp_path / "t", partition_cols="d")
    (tmp_path / "t/d=1_$folder$").touch()
    assert open_table(tmp_path / "t").rows == 2
    (tmp_path / "t/d=1/cut.parquet").touch()
    with pytest.warns(InputWarning, match=r"no bytes.*cut\.parquet"):
        assert open_table(tmp_path / "t").rows == 2


@pytest.mark.parametrize(
    ("write", "name"), [("to_stata", "Stata"), ("to_orc", "ORC"), ("to_pickle", "pickle")]
)
def test_a_binary_file_is_refused_by_what_it_is(tmp_path, write, name):
    getattr(pd.DataFrame({"v": [1]}), write)(
        tmp_path / "t.data", **{"version": 118} if name == "Stata" else {}
    )
    with pytest.raises(InputError, match=name):
        otdist.ingest(tmp_path / "t.data", tmp_path / "t.zarr")


def test_sparse_points_are_the_dense_ones(client):
    for each in None, client:
        found = otdist.sliced_wasserstein(
            sparse.csr_matrix(X), sparse.coo_array(Y), method="cells", client=each
        )
        assert found.value == pytest.approx(otdist.sliced_wasserstein(X, Y).value, abs=found.error_bound)
    assert otdist.sinkhorn(sparse.csc_matrix(X), Y).cost == pytest.approx(otdist.sinkhorn(X, Y).cost)
    with pytest.raises(InputError, match="sparse"):
        otdist.approximate_ot(sparse.csr_matrix(X), accuracy=0.1)


def test_a_masked_value_of_a_dask_array_is_named():
    mask = np.zeros(X.shape, bool)
    assert otdist.sliced_wasserstein(da.ma.masked_array(da.from_array(X, 100), mask), X).value == 0
    mask[150, 2] = True
    with pytest.raises(InputError, match=r"missing value.* row 150"):
        otdist.sliced_wasserstein(da.ma.masked_array(da.from_array(X, 100), mask), Y)


@pytest.mark.parametrize(
    ("lazy", "advice"), [(pl.LazyFrame, "collect"), (lambda frame: dd.from_pandas(frame, 2), "compute")]
)
def test_a_solver_refuses_a_lazy_frame_with_what_to_do(lazy, advice):
    frame = lazy(pd.DataFrame(X, columns=list("abcd")))
    with pytest.raises(InputError, match=advice):
        otdist.sinkhorn(frame, Y)


def test_a_job_refuses_a_lazy_polars_frame():
    frame = pl.LazyFrame(pd.DataFrame(X, columns=list("abcd")))
    with pytest.raises(InputError, match="collect"):
        otdist.audit(frame, frame, sensitive="a", outcome="b")


def test_numbers_for_names_and_polars_categories_give_the_same_audit():
    rng = np.random.default_rng(0)
    columns = {
        "income": rng.normal(size=900),
        "sex": rng.choice(["f", "m"], 900),
        "ok": rng.integers(2, size=900),
    }
    rates = pd.DataFrame(columns)[:200].groupby("sex").ok.mean()
    numbered = pd.DataFrame(columns).set_axis(range(3), axis=1)
    frames = [pl.DataFrame(columns).cast({"sex": kind}) for kind in (pl.Categorical, pl.Enum(["m", "f"]))]
    for frame, sex, ok in [(numbered, 1, 2), *((each, "sex", "ok") for each in frames)]:
        found = otdist.audit(frame[:200], frame, sensitive=sex, outcome=ok, seed=0)
        assert found.fairness["parity_gap"].value == pytest.approx(rates.max() - rates.min())
