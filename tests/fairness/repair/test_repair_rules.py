"""A repaired row is a possible row. pandas checks each rule."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

import otdist
from otdist.fairness.repair import fitting, measuring

pytestmark = pytest.mark.filterwarnings("ignore:These groups have too few rows")

JOBS = ["job_a", "job_b", "job_c", "job_d"]
TOWNS = ["town_b", "town_c"]
RULES = [
    "job_a + job_b + job_c + job_d == 1",
    "town_b + town_c <= 1",
    "manager <= employed",
    "employed == 1 or hours == 0",
    "employed == 0 or hours > 0",
    "copy == pay",
    "start <= middle",
    "middle < end",
    "abs(pay + bonus - total) < 1e-9",
    "spent <= limit",
    "term in (12, 36, 60)",
    "loan % 250 == 100",
    "abs(pay * 100 - (pay * 100 + 0.5) // 1) < 1e-6",
]


@pytest.fixture
def repair(monkeypatch):
    """The repaired rows and the figures. The classifier is left out, so `kind` chooses the map."""
    monkeypatch.setattr(measuring, "separations", lambda *_: {})

    def repaired(frame, kind="smooth", amount=1.0, sensitive="group", **options):
        def choose(smooth, sampled, _):
            return smooth if kind == "smooth" else dataclasses.replace(smooth, maps=sampled())

        monkeypatch.setattr(fitting, "_more_thorough", choose)
        result = otdist.repair(frame, sensitive=sensitive, amount=amount, **options)
        rows = result.rows.drop_columns("otdist_notice")
        return (rows.to_pandas() if isinstance(frame, pd.DataFrame) else rows), result

    return repaired


def exceptions_to_rules(result):
    return {each["rule"]: each["exceptions"] for each in result.to_dict()["rules"]}


def not_repaired(result):
    return {each["name"]: each["reason"] for each in result.to_dict()["not_repaired"]}


def staff(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.random(rows) < 0.35
    job = np.where(
        group, rng.choice(4, rows, p=[0.6, 0.2, 0.1, 0.1]), rng.choice(4, rows, p=[0.1, 0.2, 0.3, 0.4])
    )
    frame = pd.DataFrame({"group": np.where(group, "a", "b")})
    frame[JOBS] = np.eye(4, dtype=np.int8)[job]
    frame[TOWNS] = np.eye(3)[rng.binomial(2, 0.3 + 0.3 * group), 1:]
    frame["employed"] = rng.random(rows) < 0.6 + 0.3 * group
    frame["manager"] = frame.employed & (rng.random(rows) < 0.2 + 0.3 * group)
    frame["hours"] = frame.employed * (1 + rng.poisson(30 + 5 * group))
    frame["pay"] = frame["copy"] = rng.normal(100 + 20 * group + 5 * job, 15).round(2)
    frame["bonus"] = (rng.exponential(5 + 5 * group) * (rng.random(rows) < 0.3)).round(2)
    frame["total"] = frame.pay + frame.bonus
    frame["start"] = rng.integers(300 + 200 * group)
    frame["middle"] = frame.start + rng.poisson(1 + 2 * group)
    frame["end"] = (frame.middle + 0.01 + rng.exponential(3, rows)).astype(np.float32)
    frame["limit"] = rng.uniform(10, 100, rows)
    frame["spent"] = frame.limit * rng.beta(2 + group, 2)
    frame["term"] = np.array([12, 36, 60])[rng.binomial(2, 0.3 + 0.4 * group)]
    frame["loan"] = 100 + 250 * rng.integers(400 + 200 * group)
    return frame


def holds(frame, rule):
    return frame.drop(columns="group").astype(float).eval(rule, engine="python")


@threadpool_limits.wrap(limits=1)
def auc(frame):
    model = HistGradientBoostingClassifier(max_iter=20, learning_rate=0.25)
    return cross_val_score(model, frame.drop(columns="group"), frame.group, cv=2, scoring="roc_auc").mean()


@pytest.mark.parametrize("amount", [0.01, 0.5, 1])
@pytest.mark.parametrize("kind", ["smooth", "sampled"])
def test_every_rule_is_kept_and_the_groups_still_meet(repair, kind, amount):
    frame = staff()
    repaired, found = repair(frame, kind, amount, exclude=["limit"], seed=1)
    assert [rule for rule in RULES if not holds(repaired, rule).all()] == []
    assert repaired.dtypes.equals(frame.dtypes) and repaired.limit.equals(frame.limit)
    before, after = (
        each.groupby("group").mean().diff().iloc[1] / frame.std(numeric_only=True)
        for each in (frame, repaired)
    )
    assert (after - (1 - amount) * before).drop("limit").abs().max() < 0.15
    if amount == 0.01:
        assert (repaired.pay - frame.pay).abs().max() < 1
        assert 0 < (repaired[JOBS] != frame[JOBS]).mean().max() < 0.01
    if (kind, amount) == ("sampled", 1):
        assert auc(frame) > 0.95 and auc(repaired) < 0.56
    said = set(exceptions_to_rules(found))
    assert said >= {
        "exactly one of job_a, job_b, job_c, job_d",
        "at most one of town_b, town_c",
        "if employed = 0, then manager = 0",
        "copy = pay",
        "middle < end",
        "total = bonus + pay",
    }


@pytest.mark.parametrize("seed", range(4))
def test_rules_are_kept_among_gaps_and_exceptions_beyond_the_subsample(repair, monkeypatch, seed):
    monkeypatch.setattr(fitting, "_FITTED_ROWS", 600)
    rng = np.random.default_rng(seed)
    frame = staff(4000, seed)
    frame.loc[3997:, "start"] += 50
    frame.loc[:4, "total"] += 1
    frame.loc[5:6, JOBS] = 1
    for name in "job_b", "town_c", "middle", "copy", "bonus", "limit":
        frame[name] = frame[name].mask(rng.random(len(frame)) < 0.1)
    frame = frame[rng.permutation(frame.columns)]
    repaired, found = repair(frame, ["smooth", "sampled"][seed % 2], [1, 0.4][seed // 2], exclude=["limit"])
    assert repaired.isna().equals(frame.isna())
    for rule in [*RULES, "start < end", "job_a + job_c + job_d <= 1"]:
        assert holds(repaired, rule)[holds(frame, rule)].all(), rule
    exceptions = exceptions_to_rules(found)
    assert exceptions["start <= middle"] == (frame.start > frame.middle).sum() > 0


def test_a_category_changes_no_more_rows_than_it_must(repair):
    frame = staff(20_000)[["group", *JOBS]]
    repaired, _ = repair(frame)
    shares, mixture = frame.groupby("group").mean(), frame[JOBS].mean()
    np.testing.assert_allclose(repaired.groupby("group").mean(), [mixture] * 2, atol=0.015)
    changed = (repaired != frame).any(axis=1).groupby(frame.group).mean()
    np.testing.assert_allclose(changed, (shares - mixture).abs().sum(axis=1) / 2, atol=0.015)


@pytest.mark.parametrize("kind", ["smooth", "sampled"])
def test_a_level_that_the_subsample_misses_stays_in_its_set(repair, monkeypatch, kind):
    monkeypatch.setattr(fitting, "_FITTED_ROWS", 256)
    frame = staff(20_000)[["group", "pay", *JOBS]].assign(job_e=0)
    frame.loc[19_998:, [*JOBS, "job_e"]] = [0, 0, 0, 0, 1]
    assert (repair(frame, kind)[0].filter(like="job").sum(axis=1) == 1).all()


@pytest.mark.parametrize("kind", ["smooth", "sampled"])
def test_parts_keep_their_fixed_total_and_a_flag_its_gap(repair, kind):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2000)
    frame = pd.DataFrame(rng.multinomial(100, rng.dirichlet([1, 2, 3], 2000)), columns=list("abc"))
    frame[group == 1] = frame[group == 1].to_numpy()[:, ::-1]
    frame["tax"] = np.where(rng.random(2000) < 0.2 + 0.2 * group, np.nan, rng.normal(group))
    frame = frame.assign(group=group, no_tax=frame.tax.isna())
    repaired, _ = repair(frame, kind)
    parts = repaired[list("abc")]
    assert (parts.sum(axis=1) == 100).all() and parts.min().min() >= 0
    assert np.ptp(parts.groupby(group).mean().to_numpy(), axis=0).max() < 2
    assert repaired.no_tax.equals(frame.no_tax)


def test_a_sum_is_found_where_no_row_is_complete(repair):
    frame, rng = staff(1500)[["pay", "bonus", "total", *JOBS]], np.random.default_rng(0)
    frame[list("abcdefghijklmnopqrst")] = rng.normal(size=(1500, 20))
    frame = frame.mask(rng.random(frame.shape) < 0.3).assign(group=staff(1500).group)
    frame.loc[frame.group == "a", "job_a"] = np.nan
    repaired, _ = repair(frame, "sampled")
    assert (repaired.pay + repaired.bonus - repaired.total).abs().max() < 1e-9
    assert repaired[JOBS].sum(axis=1).max() == 1


def test_the_other_levels_of_a_sensitive_flag_stay_but_a_proxy_is_repaired(repair):
    frame = staff()[[*JOBS, "pay"]]
    frame = frame.assign(proxy=frame.job_a + np.random.default_rng(0).random(len(frame)))
    repaired, found = repair(frame, sensitive="job_a")
    assert repaired[JOBS].equals(frame[JOBS]) and list(not_repaired(found)) == JOBS[1:]
    assert np.ptp(repaired.groupby("job_a").proxy.mean().to_numpy()) < 0.02


def test_no_digit_is_lost_in_rows_that_the_subsample_misses(repair, monkeypatch):
    monkeypatch.setattr(fitting, "_FITTED_ROWS", 256)
    rng, rows = np.random.default_rng(0), 10_000
    group = rng.integers(2, size=rows)
    late = rng.integers(1000 + 500 * group).astype(float)
    late[-3:] = 0.123456789, -0.0, np.nan
    table = pa.table(
        {
            "group": group,
            "late": late,
            "large": 2**52 + rng.integers(10**6, size=rows) + 10**5 * group,
            "huge": 2**62 + rng.integers(10**6, size=rows) // 7,
            "fine": 1 + 1e-12 * rng.normal(group),
            "single": rng.normal(group).astype(np.float32),
        }
    )
    repaired, _ = repair(table, amount=0)
    for name in table.column_names:
        assert repaired[name].to_numpy().tobytes() == table[name].to_numpy().tobytes(), name
    before, after = table.to_pandas(), repair(table, amount=1e-3)[0].to_pandas()
    moves = (after - before).abs().max()
    assert moves.late < 0.5 and 0 < moves.large < 200 and moves.huge == 0 and 0 < moves.fine < 1e-14


@pytest.mark.parametrize("kind", ["smooth", "sampled"])
def test_a_saved_repair_repairs_each_row_by_itself_and_keeps_the_rules_in_new_rows(repair, tmp_path, kind):
    _, result = repair(staff(1000), kind, exclude=["limit"])
    result.save(tmp_path / "repair.otdist")
    loaded = otdist.load_repair(tmp_path / "repair.otdist")
    assert loaded.transform(staff(1000)).equals(result.rows)
    assert loaded.transform(staff(1000)[:100]).equals(result.rows[:100])
    later = loaded.transform(staff(1000, seed=1)).to_pandas().drop(columns="otdist_notice")
    assert [rule for rule in RULES if not holds(later, rule).all()] == []
    assert gap(later, "pay") < 0.2 < 0.5 < gap(staff(1000, seed=1), "pay")


def two_groups(seed, rows=1500):
    rng = np.random.default_rng(seed)
    return rng, rng.integers(2, size=rows)


def gap(frame, name):
    """Between the groups' means, in standard deviations."""
    return np.ptp(frame.groupby("group")[name].mean().to_numpy()) / frame[name].std()


