"""Whatever befalls the table or a run, the history gives the verdicts of one run on all the rows there have been."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from damage import damage

import otdist
from otdist.drift import History
from otdist.drift.monitor import staging

pytestmark = pytest.mark.filterwarnings("ignore::otdist.errors.InputWarning")
FIRST = pd.Timestamp("2024-01-01")
FIXTURES = Path(__file__).parent / "fixtures"


def orders(rng, day, rows=60, scale=1):
    return pd.DataFrame(
        {
            "at": FIRST + pd.to_timedelta(day * 86_400 + rng.integers(86_400, size=rows), "s"),
            "price": scale * rng.lognormal(3, 0.3, rows).round(2),
            "shop": rng.choice(["a", "b", "c"], rows),
        }
    )


def verdicts(found):
    return [
        (each.start, each.rows, each.strength, [own.sentence for own in each.findings])
        for each in found.periods
    ]


class Lake:
    """A folder of files, and the rows that retention has dropped from it."""

    def __init__(self, folder, seed=0, days=18):
        self.rng = np.random.default_rng(seed)
        self.folder, self.out = folder / "lake", folder / "watch"
        self.folder.mkdir()
        self.files, self.dropped, self.days, self.written = {}, [], 0, 0
        for _ in range(days):
            self.append()

    def put(self, rows, name=None):
        self.written += 1
        name = name or f"{self.rng.integers(10**9)}.parquet"
        self.files[name] = rows
        rows.sample(frac=1, random_state=self.written).to_parquet(self.folder / name, index=False)
        os.utime(self.folder / name, (self.written, self.written))

    def take(self, name):
        (self.folder / name).unlink()
        return self.files.pop(name)

    def by_age(self):
        return sorted(self.files, key=lambda name: self.files[name]["at"].median())

    def append(self):
        late = orders(self.rng, self.days - 1, self.rng.integers(3) * (self.days > 0))
        self.put(
            pd.concat(
                [late, orders(self.rng, self.days, scale=100 if self.days % 8 == 0 < self.days - 8 else 1)]
            )
        )
        self.days += 1

    def rewrite(self):
        name = self.rng.choice(self.by_age())
        self.put(self.files[name].assign(price=self.files[name].price + 1), name)

    def compact(self):
        first = self.rng.integers(max(1, len(self.files) - 2))
        rows = pd.concat(map(self.take, self.by_age()[first : first + 3])).sort_values("at")
        for part in rows[: len(rows) // 2], rows[len(rows) // 2 :]:
            self.put(part)

    def drop(self):
        self.watch()
        self.dropped += map(self.take, self.by_age()[: min(3, len(self.files) - 4)])

    def move(self):
        self.folder = self.folder.rename(f"{self.folder}-moved")

    def watch(self, **options):
        return otdist.monitor(self.folder, time="at", out=self.out, **options)

    def expected(self, **options):
        return verdicts(
            otdist.monitor(pd.concat([*self.dropped, *self.files.values()]), time="at", **options)
        )


def killed(lake, monkeypatch):
    """A run that stops at a random write or removal, and does nothing more."""
    left = [lake.rng.integers(9)]

    def dying(act):
        def once_more(*arguments):
            left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
            return act(*arguments)

        return once_more

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        for name in "write", "_remove":
            patch.setattr(History, name, dying(getattr(History, name)))
        lake.watch()


@pytest.mark.parametrize("seed", range(int(os.environ.get("OTDIST_HISTORIES", 5))))
def test_random_histories_have_the_verdicts_of_one_run_on_all_their_rows(tmp_path, monkeypatch, seed):
    lake = Lake(tmp_path, seed)
    for _ in range(5):
        for event in lake.rng.choice([lake.append, lake.append, lake.rewrite, lake.compact, lake.move], 2):
            event()
        if lake.rng.random() < 0.5:
            lake.drop()
        killed(lake, monkeypatch)
    found = verdicts(lake.watch())
    assert found == lake.expected() and found[16][3]
    assert len(list(lake.out.glob("summaries/sketches-*"))) <= 5
    until = FIRST + pd.Timedelta(days=17)
    assert lake.expected(where=f"at < {until.date()}") == found[:17]


@pytest.fixture
def lake(tmp_path):
    """The table has dropped its first six files."""
    lake = Lake(tmp_path)
    lake.drop()
    lake.drop()
    lake.watch()
    return lake


def test_a_restored_file_a_stray_date_and_other_columns_keep_the_history(lake):
    expected = lake.expected()
    lake.put(lake.dropped.pop(1))
    lake.put(orders(lake.rng, 0, 2).assign(at=pd.to_datetime(["1970-01-01", "2031-05-05"])), "stray.parquet")
    assert verdicts(lake.watch()) == expected
    lake.take("stray.parquet")
    lake.dropped += [lake.take(lake.by_age()[1])]
    assert verdicts(lake.watch(exclude="shop", overwrite=True)) == lake.expected(exclude="shop")
    assert verdicts(lake.watch()) == expected


def test_a_sliding_window_in_one_file_keeps_whole_days(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.concat(orders(rng, day, 400) for day in range(9))
    for night in range(4, 10):
        end = FIRST + pd.Timedelta(days=night)
        rows[rows["at"].between(end - pd.Timedelta(hours=90 if night > 4 else 96), end, "left")].to_parquet(
            tmp_path / "t.parquet"
        )
        found = otdist.monitor(tmp_path / "t.parquet", time="at", out=tmp_path / "watch")
    assert [each.rows for each in found.periods] == [400] * 9


@pytest.mark.parametrize("edit", [{"price": 1.0}, {"tax": 0.2}])
def test_a_day_that_a_window_has_cut_is_kept_whole_though_its_rows_are_edited(tmp_path, edit):
    rows = pd.concat(orders(np.random.default_rng(day), day) for day in range(3))
    for hours, own in (0, rows), (6, rows.assign(**edit)), (18, rows.assign(price=2.0)):
        own[own["at"] >= FIRST + pd.Timedelta(hours=hours)].to_parquet(tmp_path / "t.parquet")
        found = otdist.monitor(tmp_path / "t.parquet", time="at", out=tmp_path / "watch")
        assert [each.rows for each in found.periods] == [60] * 3


@pytest.mark.parametrize("days", [-25, 3])
def test_a_misdated_file_leaves_no_trace_once_it_is_corrected(tmp_path, days):
    lake = Lake(tmp_path)
    lake.watch()
    rows = orders(lake.rng, lake.days)
    lake.put(rows.assign(at=rows["at"] + pd.Timedelta(days=days)), "new.parquet")
    lake.watch()
    lake.put(rows, "new.parquet")
    assert verdicts(lake.watch()) == lake.expected()


def test_a_timetable_keeps_the_day_that_its_new_day_repeats(tmp_path):
    for night in 7, 8:
        week = [orders(np.random.default_rng(day % 7), day) for day in range(night - 7, night)]
        pd.concat(week).to_parquet(tmp_path / "t.parquet")
        found = otdist.monitor(tmp_path / "t.parquet", time="at", out=tmp_path / "watch")
    assert [each.rows for each in found.periods] == [60] * 8


def test_a_csv_file_with_only_its_header_is_an_empty_day(tmp_path):
    for day in range(17):
        orders(np.random.default_rng(day), day, 60 * (day != 15)).to_csv(tmp_path / f"{day}.csv", index=False)
    assert "no rows" in otdist.monitor(tmp_path, time="at").periods[15].findings[0].sentence


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_codes_stay_words_on_a_day_without_a_leading_zero_but_garbled_numbers_alarm(tmp_path, suffix):
    (lake := tmp_path / "lake").mkdir()
    for day in range(22):
        rows = orders(np.random.default_rng(day), day).assign(zip=["10001", "60601"] * 30, count="7")
        rows.loc[0, "zip"] = "10001" if day in (16, 20) else "02134"
        if day in (17, 18):
            rows["count"] = "7 of 9"
        if suffix == "csv":
            rows.to_csv(lake / f"{day}.csv", index=False)
        else:
            rows.to_json(lake / f"{day}.jsonl", orient="records", lines=True, date_format="iso")
        if day in (18, 21):
            found = otdist.monitor(lake, time="at", out=tmp_path / "watch")
    assert [at for at, each in enumerate(found.periods) if each.alarm] == [17, 18]
    assert verdicts(found) == verdicts(otdist.monitor(lake, time="at"))


def test_rows_that_vanish_from_amid_the_table_or_all_at_once_alarm_and_are_kept(lake):
    sizes = [each.rows for each in lake.watch().periods]
    rows = lake.take(lake.by_age()[8])
    assert "no longer has" in lake.watch().periods[14].findings[0].sentence
    lake.put(rows)
    assert verdicts(lake.watch()) == lake.expected()
    everything = pd.concat(map(lake.take, lake.by_age()))
    emptied = lake.watch()
    assert emptied.alarm and [each.rows for each in emptied.periods] == sizes
    lake.put(everything)
    assert verdicts(lake.watch()) == lake.expected()


def test_damage_is_named_and_nothing_is_touched(lake):
    def contents():
        return {path.name: path.read_bytes() for path in (lake.out / "summaries").iterdir()}

    for path in sorted((lake.out / "summaries").iterdir()):
        whole = path.read_bytes()
        can_be_rebuilt = path.name.startswith(("statistics", "examples", "verdicts"))
        for how in "flipped", "missing":
            damage(path, how=how)
            before = contents()
            if how == "flipped" or not can_be_rebuilt:
                with pytest.raises(otdist.StoreError, match=path.name):
                    lake.watch(overwrite=True)
                assert (
                    contents().items()
                    >= {
                        name: each
                        for name, each in before.items()
                        if name != "watch.json" or path.name == name
                    }.items()
                )
                path.write_bytes(whole)
    assert verdicts(lake.watch()) == lake.expected()
    assert len(lake.watch(forget=True).periods) <= 13


def test_a_stopped_run_keeps_the_parts_that_it_had_read(tmp_path, monkeypatch):
    lake = Lake(tmp_path, days=12)
    read, calls = staging._read, []

    def failing(*arguments):
        calls.append(1)
        return read(*arguments) if len(calls) <= 8 else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setenv("OTDIST_THREADS", "1")
        patch.setattr(staging, "_read", failing)
        lake.watch()
    assert lake.watch().to_dict()["parts_read"] == 4


def test_duckdb_reads_any_statistic_over_time(lake):
    rows = pd.concat([*lake.dropped, *lake.files.values()])
    days = rows.groupby(rows["at"].dt.date).price
    folder = lake.out / "summaries"
    query = f"""select value from '{folder}/statistics.parquet'
        where "column" = 'price' and statistic = $1 order by period"""
    for name, expected in ("mean", days.mean()), ("maximum", days.max()), ("spread", days.std(ddof=0)):
        assert duckdb.execute(query, [name]).df().value.tolist() == pytest.approx(expected.tolist(), rel=1e-9)
    total = f"select sum(present) from '{folder}/sketches-*.parquet' where \"column\" = 'shop'"
    assert duckdb.execute(total).fetchall() == [(len(rows),)]


def fixture_days(first, last):
    """The summaries in the fixtures are of days 0 to 19. Day 16 has a fault."""
    k = np.arange(50)
    days = (
        pd.DataFrame(
            {
                "day": FIRST + pd.Timedelta(days=day),
                "x": k % 5 + 40.0 * (day in (16, 21)),
                "kind": np.where(k % 2, "a", "b"),
            }
        )
        for day in range(first, last)
    )
    return pd.concat(days)


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_of_summaries_continues_with_the_periods_that_the_table_has_dropped(tmp_path, version):
    shutil.copytree(FIXTURES / f"summaries-{version}", tmp_path / "watch/summaries")
    fixture_days(18, 22).to_parquet(tmp_path / "t.parquet", index=False)
    for _ in range(2):
        found = otdist.monitor(tmp_path / "t.parquet", time="day", out=tmp_path / "watch")
        assert [each.rows for each in found.periods] == [50] * 22
        alarms = {at: each.findings[0] for at, each in enumerate(found.periods) if each.alarm}
        assert {at: (each.observed, each.expected) for at, each in alarms.items()} == {
            16: (42, 2),
            21: (42, 2),
        }


@pytest.mark.parametrize("age", [0, 5])
def test_a_file_that_was_loaded_twice_counts_once_when_its_copy_is_deleted(tmp_path, age):
    lake = Lake(tmp_path)
    lake.put(lake.files[lake.by_age()[age]], "copy.parquet")
    lake.watch()
    lake.take("copy.parquet")
    assert verdicts(lake.watch()) == lake.expected()


def test_late_rows_in_which_a_sparse_column_is_empty_do_not_change_its_type(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"day": np.repeat(pd.date_range("2024-01-01", periods=20), 30)})
    rows = rows.assign(x=rng.normal(size=600), refund=np.where(rows.index < 5, 2.5, np.nan))
    rows[:-4].to_csv(tmp_path / "bulk.csv", index=False)
    rows[-4:].to_csv(tmp_path / "late.csv", index=False)
    assert verdicts(otdist.monitor(tmp_path, time="day")) == verdicts(otdist.monitor(rows, time="day"))


def test_no_figure_is_given_of_times_with_stand_ins():
    rng = np.random.default_rng(0)
    days = np.repeat(np.datetime64("2024-01-01") + np.arange(20), 300)
    is_open = rng.random(len(days)) < np.where(days == days[-1], 0, 0.5)
    until = np.where(is_open, np.datetime64("9999-12-31"), days + rng.integers(90, size=len(days)))
    found = otdist.monitor(pd.DataFrame({"day": days, "until": until}), time="day")
    first = found.periods[-1].findings[0]
    assert "stand-ins" in first.sentence and first.observed is None
    assert found.to_dict()["periods"][-1]["findings"][0]["size"] is None


def replace_whole(lake, change):
    """As a lake's DELETE does: one file of a new name takes the place of all."""
    lake.put(change(pd.concat(map(lake.take, lake.by_age()), ignore_index=True)))


