"""Run the main jobs on every kind of source, with the installed command. It writes into the current folder."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

ROWS = 2000


def otdist(*arguments: str) -> dict:
    command = [Path(sys.executable).with_name("otdist"), *arguments, "--out", "lowest-run", "--overwrite"]
    # An older Prefect must not meet the user's own database.
    subprocess.run(command, check=True, env=os.environ | {"PREFECT_HOME": str(Path("prefect").absolute())})
    return json.loads(Path("lowest-run/result.json").read_text())


x = np.random.default_rng(0).normal(size=(ROWS, 3))
# A Delta log escapes such a key twice.
table = pa.table({"x": x[:, 0], "s": np.where(x[:, 1] > 0, "5% a", "b"), "y": (x.sum(axis=1) > 0) * 1})
pq.write_table(table, "t.parquet")
write_deltalake("delta", table, partition_by="s")
with SqlCatalog("lake", uri="sqlite:///catalog.db", warehouse=Path.cwd().as_uri()) as catalog:
    catalog.create_namespace("shop")
    (iceberg := catalog.create_table("shop.t", table.schema)).append(table)
with closing(sqlite3.connect("t.db")) as connection, connection:
    connection.execute("CREATE TABLE t(x, s, y)")
    connection.executemany("INSERT INTO t VALUES (:x, :s, :y)", table.to_pylist())

for arguments in (
    ["delta", iceberg.metadata_location, "--no-flow", "--workers", "1", "--performance-report"],
    ["t.parquet", "sqlite:///t.db?table=t", "--flow"],
):
    found = otdist("distance", *arguments)
    assert (found["reference"]["rows"], found["current"]["rows"]) == (ROWS, ROWS)
    assert found["distance"] < 1e-6, found["distance"]
otdist("sample", "delta", "--sensitive", "s", "--outcome", "y", "--size", "100", "--no-flow")
assert pq.read_metadata("lowest-run/sample.parquet").num_rows == 100