@pytest.mark.parametrize("seed", range(6))
def test_sums_of_rounded_figures_are_no_farther_out_than_they_were(repair, seed):
    rng, group = two_groups(seed)
    parts = rng.lognormal(4 + 0.5 * group, 0.4, (2 + seed % 3, len(group))).T
    frame = pd.DataFrame(parts).add_prefix("part").assign(total=parts.sum(axis=1)).round(seed % 3)
    shares = rng.gamma(2 + np.outer(group, [4, 0, 1, 0]))
    frame[list("abcd")] = (100 * shares / shares.sum(axis=1, keepdims=True)).round(seed % 2)
    frame["kilos"] = rng.normal(70 + 10 * group, 12).round(1)
    frame["pounds"] = (frame.kilos * 2.20462).round()
    frame.loc[: seed - 3, "total"] += 500
    repaired, _ = repair(frame.assign(group=group), ["smooth", "sampled"][seed % 2], [1, 0.5][seed == 2])

    def errors(each):
        sums = each.total - each.filter(like="part").sum(axis=1), each[list("abcd")].sum(axis=1) - 100
        return np.abs([*sums, each.pounds - 2.20462 * each.kilos])[:, 3:].max(axis=1)

    assert np.all(errors(repaired) <= errors(frame) + np.array([1e-9, 1e-9, 0.06]))
    assert seed == 2 or max(gap(repaired, name) for name in ("total", "a", "kilos")) < 0.1


