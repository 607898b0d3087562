import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError
from otdist.execution.executor import Executor
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.selection.groups import choose_cells
from otdist.tables.surveys import profile_columns, select_rows


def classed(data, sensitive, outcome, **choices):
    table = ArrowTable(data, 64)
    names = [column.name for column in table.columns]
    selection = select_rows(table, [], Executor(), names)
    return choose_cells(
        profile_columns(selection, names, Executor()), sensitive, outcome, **choices
    ), selection


def test_every_row_is_in_the_cell_that_names_its_values():
    rng = np.random.default_rng(0)
    options = {"race": ["a", "b", "c", None], "band": [1.5, 20], "truth": ["no", "yes"], "hired": [0, 1]}
    frame = pd.DataFrame({name: rng.choice(values, 500) for name, values in options.items()})
    cells, selection = classed(frame, ["Race", "band"], "hired", label="truth")
    numbers = pickle.loads(pickle.dumps(cells.source(selection))).read()
    kept = frame.dropna()
    assert numbers.dtype == np.int32
    assert [cells.names[number] for number in numbers] == [
        f"race={row.race}, band={row.band:g}, truth={row.truth}, hired={row.hired}"
        for row in kept.itertuples()
    ]
    assert cells.group_names[:3] == ("race=a, band=1.5", "race=a, band=20", "race=b, band=1.5")
    expected = kept.groupby(list(options)).size().to_numpy().reshape(6, 2, 2)
    np.testing.assert_array_equal(cells.counts(selection, Executor()), expected)


@pytest.mark.parametrize(
    ("values", "positive", "expected"),
    [
        ([1, 0, 0], [], [1, 0, 0]),
        ([-1.0, 1.0, 1.0], [], [0, 1, 1]),
        ([True, False, True], [], [1, 0, 1]),
        ([True, False, True], ["False"], [0, 1, 0]),
        (["Yes", "NO", "yes"], [], [1, 0, 1]),
        ([">50K", "<=50K", ">50K."], [], [1, 0, 1]),
        ([">50K", "<=50K", ">50K."], [">50K"], [1, 0, 1]),
        (["Low", "High", "Medium"], ["high", "Medium"], [0, 1, 1]),
        ([5, 7, 8], ["7.0", "8"], [0, 1, 1]),
    ],
)
def test_positive_values(values, positive, expected):
    cells, selection = classed({"s": ["a"] * 3, "y": values}, ["s"], "y", positive=positive)
    assert cells.source(selection).read().tolist() == expected


@pytest.mark.parametrize(
    ("sensitive", "outcome", "choices", "message"),
    [
        (["s"], "score", {}, "Say with `positive` .* 'High', 'Low'"),
        (["s"], "y", {"label": "score"}, "Say with `label_positive"),
        (["s"], "score", {"positive": ["Hgih"]}, "The nearest: 'High'"),
        (["s"], "score", {"positive": ["High", "Low"]}, "no negative rows"),
        (["s"], "y", {"positive": ["maybe"]}, "holds the numbers '0', '1'"),
        (["s"], "one", {}, "needs two values"),
        (["s"], "age", {}, "more than 256 distinct"),
        (["age"], "y", {}, "more than 64 distinct values"),
        (["note"], "y", {}, "free text"),
        (["s", "t"], "y", {}, "make 110 groups; the limit is 64"),
        (["y"], "y", {}, "named twice"),
        (["code"], "y", {}, "over 15 digits"),
    ],
)
def test_errors(sensitive, outcome, choices, message):
    row = np.arange(400)
    data = {
        "s": row % 10,
        "t": row % 11,
        "y": row % 2,
        "one": row * 0,
        "age": row / 3,
        "note": row.astype(str),
    }
    with pytest.raises(InputError, match=message):
        classed(
            data | {"score": ["Low", "High"] * 200, "code": 2**60 + row % 2}, sensitive, outcome, **choices
        )


def test_another_table_may_not_bring_a_new_group():
    cells, _ = classed({"s": ["a", "b"], "y": [0, 1]}, ["s"], "y")
    assert cells.count(pa.table({"s": ["b", "b"], "y": [1.0, 1.0]})).tolist() == [[0, 0], [0, 2]]
    with pytest.raises(InputError, match="has the value 'c'"):
        cells.count(pa.table({"s": ["a", "c"], "y": [0, 1]}))
