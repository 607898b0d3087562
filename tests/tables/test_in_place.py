"""Files that are read where they lie, by any process, and stores that are written from them."""

import csv
import functools
import io
import json
import subprocess
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import otdist
from otdist.errors import InputError, LocalWorkWarning, StoreError
from otdist.execution.executor import Executor
from otdist.files.location import Location
from otdist.tables import schema
from otdist.tables.opening import open_files, open_table
from otdist.tables.readers import segmented
from otdist.tables.readers.csv import spans as csv_spans
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.readers.inputs import find_inputs
from otdist.tables.readers.parquet import file as parquet_file
from otdist.tables.readers.read_options import Purpose, ReadOptions
from otdist.tables.selection.rows import Selection, load_rows, take_rows
from otdist.tables.store.writer import _Writer
from otdist.tables.surveys import profile_columns, select_rows

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
THREADS = Executor()


def orders(rows):
    rng = np.random.default_rng(rows)
    return pa.table(
        {
            "price": pa.array(rng.normal(1e6, 1, rows), mask=rng.random(rows) < 0.1),
            "items": rng.integers(5, size=rows),
            "city": pa.array(rng.choice(["Oslo", "Lima", "Pune"], rows), mask=rng.random(rows) < 0.1),
            "note": pa.array([f'line one\nline "{k}", and more' for k in range(rows)], pa.large_string()),
        }
    )


@settings(seeded, max_examples=25)
@given(
    files=st.lists(st.integers(0, 400), min_size=1, max_size=3).filter(lambda sizes: sum(sizes) > 100),
    group=st.integers(1, 300),
    chunk_rows=st.sampled_from([16, 64, 4096]),
)
def test_parquet_in_any_files_and_row_groups_is_the_same_table(
    tmp_path, monkeypatch, files, group, chunk_rows
):
    monkeypatch.setattr(segmented, "rows_per_chunk", lambda row_bytes: chunk_rows)
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 32)
    expected = orders(sum(files))
    (folder := tmp_path / uuid.uuid4().hex).mkdir()
    for number, size in enumerate(files):
        pq.write_table(
            expected.slice(sum(files[:number]), size), folder / f"{number}.parquet", row_group_size=group
        )
    table = open_table(folder)
    assert load_rows(table).equals(expected)

    selection = select_rows(table, ["items > 1"], THREADS, ["city"])
    kept = expected.to_pandas().query("items > 1").dropna(subset="city")
    assert take_rows(selection, np.arange(0, len(kept), 7), THREADS)[1].tolist() == kept.index[::7].tolist()
    profile = profile_columns(selection, table.names, THREADS)
    assert profile["city"].counts == kept.city.value_counts().to_dict()
    assert profile["price"].mean == pytest.approx(kept.price.mean(), rel=1e-14)
    assert profile["price"].std == pytest.approx(kept.price.std(ddof=0), rel=1e-8)


CELLS = st.text('ab,"\n é', max_size=12).map(lambda text: f"x{text}y")


@settings(seeded, max_examples=60)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=3, max_size=40),
    span=st.integers(8, 200),
    strays=st.sets(st.integers(0, 39), max_size=3),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_text_cut_anywhere_gives_the_rows_that_were_written(tmp_path, monkeypatch, rows, span, strays, end):
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", span)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator=end)
    writer.writerow(["number", "first", "second"])
    for number in range(len(rows)):
        if number in strays:
            rows[number] = '5" disk', "plain"
            text.write(f'{number},5" disk,plain{end}')
        else:
            writer.writerow([number, *rows[number]])
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    table = open_files(
        find_inputs([tmp_path / "t.csv"]), ReadOptions(delimiter=",", skip_rows=0), Purpose(), THREADS
    )
    assert [tuple(row.values()) for row in load_rows(table).to_pylist()] == [
        (k, *row) for k, row in enumerate(rows)
    ]


def test_line_breaks_in_quotes_do_not_stop_a_file_from_being_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 1000)
    orders(500).to_pandas().to_csv(tmp_path / "t.csv", index=False)
    assert len(open_table(tmp_path / "t.csv")._spans) > 20


@pytest.mark.parametrize(
    ("line", "message"), [("1,2,3", "Line 702 "), ("one,2", "data row 701 "), ('"1,2', "Line 702 ")]
)
def test_a_fault_in_a_late_span_is_named_by_its_place_in_the_file(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 100)
    (tmp_path / "t.csv").write_text("\n".join(["a,b", *["1,2"] * 700, line, *["1,2"] * 300]))
    with pytest.raises(InputError, match=message):
        otdist.ingest(tmp_path / "t.csv", tmp_path / "t.zarr")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_workers_write_the_store_that_threads_write(tmp_path, monkeypatch, client, name):
    monkeypatch.setattr(schema, "CHUNK_BYTES", 1)
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 50_000)
    frame = orders(70_000).to_pandas()
    path = tmp_path / name
    frame.to_parquet(path, row_group_size=9000) if "parquet" in name else frame.to_csv(path, index=False)
    with get_task_stream(client) as stream:
        there = otdist.ingest(path, tmp_path / "workers", client=client)
    assert any(task["key"][0].startswith("writing_the_store") for task in stream.data)
    assert there.fingerprint == otdist.ingest(path, tmp_path / "threads").fingerprint
    assert subprocess.run(["diff", "-r", tmp_path / "workers", tmp_path / "threads"]).returncode == 0
    pd.testing.assert_frame_equal(load_rows(there).to_pandas(), frame)