@pytest.mark.parametrize(("parts", "blank"), [(1, 0.4), (5, 0.75)])
def test_a_blank_part_that_meant_none_still_does(repair, parts, blank):
    rng, group = two_groups(0)
    frame = pd.DataFrame(rng.lognormal(5 + group, 0.5, (parts, len(group))).T.round(2))
    frame = frame.add_prefix("bonus").mask(rng.random(frame.shape) < blank)
    frame["pay"] = rng.lognormal(8 + 0.4 * group, 0.3).round(2)
    repaired, _ = repair(frame.assign(total=frame.sum(axis=1).round(2), group=group))
    assert (repaired[frame.columns].sum(axis=1) - repaired.total).abs().max() < 1e-6
    assert repaired[frame.columns].isna().equals(frame.isna()) and gap(repaired, "total") < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_parts_stay_within_their_budget_and_zeros_go_together(repair, seed):
    rng, group = two_groups(seed)
    frame = pd.DataFrame({"group": group, "budget": rng.integers(500, 1000, len(group)) + 300 * group})
    shares = rng.gamma(np.where(group[:, None], [1] * (2 + 2 * seed) + [1], [2] * (2 + 2 * seed) + [0.3]))
    parts = (frame.budget.to_numpy()[:, None] * shares / shares.sum(axis=1, keepdims=True))[:, :-1]
    frame = frame.join(pd.DataFrame(parts.astype(int)).add_prefix("part"))
    works = rng.random(len(group)) < 0.6 + 0.25 * group
    frame["hours"] = works * (rng.integers(1, 40, len(group)) + 15 * group)
    frame["pay"] = works * rng.normal(30 + 9 * group, 4)
    frame["waited"] = np.where(works, 999, rng.integers(1, 90, len(group)))
    repaired, _ = repair(frame, ["smooth", "sampled"][seed % 2])
    assert (repaired.filter(like="part").sum(axis=1) <= repaired.budget).all()
    assert (repaired.hours == 0).equals(repaired.pay == 0)
    assert (repaired.hours == 0).equals(repaired.waited < 999)
    assert max(gap(repaired, name) for name in ("budget", "part0", "hours", "pay")) < 0.2


