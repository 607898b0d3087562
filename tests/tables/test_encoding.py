import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError
from otdist.execution.executor import Executor
from otdist.tables.encoding.points import MAX_DIMENSIONS, Encoding, choose_encoding
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.selection.rows import Selection
from otdist.tables.surveys import profile_columns, select_rows

ROWS = 1000


def fit(data, where=(), chunk_rows=128, **choices):
    table = ArrowTable(data, chunk_rows)
    selection = select_rows(table, where, Executor())
    profile = profile_columns(selection, [column.name for column in table.columns], Executor())
    encoding = choose_encoding(profile, **choices)
    return encoding, encoding.points(selection)


def normal(rows=ROWS, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "height": normal(),
            "visits": rng.poisson(3, ROWS),
            "member": rng.random(ROWS) < 0.3,
            "gappy": np.where(rng.random(ROWS) < 0.2, np.nan, rng.random(ROWS)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, ROWS), "D"),
            "colour": rng.choice(np.array(["red", "blue", None]), ROWS),
        }
    )


def test_points_equal_standard_scores_and_dummies_from_pandas(frame):
    encoding, points = fit(frame, ["visits != 2"])
    kept = frame[frame.visits != 2]
    numeric = kept.drop(columns="colour").assign(day=kept.day.astype("int64")).astype(float)
    expected = ((numeric - numeric.mean()) / numeric.std(ddof=0)).fillna(0)
    expected = expected.join(pd.get_dummies(kept.colour.fillna("(missing)"), "colour", "="))
    expected["gappy=(missing)"], expected["colour=(other)"] = kept.gappy.isna(), 0
    assert sorted(points.names) == sorted(expected)
    assert encoding.origins == tuple(name.split("=")[0] for name in points.names)
    whole = pickle.loads(pickle.dumps(points)).read()
    assert whole.dtype == np.float32
    np.testing.assert_allclose(whole, expected[list(points.names)].astype(float), atol=1e-6)
    np.testing.assert_array_equal(points.read(99, 555), whole[99:555])
    np.testing.assert_array_equal(encoding.encode(pa.table(kept)), whole)


def test_pieces_are_bounded_and_in_fortran_order():
    levels = np.random.default_rng(0).integers(0, 30, (8, 40_000)).astype(str)
    _, points = fit({f"c{i}": each for i, each in enumerate(levels)}, chunk_rows=1 << 16)
    pieces = list(points.pieces(0, len(points)))
    assert len(pieces) > 1
    assert all(piece.flags.f_contiguous and piece.nbytes <= 16 << 20 for piece in pieces)
    assert np.all(np.concatenate(pieces).sum(axis=1) == 8)


def test_a_huge_offset_does_not_flatten_a_column():
    values = normal()
    _, points = fit({"x": values + 1e12})
    np.testing.assert_allclose(points.read()[:, 0], (values - values.mean()) / values.std(), atol=1e-3)


@pytest.mark.parametrize("rows", [20, ROWS, 50_000])
@pytest.mark.parametrize("outlier", [1e6, -1e12, 1e300])
def test_a_wild_outlier_neither_flattens_a_column_nor_overflows(rows, outlier):
    values = normal(rows)
    values[7] = outlier
    scores = fit({"x": values}, chunk_rows=1024)[1].read()[:, 0]
    assert 0.7 < np.delete(scores, 7).std() < 1.3
    assert 20 < scores[7] * np.sign(outlier) < 20_000


def test_a_sparse_column_survives_an_outlier_too():
    values = np.zeros(5000)
    values[:10], values[10] = 1, 1e9
    scores = fit({"x": values})[1].read()[:, 0]
    assert scores[0] - scores[-1] > 1


def test_far_values_keep_their_order():
    encoding, _ = fit({"x": normal()})
    values = np.geomspace(1, 1e30, 500)
    assert np.all(np.diff(encoding.encode(pa.table({"x": np.append(-values[::-1], values)}))[:, 0]) > 0)


