import decimal
import pickle

import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from otdist.errors import InputError
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.readers.read_options import ReadOptions
from otdist.tables.readers.typed_table import TypedTable
from otdist.tables.selection.rows import load_rows


def whole(table):
    return load_rows(table)


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame(
        {
            "x": np.float32([0.1, 2]),
            "n": [2**62 + 1, 0],
            "group": pd.Categorical(["z", "a"], ["z", "b", "a"]),
        },
        index=["p", "q"],
    )
    frame.to_parquet(tmp_path / "no-extension")
    assert isinstance(open_table(tmp_path / "no-extension"), TypedTable)
    store = ingest(tmp_path / "no-extension", tmp_path / "s")
    assert store.columns[2].levels == ("a", "z")
    assert whole(store).equals(
        pa.table({"x": np.float32([0.1, 2]), "n": [2**62 + 1, 0], "group": ["z", "a"]})
    )


def test_parquet_and_csv_of_the_same_values_have_one_fingerprint(tmp_path):
    pq.write_table(pa.table({"a": [1, -9], "b": ["x", "y"], "c": [7, 8]}), tmp_path / "t.parquet")
    (tmp_path / "t.csv").write_text("a,b,c\n1,x,7\n-9,y,8\n")
    options = ReadOptions(na=("-9",), text=("c",))
    one, other = (ingest(tmp_path / f"t.{kind}", tmp_path / kind, options) for kind in ("csv", "parquet"))
    assert whole(other).to_pydict() == {"a": [1, None], "b": ["x", "y"], "c": ["7", "8"]}
    assert one.fingerprint == other.fingerprint


def test_a_partitioned_folder_keeps_its_keys(tmp_path):
    table = pa.table({"x": [1.0, 2.0, 3.0], "year": [2023, 2024, 2024], "code": ["01", "a b", None]})
    pq.write_to_dataset(table, tmp_path / "d", partition_cols=["year", "code"])
    (tmp_path / "d/_SUCCESS").touch()
    for source in ("d", "d/**/*.parquet"):
        assert whole(ingest(tmp_path / source, tmp_path / "s", overwrite=True)).sort_by("x").equals(table)


def test_files_share_the_widest_type(tmp_path):
    pq.write_table(pa.table({"a": [1], "b": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [decimal.Decimal("0.25")]}), tmp_path / "2.parquet")
    store = ingest(tmp_path / "*.parquet", tmp_path / "s")
    assert whole(store).to_pydict() == {"a": [1.0, 0.25], "b": [None, "x"]}


@pytest.mark.parametrize(
    ("second", "message"),
    [(["x"], "`text='a'`"), ([2**62 + 1], "unaltered"), ([[1, 2]], "is large_list")],
)
def test_files_that_cannot_share_a_type(tmp_path, second, message):
    pq.write_table(pa.table({"a": [0.5]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"a": second}), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=message):
        ingest(tmp_path / "*.parquet", tmp_path / "s")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent.csv", "no file"), ("*.tsv", "Nothing matches"), ("d", "glob"), ("cut.parquet", "Cannot read")],
)
def test_inputs_that_cannot_be_read(tmp_path, source, message):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/t.csv").write_text("a\n1\n")
    (tmp_path / "d/README.md").write_text("a\n1\n")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1\x15 and no more")
    with pytest.raises(InputError, match=message):
        ingest(tmp_path / source, tmp_path / "s")


@pytest.mark.parametrize("form", ["C", "F", "big-endian", "zarr 2", "zarr 3"])
def test_arrays_are_read_in_place(tmp_path, form):
    values = np.random.default_rng(0).random((2**18 + 7, 3), "f4")
    path = tmp_path / ("a.zarr" if "zarr" in form else "a.npy")
    if "zarr" in form:
        zarr.create_array(path, data=values, chunks=(100_000, 2), zarr_format=int(form[-1]))
    else:
        np.save(path, values.astype(">f4") if form == "big-endian" else np.asarray(values, order=form))
    table = pickle.loads(pickle.dumps(open_table(path)))
    np.testing.assert_array_equal(table.read(1, ["x2", "x0"]).to_pandas(), values[2**18 :, [2, 0]])
    for found in (table, ingest(path, tmp_path / "s")):
        np.testing.assert_array_equal(whole(found).to_pandas(), values, strict=True)


def test_records_and_vectors(tmp_path):
    records = np.array([(1, "é", "2024-01-02")], [("n", "i2"), ("word", "U3"), ("day", "M8[D]")])
    np.save(tmp_path / "r.npy", records)
    np.save(tmp_path / "v.npy", np.array([True, False]))
    table = open_table(tmp_path / "r.npy")
    assert [column.kind for column in table.columns] == ["number", "text", "time"]
    assert whole(table).to_pylist() == [dict(zip(records.dtype.names, records[0].item(), strict=True))]
    assert whole(open_table(tmp_path / "v.npy")).to_pydict() == {"x0": [True, False]}
    assert table.fingerprint != open_table(tmp_path / "v.npy").fingerprint


def test_a_changed_array_has_a_new_fingerprint_and_stops_a_run(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(4))
    table = open_table(tmp_path / "a.npy")
    before = table.fingerprint
    np.save(tmp_path / "a.npy", np.array([0, 0, 0, 1.0]))
    assert open_table(tmp_path / "a.npy").fingerprint != before
    np.save(tmp_path / "a.npy", np.zeros(5))
    with pytest.raises(InputError, match="changed"):
        table.read(0, ["x0"])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "Python objects"),
        (np.zeros(2, complex), "real numbers"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((0, 2)), "no rows"),
        (np.zeros((1, 5000)), "limit"),
    ],
)
def test_arrays_that_are_not_tables(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        open_table(tmp_path / "a.npy")


def test_damaged_and_foreign_arrays(tmp_path):
    np.save(tmp_path / "cut.npy", np.zeros(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    (tmp_path / "text.npy").write_text("a,b\n1,2\n3,4\n")
    zarr.open_group(tmp_path / "group", mode="w")
    zarr.create_array(tmp_path / "p", shape=(2,), dtype="f8", filters=[numcodecs.Pickle()], zarr_format=2)
    for name, message in {
        "cut.npy": "truncated",
        "text.npy": "Cannot read",
        "group": "group",
        "p": "pickle",
    }.items():
        with pytest.raises(InputError, match=message):
            open_table(tmp_path / name)
