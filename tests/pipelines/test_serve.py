from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from otdist_pipelines.scheduling.schedules import settings_at
from otdist_pipelines.scheduling.schedules_file import read_schedules

CONFIG = """\
defaults:
  timezone: Asia/Tokyo
  retries: 5
  settings:
    scheduler: tcp://127.0.0.1:8786
    seed: 010
schedules:
  nightly:
    job: sample
    cron: 30 2 * * *
    settings:
      tables: in/{yesterday:%Y/%m}/{yesterday}-{{x}}.csv
      sensitive: [sex]
      outcome: no
      where: ["note != '{date}'"]
      size: 10
      out: runs/{date}/{time}
  hourly:
    job: ingest
    cron: "@hourly"
    timezone: UTC
    retries: 0
    settings: {tables: [a.csv], out: store, overwrite: yes, scheduler: null}
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(old="", new="", **saved):
        assert old in CONFIG
        Path("s.yaml").write_text(CONFIG.replace(old, new, 1), **saved)
        return Path("s.yaml")

    return write


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "utf-16"}])
def test_paths_are_dated_and_other_text_is_left_alone(config, saved):
    nightly = read_schedules(config(**saved))["nightly"]
    settings = settings_at(nightly.job, nightly.settings, datetime(2024, 3, 1, 2, 30))
    assert settings.tables == ("in/2024/02/2024-02-29-{x}.csv",)
    assert settings.out == "runs/2024-03-01/023000"
    assert (settings.where, settings.outcome, settings.seed) == (("note != '{date}'",), "no", 10)


def test_defaults_give_way_to_a_schedules_own_values(config):
    nightly, hourly = read_schedules(config(), scheduler="tcp://127.0.0.1:9").values()
    assert (nightly.timezone, nightly.retries, hourly.timezone, hourly.retries) == ("Asia/Tokyo", 5, "UTC", 0)
    assert nightly.settings["scheduler"] == "tcp://127.0.0.1:9"
    assert settings_at(hourly.job, hourly.settings, datetime.now(UTC)).scheduler is None


def test_a_daily_run_comes_once_on_the_day_that_clocks_go_back(config):
    nightly = read_schedules(config())["nightly"]
    runs = nightly.next_runs(3, datetime(2026, 10, 24, tzinfo=ZoneInfo("Europe/Paris")))
    assert [f"{run:%d %H:%M}" for run in runs] == ["24 02:30", "25 02:30", "26 02:30"]


def test_check_prints_the_next_runs_without_a_server(otdist, config):
    lines = otdist("serve", config(), "--check").out.splitlines()
    day = (datetime.now(ZoneInfo("Asia/Tokyo")) + timedelta(days=1)).date()
    assert any(line.startswith(f"  {day} 02:30:00 JST") and line.endswith(f"{day}/023000") for line in lines)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("job: sample", "job: smaple", 9, "did you mean sample?"),
        ("    job: sample\n", "", 8, "nightly.job: Field required"),
        ("size: 10", "sise: 10", 16, "did you mean size?"),
        ("size: 10", "size: many", 16, "valid integer"),
        ("size: 10", "size: 10\n      workers: 2", 11, "leave out --workers"),
        ("size: 10", "size: 10\n      size: 11", 17, "already given on line 16"),
        ("[sex]", "sex,race", 13, "as a list"),
        ("seed: 010", "seed: -1", 6, "defaults.settings.seed"),
        ("seed: 010", "sede: 1", 6, "no job in this file"),
        ("retries: 5", "retries: -1", 3, "greater than or equal to 0"),
        ("retries: 0", "retry: 0", 22, "hourly.retry"),
        ("30 2 * * *", "30 25 * * *", 10, "cron"),
        ("30 2 * * *", "0 0 31 2 *", 10, "ever comes due"),
        ("30 2 * * *", "*/5 * * * *", 10, "Quote a value"),
        ("Asia/Tokyo", "Asia/Kyoto", 2, "unknown time zone"),
        ("  hourly:", "  nightly:", 18, "already given on line 8"),
        ("  hourly:", "  a/b:", 18, "pattern"),
        ("{time}", "{today}", 17, "the placeholders are"),
        ("{time}", "{date.__class__}", 17, "the placeholders are"),
        ("{time}", "{date!r}", 17, "the placeholders are"),
        ("{time}", "{date:%Q}", 17, "may use %Y"),
        ("{time}", "{date:{time}}", 17, "may use %Y"),
        ("{time}", "{time", 17, "unmatched"),
        ("runs/{date}/{time}", "runs/{time}", 17, "two runs would write"),
        ("runs/{date}/{time}", "runs/{date:%m-%d}", 17, "two runs would write"),
        ("runs/{date}/{time}", "store", 17, "two runs would write"),
        ("runs/{date}/{time}", "store\n      overwrite: true", 24, "nightly writes to"),
        ("runs/{date}/{time}", "s3://me:hunter2@bucket/{date}", 17, "in the environment"),
        ("[a.csv]", '["s3://bucket/a.csv?token=hunter2"]', 23, "in the environment"),
        ("[a.csv]", "&again [*again]", 23, "too deeply"),
        (CONFIG, "", 1, "`schedules:`"),
    ],
)
def test_a_mistake_is_refused_with_its_line(otdist, config, old, new, line, message):
    error = otdist("serve", config(old, new), expect=2).err
    assert f"s.yaml:{line}: " in error and message in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--run", "nighty"], "did you mean nightly?"),
        (["--run", "nightly", "--at", "1/3/2026"], "give a date such as"),
        (["--at", "2026-03-01"], "needs --run"),
        (["--run", "nightly", "--check"], "leave out --check"),
        ([], "`prefect server start`"),
    ],
)
def test_what_cannot_start_says_why(otdist, config, arguments, message):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: ""}):
        assert message in otdist("serve", config(), *arguments, expect=2).err
