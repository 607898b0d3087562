"""Delta tables by their protocol. What deltalake cannot write is written here as the protocol says."""

import base64
import datetime as dt
import json
import stat
import struct
import uuid
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from made_tables import rows_in
from pyroaring import BitMap

import otdist
from otdist.errors import InputError, InputWarning

Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def commit(folder, *actions):
    (log := folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def column(name, type="long", id=None):
    mapping = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": f"col-{id}"}
    return {"name": name, "type": type, "nullable": True, "metadata": mapping if id else {}}


def create(folder, columns, *features, keys=(), mapping="none"):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": columns}),
        "partitionColumns": list(keys),
        "configuration": {"delta.columnMapping.mode": mapping},
    }
    protocol = versions | {"readerFeatures": features, "writerFeatures": features}
    commit(folder, {"protocol": protocol}, {"metaData": metadata})


def add(folder, file, rows, path=None, keys=None):
    (file := folder / file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(rows), file, row_group_size=70_001)
    action = {
        "path": path or file.relative_to(folder).as_posix(),
        "partitionValues": keys or {},
        "size": file.stat().st_size,
        "modificationTime": 1,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(pa.table(rows))}),
    }
    commit(folder, {"add": action})
    return action


def delete(folder, added, positions):
    """Give a file a deletion vector."""
    name = uuid.uuid4()
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()
    content = struct.pack(">bi", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / f"deletion_vector_{name}.bin").write_bytes(content)
    vector = {
        "storageType": "u",
        "pathOrInlineDv": base64.b85encode(name.bytes).translate(Z85).decode(),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": len(positions),
    }
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 2}
    commit(folder, {"remove": removed}, {"add": added | {"deletionVector": vector}})


def test_deleted_rows_are_gone_in_every_row_group_and_on_workers(tmp_path, client):
    create(table := tmp_path / "a b", [column("v"), column("word", "string")], "deletionVectors")
    v = np.arange(300_000)
    is_gone = (v % 7 == 0) | ((v >= 70_001) & (v < 140_002))
    words = np.where(is_gone, "erased", "kept")
    delete(table, add(table, "x/part.parquet", {"v": v, "word": words}), v[is_gone].tolist())
    delete(table, add(table, "part.parquet", {"v": [-1, -2], "word": ["erased"] * 2}), [0, 1])
    store = otdist.ingest(table, tmp_path / "t.zarr", client=client)
    assert store.columns[1].levels == ("kept",)
    assert rows_in(store)["v"] == rows_in(f"{table}/**/*.parquet")["v"] == v[~is_gone].tolist()
    assert sorted(pa.table(DeltaTable(table).scan(["v"]))["v"].to_pylist()) == v[~is_gone].tolist()
    assert len(rows_in(f"{table}@v1")["v"]) == len(v)
    next(table.glob("*.bin")).write_bytes(b"\1damaged")
    with pytest.raises(InputError, match="Cannot read the Delta table"):
        rows_in(table)


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_mapped_columns_have_the_logs_names_and_dropped_ones_stay_hidden(tmp_path, mapping):
    user = {"type": "struct", "fields": [column("age", id=4)]}
    columns = [column("v", id=2), column("user", user, 3), column("new", id=5), column("day", "date", 6)]
    create(tmp_path, columns, "columnMapping", keys=["day"], mapping=mapping)

    def stored(id, type):
        name = f"col-{id}" if mapping == "name" else f"other-{id}"
        return pa.field(name, type, metadata={"PARQUET:field_id": str(id)})

    schema = pa.schema(
        [stored(1, pa.string()), stored(3, pa.struct([stored(4, pa.int64())])), stored(2, pa.int64())]
    )
    rows = pa.table([["secret"], [(30,)], [7]], schema=schema)
    add(tmp_path, "col-6=2025-01-02/part.parquet", rows, keys={"col-6": "2025-01-02"})
    expected = {"v": [7], "user.age": [30], "new": [None], "day": [dt.date(2025, 1, 2)]}
    assert rows_in(tmp_path) == rows_in(tmp_path / "*/*.parquet") == expected


