from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError
from otdist.tables.readers.frames import ArrowTable


def test_a_frame_gets_the_kinds_of_a_store_and_loses_its_index():
    frame = pd.DataFrame(
        {
            "price": [Decimal("1.5")] * 100,
            "colour": pd.Categorical(["red", "blue"] * 50, ["red", "green", "blue"]),
            "note": [f"note {i}" for i in range(100)],
            "day": pd.date_range("2020-01-01", periods=100),
            "nothing": None,
        },
        index=np.random.default_rng(0).permutation(100),
    )
    table = ArrowTable(frame, chunk_rows=64)
    assert [column.kind for column in table.columns] == ["number", "category", "text", "time", "empty"]
    assert table.columns[1].levels == ("blue", "red")
    assert table.read(1, ["colour", "price"]).to_pydict() == {
        "colour": ["red", "blue"] * 18,
        "price": [1.5] * 36,
    }


def test_the_fingerprint_follows_names_and_values():
    tables = [
        {"a": [1, 2]},
        {"a": [1, 3]},
        {"b": [1, 2]},
        {"a": ["x", "y"]},
        {"a": ["x", "z"]},
        {"a": [1, None]},
    ]
    assert len({ArrowTable(each).fingerprint for each in tables * 2}) == len(tables)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pa.table([[1], [2]], names=["a", "a"]), "More than one column is named 'a'"),
        ({"a": [1], "b": [1, 2]}, "cannot be read as a table"),
    ],
)
def test_bad_frames(data, message):
    with pytest.raises(InputError, match=message):
        ArrowTable(data)