def test_another_table_is_mapped_by_name_and_level_text():
    days = pa.array([0, 2], pa.date32())
    encoding, _ = fit({"pet": ["cat", "dog"], "x": [0, 2], "day": days})
    other = {
        "X": [1.0, 3.0, None],
        "Pet": ["ant", "dog", None],
        "day": days.take([0, 1, 1]).cast(pa.timestamp("ns")),
    }
    assert encoding.names == ("pet=cat", "pet=dog", "pet=(other)", "x", "day")
    expected = [[0, 0, 1, 0, -1], [0, 1, 0, 2, 1], [0, 0, 1, 0, 1]]
    assert encoding.points(Selection.whole(ArrowTable(other))).read().tolist() == expected
    assert encoding.encode(pa.table(other)).tolist() == expected
    with pytest.raises(InputError, match="'X' holds text here, but numbers in the reference"):
        encoding.encode(pa.table(other | {"X": ["a", "b", "c"]}))
    with pytest.raises(InputError, match="no column 'day'"):
        encoding.points(Selection.whole(ArrowTable({"pet": ["cat"], "x": [1]})))


def test_rare_levels_have_a_dimension_each():
    encoding, points = fit({"c": [f"v{level}" for level in range(50) for _ in range(level + 1)]})
    rows = dict(zip(encoding.names, points.read().sum(axis=0), strict=True))
    assert rows == {f"c=v{level}": level + 1 for level in range(50)} | {"c=(other)": 0}


def test_unfit_columns_are_left_out_with_the_reason(frame):
    rng = np.random.default_rng(2)
    unfit = {
        "row": (np.arange(ROWS) * 7, "an identifier"),
        "shuffled": (rng.permutation(ROWS), "an identifier"),
        "customerId": (rng.integers(0, 200, ROWS), "an identifier"),
        "same": (3.5, "constant"),
        "same word": ("a", "constant"),
        "nothing": (None, "empty"),
        "note": ([f"note {i}" for i in range(ROWS)], "free text, or too many distinct values"),
        "visits again": (frame.visits.astype(float), "a copy of visits"),
        "colour again": (frame.colour, "a copy of colour"),
        "member again": (frame.member, "a copy of member"),
    }
    fit_columns = {"amount_paid": rng.integers(0, 10**9, ROWS), "shifted": np.roll(frame.gappy, 1)}
    data = frame.assign(**{name: values for name, (values, _) in unfit.items()}, **fit_columns)
    encoding, _ = fit(data, exclude=["HEIGHT"], never=["member"])
    reasons = {name: reason for name, (_, reason) in unfit.items()}
    assert encoding.left_out == reasons | {"height": "named in `exclude`", "member": "the outcome"}
    named, points = fit(data, features=["row", "same", "visits again"], always=["colour"])
    assert named.columns == ("colour", "row", "same", "visits again")
    assert np.isfinite(points.read()).all()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"features": ["member"], "never": ["member"]}, "is the outcome"),
        ({"exclude": ["colour"], "always": ["colour"]}, "always a feature"),
        ({"features": ["heigth"]}, "`features.*'height'"),
        ({"features": ["nothing"]}, "it is empty"),
        ({"features": ["height"], "exclude": ["height"]}, "No column is left"),
    ],
)
def test_bad_choices(frame, choices, message):
    with pytest.raises(InputError, match=message):
        fit(frame.assign(nothing=None), **choices)


def test_too_many_dimensions():
    levels = [f"v{i}" for i in range(32)] * 2
    names = [f"c{i}" for i in range(MAX_DIMENSIONS // 32)]
    with pytest.raises(InputError, match="the limit is 4,096"):
        fit(dict.fromkeys(names, levels), features=names)


def test_an_infinity_is_an_error_that_names_the_row_of_the_table(frame):
    encoding, _ = fit(frame)
    frame.loc[[3, 700], ["height", "visits"]] = [[np.inf, 2], [-np.inf, 1]]
    message = "'height' is infinite in data row 701"
    with pytest.raises(InputError, match=message):
        fit(frame, ["visits != 2"])
    with pytest.raises(InputError, match=message):
        encoding.points(select_rows(ArrowTable(frame, 128), ["visits != 2"], Executor())).read()
    assert "height" not in fit(frame, exclude=["height"])[0].columns


def test_json_keeps_an_encoding_exactly(frame):
    encoding, _ = fit(frame, exclude=["day"])
    restored = Encoding.from_json(encoding.to_json())
    assert restored == encoding
    assert restored.fingerprint == encoding.fingerprint != fit(frame[1:], exclude=["day"])[0].fingerprint
    stored = json.loads(encoding.to_json())
    flat = stored | {"features": [stored["features"][0] | {"scale": 0}]}
    for text in ("{", "[]", json.dumps(stored | {"version": 2}), json.dumps(flat)):
        with pytest.raises(InputError, match="stored encoding cannot be read"):
            Encoding.from_json(text)
