"""What the monitor's judge must see, and what it must not cry about."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import otdist
from otdist.drift.monitor import api

pytestmark = pytest.mark.filterwarnings("ignore::otdist.errors.InputWarning")
FIRST = pd.Timestamp("2024-01-01")


def table(days, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    day = np.arange(days).repeat(rows)
    n = len(day)
    low = rng.normal(50, 10, n)
    return pd.DataFrame(
        {
            "day": FIRST + pd.to_timedelta(day, "D"),
            "key": [f"ORD-{each:07}" for each in range(n)],
            "shipped": FIRST + pd.to_timedelta(day * 86_400 + rng.integers(9 * 3600, 15 * 3600, n), "s"),
            "price": rng.lognormal(3, 0.5, n),
            "items": rng.integers(1, 40, n).astype(float),
            "low": low,
            "high": low + rng.exponential(2, n),
            "rate": rng.normal(1.1, 0.01, days)[day],
            "source": np.tile(list("abcde"), n)[:n],
        }
    )


def narrow(days, rows=200, seed=0):
    return table(days, rows, seed)[["day", "price", "source"]]


def on(rows, *days):
    return (rows.day - FIRST).dt.days.isin(days)


def alarms(rows, **options):
    found = otdist.monitor(rows, time="day", **options)
    return {at: each.findings[0] for at, each in enumerate(found.periods) if each.alarm}


FAULTS = {
    "stuck key": ("key", "format stuck", lambda rows: rows.assign(key="ORD-0000001")),
    "cut text": ("key", "format stuck", lambda rows: rows.assign(key=rows.key.str[:9])),
    "lower case": ("key", "format", lambda rows: rows.assign(key=rows.key.str.lower())),
    "1970": ("shipped", "time", lambda rows: rows.assign(shipped=pd.Timestamp(0))),
    "eight hours": ("shipped", "time", lambda rows: rows.assign(shipped=rows.shipped + pd.Timedelta("8h"))),
    "daily rate": ("rate", "shift", lambda rows: rows.assign(rate=100 * rows.rate)),
    "fractions": (
        "items",
        "format",
        lambda rows: rows.assign(items=rows["items"] + 0.01 * (rows.index % 9 == 0)),
    ),
    "order": (
        "high",
        "dependence",
        lambda rows: rows.assign(high=rows.high.mask(rows.index % 20 == 0, rows.low - 1)),
    ),
    "sentinel": (
        "price",
        "shift stuck",
        lambda rows: rows.assign(price=rows.price.mask(rows.index % 31 == 0, 9999)),
    ),
    "infinite": ("price", "shift", lambda rows: rows.assign(price=np.inf)),
    "source": ("source", "levels", lambda rows: rows.assign(source=rows.source.replace("e", "d"))),
    "keys again": (
        "key",
        "duplicates",
        lambda rows: rows.assign(key=[f"ORD-{each - 900:07}" for each in rows.index]),
    ),
    "segment": (
        "price",
        "segment",
        lambda rows: rows.assign(price=rows.price.mask(rows.source == "b", 100 * rows.price)),
    ),
}


@pytest.fixture(scope="module")
def faulty():
    rows = table(26 + 2 * len(FAULTS))
    days = dict(zip(range(26, 99, 2), FAULTS, strict=False))
    rows = pd.concat(
        FAULTS[days[at]][2](own) if at in days else own for at, (_, own) in enumerate(rows.groupby("day"))
    )
    return rows, {name: at for at, name in days.items()}, otdist.monitor(rows, time="day")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_the_first_finding_of_its_day(faulty, fault):
    _, days, found = faulty
    first = found.periods[days[fault]].findings[0]
    assert first.columns[0] == FAULTS[fault][0] and first.kind in FAULTS[fault][1].split()
    assert not found.periods[days[fault] + 1].alarm


def test_figures_and_example_rows_are_those_of_pandas(faulty):
    rows, days, found = faulty

    def told(fault):
        period = found.periods[days[fault]]
        examples = found.examples.to_pandas().query("period == @period.start and finding == 0")
        return rows[on(rows, days[fault])], period.findings[0], examples

    own, finding, examples = told("order")
    assert (
        finding.observed == pytest.approx((own.high < own.low).mean()) and "in 5% of rows" in finding.sentence
    )
    assert (
        len(examples) == 15
        and (examples.high < examples.low).all()
        and list(examples.key) == list(rows.key[examples.row])
    )
    own, finding, examples = told("segment")
    assert finding.observed == pytest.approx(own.price[own.source == "b"].mean()) and set(
        examples.source
    ) == {"b"}
    own, finding, examples = told("fractions")
    assert (
        finding.observed == pytest.approx((own["items"] % 1 == 0).mean())
        and (examples["items"] % 1 > 0).all()
    )


def test_every_repeat_of_a_fault_is_as_clear_as_the_first():
    rows, days = narrow(50), [16, 20, 25, 31, 36, 40, 49]
    found = alarms(rows.assign(price=rows.price.mask(on(rows, *days), 100 * rows.price)))
    assert list(found) == days and found[49].strength > found[16].strength / 2


def test_an_outage_stays_open_until_it_ends_but_a_shift_settles_and_says_so():
    rows = narrow(60)
    outage = on(rows, *range(20, 56))
    for broken in (
        rows.price.mask(outage),
        rows.price.mask(outage, 0),
        rows.price.mask(outage, 100 * rows.price),
    ):
        found = alarms(rows.assign(price=broken))
        assert list(found) == list(range(20, 56)) and found[55].since == "2024-01-21"
    assert list(alarms(rows[~outage])) == list(range(20, 56))
    found = alarms(rows.assign(price=rows.price.mask(outage, 3 * rows.price)))
    assert list(found) == list(range(20, 25)) and "usual from now on" in found[24].sentence


def test_a_counter_may_run_on_through_an_outage_or_a_holiday():
    rows = narrow(42).assign(number=lambda rows: rows.index + 0.0)
    gap = on(rows, *range(28, 34))
    assert list(alarms(rows.assign(number=rows.number.mask(gap)))) == list(range(28, 34))
    assert list(alarms(rows[~gap])) == list(range(28, 34))
    assert not alarms(rows, rules={"holidays": "2024-01-29 to 2024-02-01"})
    assert 34 in alarms(rows.assign(number=rows.number.mask(on(rows, 34), 3 * rows.number))[~gap])


def test_a_long_outage_does_not_excuse_the_next():
    rows = narrow(70, 50)
    assert 65 in alarms(rows[~on(rows, *range(21, 60), 65)])


def test_accepting_an_empty_day_closes_its_outage_and_if_lasting_its_weekday(tmp_path):
    rows = narrow(45)
    rows = rows[~on(rows, 22, 23, 24, 27, 34, 41, 43)]
    assert list(alarms(rows, out=tmp_path)) == [22, 23, 24, 27, 34, 41, 43]
    otdist.accept(tmp_path, "2024-01-23")
    otdist.accept(tmp_path, "2024-01-28", lasting=True)
    assert list(alarms(rows, out=tmp_path)) == [43]


@pytest.mark.parametrize("factor", [np.nan, 0, 100])
def test_accepting_a_broken_column_closes_its_outage_but_not_the_next(tmp_path, factor):
    rows = table(45)[["day", "key", "price", "source"]].copy()
    rows["price"] *= np.where(on(rows, *range(22, 31), 38), factor, 1)
    assert list(alarms(rows, out=tmp_path)) == [*range(22, 31), 38]
    otdist.accept(tmp_path, "2024-01-23")
    assert list(alarms(rows, out=tmp_path)) == [38]


def test_an_empty_column_stays_open_though_storms_have_widened_its_limit(tmp_path):
    rows = narrow(45)
    gaps = np.select([on(rows, 3, 9), on(rows, *range(25, 33), 40)], [0.12, 1], 0.005)
    rows["price"] = rows.price.mask(np.random.default_rng(0).random(len(rows)) < gaps)
    assert list(alarms(rows, out=tmp_path)) == [*range(25, 33), 40]
    otdist.accept(tmp_path, "2024-01-26")
    assert list(alarms(rows, out=tmp_path)) == [40]


def test_an_accepted_breakage_does_not_excuse_a_lesser_fault_that_follows_it(tmp_path):
    rows = narrow(40)
    rows["price"] *= np.select([on(rows, 22, 23, 24, 28), on(rows, 25, 26, 27)], [100, 2], 1)
    assert list(alarms(rows, out=tmp_path)) == list(range(22, 29))
    otdist.accept(tmp_path, "2024-01-23")
    assert list(alarms(rows, out=tmp_path)) == [25, 26, 27, 28]


@pytest.mark.parametrize("unit", [100, 0.01])
def test_in_a_new_unit_that_is_accepted_for_good_the_judge_is_as_strict_as_before(tmp_path, unit):
    rng = np.random.default_rng(0)
    rows = narrow(50)
    day = (rows.day - FIRST).dt.days
    rows["price"] = rng.normal(0, 1, 50)[day] + rng.normal(0, 10, len(rows)) + 12 * (day == 40)
    assert list(alarms(rows)) == [40]
    rows["price"] *= np.where(day >= 30, unit, 1)
    alarms(rows, out=tmp_path)
    otdist.accept(tmp_path, "2024-01-31", lasting=True)
    found = alarms(rows, out=tmp_path)
    assert list(found) == [40] and found[40].observed == pytest.approx(rows.price[day == 40].mean())


def test_growth_month_ends_and_rare_clusters_are_usual():
    rng = np.random.default_rng(0)
    days = pd.date_range(FIRST, periods=160)
    invoices = days.repeat((30 * 1.012 ** np.arange(160) * np.where(days.is_month_end, 4, 1)).astype(int))
    lines = rng.integers(1, 12, len(invoices))
    country = rng.choice([*"abcdefghijkl", "home"], len(invoices), p=[0.003] * 12 + [0.964])
    rows = pd.DataFrame(
        {
            "day": invoices.repeat(lines),
            "country": country.repeat(lines),
            "month": invoices.month.repeat(lines),
        }
    )
    found = otdist.monitor(rows.assign(price=rng.lognormal(size=len(rows))), time="day")
    assert (
        sum(each.alarm for each in found.periods) <= 6
        and not found.periods[120].alarm
        and not found.periods[151].alarm
    )
    assert found.to_dict()["left_out"] == [
        {"name": name, "reason": "it labels the period"} for name in ("day", "month")
    ]


def test_accepting_holidays_muting_a_least_change_and_rules(tmp_path):
    rows = narrow(34)
    rows["price"] *= np.where(on(rows, 20, 24), 3, np.where(on(rows, 28), 9, 1))
    rows.to_parquet(lake := tmp_path / "lake", partition_cols=["day"])

    def judged(**rules):
        found = otdist.monitor(lake, time="day", out=tmp_path / "watch", rules=rules)
        return [at for at, each in enumerate(found.periods) if each.alarm], found.to_dict()["parts_read"]

    assert judged() == ([20, 24, 28], 34)
    assert judged(holidays=["2024-01-20 to 2024-01-22"]) == ([24, 28], 0)
    assert judged(mute="price") == ([], 0)
    assert judged(least_change={"price": "400%"}) == ([28], 0)
    assert judged(rules=["price < 30"]) == ([20, 24, 28, 33], 1)
    otdist.accept(tmp_path / "watch", "2024-01-21")
    assert judged() == ([28], 0)
    otdist.accept(tmp_path / "watch", "2024-01-21", undo=True)
    (file := tmp_path / "rules.yaml").write_text("rules:\n  - price < 30\n")
    found = otdist.monitor(lake, time="day", out=tmp_path / "watch", rules=file)
    assert found.periods[20].alarm and found.periods[33].findings[0].observed == sum(
        rows.price[on(rows, 33)] >= 30
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("holiday: [2024-01-01]", "holidays"),
        ("holidays: [soon]", "a date"),
        ("mute: [prize]", "'price'"),
        ("least_change: much", "a share"),
        ("least_change: 5", "write 5% or 500%"),
        ("rules: [price > 0]\nrules: [price < 9]", "twice"),
        ("rules: [prize > 0]", "'price'"),
        ("rules: [a: b]", "quotes"),
        ("- a", "keys"),
        ("a: [", "Cannot read"),
    ],
)
def test_a_mistake_in_the_rules_is_named(tmp_path, text, message):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(otdist.InputError, match=message):
        otdist.monitor(narrow(2), time="day", rules=tmp_path / "rules.yaml")


@pytest.fixture
def at(monkeypatch, tmp_path):
    """Runs the monitor when so many days have passed."""

    def watch(days, rows):
        class Clock(datetime):
            now = staticmethod(
                lambda zone: (FIRST + pd.Timedelta(days=days)).round("s").to_pydatetime().replace(tzinfo=UTC)
            )

        monkeypatch.setattr(api, "datetime", Clock)
        return otdist.monitor(rows, time="day", out=tmp_path)

    return watch


def test_a_table_that_was_current_alarms_once_it_is_overdue(at):
    rows = narrow(21)
    assert not at(20.25, rows[~on(rows, 20)]).warnings
    assert not at(21.05, rows[~on(rows, 20)]).alarm
    late = at(21.25, rows[~on(rows, 20)])
    assert late.alarm and late.periods[-1].start == "2024-01-21" and not at(21.3, rows).alarm


def test_a_whole_load_dated_ahead_does_not_hide_its_empty_day(at):
    rows = narrow(21)
    at(20.25, rows[~on(rows, 20)])
    found = at(21.25, rows.assign(day=rows.day.mask(on(rows, 20), FIRST + pd.Timedelta(days=24))))
    assert found.alarm and found.periods[-1].start == "2024-01-21" and "far in time" in found.warnings[0]


def test_an_outage_stays_open_over_a_weekend_without_rows(at, tmp_path):
    rows = narrow(26).query("day.dt.day_of_week < 5")
    rows = rows.assign(price=rows.price.mask(on(rows, 24, 25)))
    assert at(26.25, rows).alarm
    sunday = at(27.25, rows)
    assert (
        sunday.alarm and not sunday.periods[-1].rows and sunday.to_dict()["incidents"][0]["state"] == "open"
    )
    otdist.accept(tmp_path, "2024-01-26")
    assert not at(28.25, rows).alarm


def test_old_data_is_called_old_and_never_overdue(at):
    for days in 120, 125:
        found = at(days, narrow(20))
        assert not found.alarm and f"ended {days - 20} days ago" in found.warnings[0]


def test_a_period_that_has_not_ended_is_not_judged_for_its_size_and_hides_no_alarm(at):
    rows = narrow(21)[:-180]
    assert not at(20.1, rows).alarm
    assert at(20.2, rows.assign(price=rows.price.mask(on(rows, 19)))).alarm
    assert at(21.1, rows).periods[20].findings[0].kind == "volume"


def test_labels_that_always_come_late_are_waited_for_but_not_for_ever(at):
    rows = narrow(26)

    def night(days, late):
        own = rows[on(rows, *range(days))]
        return at(days + 0.25, own.assign(price=own.price.mask(on(own, *range(days - late, days))))).alarm

    assert [night(days, 3) for days in range(20, 25)] == [True, True, True, False, False]
    assert night(25, 4)


@pytest.mark.parametrize("start", ["2025-03-20", "2025-10-16"])
def test_periods_follow_the_clock_also_for_seconds_since_1970(start):
    hours = pd.date_range(start, periods=12 * 24, freq="h", tz="Europe/Berlin").repeat(20)
    seconds = hours.as_unit("s").astype("int64")
    rows = pd.DataFrame({"day": [0, 99991231, *seconds], "x": np.arange(len(hours) + 2) % 20})
    for every, form in ("1h", "%Y-%m-%dT%H:00:00"), ("1d", "%Y-%m-%d"):
        found = otdist.monitor(rows, time="day", every=every, timezone="Europe/Berlin")
        assert {each.start: each.rows for each in found.periods} == hours.strftime(
            form
        ).value_counts().to_dict()
        assert not any(each.alarm for each in found.periods) and "2 rows have no time" in found.warnings[0]


def test_a_panel_that_lacks_one_of_its_rows_alarms():
    rng = np.random.default_rng(0)
    days = pd.date_range(FIRST, periods=40).repeat(50)
    rows = pd.DataFrame(
        {"day": days, "state": [f"state {k % 50}" for k in range(2000)], "x": rng.normal(size=2000)}
    )
    found = otdist.monitor(rows.drop(index=1807), time="day").periods[36]
    assert [(each.observed, each.expected) for each in found.findings] == [(49, 50), (0, 0.02)]


def test_a_return_to_the_unit_that_was_given_up_for_good_alarms(tmp_path):
    rows = narrow(36)
    rows["price"] *= np.where(on(rows, *range(22, 35)), 100, 1)
    alarms(rows, out=tmp_path)
    otdist.accept(tmp_path, "2024-01-23", lasting=True)
    assert list(alarms(rows, out=tmp_path)) == [35]


def uneven(days):
    """The number of rows varies from day to day, and so does the share of the larger of two sources."""
    rng = np.random.default_rng(1)
    day = np.arange(days).repeat((140 * rng.lognormal(0, 0.15, days)).astype(int))
    is_first = rng.random(len(day)) < rng.uniform(0.35, 0.8, days)[day]
    return pd.DataFrame({"day": FIRST + pd.to_timedelta(day, "D"), "source": np.where(is_first, "a", "b")})


@pytest.mark.parametrize("lost", ["rows", "source"])
def test_a_loss_in_an_uneven_table_alarms_until_it_is_said_to_have_lasted(lost):
    rows = uneven(29)
    is_late = on(rows, *range(21, 29))
    if lost == "rows":
        rows = rows[~is_late | (rows.index % 5 == 0)]
    else:
        rows = rows.assign(source=rows.source.mask(is_late, "b"))
    found = alarms(rows)
    assert list(found) == list(range(21, 26)) and "usual from now on" in found[25].sentence
    assert found[21].statistic.measure == ("rows" if lost == "rows" else "level")


def test_a_change_of_unit_is_told_beside_the_decimals_that_it_brings():
    rows = table(22)[["day", "items"]].copy()
    rows["items"] *= np.where(on(rows, 21), 1.609, 1)
    findings = otdist.monitor(rows, time="day").periods[-1].findings
    assert sorted(each.kind for each in findings) == ["format", "shift"]


def test_a_source_with_a_tenth_of_the_rows_does_not_vanish_quietly():
    rng = np.random.default_rng(0)
    rows = narrow(41, 150).assign(source=rng.choice(list("abc"), 41 * 150, p=[0.6, 0.3, 0.1]))
    found = alarms(rows[~(on(rows, *range(31, 41)) & (rows.source == "c"))])
    assert list(found) == list(range(31, 31 + len(found))) and "from now on" in found[max(found)].sentence


@pytest.mark.parametrize("seed", range(6))
def test_the_end_of_a_loss_of_rows_raises_no_alarm(seed):
    rng = np.random.default_rng(seed)
    rows = narrow(45, 150, seed).assign(source=rng.choice(list("abc"), 45 * 150, p=[0.6, 0.3, 0.1]))
    rows = rows[~on(rows, *range(28, 32)) | (rng.random(len(rows)) < 0.1)]
    assert list(alarms(rows)) == list(range(28, 32))


def test_a_level_that_has_settled_at_a_few_rows_may_have_none():
    rng = np.random.default_rng(2)
    rows = narrow(45)
    day = (rows.day - FIRST).dt.days
    share = np.where(day < 22, rng.uniform(0.3, 0.6, 45)[day], 0.015 * (day != 32))
    assert 32 not in alarms(rows.assign(source=np.where(rng.random(len(rows)) < share, "a", "b")))
