"""Iceberg tables that PyIceberg writes, in a real catalog."""

import datetime as dt
import json
import os
import struct
import subprocess
import sys
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_tables import rows_in
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from pyroaring import BitMap

import otdist
from otdist.errors import InputError
from otdist.tables.opening import open_table
from otdist.tables.readers.read_options import Purpose


@pytest.fixture
def create(tmp_path):
    with SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("shop")

        def table(rows, is_empty=False):
            made = catalog.create_table("shop.sales", pa.table(rows).schema)
            if not is_empty:
                made.append(pa.table(rows))
            return made

        yield table


def in_order(table, by="v"):
    return pa.table(rows_in(table)).sort_by(by).to_pydict()


def add_deletes(table, path, format, content=DataFileContent.POSITION_DELETES):
    """PyIceberg commits no files of deletes, so its writer of manifests is told that it does."""
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=format,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    about = ManifestWriterV2._meta.fget
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        patch.setattr(ManifestWriterV2, "_meta", property(lambda self: about(self) | {"content": "deletes"}))
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as update:
            update.append_data_file(file)


def test_columns_follow_their_ids_through_changes_of_the_schema(create, client, tmp_path):
    table = create({"a": pa.array([1], pa.int32()), "secret": ["x"], "user": [{"age": 30}]})
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "audited").commit()
    with table.update_schema() as schema:
        schema.rename_column("a", "v").update_column("a", LongType()).delete_column("secret")
        schema.rename_column("user.age", "years")
    table.update_schema().add_column("secret", LongType()).commit()
    table.append(pa.table({"v": [2**40], "user": [{"years": 40}], "secret": [5]}))
    expected = {"v": [1, 2**40], "user.years": [30, 40], "secret": [None, 5]}
    assert in_order(otdist.ingest(table.metadata_location, tmp_path / "t.zarr", client=client)) == expected
    for version in first, "audited":
        assert rows_in(f"{table.metadata_location}@{version}") == {
            "a": [1],
            "secret": ["x"],
            "user.age": [30],
        }
    with pytest.raises(InputError, match=r"no branch, tag or snapshot 'old'.*audited"):
        rows_in(f"{table.metadata_location}@old")


def test_deleted_rows_are_gone_however_they_were_deleted(create, tmp_path):
    table = create({"v": range(10)})
    table.delete("v = 9")
    (path,) = (each.file.file_path for each in table.scan().plan_files())
    pq.write_table(
        pa.table({"file_path": [path, "other", path], "pos": [0, 1, 4]}), tmp_path / "deletes.parquet"
    )
    add_deletes(table, tmp_path / "deletes.parquet", FileFormat.PARQUET)
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<qi", 1, 0) + BitMap([7]).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    about = {
        "type": "deletion-vector-v1",
        "fields": [],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": 4,
    }
    about |= {"length": len(blob), "properties": {"referenced-data-file": path, "cardinality": "1"}}
    footer = json.dumps({"blobs": [about]}).encode()
    puffin = tmp_path / "deletes.puffin"
    puffin.write_bytes(b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1")
    add_deletes(table, puffin, FileFormat.PUFFIN)
    assert (
        rows_in(table.metadata_location) == table.scan().to_arrow().to_pydict() == {"v": [1, 2, 3, 5, 6, 8]}
    )
    add_deletes(table, tmp_path / "deletes.parquet", FileFormat.PARQUET, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(InputError, match="has equality deletes"):
        rows_in(table.metadata_location)


def test_a_key_skips_files_only_if_every_file_is_partitioned_by_it(create):
    rows = {"v": [1, 2], "day": [dt.date(2025, 1, 1), dt.date(2025, 1, 2)]}
    table = create(rows, is_empty=True)
    table.update_spec().add_identity("day").add_field("v", BucketTransform(2), "bucket").commit()
    table.append(pa.table(rows))
    purpose = Purpose(where=("day = '2025-01-02'",))
    assert in_order(table.metadata_location) == rows
    assert open_table(table.metadata_location, purpose=purpose).rows == 1
    table.update_spec().remove_field("day").commit()
    table.append(pa.table(rows))
    assert open_table(table.metadata_location, purpose=purpose).rows == 4


def test_files_without_ids_are_matched_by_the_tables_mapping(create, tmp_path):
    table = create({"a": [1]}, is_empty=True)
    pq.write_table(pa.table({"a": [1, 2]}), file := tmp_path / f"{uuid.uuid4()}.parquet")
    table.add_files([str(file)])
    table.update_schema().rename_column("a", "v").commit()
    assert rows_in(table.metadata_location) == {"v": [1, 2]}


def test_a_folder_is_read_only_if_it_says_which_version_is_current(create, tmp_path):
    metadata = Path(create({"v": [1]}).metadata_location.removeprefix("file://"))
    with pytest.raises(InputError, match="does not say which version is current"):
        rows_in(metadata.parents[1])
    (metadata.parent / "version-hint.text").write_text(metadata.name)
    assert rows_in(metadata.parents[1]) == rows_in(metadata.parents[1] / "data/*.parquet") == {"v": [1]}
    metadata.write_text("{")
    with pytest.raises(InputError, match="Cannot read the Iceberg table"):
        rows_in(metadata)


def test_the_command_takes_a_catalogs_name_and_its_output_is_as_private_as_the_rows(create, tmp_path):
    table = create({"v": [each % 7 for each in range(300)]})
    first = table.current_snapshot().snapshot_id
    table.delete("v = 0")
    for file in tmp_path.rglob("*.parquet"):
        file.chmod(0o600)

    def distance(*tables):
        # PyIceberg reads its settings once, on import.
        settings = {"PYICEBERG_CATALOG__LAKE__URI": f"sqlite:///{tmp_path}/catalog.db"}
        command = [sys.executable, "-m", "otdist_pipelines", "distance", *tables, "--no-flow", "--out", "run"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )

    refused = distance("iceberg://lake/shop.sales", "iceberg://lake/shop.other")
    assert (refused.returncode, "does not exist" in refused.stderr) == (2, True)
    assert distance(f"iceberg://lake/shop.sales@{first}", "iceberg://lake/shop.sales").returncode == 0
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["reference"]["rows"], result["current"]["rows"]) == (300, 257)
    assert not (tmp_path / "run/result.json").stat().st_mode & 0o077
