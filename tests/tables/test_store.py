import datetime as dt
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
import zarr
from damage import DAMAGES, damage
from made_tables import store_of

from otdist.errors import InputError, StoreError
from otdist.execution.executor import Executor
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.selection.rows import Selection, load_rows, take_rows
from otdist.tables.store.reader import open_store
from otdist.tables.store.resuming import kept_store

ROWS = 2**18 + 5


def whole(store):
    return load_rows(store)


def counting(out, start=0, **options):
    values = np.arange(start, start + ROWS)
    return store_of({"a": values, "b": pa.array(-values, mask=values == 3)}, out, **options)


def invented():
    return pa.record_batch(
        {
            "height": pa.array([1.5, None, -0.25], pa.float32()),
            "id": [2**62 + 1, 2, None],
            "small": pa.array([1, 2, 255], pa.uint8()),
            "member": [True, None, False],
            "city/town": ["Zürich", None, "Oslo"],
            "note": pa.array(["long " * 60, "", None], pa.large_string()),
            "born": [dt.date(1960, 1, 2), None, dt.date(2024, 2, 29)],
            "seen": pa.array([None, 0, 1_700_000_000_123], pa.timestamp("ms", "UTC")),
            "nothing": pa.nulls(3),
        }
    )


def test_a_version_1_store_opens_whole():
    store = open_store(Path(__file__).parent / "fixtures" / "version-1.zarr")
    assert whole(store).equals(pa.Table.from_batches([invented()]))
    assert [column.kind for column in store.columns] == [
        *["number"] * 4,
        "category",
        "text",
        "time",
        "time",
        "empty",
    ]
    assert store.fingerprint == "4282b70ce2ba88cd0313657ee9a558c6"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("repeats", [1, 30_000])
def test_every_type_comes_back_and_zarr_reads_it_too(tmp_path, repeats):
    batch = invented().take(np.tile([0, 1, 2], repeats))
    store = store_of(pa.Table.from_batches([batch[:2], batch[2:2], batch[2:]]), tmp_path / "s")
    assert store.chunks == (1 if repeats == 1 else 2)
    assert whole(store).equals(pa.Table.from_batches([batch]))

    group = zarr.open_group(tmp_path / "s", mode="r")
    assert len(dict(group.arrays())) == len(store.columns)
    assert group["height"].dtype == np.float32
    np.testing.assert_array_equal(group["height"][-3:], [1.5, np.nan, -0.25])
    assert group["id"][-3] == 2**62 + 1
    assert list(group["_missing/id"][-3:]) == [False, False, True]
    assert list(group["_column4"][-3:]) == [1, -1, 0]
    assert group["_column4"].attrs["levels"] == ["Oslo", "Zürich"]
    assert group["note"][-3:][0] == "long " * 60
    assert group["born"][-1] == np.datetime64("2024-02-29")
    assert group["seen"][-1] == np.datetime64(1_700_000_000_123, "ms")
    statistics = group["_manifest"].attrs["columns"][0]["statistics"]
    assert statistics == {"missing": repeats, "min": -0.25, "max": 1.5}


@pytest.mark.parametrize(("columns", "chunk_rows"), [(1, 2**18), (16, 2**18), (17, 2**17), (1100, 2**12)])
def test_chunks_are_sized_by_the_schema(columns, chunk_rows):
    batch = pa.record_batch({f"x{index}": np.zeros(1, "f4") for index in range(columns)})
    assert store_of(batch, f"memory://sizes/{columns}").chunk_rows == chunk_rows


def test_the_fingerprint_follows_names_and_values_only(tmp_path):
    def fingerprint(*batches):
        return store_of(pa.concat_tables(map(pa.table, batches)), tmp_path / "s", overwrite=True).fingerprint

    assert fingerprint({"a": [0, 1]}) == fingerprint({"a": [0]}, {"a": [1]})
    different = [{"a": [0, 1]}, {"a": [1, 0]}, {"b": [0, 1]}, {"a": [None, 1]}, {"a": ["x"]}, {"a": ["y"]}]
    assert len(set(map(fingerprint, different))) == len(different)


def swap(one, other):
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new, 1))