def is_from(rows, day):
    return rows["at"] >= FIRST + pd.Timedelta(days=day)


@pytest.mark.parametrize(
    "deleted",
    [
        lambda rows: is_from(rows, 14) & (rows.index % 5 > 0),
        lambda rows: rows.index % 20 == 0,
    ],
    ids=["most of the last days", "a few rows of every day"],
)
def test_deleted_rows_give_the_verdicts_of_the_rows_that_are_left(tmp_path, deleted):
    lake = Lake(tmp_path)
    lake.watch()
    replace_whole(lake, lambda rows: rows[~deleted(rows)])
    assert verdicts(lake.watch()) == lake.expected()


def test_most_rows_of_every_day_that_vanish_alarm_and_are_kept(tmp_path):
    lake = Lake(tmp_path)
    before, whole = verdicts(lake.watch()), pd.concat(lake.files.values())
    replace_whole(lake, lambda rows: rows[::5])
    found = lake.watch()
    assert [each.rows for each in found.periods] == [each[1] for each in before]
    assert found.alarm and "no longer has" in found.periods[-1].findings[0].sentence
    replace_whole(lake, lambda rows: whole)
    assert verdicts(lake.watch()) == before


def test_old_days_that_retention_has_thinned_are_kept_whole(tmp_path):
    lake = Lake(tmp_path)
    before = verdicts(lake.watch())
    for day in 3, 4, 6:
        replace_whole(lake, lambda rows, day=day: rows[is_from(rows, day) | (rows.shop != "a")])
        assert verdicts(lake.watch()) == before


