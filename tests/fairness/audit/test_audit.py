import numpy as np
import pandas as pd
import pytest

import otdist
from otdist.fairness.audit import examination
from otdist.fairness.audit.stress import Attack, Stress
from otdist.tables.readers.frames import ArrowTable


def audit(sample, population=None, **options):
    return otdist.audit(
        sample, population, **{"sensitive": "sex", "outcome": "approved", "seed": 1} | options
    )


def failed(result):
    return {(test.family, test.name) for test in result.tests if test.p_value <= result.level}


def holdings(people):
    counts = people.groupby(["sex", "approved"]).size().rename("count").reset_index()
    return {
        "population": {"population": people},
        "features": {"population": people.drop(columns="approved")},
        "reference": {"reference": people.sample(1500, random_state=5, replace=True)},
        "counts": {"counts": counts},
        "groups": {"counts": counts.drop(columns="approved")},
    }


@pytest.mark.parametrize(
    ("held", "families", "caught"),
    [
        ("population", {"rows", "gap", "counts", "columns", "distances"}, True),
        ("features", {"rows", "counts", "columns", "distances"}, True),
        ("reference", {"gap", "counts", "columns", "distances"}, True),
        ("counts", {"rows", "gap", "counts"}, True),
        ("groups", {"rows", "counts"}, False),
    ],
)
def test_each_holding_allows_its_tests(people, rigged, held, families, caught):
    honest = audit(people.sample(800, random_state=0), **holdings(people)[held])
    assert honest.verdict == "not detected"
    assert {test.family for test in honest.tests} == families
    result = audit(rigged, **holdings(people)[held])
    assert (result.verdict == "detected") == caught
    assert (("gap", "parity gap") in failed(result)) == ("gap" in families)


def test_a_spread_draw_is_too_close(people):
    x = pd.get_dummies(people.drop(columns="approved").fillna(people.debt.mean()), dtype=float)
    x = (x - x.mean()) / x.std().where(x.nunique() > 2, 1)
    rows = otdist.case_control(x, np.zeros(len(x)), [500]).draw(spread=True)
    assert ("distances", "sliced distance, too close") in failed(audit(people.iloc[rows], people))


def test_opposite_shifts_in_two_groups_are_named(people):
    tilt = np.exp(0.03 * (people.income - 50) * np.where(people.sex == "male", 2 / 3, -1))
    rows = np.argsort(np.random.default_rng(0).exponential(size=len(people)) / tilt.to_numpy())[:800]
    tests = audit(people.iloc[rows], people.drop(columns="approved")).tests
    p_values = {test.group: test.p_value for test in tests if test.name == "income"}
    assert p_values["sex=female"] < 0.05 < p_values[None]


def test_rigged_error_rates_need_the_label(people):
    keep = (people.sex == "male") | (people.repaid == 0) | (people.approved == 1) | (people.index % 4 == 0)
    result = audit(people[keep].sample(800, random_state=0), people, label="repaid")
    assert ("gap", "true-positive-rate gap") in failed(result)
    assert ("gap", "false-positive-rate gap") not in failed(result)


def test_forged_and_repeated_rows_are_counted(people):
    population = pd.concat([people, people.iloc[[7]]])
    sample = people.iloc[[*range(100), 7, 7, 9]].reset_index(drop=True)
    sample.loc[[20, 21], "approved"] ^= 1
    sample.loc[30, "sex"] = "other"
    result = audit(sample, population)
    assert (result.verdict, result.p_value) == ("detected", 0)
    assert (result.membership.foreign, result.membership.repeated) == (3, 2)
    assert result.membership.examples == (20, 21, 30, 101, 102)
    assert result.membership.altered == (("approved", 2), ("sex", 1))


def test_saving_a_sample_changes_none_of_its_rows(people):
    population = people.assign(note=[f"={k}+1" for k in range(len(people))], share=np.float32(0.1))
    sample = population.sample(300, random_state=2).rename(columns={"income": "Income"})
    sample = sample.assign(
        note="'" + sample.note,
        region=sample.region.str.replace(r"^([=-])", r"'\1", regex=True),
        Income=[float(f"{value:.15g}") for value in sample.Income],
        children=sample.children.astype(float),
        share=0.1,
    )
    saved, original = (
        audit(sample[sample.columns[::-1]], population),
        audit(population.loc[sample.index], population),
    )
    assert saved.verdict == "not detected"
    assert [test.p_value for test in saved.tests] == [test.p_value for test in original.tests]


def test_what_pandas_and_spreadsheets_lose_is_no_evidence(people):
    rng, rows = np.random.default_rng(1), len(people)
    population = people.assign(
        risk=rng.uniform(0.001, 0.01, rows),
        cover=rng.choice(["None", "full"], rows),
        zone=rng.choice(["NA", "EU", None], rows),
        code=rng.choice(["007", "120", "S\xe3o Paulo"], rows),
        account=[f"{k:06}" for k in range(rows)],
        name=[f"person {k}" for k in range(rows)],
    ).reset_index(names="Unnamed: 0")
    sample = population.sample(300, random_state=2).replace({"cover": {"None": None}, "zone": {"NA": None}})
    sample = sample.assign(
        risk=sample.risk.round(9),
        code=sample.code.str.lstrip("0").replace("S\xe3o Paulo", "Sa\u0303o\xa0Paulo"),
        account=sample.account.astype(int).astype(str),
        sex=sample.sex.str.upper(),
        name=None,
        **{"Unnamed: 0": range(300)},
    )
    result = audit(sample, population)
    assert result.verdict == "not detected"
    assert {test.name for test in result.tests} & {"cover", "zone"} == {"cover"}
    sample.iloc[0, sample.columns.get_loc("risk")] += 1e-8
    assert audit(sample, population).membership.examples == (0,)


