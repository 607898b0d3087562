"""Python's own float() of a decimal is the nearest one."""

import random
from decimal import Context, Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from otdist.execution import Executor
from otdist.points import as_points
from otdist.tables import load_rows, select_rows
from otdist.tables.opening import open_table
from otdist.tables.readers.decimals import nearest_floats

PRICES = [Decimal(cents).scaleb(-2) for cents in range(-100, 100)]
FLOATS = list(map(float, PRICES))


@pytest.mark.parametrize(
    "arrow",
    [
        pa.decimal32(9, 2),
        pa.decimal64(18, 6),
        *(pa.decimal128(38, scale) for scale in (0, 1, 9, 18, 22, 23, 38)),
        pa.decimal128(20, -3),
        pa.decimal256(30, 4),
        pa.decimal256(76, 40),
    ],
    ids=str,
)
def test_every_precision_and_scale(arrow):
    rng = random.Random(0)
    digits = [rng.randrange(-(size := 10 ** rng.randint(1, arrow.precision)) + 1, size) for _ in range(3000)]
    # Halfway between two floats, and one digit to either side.
    halfway = (2**53 + 1) * 10 ** max(0, arrow.scale)
    digits += [
        each
        for each in (halfway - 1, halfway, halfway + 1, 2**63, -(2**64))
        if abs(each) < 10**arrow.precision
    ]
    values = [Decimal(each).scaleb(-arrow.scale, Context(99)) for each in digits]
    found = nearest_floats(pa.array([0, None, *values], arrow)[1:])
    assert found.to_pylist() == [None, *map(float, values)]


@pytest.mark.parametrize("form", ["arrow", "pandas", "polars", "parquet", "feather"])
def test_every_reader_and_nesting(tmp_path, form):
    given = pa.table(
        {"p": PRICES, "s": [{"p": p} for p in PRICES], "v": [None, *([p, p] for p in PRICES[1:])]}
    )
    if form in ("parquet", "feather"):
        (pq.write_table if form == "parquet" else pa.feather.write_feather)(given, given := tmp_path / "t")
    table = open_table({"pandas": pa.Table.to_pandas, "polars": pl.from_arrow}.get(form, lambda x: x)(given))
    assert load_rows(table).to_pydict() == {
        "p": FLOATS,
        "s.p": FLOATS,
        "v": [None, *([p, p] for p in FLOATS[1:])],
    }
    assert select_rows(table, ["p <= 0.35"], Executor()).rows == 136


@pytest.mark.parametrize("frame", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_frame_of_decimals_as_points(frame):
    assert as_points(frame({"p": PRICES})).read()[:, 0].tolist() == FLOATS
