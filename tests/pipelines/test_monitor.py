import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import otdist as library
from otdist.drift.monitor import staging
from otdist_pipelines.benchmarks import lakes
from otdist_pipelines.jobs.monitor.notices import notices

WATCH = ["monitor", "lake", "--time", "day", "--out", "run"]
KINDS = {"dropped": "schema", "retyped": "schema", "unit": "shift"}


@pytest.fixture(scope="module")
def lake():
    roles = lakes.RIDES._replace(rare="Aswan", drift=0.06)
    days = {str(lakes.FIRST_DAY + timedelta(day)): lakes.rides(day, 2500, 3) for day in range(46)}
    return lakes.planted(days, roles, 2, 0)


def write(days, folder="lake"):
    for day, rows in days:
        lakes.write_day(rows, Path(folder), day)


def steady(periods, rows=200, every="D", seed=0):
    rng = np.random.default_rng(seed)
    starts = pd.date_range("2025-01-06", periods=periods, freq=every).repeat(rows)
    return pd.DataFrame(
        {"at": starts, "x": rng.normal(size=len(starts)), "kind": rng.choice(["a", "b", "c"], len(starts))}
    )


def alarms(result):
    return {each["start"]: each["findings"][0] for each in result["periods"] if each["alarm"]}


def test_planted_faults_alarm_with_their_kind_column_and_rows(otdist, result, lake):
    write(lake.days.items())
    otdist(*WATCH, "--id", "ride_id", expect=3)
    found = alarms(result())
    assert found[lake.drift[-1]]["columns"] == ["wait_seconds"]
    for day, (fault, columns) in lake.faults.items():
        assert found[day]["kind"] == KINDS.get(fault, fault) and set(found[day]["columns"]) >= set(columns)
    assert len(found.keys() - lake.faults.keys() - set(lake.drift)) <= 1
    assert [each["rows"] for each in result()["periods"]] == list(map(len, lake.days.values()))
    (day,) = (day for day, (fault, _) in lake.faults.items() if fault == "segment")
    rows = pd.read_parquet("run/rows.parquet").query("period == @day and finding == 0")
    assert set(rows.city) == {"Aswan"} and list(rows.ride_id) == list(lake.days[day].ride_id[rows.row])


def test_nights_read_only_what_is_new_and_agree_with_one_run_on_a_cluster(
    otdist, result, lake, client, monkeypatch
):
    days = list(lake.days.items())[:26]
    write(days[:1])
    assert "Still learning" in otdist(*WATCH).out
    write(days[1:23])
    otdist(*WATCH, expect=3)
    early = result()["periods"]
    write(days[23:])
    otdist(*WATCH)
    assert (result()["parts_read"], result()["new_alarms"]) == (3, [days[24][0]])
    assert result()["periods"][:23] == early
    otdist(*WATCH[:-1], "whole", "--scheduler", client.scheduler.address)
    assert result("whole")["periods"] == result()["periods"]

    shutil.rmtree(f"lake/day={days[0][0]}")
    with monkeypatch.context() as patch:
        patch.setattr(staging.OpenPart, "of", None)
        otdist(*WATCH)
    assert result("whole")["periods"] == result()["periods"] and not result()["new_alarms"]
    days[5][1][:900].drop(columns="route").to_parquet(f"lake/day={days[5][0]}/rows.parquet")
    otdist(*WATCH)
    assert (result()["parts_read"], result()["periods"][5]["rows"]) == (1, 900)
    assert "--forget" in otdist(*WATCH, "--every", "1w", "--overwrite", expect=2).err


def test_accept_and_the_overview(otdist, result):
    rows = steady(24)
    rows.to_parquet("quiet.parquet")
    rows.assign(x=rows.x.mask(rows["at"] >= "2025-01-27")).to_parquet("broken.parquet")
    schedule = (
        "  {0}: {{job: monitor, cron: '0 0 1 1 *', settings: {{table: {0}.parquet, time: at, out: {0}}}}}\n"
    )
    Path("s.yaml").write_text("schedules:\n" + "".join(map(schedule.format, ["quiet", "unrun", "broken"])))
    broken = ["monitor", "broken.parquet", "--time", "at", "--out", "broken"]
    otdist("monitor", "quiet.parquet", "--time", "at", "--out", "quiet")
    assert "2025-01-27" in otdist(*broken, expect=3).out
    assert [(each["start"], each["alarms"], each["state"]) for each in result("broken")["incidents"]] == [
        ("2025-01-27", 3, "open")
    ]
    otdist("overview", "s.yaml", expect=3)
    page = Path("overview.html").read_text()
    assert page.index("broken/report.html") < page.index(">unrun<") < page.index("quiet/report.html")
    assert "--columns" in otdist("accept", "broken", "2025-01-28", "--columns", "y", expect=2).err
    assert "not the output folder" in otdist("accept", "nowhere", "2025-01-28", expect=2).err
    otdist("accept", "broken", "2025-01-28", "--columns", "x", "--lasting")
    otdist(*broken)
    assert [each["state"] for each in result("broken")["incidents"]] == ["accepted"]


def test_notices_fit_a_channel_and_tell_or_count_every_finding_once():
    news = [
        (f"2025-01-{day:02}", library.Finding("shift", (f"c{rank}",), f"<{rank}> " + "@" * 50 * rank, 2.0))
        for day in range(1, 20)
        for rank in range(9)
    ]
    for some in news[-3:], news:
        found = notices(some, "t" * 500, "r" * 500)
        assert all(len(each.subject) + len(each.body) < 2000 and "@@" not in each.body for each in found)
        assert sorted(map(news.index, (each for own in found for each in own.news))) == list(
            map(news.index, some)
        )
    assert found[0].body.startswith("2025-01-19") and "more findings" in found[-1].body