@pytest.mark.parametrize(("first", "last"), [(0, 18), (0, 2), (15, 18)])
def test_days_that_were_loaded_thrice_count_once_when_the_copies_are_removed(tmp_path, first, last):
    lake = Lake(tmp_path)
    rows = pd.concat(lake.files.values())
    for _ in range(2):
        lake.put(rows[is_from(rows, first) & ~is_from(rows, last)])
    lake.watch()
    replace_whole(lake, pd.DataFrame.drop_duplicates)
    assert verdicts(lake.watch()) == lake.expected()


def test_the_day_after_a_quiet_one_is_not_taken_for_the_tables_old_end(tmp_path):
    lake = Lake(tmp_path, days=0)
    lake.put(pd.concat(orders(lake.rng, day, 3 if day == 6 else 60) for day in range(9)))
    lake.watch()
    replace_whole(lake, lambda rows: rows[(rows["at"].dt.day != 8) | (rows.shop == "a")])
    assert verdicts(lake.watch()) == lake.expected()


@pytest.mark.parametrize(("misdated", "days"), [(400, 31), (60, 2)])
def test_corrected_rows_leave_no_trace_though_other_columns_name_their_day(tmp_path, misdated, days):
    def with_day(rows):
        return rows.assign(day=rows["at"].dt.strftime("%Y-%m-%d"))

    lake = Lake(tmp_path, days=0)
    rows = pd.concat((orders(lake.rng, day, 400) for day in range(9)), ignore_index=True)
    rows["order"] = rows.index
    wrong = rows["at"].mask(rows.index >= len(rows) - misdated, rows["at"] + pd.Timedelta(days=days))
    lake.put(with_day(rows.assign(at=wrong)))
    lake.watch()
    replace_whole(lake, lambda _: with_day(rows))
    assert verdicts(lake.watch()) == lake.expected()


