"""Folders and frames as other tools write them."""

import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from scipy import sparse

import otdist
from otdist.errors import InputError
from otdist.tables.opening import open_table
from otdist.tables.selection import load_rows

X, Y = np.random.default_rng(0).poisson(0.6, (2, 300, 4)).astype(float)


def test_a_delta_table_is_read_at_its_current_version(tmp_path):
    regions = ["north", "south east", None]
    write_deltalake(tmp_path, pd.DataFrame({"v": [7, 8, 9], "region": regions}), partition_by="region")
    write_deltalake(tmp_path, pd.DataFrame({"v": [1, 2, 3], "region": regions}), mode="overwrite")
    write_deltalake(tmp_path, pd.DataFrame({"v": [4, 5], "region": "north"}), mode="append")
    DeltaTable(tmp_path).delete("v = 4")
    expected = {"v": [1, 2, 3, 5], "region": [*regions, "north"]}
    assert load_rows(open_table(tmp_path)).sort_by("v").to_pydict() == expected


def test_a_delta_table_that_cannot_be_read_whole_is_refused(tmp_path, monkeypatch):
    write_deltalake(tmp_path, pd.DataFrame({"v": [1]}), configuration={"delta.enableDeletionVectors": "true"})
    with pytest.raises(InputError, match="deletionVectors"):
        open_table(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="`delta` extra"):
        open_table(tmp_path)


@pytest.mark.parametrize(
    ("log", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_lakes_are_never_read_as_plain_parquet(tmp_path, log, name):
    pd.DataFrame({"v": [1]}).to_parquet(tmp_path / "part.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(InputError, match=name):
        open_table(tmp_path)


def test_empty_parts_and_folder_markers_are_not_files(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    (parts / "0.csv").touch()
    (parts / "1.csv").write_text("v\n1\n2\n")
    assert otdist.ingest(parts / "*.csv", tmp_path / "a.zarr").rows == 2
    pd.DataFrame({"v": [1, 2], "d": 1}).to_parquet(tmp_path / "t", partition_cols="d")
    (tmp_path / "t/d=1_$folder$").touch()
    assert open_table(tmp_path / "t").rows == 2
    (tmp_path / "t/d=1/cut.parquet").touch()
    with pytest.raises(InputError, match=r"cut\.parquet"):
        open_table(tmp_path / "t")


@pytest.mark.parametrize(("write", "name"), [("to_feather", "Feather"), ("to_pickle", "pickle")])
def test_a_binary_file_is_refused_by_what_it_is(tmp_path, write, name):
    getattr(pd.DataFrame({"v": [1]}), write)(tmp_path / "t.data")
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
        otdist.solve(sparse.csr_matrix(X))


def test_a_masked_value_of_a_dask_array_is_named():
    mask = np.zeros(X.shape, bool)
    assert otdist.sliced_wasserstein(da.ma.masked_array(da.from_array(X, 100), mask), X).value == 0
    mask[150, 2] = True
    with pytest.raises(InputError, match=r"missing value.* row 150"):
        otdist.sliced_wasserstein(da.ma.masked_array(da.from_array(X, 100), mask), Y)


@pytest.mark.parametrize(
    ("lazy", "advice"), [(pl.LazyFrame, "collect"), (lambda frame: dd.from_pandas(frame, 2), "compute")]
)
def test_a_lazy_frame_is_refused_with_what_to_do(lazy, advice):
    frame = lazy(pd.DataFrame(X, columns=list("abcd")))
    for call in (
        lambda: otdist.sinkhorn(frame, Y),
        lambda: otdist.audit(frame, frame, sensitive="a", outcome="b"),
    ):
        with pytest.raises(InputError, match=advice):
            call()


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