def test_a_file_that_workers_cannot_see_is_ingested_by_the_driver(tmp_path, client):
    place = Location("memory://unseen/t.csv")
    place.fs.pipe_file(place.path, b"a\n1\n2\n")
    with pytest.warns(LocalWorkWarning, match="cannot see memory://unseen"):
        assert otdist.ingest(place.url, tmp_path / "t.zarr", client=client).rows == 2


def test_a_store_keeps_the_profile_that_a_pass_would_find(tmp_path):
    pq.write_table(expected := orders(3000), tmp_path / "t.parquet")
    kept = otdist.ingest(tmp_path / "t.parquet", tmp_path / "t.zarr").stored_profile()
    for name, column in profile_columns(
        Selection.whole(ArrowTable(expected)), expected.column_names, THREADS
    ).items():
        figures = [*(vars(column).keys() - {"numbers"}), "minimum", "maximum", "mean", "std", "value_counts"]
        np.testing.assert_equal(*([getattr(each, key) for key in figures] for each in (kept[name], column)))
    path = tmp_path / "t.zarr/_manifest/profile/c/0"
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1))
    with pytest.raises(StoreError, match="checksum"):
        otdist.open_store(tmp_path / "t.zarr").stored_profile()


def test_functions_read_parquet_in_place(tmp_path, client):
    x, y = np.random.default_rng(0).normal(size=(2, 3000, 2))
    pq.write_table(pa.table({"u": x[:, 0], "v": x[:, 1]}), tmp_path / "x.parquet", row_group_size=700)
    expected = otdist.sliced_wasserstein(x, y, slices=8).value
    assert otdist.sliced_wasserstein(
        tmp_path / "x.parquet", y, slices=8, client=client
    ).value == pytest.approx(expected, rel=1e-12)
    assert otdist.sinkhorn(str(tmp_path / "*.parquet"), y[:50]).cost == pytest.approx(
        otdist.sinkhorn(x, y[:50]).cost
    )


def test_parquet_that_is_rewritten_between_passes_is_refused(tmp_path):
    pq.write_table(orders(200), tmp_path / "t.parquet")
    table = open_table(tmp_path / "t.parquet")
    pq.write_table(orders(200).sort_by("items"), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="changed while"):
        load_rows(table)
    assert open_table(tmp_path / "t.parquet").fingerprint != table.fingerprint


def test_a_wide_store_is_profiled_when_it_is_used(tmp_path):
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).normal(size=(20, 600)))
    store = otdist.ingest(tmp_path / "x.npy", tmp_path / "x.zarr")
    assert store.stored_profile() is None and not (tmp_path / "x.zarr/_manifest/profile").exists()
    assert profile_columns(Selection.whole(store), ["x599"], THREADS)["x599"].mean == pytest.approx(
        x[:, 599].mean()
    )


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_strings_are_read(tmp_path, encoding):
    expected = pa.table({"letter": list("abc") * 1000})
    pq.write_table(expected, tmp_path / "t.parquet", use_dictionary=False, column_encoding=encoding)
    assert load_rows(open_table(tmp_path / "t.parquet")).equals(expected)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet"])
def test_a_file_that_is_one_task_resumes_from_its_finished_chunks(tmp_path, monkeypatch, name):
    monkeypatch.setenv("OTDIST_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(schema, "CHUNK_BYTES", 1)
    frame = orders(10 * 4096).to_pandas()
    frame.to_parquet(tmp_path / name) if "parquet" in name else frame.to_csv(tmp_path / name, index=False)
    chunks = []

    @functools.wraps(_Writer.write)
    def write(writer, start, batch, write=_Writer.write):
        chunks.append(start // 4096)
        if len(chunks) == 9:
            raise KeyboardInterrupt
        return write(writer, start, batch)

    monkeypatch.setattr(_Writer, "write", write)
    with pytest.raises(KeyboardInterrupt):
        otdist.ingest(tmp_path / name, tmp_path / "resumed")
    otdist.ingest(tmp_path / name, tmp_path / "resumed")
    assert chunks == [*range(9), 8, 9]
    otdist.ingest(tmp_path / name, tmp_path / "undisturbed")
    assert subprocess.run(["diff", "-r", tmp_path / "resumed", tmp_path / "undisturbed"]).returncode == 0
