import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import otdist
from otdist.table_transport import pair_lists
from otdist.tables.readers.frames import ArrowTable
from otdist.transport.matching import epochs, proved


def people(rows, seed):
    rng = np.random.default_rng(seed)
    return pa.table(
        {
            "name": [f"{seed}-{k}" for k in range(rows)],
            "x": rng.normal(size=rows),
            "age": rng.integers(90, size=rows),
        }
    )


@pytest.mark.parametrize("ids", [["name", "age"], []])
def test_pairs_in_many_bins_name_their_own_rows_from_one_read_of_b(tmp_path, monkeypatch, ids):
    for module in epochs, proved:
        monkeypatch.setattr(module, "ENTRIES_A_BIN", 100)
    monkeypatch.setattr(pair_lists, "_CHUNKS_A_RANGE", 2)
    a, b = people(900, 0), people(3000, 1)
    result = otdist.match_tables(
        a, second := ArrowTable(b, 128), one_to_one=True, features="x", where="age >= 18", id=ids
    )
    read = []
    scan = second.scan
    monkeypatch.setattr(second, "scan", lambda chunks, names: read.extend(chunks) or scan(chunks, names))
    with open(path := tmp_path / "pairs.parquet", "wb") as file:
        result.write_parquet(file)
    assert 0 < len(read) == len(set(read))
    pairs = pq.read_table(path)
    assert pairs.equals(result.pairs)
    cases, controls = a.take(pairs["a_row"]), b.take(pairs["b_row"])
    assert cases["name"].to_pylist() == [row["name"] for row in a.to_pylist() if row["age"] >= 18]
    gaps = np.abs(cases["x"].to_numpy() - controls["x"].to_numpy())
    assert np.corrcoef(gaps, pairs["distance"])[0, 1] > 0.9999
    for name in ids:
        assert pairs[f"a.{name}"].to_pylist() == cases[name].to_pylist()
        assert pairs[f"b.{name}"].to_pylist() == controls[name].to_pylist()
