import numpy as np
import pandas as pd
import polars as pl
import pytest

import otdist
from otdist.files import Location, locked

DAYS = pd.date_range("2025-01-06", periods=20)
FAULTY = "2025-01-23"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    day = DAYS.repeat(100 + np.arange(len(DAYS)))
    x = rng.normal(size=len(day)) + 4 * (day == FAULTY)
    return pd.DataFrame({"day": day, "x": x, "<k>": rng.choice(["a", "b"], len(day))})


def days(rows, start, stop):
    return rows[rows.day.isin(DAYS[start:stop])]


def sizes(found):
    return {each.start: each.rows for each in found.periods}


def counted(rows):
    return rows.groupby(rows.day.dt.strftime("%Y-%m-%d")).size().to_dict()


def test_every_form_of_a_table_has_the_same_periods_and_nothing_is_kept(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.to_csv("t.csv", index=False, sep="|")
    rows.to_parquet("t.parquet")
    tables = [rows, pl.from_pandas(rows), "t.parquet", otdist.ingest("t.parquet", "t.zarr")]
    tables += [rows.assign(day=rows.day.dt.to_period("D")), rows.set_index("day").to_period("h")]
    tables += [rows.set_index("day"), rows.assign(day=rows.day.astype(str))]
    tables += [rows.assign(day=rows.day.dt.strftime("%Y-%m-%dT12:00:00+02:00"))]
    before = set(tmp_path.rglob("*"))
    first = otdist.monitor("t.csv", time="day", every="1d", delimiter="|")
    assert sizes(first) == counted(rows) and not first.alarm and FAULTY in first._repr_html_()
    (alarm,) = (each for each in first.periods if each.alarm)
    assert (alarm.start, alarm.findings[0].columns) == (FAULTY, ("x",))
    assert alarm.findings[0].observed == pytest.approx(rows.x[rows.day == FAULTY].mean())
    for table in tables:
        found = otdist.monitor(table, time="day", id="<k>")
        assert [(each.start, each.alarm) for each in found.periods] == [
            (each.start, each.alarm) for each in first.periods
        ]
        examples = found.examples.to_pandas().query("finding == 0")
        assert len(examples) and list(examples["<k>"]) == list(rows["<k>"][examples.row])
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 1), (1, 2), (2, 3), (3, 19), (19, 20)],
        [(0, 10), (4, 14), (4, 14), (9, 20)],
        [(0, 3), (0, 12), (0, 20)],
    ],
    ids=["batches", "a sliding window", "a growing table"],
)
def test_successive_frames_build_one_history(rows, tmp_path, spans):
    misdated = pd.DataFrame({"day": pd.to_datetime([None, "2199-01-01"]), "x": 0.0, "<k>": "a"})
    for span in spans:
        with pytest.warns(UserWarning, match="left out"):
            found = otdist.monitor(pd.concat([days(rows, *span), misdated]), time="day", out=tmp_path)
    assert sizes(found) == counted(rows)
    assert [each.start for each in found.periods if each.alarm] == [FAULTY]


def test_a_frame_replaces_only_the_periods_that_it_has_and_adds_late_rows(rows, tmp_path):
    def watch(frame, **options):
        return otdist.monitor(frame, time="day", out=tmp_path, **options)

    watch(days(rows, 0, 19))
    late = days(rows, 16, 17)[:2].assign(x=0.123)
    everything = counted(pd.concat([rows, late]))
    assert sizes(watch(pd.concat([late, days(rows, 19, 20)]))) == everything
    assert sizes(watch(days(rows, 8, 12))) == everything
    assert not watch(days(rows, 17, 18).assign(x=lambda rows: rows.x - 4)).periods[17].alarm
    assert sizes(watch(days(rows, 8, 12), forget=True)) == counted(days(rows, 8, 12))


def test_the_history_is_locked_and_as_private_as_the_table(rows, tmp_path):
    days(rows, 0, 3).to_parquet(table := tmp_path / "t.parquet")
    table.chmod(0o600)
    otdist.monitor(tmp_path / "*.parquet", time="day", out=(out := tmp_path / "watch"))
    assert not [path for path in (out, *out.rglob("*")) if path.stat().st_mode & 0o077]
    with locked(Location.of(out)), pytest.raises(otdist.InputError, match="another run"):
        otdist.monitor(tmp_path / "*.parquet", time="day", out=out)
    for place, message in [(out, "another table"), (table, "is a file")]:
        with pytest.raises(otdist.InputError, match=message):
            otdist.monitor(rows[["day"]].assign(other=1), time="day", out=place)
    with pytest.raises(otdist.InputError, match="inside the table"):
        otdist.monitor(tmp_path, time="day", out=tmp_path / "within")


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m%d2359", "%Y%m%d235959", "%Y-%m-%d 10:00:00.123456789"])
def test_times_may_be_text(rows, spelling):
    assert sizes(otdist.monitor(rows.assign(day=rows.day.dt.strftime(spelling)), time="day")) == counted(rows)


@pytest.mark.parametrize("spelling", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_misspelt_time_does_not_turn_the_others_into_counts_since_1970(spelling):
    times = pd.Series(pd.date_range("2025-01-31 20:00", periods=400, freq="97s"))
    digits = times.dt.strftime(spelling).astype(int)
    digits[len(digits)] = digits[0] + 79
    every = "1h" if spelling.endswith("H") else "30min"
    with pytest.warns(otdist.errors.InputWarning):
        found = otdist.monitor({"at": digits, "x": np.ones(len(digits))}, time="at", every=every)
    assert sizes(found) == times.dt.floor(every).dt.strftime("%Y-%m-%dT%X").value_counts().to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": ()}, "`time`"),
        ({"time": "dya"}, "The nearest: 'day'"),
        ({"every": 1}, "`every`"),
        ({"false_alarms": 0.5}, "at most 0.25"),
        ({"id": "key"}, "`id`"),
        ({"overwrite": True}, "leave out `overwrite`"),
        ({"where": "x > 99"}, "No row of the frame"),
        ({"evry": "1d"}, "no argument 'evry'"),
    ],
)
def test_bad_arguments_are_named(rows, options, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.monitor(rows, **{"time": "day"} | options)