def test_only_a_reference_without_shared_rows_can_be_too_close(people):
    sample = people.sample(1000, random_state=0)
    overlapping = audit(sample, reference=people.sample(3000, random_state=1))
    assert overlapping.verdict == "not detected"
    apart = audit(sample, reference=people.drop(sample.index))
    extra = {test.name for test in apart.tests} - {test.name for test in overlapping.tests}
    assert extra == {"sliced distance, too close", "tree-sliced distance, too close"}


def test_levels_that_a_small_reference_has_not_seen_are_no_evidence(people):
    rng = np.random.default_rng(0)
    table = people.assign(branch=rng.integers(0, 200, len(people)), day=rng.integers(0, 9999, len(people)))
    table = table.astype({"branch": str, "day": str})
    assert audit(table[:1000], reference=table[-25:]).verdict == "not detected"


def test_the_whole_population_and_more_than_it(people):
    few = people[:60]
    assert audit(few, few).p_value == 1
    assert audit(people[:61], few).membership.foreign == 1


def test_the_seed_is_fresh_and_repeats_the_audit(people, rigged):
    held = holdings(people)["counts"]
    first, second = (audit(rigged[::9], seed=None, **held) for _ in range(2))
    assert first.seed != second.seed
    again = audit(rigged[::9], seed=first.seed, **held)
    np.testing.assert_array_equal(again.tests[0].honest, first.tests[0].honest)


def test_a_cluster_gives_the_same_audit_of_a_large_store(people, rigged, client, tmp_path, monkeypatch):
    monkeypatch.setattr(examination, "POOL_SAMPLE_ROWS", 1024)
    monkeypatch.setattr("otdist.fairness.audit.pool.POOL_SAMPLE_ROWS", 1024)
    people.to_parquet(tmp_path / "people.parquet")
    store = otdist.ingest(tmp_path / "people.parquet", tmp_path / "people.zarr")
    alone, clustered = (
        audit(rigged, ArrowTable(people, chunk_rows=512)),
        audit(rigged, store.url, client=client),
    )
    assert clustered.verdict == "detected"
    assert clustered.membership == alone.membership
    assert [t.p_value for t in clustered.tests] == pytest.approx([t.p_value for t in alone.tests], abs=0.01)


def test_stress_finds_that_decisions_and_rows_help(people, rigged, monkeypatch):
    monkeypatch.setattr("otdist.fairness.audit.stress.TRIALS", 10)
    stress = audit(rigged, people, stress=[60, 1200], level=0.1).stress
    assert stress.gap == pytest.approx(np.ptp(people.groupby("sex").approved.mean().to_numpy()))
    assert stress.could_hide(60, "with_decisions") > stress.could_hide(1200, "with_decisions")
    assert stress.could_hide(60, "features_only") == pytest.approx(stress.gap, abs=0.02)
    assert stress.rows_to_demand(0.5, "with_decisions") == 1200
    for attack in stress.attacks:
        assert attack.hidden == pytest.approx(attack.share * stress.gap, abs=2 / attack.size**0.8)


def test_a_size_whose_quotas_cannot_be_filled_is_no_answer():
    attacks = (Attack(100, 0.5, 0.1, 0.1, 0.0, 0.0, 1.0), Attack(900, 0.25, 0.05, 0.9, 0.0, 0.0, 1.0))
    assert Stress(0.2, 1000, attacks).rows_to_demand(0.5, "with_decisions") is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda people: {"population": people, "reference": people}, "at most one"),
        (lambda people: {"population": people, "level": 0.5}, "level must be"),
        (lambda people: {"population": people.drop(columns="sex")}, "`sensitive`, in the population"),
        (lambda people: {"population": people, "outcome": "aproved"}, "nearest: 'approved'"),
        (lambda people: {"population": people.assign(income="high")}, "'income' holds numbers in the sample"),
        (lambda people: {"population": people.drop(columns="approved"), "stress": True}, "their decisions"),
        (lambda people: {"population": people, "stress": [3000]}, "from 20 to 2,000"),
        (lambda people: {"counts": {"sex": ["female", "male"], "count": [0.4, 0.6]}}, "whole number"),
        (lambda people: {"counts": {"sex": ["female", "male"], "count": [40, 60]}}, "percentages"),
        (lambda people: {"counts": {"sex": ["female", "male", "Male."], "count": [900] * 3}}, "one group"),
        (lambda people: {"counts": {"sex": ["F", "M"], "count": [4000, 6000]}}, "Spell both alike"),
        (
            lambda people: {"counts": {"sex": ["female", "male", "Total"], "count": [900, 900, 1800]}},
            "a total",
        ),
    ],
)
def test_bad_input(people, rigged, change, message):
    with pytest.raises(otdist.InputError, match=message):
        audit(rigged, **change(people))