def test_codes_and_numbers_that_restate_words_or_dates_stay(repair):
    rng, group = two_groups(0)
    level = np.where(rng.random(len(group)) < 0.5 * group, 0, rng.integers(4, size=len(group)))
    frame = pd.DataFrame({"group": group, "job": np.array(JOBS)[level], "grade": 9 + 3 * level})
    frame[JOBS] = np.eye(4, dtype=int)[level]
    frame["day"] = pd.to_datetime(rng.integers(200 + 150 * group), unit="D")
    frame = frame.assign(month=frame.day.dt.month, hospital_id=rng.integers(12, size=len(group)) + 8 * group)
    frame = frame.assign(beds=frame.hospital_id**2 % 17, pay=rng.normal(group + level), proxy=5 * group)
    frame.loc[:2, "grade"] = 10
    repaired, found = repair(frame)
    staying = ["grade", *JOBS, "month", "hospital_id", "beds"]
    assert repaired[staying].equals(frame[staying]) and gap(repaired, "pay") < 0.02
    assert set(found.fitted.columns) == {"pay", "proxy"} and "'job'" in not_repaired(found)["grade"]
    assert repair(frame, features=["grade", "hospital_id"])[1].fitted.columns == ["grade", "hospital_id"]


@pytest.mark.parametrize("kind", ["smooth", "sampled"])
def test_a_calendar_and_a_clock_stay_possible(repair, kind):
    rng, group = two_groups(0, 4000)
    days = pd.to_datetime((365 * rng.random(len(group)) ** (1 + 0.5 * group)).astype(int), unit="D")
    minutes = rng.integers(300 + 200 * group, 1440)
    frame = pd.DataFrame(
        {"group": group, "month": days.month, "day": days.day, "season": days.month % 12 // 3}
    )
    frame = frame.assign(weekday=rng.binomial(6, 0.4 + 0.2 * group), holiday=rng.random(len(group)) < 0.1)
    frame["holiday"] &= frame.weekday < 5
    frame = frame.assign(
        working=(frame.weekday < 5) & ~frame.holiday, time=minutes // 60 * 100 + minutes % 60
    )
    repaired, _ = repair(frame, kind)
    assert pd.to_datetime(repaired[["month", "day"]].assign(year=1970), errors="coerce").notna().all()
    assert (repaired.season == repaired.month % 12 // 3).all()
    assert repaired.working.equals((repaired.weekday < 5) & ~repaired.holiday)
    assert (repaired.time % 100).max() < 60 and (repaired.time % 100).value_counts().max() < 150
    assert max(gap(repaired, name) for name in ("month", "weekday", "time")) < 0.15
