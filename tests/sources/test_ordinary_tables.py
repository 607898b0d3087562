"""Times and JSON as other programs write them."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest
from made_tables import rows_in

import otdist
from otdist.errors import InputError
from otdist.tables.opening import open_table
from otdist.tables.readers.json import file as json_file
from otdist.tables.readers.read_options import Purpose


def hours(start, days, zone):
    at = pd.date_range(start, periods=24 * days, freq="h", tz=zone)
    return pd.DataFrame({"at": at, "v": np.random.default_rng(0).normal(size=len(at))})


def rows_a_day(table, **options):
    return [each.rows for each in otdist.monitor(table, time="at", **options).periods]


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S.000 %z", "%Y-%m-%dT%H:%M:%S%z"])
@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Kolkata"])
def test_times_with_one_offset_are_cut_into_days_there(tmp_path, form, zone):
    table = hours("2025-01-06", 3, zone)
    table.to_csv(text := tmp_path / "t.csv", index=False, date_format=form)
    assert rows_in(text)["at"] == table["at"].tolist()
    assert rows_a_day(text) == rows_a_day(otdist.ingest(text, tmp_path / "t.zarr")) == [24] * 3
    assert (
        rows_a_day(text, timezone="UTC")
        == table["at"].dt.tz_convert("UTC").dt.date.value_counts(sort=False).tolist()
    )


def test_a_change_of_offset_makes_no_periods_overlap(tmp_path):
    (folder := tmp_path / "t").mkdir()
    table = hours("2025-03-08", 4, "America/Los_Angeles")
    for day, rows in table.groupby(table["at"].dt.date):
        rows.to_csv(folder / f"{day}.csv", index=False)
        nightly = rows_a_day(folder, out=tmp_path / "run")
    assert nightly == rows_a_day(folder) == [24] * 4


def test_a_commitment_still_reads_spaced_offsets_as_words(tmp_path):
    (text := tmp_path / "t.csv").write_text("at,v\n2025-01-06 10:00:00.000 -0800,1\n")
    kinds = [open_table(text, purpose=Purpose(earlier_rules=each)).columns[0].kind for each in (False, True)]
    assert kinds == ["time", "category"]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ"])
def test_iso_dates_kept_as_strings_serve_as_times(tmp_path, form):
    table = hours("2025-01-06", 5, "UTC")
    table["at"] = table["at"].dt.strftime(form)
    table.to_parquet(strings := tmp_path / "t.parquet")
    table.to_csv(text := tmp_path / "t.csv", index=False)
    assert rows_a_day(strings) == [24] * 5
    for pair in (strings, text), (text, strings), (table, text):
        found = otdist.compare(*pair)
        assert (found.distance, found.schema_changed, otdist.match_tables(*pair).cost) == (0, False, 0)
    assert rows_a_day(strings, where="at >= '2025-01-09'") == [24] * 2


def test_a_string_that_is_no_date_is_named():
    with pytest.raises(InputError, match="'2025-02-30', which is no date"):
        rows_a_day({"at": ["2025-02-27", "2025-02-30"], "v": [1, 2]})
    with pytest.raises(InputError, match="with and without a zone"):
        rows_a_day({"at": ["2025-02-27 10:00 -0800", "2025-02-28 10:00"], "v": [1, 2]})


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_records_is_read_as_its_lines_are(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(json_file, "BLOCK_BYTES", 50)
    records = [{"v": v / 3, "note": "é}],\n" * v, "user": {"id": 2**60 + v}} for v in range(20)]
    records[5]["v"] = float("nan")
    (tmp_path / "t.json").write_text(json.dumps(records, indent=indent, ensure_ascii=False), "utf-8-sig")
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    array, lines = (pd.DataFrame(rows_in(tmp_path / name)) for name in ("t.json", "t.jsonl"))
    assert array.equals(lines)
    assert (len(array), array["v"].isna().sum(), array["user.id"][19]) == (20, 1, 2**60 + 19)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"v": 1}, {"v": 2}', "cut short"),
        ('[{"v": 1}, {"v": }]', "Record 2 .* is not JSON"),
        ('[{"v": 1},]', "comma after its last record"),
        ("[[1, 2]]", "not one JSON array of records"),
        ('[{"v": 1}]\n[{"v": 2}]', "not one JSON array of records"),
        ("[]", "no rows"),
        ('{"v": {"0": 1, "1": 2}}', "object of columns"),
        ('{"v": [1, 2], "w": ["a", "b"]}', "object of columns"),
        ('{"data": [{"v": 1}, {"v": 2}]}', "rows under 'data'"),
        ('{"v": 1}\n{"v": ', "one whole object"),
        ('{"v": 1}\n{"v": [1]}', "one type"),
    ],
)
def test_an_error_in_json_names_its_cause(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        rows_in(tmp_path / "t.json")


def test_the_dates_infinity_and_minus_infinity_lie_beyond_all_others():
    days = "unnest(['-infinity', '2024-01-01', '2024-01-02', 'infinity']::date[]) AS day"
    rows = f"SELECT {days}, unnest([1.0, 2.0, 3.0, 4.0]::double[]) + range / 100 AS v FROM range(50)"
    for where, count in ("day > 2024-01-01", 100), ("day < 2024-01-01", 50):
        found = otdist.compare(duckdb.sql(rows), duckdb.sql(rows), where=where, features="v")
        expected = duckdb.sql(f"SELECT count(*) FROM ({rows}) WHERE {where[:6]}'2024-01-01'").fetchall()[0]
        assert (found.to_dict()["current"]["selected_rows"],) == expected == (count,)


@pytest.mark.parametrize("unit", ["timestamp", "timestamptz", "timestamp_ms", "timestamp_s"])
def test_rows_may_be_valid_until_infinity(unit):
    until = f"(CASE WHEN range % 3 = 0 THEN '2024-06-01' ELSE 'infinity' END)::{unit} AS until"
    rows = duckdb.sql(
        f"SELECT DATE '2024-01-01' + (range // 30)::int AS day, {until}, range % 7 AS v FROM range(90)"
    )
    assert [each.rows for each in otdist.monitor(rows, time="day").periods] == [30] * 3
    found = otdist.compare(rows, rows, where="until > 2025-01-01", features=["v", "until"])
    assert found.to_dict()["current"]["selected_rows"] == 60
