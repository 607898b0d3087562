import datetime as dt
import struct
from collections import Counter
from hashlib import sha256
from math import comb

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.stats import chisquare

import otdist
from otdist.execution.executor import Executor
from otdist.fairness.honest.rule import population_fingerprint
from otdist.tables.fingerprint import cell_bytes
from otdist.tables.opening import open_table
from otdist.tables.surveys import select_rows

ZEROS = "0" * 64


def test_the_rule_never_changes():
    assert otdist.honest_rows(ZEROS, "example", 1000, 5).tolist() == [26, 191, 554, 693, 754]


@pytest.mark.parametrize(("rows", "size"), [(7, 3), (5, 4), (33, 1)])
def test_every_subset_is_equally_likely(rows, size):
    seen = Counter(tuple(otdist.honest_rows(ZEROS, str(seed), rows, size)) for seed in range(7000))
    assert len(seen) == comb(rows, size)
    assert chisquare(list(seen.values())).pvalue > 0.001


def test_the_work_follows_the_size_and_a_larger_sample_holds_a_smaller():
    small, large = (otdist.honest_rows(ZEROS, "s", 10**18, size) for size in (10, 1000))
    assert set(small) < set(large) and large.max() > 0.99 * 10**18
    assert otdist.honest_rows(ZEROS, "s", 50, 50).tolist() == list(range(50))


@pytest.mark.parametrize(
    "arguments", [("abc", "s", 5, 1), (ZEROS, " ", 5, 1), (ZEROS, 1, 5, 1), (ZEROS, "s", 5, 6)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(otdist.InputError):
        otdist.honest_rows(*arguments)


def documented_cell(value):
    if value is None or value != value or value == "":
        return b"\0"
    if isinstance(value, str):
        return b"\6" + value.encode() + b"\xff"
    if isinstance(value, dt.date):
        moment = dt.datetime.fromisoformat(value.isoformat())
        since = moment - dt.datetime(1970, 1, 1, tzinfo=dt.UTC if moment.tzinfo else None)
        seconds = since.days * 86400 + since.seconds
        return struct.pack("<BqI", 5 if moment.tzinfo else 4, seconds, since.microseconds * 1000)
    if isinstance(value, int) and abs(value) > 2**53:
        return struct.pack("<BQ", 2, value) if value > 0 else struct.pack("<Bq", 3, value)
    return struct.pack("<Bd", 1, value or 0)


def documented_fingerprint(table):
    message = f"otdist population 1\n{len(table)} {table.num_columns}\n".encode()
    message += b"".join(name.encode() + b"\xff" for name in table.column_names)
    for start in range(0, len(table), 4096):
        cells = [cell for column in table.slice(start, 4096).columns for cell in column.to_pylist()]
        message += sha256(b"".join(map(documented_cell, cells))).digest()
    return sha256(message).hexdigest()


def fingerprint(table, where=(), client=None):
    return population_fingerprint(select_rows(table, where, Executor()), Executor(client))


def stored(table, folder, name="table.parquet"):
    (pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv)(table, folder / name)
    return otdist.ingest(folder / name, folder / f"{name}.zarr", overwrite=True)


@pytest.fixture(scope="module")
def table():
    generator, rows = np.random.default_rng(0), 9000

    def with_gaps(values, kind=None):
        return pa.array(values, kind, mask=generator.random(rows) < 0.1)

    moments = generator.integers(-(10**15), 10**15, rows)
    return pa.table(
        {
            "small": with_gaps(generator.integers(0, 100, rows), pa.int8()),
            "large": with_gaps(generator.integers(-(2**55), 2**55, rows)),
            "real": with_gaps(generator.choice([-0.0, 0.1, np.nan, np.inf, 3], rows)),
            "flag": with_gaps(generator.random(rows) < 0.5),
            "level": with_gaps(generator.choice(["né", "b", ""], rows)),
            "text": with_gaps([f"note {n}" for n in range(rows)]),
            "day": with_gaps(generator.integers(-999, 999, rows).astype("M8[D]")),
            "local": with_gaps(moments, pa.timestamp("us")),
            "zoned": with_gaps(moments // 1000, pa.timestamp("ms", "UTC")),
            "nothing": pa.nulls(rows),
        }
    )


def test_the_fingerprint_is_as_documented_in_any_format_chunking_and_cluster(
    table, tmp_path, monkeypatch, client
):
    expected = documented_fingerprint(table)
    whole = stored(table, tmp_path)
    monkeypatch.setattr("otdist.tables.schema.CHUNK_BYTES", 1)
    chunked = stored(table, tmp_path, "table.csv")
    assert (whole.chunks, chunked.chunks) == (1, 3)
    assert fingerprint(whole) == fingerprint(chunked) == fingerprint(chunked, client=client) == expected
    kept = documented_fingerprint(table.filter(pa.compute.field("small") < 70))
    assert fingerprint(whole, ["small < 70"]) == fingerprint(chunked, ["small < 70"]) == kept != expected


def test_an_array_read_in_place_has_its_tables_fingerprint(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, 0.5], [2, np.nan]], np.float32))
    expected = documented_fingerprint(pa.table({"x0": [1, 2], "x1": [0.5, None]}))
    assert fingerprint(open_table(tmp_path / "x.npy")) == expected


def test_integers_that_share_a_float_or_their_bits_stay_apart():
    unsigned = cell_bytes(pa.array([2**64 - 2**60, 2**53, 2**53 + 1], pa.uint64())).to_pylist()
    assert len({*unsigned, *cell_bytes(pa.array([-(2**60)])).to_pylist()}) == 4


def test_any_change_alters_the_fingerprint(tmp_path):
    versions = [
        {"a": [1.0, 2.0], "b": ["xy", "z"]},
        {"a": [1.0, np.nextafter(2, 3)], "b": ["xy", "z"]},
        {"a": [2.0, 1.0], "b": ["z", "xy"]},
        {"a": [1.0, 2.0], "b": ["x", "yz"]},
        {"a": [1.0, None], "b": ["xy", "z"]},
        {"a": [1.0, 2.0], "c": ["xy", "z"]},
        {"a": [1.0, 2.0, None], "b": ["xy", "z", None]},
    ]
    assert len({fingerprint(stored(pa.table(each), tmp_path)) for each in versions}) == len(versions)