def test_an_absent_day_alarms_but_an_absent_weekend_does_not(otdist, result):
    rows = steady(40)
    rows = rows[(rows["at"].dt.day_of_week < 5) & (rows["at"] != "2025-02-05")]
    strays = pd.DataFrame({"at": pd.to_datetime([None, "1970-01-01"]), "x": 1.0})
    pd.concat([rows, strays]).sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    otdist("monitor", "t.csv", "--time", "at", "--out", "run")
    assert {day: each["kind"] for day, each in alarms(result()).items()} == {"2025-02-05": "volume"}
    assert len(result()["periods"]) == 40 and len(result()["warnings"]) == 3


def test_hours_are_set_against_the_same_hour_in_the_tables_own_zone(otdist, result):
    rows = steady(24 * 11, 60, "h")
    rows["x"] += 3 * np.sin(rows["at"].dt.hour / 24 * 2 * np.pi)
    # Usual at six in the morning.
    rows.loc[rows["at"] == "2025-01-15 18:00", "x"] += 6
    rows.assign(at=rows["at"].dt.tz_localize("Asia/Tokyo")).to_parquet("t.parquet")
    otdist("monitor", "t.parquet", "--time", "at", "--every", "1h", "--out", "run")
    found = alarms(result())
    assert found.pop("2025-01-15T18:00:00")["size"] == pytest.approx(6, abs=0.5) and len(found) <= 4


def test_a_lasting_change_becomes_the_new_normal_and_a_new_column_is_then_watched(otdist, result):
    for at, (day, rows) in enumerate(steady(50).groupby("at")):
        rows = rows.assign(x=rows.x + 2, late=rows.x[::-1].to_numpy() + 3 * (at == 45)) if at >= 20 else rows
        write([(day.strftime("%Y%m%d"), rows)])
    otdist(*WATCH)
    flagged = [at for at, each in enumerate(result()["periods"]) if each["alarm"]]
    assert flagged == [20, 21, 22, 23, 24, 45] and result()["periods"][45]["findings"][0]["columns"] == [
        "late"
    ]


def test_the_rate_of_false_alarms_holds_however_many_columns_there_are(otdist, result):
    rng = np.random.default_rng(0)
    days = np.arange(120).repeat(150)
    values = rng.standard_t(5, (len(days), 60)) + 0.1 * rng.normal(size=(120, 60))[days]
    pd.DataFrame(values).add_prefix("<c>").assign(at=1.7e9 + 86_400 * days).to_parquet("t.parquet")
    otdist("monitor", "t.parquet", "--time", "at", "--out", "run")
    assert len(alarms(result())) <= 5 and "<c>" not in Path("run/report.html").read_text()


def test_wait_leaves_late_periods_pending_and_misses_those_that_are_due(otdist, result):
    rows = steady(20)
    today = pd.Timestamp(datetime.now(UTC).date())
    rows["at"] += today - rows["at"].max()
    rows[rows["at"] != today - timedelta(1)].to_parquet("t.parquet")
    watch = ["monitor", "t.parquet", "--time", "at", "--out", "run"]
    otdist(*watch, "--wait", "1d")
    assert (len(result()["periods"]), result()["pending_rows"]) == (18, 200)
    assert "no rows" in otdist(*watch, "--wait", "0h", expect=3).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--time", "ta"], "'at'"),
        (["--time", "kind"], "no dates"),
        (["--time", "x"], "neither dates"),
        (["--time", "at", "--every", "7h"], "divide a day"),
        (["--time", "at", "--every", "daily"], "--every"),
        (["--time", "at", "--timezone", "Mars"], "--timezone"),
        (["--time", "at", "--id", "key"], "--id"),
        (["--time", "at", "--where", "x > 99"], "--where"),
        (["--time", "at", "--every", "1min", "--wait", "1h"], "limit"),
    ],
)
def test_bad_settings_are_named(otdist, options, message):
    steady(3).to_parquet("t.parquet")
    assert message in otdist("monitor", "t.parquet", *options, "--out", "run", expect=2).err


def test_summaries_of_a_later_format_are_refused(otdist):
    steady(3).to_parquet("t.parquet")
    watch = ["monitor", "t.parquet", "--time", "at", "--out", "run"]
    otdist(*watch)
    Path("run/summaries/watch.json").write_text(json.dumps({"format_version": 9}))
    assert "format version 9" in otdist(*watch, "--overwrite", expect=2).err


def test_the_function_and_the_command_continue_each_others_folder(otdist, result):
    rows = steady(18).assign(day=lambda rows: rows["at"].dt.date)
    rows.loc[rows.index[-400:-200], "x"] += 5
    rows[:-400].to_parquet("lake", partition_cols=["day"])
    library.monitor("lake", time="day", out="run")
    otdist(*WATCH)
    assert result()["parts_read"] == 0
    rows[-400:].to_parquet("lake", partition_cols=["day"])
    found = library.monitor(Path("lake"), time="day", out=Path("run"))
    assert found.to_dict()["parts_read"] == 2
    # The function has sent no notice, so its alarm is still news to the command.
    otdist(*WATCH)
    assert (result()["parts_read"], result()["new_alarms"]) == (0, ["2025-01-22"])
    own = found.to_dict()
    assert own == {key: result()[key] for key in own} | {"parts_read": 2}
    assert found.examples.to_pandas().equals(pd.read_parquet("run/rows.parquet"))
