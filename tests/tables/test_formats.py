"""The same rows, whichever library and format they were saved in."""

import datetime as dt
import gzip
import json
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from otdist.errors import InputError, InputWarning
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.readers.json import file as json_file
from otdist.tables.readers.read_options import Purpose, ReadOptions
from otdist.tables.selection.rows import load_rows

WRITTEN = {
    "n": [1, None, 3],
    "x": [0.1, 1.234, -3.0],
    "city": ["Zu\u0308rich", "Zürich", None],
    "day": [dt.date(2024, 1, 31), None, dt.date(1999, 2, 1)],
    "at": [dt.datetime(2024, 1, 31, 1, 2, 3, 500000), dt.datetime(2024, 2, 1), None],
    "clock": [dt.time(1, 2, 3), dt.time(23, 0, 0, 250000), None],
    "wait": [dt.timedelta(seconds=90), None, dt.timedelta(days=2, milliseconds=500)],
}
MEANT = WRITTEN | {"city": ["Zürich", "Zürich", None], "wait": [90.0, None, 172800.5]}


def by_duckdb(table, path):
    duckdb.from_arrow(table).write_csv(str(path)) if path.suffix == ".csv" else duckdb.from_arrow(
        table
    ).write_parquet(str(path))


def as_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 2)


def in_units(table, path):
    types = {
        "at": pa.timestamp("ms"),
        "clock": pa.time32("ms"),
        "wait": pa.duration("ns"),
        "day": pa.date64(),
    }
    pq.write_table(
        pa.table({name: table[name].cast(types.get(name, table[name].type)) for name in WRITTEN}), path
    )


WRITERS = {
    "arrow.parquet": pq.write_table,
    "units.parquet": in_units,
    "spark.parquet": lambda table, path: pq.write_table(table, path, use_deprecated_int96_timestamps=True),
    "duckdb.parquet": by_duckdb,
    "duckdb.csv": by_duckdb,
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "pandas.feather": lambda table, path: table.to_pandas().to_feather(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "stream.arrows": as_stream,
}


@pytest.mark.parametrize("name", WRITERS)
def test_writers_agree(tmp_path, name):
    WRITERS[name](pa.table(WRITTEN), tmp_path / name)
    for table in open_table(tmp_path / name), ingest(tmp_path / name, tmp_path / "s"):
        assert load_rows(table).to_pydict() == MEANT
        assert table.columns[2].levels == ("Zürich",)


@pytest.mark.parametrize("frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_frames_agree(frame):
    assert load_rows(open_table(frame(WRITTEN))).to_pydict() == MEANT


def test_times_reach_from_year_1_to_9999_beside_nanoseconds(tmp_path):
    ends = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59)]
    pq.write_table(pa.table({"at": ends}), tmp_path / "1.parquet", use_deprecated_int96_timestamps=True)
    pq.write_table(pa.table({"at": pa.array([1001], pa.timestamp("ns"))}), tmp_path / "2.parquet")
    assert load_rows(open_table(tmp_path))["at"].to_pylist() == [*ends, dt.datetime(1970, 1, 1, 0, 0, 0, 1)]