def between(rows, first, last):
    return rows[is_from(rows, first) & ~is_from(rows, last)]


def exported(tmp_path, tables, as_frames=False, **options):
    """The last night's result, if each table replaces the one before."""
    for rows in tables:
        rows.to_parquet(path := tmp_path / "t.parquet", index=False)
        found = otdist.monitor(rows if as_frames else path, time="at", out=tmp_path / "watch", **options)
    return found


@pytest.fixture
def month():
    rng = np.random.default_rng(0)
    rows = pd.concat((orders(rng, day) for day in range(31)), ignore_index=True)
    return rows.assign(order=rows.index)


@pytest.mark.parametrize("as_frames", [False, True])
@pytest.mark.parametrize(
    ("every", "window", "step", "is_dated"),
    [("1d", 1.25, 1, False), ("1w", 5, 2, False), ("1mo", 9, 4, True)],
)
def test_windows_that_overlap_within_a_period_count_each_row_once(
    tmp_path, month, every, window, step, is_dated, as_frames
):
    rows = month.assign(at=month["at"].dt.floor("D")) if is_dated else month
    ends = 14.5 + step * np.arange(5)
    tables = [between(rows, end - window if end > ends[0] else 0, end) for end in ends]
    options = {"every": every, "rules": {"rules": ["price < 30"]}}
    expected = otdist.monitor(between(rows, 0, ends[-1]), time="at", **options)
    found = exported(tmp_path, tables, as_frames, **options)
    # Only the nightly runs have learnt that the last period's rows are still to come.
    assert (
        verdicts(found)[:-1] == verdicts(expected)[:-1]
        and found.periods[-1].rows == expected.periods[-1].rows
    )


