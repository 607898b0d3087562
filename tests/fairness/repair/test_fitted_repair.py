"""A fitted repair is saved, loaded and applied to new rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import otdist
from otdist.execution.packing import pack_arrays
from otdist.fairness.repair import saving

FIXTURES = Path(__file__).parent / "fixtures"


def people(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    is_man = rng.random(rows) < 0.5
    pay = rng.normal(100 + 40 * is_man, 10).round(2)
    return pd.DataFrame(
        {"sex": np.where(is_man, "M", "F"), "pay": pay, "offer": pay + rng.exponential(90, rows)}
    )


@pytest.fixture(scope="module")
def halfway():
    return otdist.repair(people(), sensitive="sex", outcome="offer", amount=0.5)


def test_new_rows_go_where_the_closed_form_says_and_need_no_outcome(halfway):
    new = people(seed=1).drop(columns="offer").assign(note="kept")
    rows = halfway.transform(new)
    expected = new.pay + np.where(new.sex == "M", -10, 10)
    assert (rows.to_pandas().pay - expected).abs().mean() < 1
    assert rows.column_names == ["sex", "pay", "note", "otdist_notice"]
    assert set(rows["otdist_notice"].to_pylist()) == {"repaired by sex, amount 0.5"}
    assert json.loads(rows.schema.metadata[b"otdist"])["repaired"]
    assert otdist.repair(new, apply=halfway).rows.equals(rows)


def test_whole_numbers_and_values_beyond_the_range_move_their_share_too(halfway):
    new = pd.DataFrame({"sex": ["F", "F", "M"], "pay": np.array([100, 30_000, 140], np.int16)})
    low, far, high = halfway.transform(new)["pay"].to_pylist()
    assert low % 1 and (low, high) == pytest.approx((110, 130), abs=1.5)
    assert far == pytest.approx((30_000 + 150) / 2, abs=10)


def test_rows_that_come_one_at_a_time_do_not_all_break_their_ties_alike():
    frame = people().drop(columns="offer")
    frame["flag"] = np.random.default_rng(1).random(len(frame)) < np.where(frame.sex == "M", 0.95, 0.05)
    result = otdist.repair(frame, sensitive="sex")
    men = frame[frame.sex == "M"]
    assert 8 < sum(result.transform(men[k : k + 1])["flag"][0].as_py() for k in range(40)) < 32


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"sex": ["F", "X"], "pay": [1, 2]}, "group 'sex=X', which the repair was not fitted on"),
        ({"sex": ["F", None], "pay": [1, 2]}, "group 'sex=.missing value.'"),
        ({"sex": [0, 1], "pay": [1, 2]}, "group 'sex=0'"),
        ({"sex": ["F"], "wage": [1]}, "lack 'pay'"),
        ({"pay": [1]}, "lack 'sex'"),
        ({"sex": ["F"], "pay": ["high"]}, "'pay' holds text"),
    ],
)
def test_rows_that_the_repair_cannot_take_are_refused(halfway, new, message):
    with pytest.raises(otdist.InputError, match=message):
        halfway.transform(new)
    with pytest.raises(otdist.InputError, match=message):
        otdist.repair(new, apply=halfway)


def test_a_combination_of_known_values_is_an_unseen_group():
    frame = people().assign(site=lambda each: np.where((each.sex == "M") & (each.index < 500), 1, 2))
    result = otdist.repair(frame, sensitive=["sex", "site"], features="pay")
    with pytest.raises(otdist.InputError, match="'sex=F, site=1'"):
        result.transform(frame.assign(site=1))


def test_arguments_that_would_be_dropped_are_refused(halfway):
    for options, message in [
        ({}, "`sensitive`"),
        ({"sensitive": "sex", "amount": float("nan")}, "`amount`"),
        ({"apply": halfway, "amount": 0.2, "exclude": "pay"}, "leave out `exclude` and `amount`"),
        ({"apply": 3}, "`apply` must be"),
    ]:
        with pytest.raises(otdist.InputError, match=message):
            otdist.repair(people(50), **options)


def test_a_saved_repair_is_as_private_as_its_table_and_never_replaces_it(tmp_path):
    people(200).to_parquet(table := tmp_path / "t.parquet")
    table.chmod(0o600)
    result = otdist.repair(table, sensitive="sex", features="pay")
    result.save(tmp_path / "first.otdist")
    otdist.load_repair(tmp_path / "first.otdist").save(tmp_path / "more" / "second.otdist")
    assert [each.stat().st_mode & 0o777 for each in tmp_path.rglob("*.otdist")] == [0o600] * 2
    for place in table, tmp_path:
        with pytest.raises(otdist.InputError):
            result.save(place)


def test_damaged_foreign_and_later_files_are_refused(halfway, tmp_path):
    good = halfway.fitted.to_bytes()
    flipped = bytearray(good)
    flipped[len(good) // 2] ^= 1
    for content, message in [
        (flipped, "damaged"),
        (good[:-50], "damaged"),
        (b"", "damaged"),
        (pack_arrays("otdist repair", {"format_version": 1, "repair": ["os:system", {}]}, {}), "damaged"),
        (pack_arrays("otdist repair", {"format_version": 2}, {}), "upgrade otdist"),
    ]:
        (tmp_path / "bad.otdist").write_bytes(content)
        with pytest.raises(otdist.InputError, match=message):
            otdist.load_repair(tmp_path / "bad.otdist")


def test_repairs_of_format_1_still_give_the_same_rows():
    text = ""
    for kind in "smooth", "sampled":
        path = FIXTURES / f"{kind}-1.otdist"
        rows = otdist.load_repair(path).transform(FIXTURES / "new-rows.parquet")
        expected = pq.read_table(FIXTURES / f"{kind}-1.parquet")
        pd.testing.assert_frame_equal(rows.to_pandas(), expected.to_pandas())
        with np.load(path) as members:
            text += members["header"].tobytes().decode()
    assert [name for name in saving._RECORDS if f'["{name}", {{' not in text] == []