def test_sparks_intervals_are_durations(tmp_path):
    spark = {"fields": [{"name": "wait", "type": "interval day to second"}]}
    table = pa.table(
        {"wait": [1_500_000]}, metadata={"org.apache.spark.sql.parquet.row.metadata": json.dumps(spark)}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    assert load_rows(open_table(tmp_path)).to_pydict() == {"wait": [1.5]}


KEY = uuid.UUID("123e4567-e89b-12d3-a456-426614174000")
NESTED = {
    "tags": [["a"], []],
    "key": pa.array([KEY.bytes, None], pa.binary(16)).cast(pa.uuid()),
    "user": [{"age": 30, "home": {"city": "Oslo"}, "history": [1, 2, 3]}, None],
    "scores": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
    "embedding": pa.array([None, [0.5, 1.5]], pa.list_(pa.float32())),
    "ragged": [[1.0], [1.0, 2.0]],
    "blob": [b"\xff", b"ok"],
    "serial": pa.array([Decimal(10**30), Decimal(1)], pa.decimal128(38)),
    "last": ["x", "y"],
}
FLAT = {
    "key": [str(KEY), None],
    "user.age": [30, None],
    "user.home.city": ["Oslo", None],
    "user.history": [[1.0, 2.0, 3.0], None],
    "embedding": [None, [0.5, 1.5]],
    "serial": [str(10**30), "1"],
    "last": ["x", "y"],
}


@pytest.mark.parametrize("form", ["frame", "parquet", "feather", "store", "store of a store"])
def test_what_cannot_be_read_is_left_out_and_named(tmp_path, form):
    given = pa.table(NESTED)
    if form != "frame":
        (as_stream if form == "feather" else pq.write_table)(given, given := tmp_path / "t")
    with pytest.warns(InputWarning) as said:
        for step in range(form.count("store")):
            given = ingest(given, tmp_path / f"{step}.zarr").url
        table = open_table(given)
    assert load_rows(table).to_pydict() == FLAT
    assert {str(each.message).split("'")[1] for each in said} == {"tags", "scores", "ragged", "blob"}


def test_a_vector_is_a_matrix_to_any_reader_of_zarr(tmp_path):
    x = np.random.default_rng(0).random((5000, 600), "f4")
    pl.DataFrame({"v": x}).write_parquet(tmp_path / "t.parquet")
    assert ingest(tmp_path / "t.parquet", tmp_path / "s").chunks == 2
    np.testing.assert_array_equal(zarr.open_group(tmp_path / "s")["v"][:], x, strict=True)


def test_python_objects_and_bins_are_no_reason_to_refuse_a_frame():
    frame = pd.DataFrame({"mixed": [1, "a"], "bin": pd.cut([1, 7], [0, 5, 10]), "x": [1, 2]})
    with pytest.warns(InputWarning, match="'mixed'"):
        assert load_rows(open_table(frame)).to_pydict() == {"bin": ["0 to 5", "5 to 10"], "x": [1, 2]}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_unused_column_may_hold_anything(tmp_path, suffix):
    for number, junk in enumerate([[1, 2, 3], ["?"]]):
        getattr(pd.DataFrame({"x": 1, "junk": junk}), f"to_{suffix}")(
            tmp_path / f"{number}.{suffix}", index=False
        )
    with pytest.raises(InputError, match="junk"):
        open_table(tmp_path)
    assert load_rows(open_table(tmp_path, purpose=Purpose(unused=("Junk",))))["x"].to_pylist() == [1] * 4


@pytest.mark.parametrize("name", ["t.jsonl", "t.json.gz", "t.log"])
def test_json_lines_are_typed_by_all_their_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(json_file, "BLOCK_BYTES", 300)
    rows = [{"x": 1, "at": "2024-01-31T10:00:00Z", "code": "2024-01-31", "a": {"b": None}}] * 20
    rows += [{"x": 0.75, "at": "2024-01-31T10:00:00.5+01:00", "code": "07", "a": {"b": 2}, "v": [1, 2.5]}]
    text = "".join(f"{json.dumps(row)}\r\n\n" for row in rows).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    *_, early, late = load_rows(ingest(tmp_path / name, tmp_path / "s")).to_pylist()
    at = dt.datetime(2024, 1, 31, 10, tzinfo=dt.UTC)
    assert early == {"x": 1.0, "at": at, "code": "2024-01-31", "a.b": None, "v": None}
    assert late == {
        "x": 0.75,
        "at": at - dt.timedelta(seconds=3599.5),
        "code": "07",
        "a.b": 2,
        "v": [1.0, 2.5],
    }


@pytest.mark.parametrize("text", ['{"x": 1}\n{"x": "a"}\n', '{"x": 1}\n{"x'])
def test_json_that_is_not_lines_of_one_shape(tmp_path, text):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match="JSON Lines"):
        open_table(tmp_path / "t.json")


def test_a_workbook_is_read_as_its_csv_would_be(tmp_path):
    frame = pd.DataFrame({name: WRITTEN[name] for name in ("n", "x", "city", "day", "at")})
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="xlsxwriter") as book:
        frame.assign(price=["$1", "$2", "$3"]).to_excel(
            book, sheet_name="Data", index=False, startrow=2, startcol=1
        )
        book.sheets["Data"].write("B1", "A title")
        frame[["x"]].to_excel(book, sheet_name="Notes")
    with pytest.raises(InputError, match=r"'Data', 'Notes'.*`sheet`"):
        ingest(tmp_path / "t.xlsx", tmp_path / "s")
    for decimal in None, ",":
        store = ingest(
            tmp_path / "t.xlsx", tmp_path / "s", ReadOptions(sheet="data", decimal=decimal), overwrite=True
        )
        assert load_rows(store).to_pydict() == {name: MEANT[name] for name in frame} | {"price": [1, 2, 3]}