@pytest.mark.parametrize("cut", [2.3, 2.7])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[rows.order % 25 > 0],
        lambda rows: pd.concat([rows, orders(np.random.default_rng(1), 2, 3).assign(order=-1)]),
        lambda rows: pd.concat([rows, between(rows, 2, 3)]),
        lambda rows: rows[is_from(rows, 3) | (rows.order % 5 == 0)].assign(price=1.0),
    ],
    ids=["erased rows", "late rows", "a double load", "edited survivors"],
)
def test_a_day_that_a_window_has_cut_is_kept_whatever_else_befalls_it(tmp_path, month, cut, change):
    tables = [between(month, 0, 9), between(month, 1.5, 10), change(between(month, cut, 11))]
    found = exported(tmp_path, [*tables, between(month, 4, 12)])
    assert found.periods[2].rows == 60 and not any(each.alarm for each in found.periods)


def test_retention_that_spares_some_rows_of_daily_files_keeps_the_days_whole(tmp_path):
    lake = Lake(tmp_path)
    before = verdicts(lake.watch())
    for name in lake.by_age()[:3]:
        lake.put(lake.files[name][::10], name)
    assert verdicts(lake.watch()) == before


@pytest.mark.parametrize("share", [2, 8])
def test_one_faulty_export_leaves_no_trace_in_the_day_that_slides_out(tmp_path, month, share):
    tables = [between(month, 0, 9), between(month[month.order % 10 < share], 1, 10), between(month, 2, 11)]
    assert verdicts(exported(tmp_path, tables)) == verdicts(otdist.monitor(between(month, 0, 11), time="at"))