def test_a_column_has_the_logs_type_and_a_variant_is_left_out(tmp_path):
    create(tmp_path, [column("v", "double"), column("extra", "variant")], "typeWidening", "variantType")
    add(tmp_path, "part.parquet", {"v": pa.array([1], pa.int8()), "_row_id": [5]})
    with pytest.warns(InputWarning, match="'extra' is left out, since it holds variants"):
        assert repr(rows_in(tmp_path)["v"]) == "[1.0]"


def test_a_clone_reads_files_outside_its_folder_and_keeps_them_private(tmp_path):
    create(clone := tmp_path / "clone", [column("day", "date")], "deletionVectors")
    source = tmp_path / "100% source/part.parquet"
    days = [dt.date(2025, 1, day) for day in (1, 2, 3)]
    delete(clone, add(clone, source, {"day": days}, source.as_uri()), [1])
    assert rows_in(clone) == {"day": days[::2]}
    add(clone, "own.parquet", {"day": days[:1]})
    with pytest.raises(InputError, match="files outside its folder"):
        rows_in(clone / "*.parquet")
    source.chmod(0o600)
    otdist.ingest(f"{clone}@v2", tmp_path / "t.zarr")
    assert stat.S_IMODE((tmp_path / "t.zarr").stat().st_mode) == 0o700


def test_two_versions_are_compared(tmp_path):
    v = np.random.default_rng(0).normal(size=500)
    write_deltalake(tmp_path, pa.table({"v": v}), configuration={"delta.enableDeletionVectors": "true"})
    write_deltalake(tmp_path, pa.table({"v": v + 1}), mode="overwrite")
    found = otdist.compare(f"{tmp_path}@v0", f"{tmp_path}@v1")
    assert found.distance == otdist.compare({"v": v}, {"v": v + 1}).distance > 0
    for version, message in ("v2", "Cannot read version 2"), ("old", "is a number"):
        with pytest.raises(InputError, match=message):
            rows_in(f"{tmp_path}@{version}")


def test_a_v2_checkpoint_stands_for_the_commits_before_it(tmp_path):
    create(tmp_path, [column("v")], "v2Checkpoint")
    add(tmp_path, "part.parquet", {"v": [1, 2]})
    commits = sorted(tmp_path.glob("_delta_log/*.json"))
    actions = [json.dumps({"checkpointMetadata": {"version": 1}}), *(each.read_text() for each in commits)]
    (tmp_path / f"_delta_log/{1:020}.checkpoint.{uuid.uuid4()}.json").write_text("\n".join(actions))
    commits[0].unlink()
    assert rows_in(tmp_path) == {"v": [1, 2]}


def test_an_unknown_feature_and_a_replaced_file_are_refused(tmp_path):
    create(tmp_path / "future", [column("v")], "hiddenRows")
    with pytest.raises(InputError, match="hiddenRows"):
        rows_in(tmp_path / "future")
    create(tmp_path / "t", [column("v")])
    add(tmp_path / "t", "part.parquet", {"v": [1, 2]})
    pq.write_table(pa.table({"v": [1]}), tmp_path / "t/part.parquet")
    with pytest.raises(InputError, match="has 1 rows, but its table's log says 2"):
        rows_in(tmp_path / "t")


def test_a_vacuumed_version_is_refused_with_its_cause(tmp_path):
    for each in 1, 2:
        write_deltalake(tmp_path, pa.table({"v": [each]}), mode="overwrite")
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match=r"is gone.*vacuum"):
        rows_in(f"{tmp_path}@v0")


def test_the_monitor_reads_a_file_again_once_rows_are_deleted_from_it(tmp_path):
    create(table := tmp_path / "t", [column("day", "date"), column("v")], "deletionVectors")
    added = [
        add(table, f"{day}.parquet", {"day": [dt.date(2025, 1, day)] * 9, "v": range(9)}) for day in (1, 2, 3)
    ]
    otdist.monitor(table, time="day", out=tmp_path / "run")
    delete(table, added[1], [3])
    found = otdist.monitor(table, time="day", out=tmp_path / "run")
    assert ([each.rows for each in found.periods], found.to_dict()["parts_read"]) == ([9, 8, 9], 1)
