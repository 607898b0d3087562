import datetime
import decimal
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from otdist.errors import StoreError
from otdist.execution.parquet_parts import ParquetParts


def mixed_rows(rows):
    rng = np.random.default_rng(0)
    columns = {
        "word": rng.choice(["a", "é", "long" * 100], rows),
        "flag": pa.array(rng.random(rows) < 0.5, mask=rng.random(rows) < 0.1),
        "price": [decimal.Decimal(each).scaleb(-2) for each in range(rows)],
        "time": [datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)] * rows,
        "list": [[1.5] * (each % 3) for each in range(rows)],
        "record": [{"k": each} for each in range(rows)],
    }
    # A list of more than 14 items has a longer header.
    return pa.table(columns | {f"x{k}": rng.normal(size=rows) for k in range(20)}, metadata={"label": "kept"})


def written(table, parts, cuts):
    return [each for a, b in pairwise(cuts) for each in parts.write(str(a), table[a:b], row_group_size=900)]


def test_three_readers_find_the_rows_of_the_parts(tmp_path):
    table = mixed_rows(3000)
    parts = ParquetParts.under(str(tmp_path / "parts"))
    with open(path := tmp_path / "all.parquet", "wb") as file:
        parts.join(written(table, parts, [0, 1, 700, 2999, 3000]), file)
    assert pq.read_table(path).equals(table)
    assert pq.read_schema(path).metadata[b"label"] == b"kept"
    assert pl.read_parquet(path).equals(pl.from_arrow(table))
    found = duckdb.execute(
        "select x19, word from read_parquet(?) where record.k = 2999", [str(path)]
    ).fetchall()
    assert found == [(table["x19"][-1].as_py(), table["word"][-1].as_py())]
    assert not parts.folder.fs.ls(parts.folder.path)


def test_a_damaged_part_is_refused(tmp_path):
    parts = ParquetParts.under(str(tmp_path / "parts"))
    names = written(mixed_rows(20), parts, [0, 10, 20])
    with open(f"{parts.folder.path}/10", "r+b") as file:
        file.write(b"PAR1 other bytes")
    with open(tmp_path / "all.parquet", "wb") as file, pytest.raises(StoreError, match="lost or damaged"):
        parts.join(names, file)