def test_rows_that_are_stamped_anew_by_each_export_count_once(tmp_path, month):
    rows = month.assign(at=month["at"].dt.floor("D"))
    tables = [between(rows, 0, end).assign(exported=FIRST + pd.Timedelta(days=end)) for end in (3, 4, 5)]
    assert [each.rows for each in exported(tmp_path, tables).periods] == [60] * 5


def corrected(rows):
    return rows.sample(frac=0.85, random_state=0).eval("price = price / 100")


@pytest.mark.parametrize("files", [1, 8])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_correction_of_the_first_days_counts_though_it_drops_some_rows(tmp_path, files, is_renamed):
    lake = Lake(tmp_path)
    lake.watch()
    for name in lake.by_age()[:files]:
        lake.put(corrected(lake.take(name)), None if is_renamed else name)
    assert verdicts(lake.watch()) == lake.expected()


def test_a_lost_day_that_is_restored_with_fewer_rows_no_longer_alarms(tmp_path, month):
    rest = pd.concat([between(month, 0, 4), between(month, 5, 9)])
    restored = pd.concat([rest, corrected(between(month, 4, 5))])
    found = exported(tmp_path, [between(month, 0, 9), rest, restored])
    assert verdicts(found) == verdicts(otdist.monitor(restored, time="at"))


def test_a_night_without_rows_does_not_make_the_next_hour_the_tables_old_end(tmp_path, month):
    rows = between(month[month["at"].dt.hour < 12], 0, 5)
    thinned = rows[(rows["at"].dt.day != 3) | (rows.order % 4 > 0)]
    found = exported(tmp_path, [rows, pd.concat([thinned, between(month, 5, 6)])], every="1h")
    assert sum(each.rows for each in found.periods) == len(thinned) + 60


def test_retention_of_one_kind_of_row_in_daily_files_keeps_the_days_whole(tmp_path):
    lake = Lake(tmp_path)
    before = verdicts(lake.watch())
    for name in lake.by_age()[:5]:
        lake.put(lake.files[name].query("shop != 'a'"), name)
    assert verdicts(lake.watch())[:4] == before[:4]


def test_loads_that_differ_only_in_their_stamp_count_once_when_two_are_removed(tmp_path, month):
    loads = [between(month, 0, 9).assign(loaded=FIRST + pd.Timedelta(days=day)) for day in (9, 10, 11)]
    found = exported(tmp_path, [pd.concat(loads), loads[1]])
    assert [(each.rows, each.alarm) for each in found.periods] == [(60, False)] * 9


def test_a_window_that_creeps_over_seconds_since_1970_wears_nothing_away(tmp_path, month):
    tables = [between(month, start, start + 14) for start in range(5)]
    tables = [each.assign(at=each["at"].dt.as_unit("s").astype("int64")) for each in tables]
    assert [each.rows for each in exported(tmp_path, tables, every="1mo").periods] == [18 * 60]


def test_a_few_late_rows_of_a_table_with_few_distinct_ones_replace_nothing(tmp_path, month):
    rows = month.assign(at=month["at"].dt.floor("D"))[["at", "shop"]]
    late = between(rows, 4, 5).drop_duplicates()
    found = exported(tmp_path, [between(rows, 0, 5), pd.concat([late, between(rows, 5, 6)])], as_frames=True)
    assert found.periods[4].rows >= 60