DAMAGE = {
    "missing chunk": (lambda s: (s / "a/c/1").unlink(), "a/c/1 is missing"),
    "missing column": (lambda s: shutil.rmtree(s / "a"), "is missing"),
    "missing mask": (lambda s: (s / "_missing/b/c/0").unlink(), "is missing"),
    "flipped bit": (lambda s: edit(s / "a/c/0", b"\x07", b"\x06"), "checksum"),
    "truncated chunk": (lambda s: (s / "a/c/0").write_bytes(b""), "checksum"),
    "swapped chunks": (lambda s: swap(s / "a/c/0", s / "a/c/1"), "checksum"),
    "swapped columns": (lambda s: swap(s / "a/c/0", s / "b/c/0"), "checksum"),
    "missing manifest": (lambda s: (s / "_manifest/zarr.json").unlink(), "unfinished"),
    "truncated manifest": (lambda s: (s / "_manifest/zarr.json").write_text('{"attr'), "cannot be read"),
    "edited manifest": (lambda s: edit(s / "_manifest/zarr.json", b"int64", b"double"), "altered"),
    "missing checksums": (lambda s: (s / "_manifest/checksums/c/0").unlink(), "checksums"),
    "newer format": (lambda s: edit(s / "_manifest/zarr.json", b'"format": 2', b'"format": 3'), "Upgrade"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_and_can_be_overwritten(tmp_path, damage):
    counting(tmp_path / "s")
    harm, message = DAMAGE[damage]
    harm(tmp_path / "s")
    with pytest.raises(StoreError, match=message):
        whole(open_table(tmp_path / "s"))
    assert counting(tmp_path / "s", overwrite=True).read(1, ["a"])["a"][0].as_py() == 2**18


def test_another_stores_manifest_is_an_error(tmp_path):
    counting(tmp_path / "s")
    counting(tmp_path / "t", start=1)
    shutil.copytree(tmp_path / "t/_manifest", tmp_path / "s/_manifest", dirs_exist_ok=True)
    with pytest.raises(StoreError, match="checksum"):
        whole(open_store(tmp_path / "s"))


def test_a_store_replaced_in_mid_run_is_an_error(tmp_path):
    store = counting(tmp_path / "s")
    sent = pickle.dumps(store)
    assert len(sent) < 200 + len(str(tmp_path))
    counting(tmp_path / "s", start=1, overwrite=True)
    for stale in (store, pickle.loads(sent)):
        with pytest.raises(StoreError, match="replaced"):
            stale.read(0, ["a"])


def test_workers_take_rows(tmp_path, client):
    store = counting(tmp_path / "s")
    taken = take_rows(Selection.whole(store), [2**18, 2**18 + 4], Executor(client))[0]
    assert taken["a"].to_pylist() == [2**18, 2**18 + 4]


def test_take_rows(tmp_path):
    store = counting(tmp_path / "s")
    rows = [0, 3, 3, 2**18 - 1, 2**18, ROWS - 1]
    assert take_rows(Selection.whole(store), rows, Executor())[0]["a"].to_pylist() == rows
    assert store.read(1, []).num_rows == 5
    for wrong in ([2, 1], [-1], [ROWS]):
        with pytest.raises(InputError, match="sorted"):
            take_rows(Selection.whole(store), wrong, Executor())


def test_a_killed_write_never_looks_finished(tmp_path):
    script = f"""
import os, numpy
os.environ["OTDIST_THREADS"] = "1"
from made_tables import store_of
store_of({{"a": numpy.arange({ROWS})}}, {json.dumps(str(tmp_path / "s"))}, lambda chunk: chunk and os._exit(9))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=False).returncode
        == 9
    )
    assert (tmp_path / "s/a/c/0").exists()
    with pytest.raises(StoreError, match="unfinished"):
        open_table(tmp_path / "s")


def test_bad_input_leaves_the_existing_store(tmp_path):
    before = store_of(invented(), tmp_path / "s")
    (tmp_path / "bad.csv").write_text("a,b\n1,2\n3,4\nx,5\n")
    with pytest.raises(InputError, match="`overwrite"):
        store_of(invented(), tmp_path / "s")
    with pytest.raises(InputError, match="'x'"):
        ingest(tmp_path / "bad.csv", tmp_path / "s", overwrite=True)
    with pytest.raises(ZeroDivisionError):
        store_of({"a": np.arange(ROWS)}, tmp_path / "s", lambda chunk: 1 / (1 - chunk), overwrite=True)
    assert whole(open_store(tmp_path / "s")).equals(whole(before))


def test_overwrite_deletes_only_a_store(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("a\n1\n")
    ingest(table, tmp_path / "s")
    (tmp_path / "link").symlink_to(tmp_path / "s")
    zarr.open_group(tmp_path / "other.zarr", mode="w")
    (tmp_path / "notes.txt").write_text("mine")
    ingest(table, tmp_path / "annotated")
    (tmp_path / "annotated/a/notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for source, out in [
        *((table, out) for out in ("t.csv", ".", "other.zarr", "notes.txt", "notes.txt/s", "annotated")),
        *((tmp_path / "s", out) for out in ("s", "link", "s/inner")),
    ]:
        with pytest.raises(InputError):
            ingest(source, tmp_path / out, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_file_system_that_is_not_local():
    memory = fsspec.filesystem("memory")
    memory.pipe({"/remote/1.csv": b"a,b\n1,x\n", "/remote/2.csv": b"a,b\n2,\n"})
    ingest("memory://remote/1.csv", "memory://remote/store")
    store = ingest("memory://remote/*.csv", "memory://remote/store", overwrite=True)
    assert whole(pickle.loads(pickle.dumps(store))).to_pydict() == {"a": [1, 2], "b": ["x", None]}
    memory.rm("/remote/store/a/c/0")
    with pytest.raises(StoreError, match="missing"):
        whole(store)


def test_a_kept_store_is_taken_up_only_if_every_file_is_whole(tmp_path):
    columns = {
        "x": [1.0, None],
        "word": ["a", "b"],
        "vector": pa.array([[1.0, 2.0]] * 2, pa.list_(pa.float32(), 2)),
    }
    store_of(columns, store := tmp_path / "s")
    assert kept_store(str(store), Executor()).rows == 2
    for number, path in enumerate([path for path in store.rglob("*") if path.is_file()]):
        store_of(columns, store, overwrite=True)
        damage(path, how=DAMAGES[number % 5])
        assert kept_store(str(store), Executor()) is None, path
