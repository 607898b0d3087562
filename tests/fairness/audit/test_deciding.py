"""Designs that choose rows by their outcome under another name, and totals that pass for groups."""

import numpy as np
import pandas as pd
import pytest

import otdist
from otdist.fairness.audit.deciding_strata import decides_outcome
from otdist.fairness.audit.hidden_gaps import hidden_by_allocation, hidden_by_weights


def audit(sample, **options):
    return otdist.audit(sample, sensitive="sex", outcome="approved", seed=1, **options)


def scored(rule, rows=6000):
    rng = np.random.default_rng(0)
    male, luck = rng.random(rows) < 0.5, rng.random(rows)
    table = pd.DataFrame(
        {
            "sex": np.where(male, "m", "f"),
            "band": rng.binomial(6, 0.4 + 0.2 * male),
            "desk": rng.integers(2, size=rows),
        }
    )
    return table.assign(approved=np.asarray(rule(table, luck), int))


DECIDING = {
    "bands": lambda t, luck: t.band > 3,
    "two columns": lambda t, luck: t.band % 2 == t.desk,
    "exceptions": lambda t, luck: (t.band > 3) != (luck < 0.04),
    "most are pure": lambda t, luck: t.band + 2 * luck > 4,
    "for one group": lambda t, luck: np.where(t.sex == "f", t.band > 2, luck < 0.7),
    "a rare outcome": lambda t, luck: t.band == 6,
}


@pytest.mark.parametrize("rule", DECIDING)
@pytest.mark.parametrize("held", ["population", "features", "reference", "counts", "sizes", "nothing"])
def test_strata_that_decide_the_outcome_are_refused(rule, held):
    table = scored(DECIDING[rule])
    rigged = table.sample(frac=1, random_state=0).groupby(["sex", "approved"]).head(150)
    features = table.drop(columns="approved")
    inputs = {
        "population": {"population": table},
        "features": {"population": features},
        "reference": {"reference": table[:1000]},
        "counts": {"counts": table.value_counts().reset_index()},
        "sizes": {"counts": features.value_counts().reset_index()},
        "nothing": {},
    }
    with pytest.raises(otdist.InputError, match=r"`strata`: .* decide the outcome 'approved'"):
        audit(rigged, strata=["sex", "band", "desk"], **inputs[held])


@pytest.mark.parametrize(
    ("strata", "rows", "rates"),
    [
        (250, 1, (0.3, 0.7)),
        (250, 2, (0.2, 0.8)),
        (40, 3, (0.3, 0.6)),
        (100, 10, (0, 0.02)),
        (20, 5000, (0, 0.004)),
        (5, 4, (0, 0.2)),
        (10, 200, (0.05, 0.95)),
    ],
)
def test_honest_strata_are_not_refused_however_small_or_rare_their_outcome(strata, rows, rates):
    rng = np.random.default_rng(strata)
    for _ in range(30):
        positives = rng.binomial(rows, np.linspace(*rates, strata)[:, None], (strata, 2))
        counts = np.stack([rows - positives, positives], axis=2)
        assert not decides_outcome(counts, counts)


def banded(rows=20_000):
    """The deciles of a score explain half of the outcome's variance, which is too little to decide it."""
    rng = np.random.default_rng(0)
    male = rng.random(rows) < 0.5
    score = rng.normal(0.6 * male)
    approved = (score + rng.normal(0, 0.7, rows) > 0.3).astype(int)
    band = pd.qcut(score, 10, labels=False)
    return pd.DataFrame({"sex": np.where(male, "m", "f"), "band": band, "approved": approved})


def tilted(table, size):
    """At random within sex and band, with more high bands of women and more low bands of men."""
    chances = np.exp(np.where(table.sex == "f", 0.1, -0.1) * (table.band - 4.5))
    return table.assign(weight=1 / chances).sample(size, weights=chances, random_state=0)


@pytest.mark.parametrize(
    "held", ["population", "features", "reference", "counts", "sizes", "weights", "ones"]
)
def test_a_design_that_hides_most_of_the_gap_is_refused(held):
    table = banded()
    sample, features = tilted(table, 2000), table.drop(columns="approved")
    true, shown = (each.groupby("sex").approved.mean().diff().iloc[1] for each in (table, sample))
    assert true > 0.18 and abs(shown) < 0.05
    options = {
        "population": {"population": table},
        "features": {"population": features},
        "reference": {"reference": table[:1000]},
        "counts": {"counts": table.value_counts().reset_index()},
        "sizes": {"counts": features.value_counts().reset_index()},
        "weights": {"weights": "weight", "strata": ()},
        "ones": {"population": features, "weights": "one"},
    }
    figure = f"it is {true:.1%}" if held in ("population", "counts") else ""
    with pytest.raises(otdist.InputError, match=f"hide most of the parity gap.*{figure}"):
        audit(sample.assign(one=1), **{"strata": ["sex", "band"]} | options[held])


def test_strata_that_are_left_out_hide_a_gap_too():
    table = banded()
    middle = table[table.band.between(4, 5)].sample(600, random_state=0)
    with pytest.raises(otdist.InputError, match="hide most of the parity gap"):
        audit(middle, population=table, strata="band")


def test_equal_rows_for_each_group_hide_nothing():
    table = banded()
    sample = table.groupby("sex").sample(400, random_state=0)
    assert audit(sample, counts=table.value_counts().reset_index(), strata=["sex", "band"]).p_value > 0.05


@pytest.mark.parametrize("gap", [0, 0.03, 0.1, 0.3])
@pytest.mark.parametrize("design", ["uniform, over telling strata", "unequal, over idle strata"])
def test_honest_designs_are_seldom_taken_to_hide_a_gap(gap, design):
    rng, refused = np.random.default_rng(0), 0
    is_uniform = design.startswith("uniform")
    rates = 0.35 + is_uniform * np.linspace(-0.3, 0.3, 8)[:, None] + [0, gap]
    chances = np.ones(8) if is_uniform else 1.5 ** np.arange(8)
    for _ in range(200):
        positives = rng.binomial(600, rates)
        pool = np.stack([600 - positives, positives], axis=2)
        sizes = rng.multinomial(800, chances / chances.sum())
        drawn = np.array(
            [rng.multivariate_hypergeometric(*each) for each in zip(pool.reshape(8, 4), sizes, strict=True)]
        )
        sums = [(drawn.T / np.maximum(sizes, 1) ** power).T.reshape(pool.shape) for power in range(3)]
        refused += bool(hidden_by_allocation(pool, sizes, np.full(8, 1200), False) or hidden_by_weights(sums))
    assert refused <= 4


def test_a_group_that_decides_the_outcome_may_be_a_stratum():
    table = scored(lambda t, luck: (t.sex == "m") & (luck < 0.99))
    sample = table.groupby(["sex", "desk"]).sample(100, random_state=0)
    assert audit(sample, population=table, strata=["sex", "desk"]).verdict == "not detected"


@pytest.mark.parametrize("strata", [(), "sex", "region"])
@pytest.mark.parametrize("jitter", [0, 0.02])
def test_weights_that_decide_the_outcome_are_refused(people, rigged, strata, jitter):
    cells = ["sex", "approved"]
    weights = (people.value_counts(cells) / rigged.value_counts(cells)).rename("weight")
    sample = rigged.join(weights, cells)
    sample["weight"] *= 1 + jitter * np.random.default_rng(0).normal(size=len(sample))
    for inputs in {}, {"population": people}:
        with pytest.raises(otdist.InputError, match=r"`weights`: .* decide the outcome"):
            audit(sample, weights="weight", strata=strata, **inputs)


@pytest.mark.parametrize(
    "totals",
    [
        [("Gesamt", "no", 1000), ("Gesamt", "yes", 800)],
        [("both sexes", "no", 1801)],
        [("female", "any", 900), ("male", "any", 900)],
        [("female", "any", 900), ("male", "any", 900), ("*", "any", 1800)],
        [("female total", "no", 900)],
    ],
)
def test_a_total_never_counts_as_a_group_or_an_outcome(totals):
    cells = [("female", "no", 600), ("female", "yes", 300), ("male", "no", 400), ("male", "yes", 500)]
    counts = pd.DataFrame([*totals, *cells], columns=["sex", "approved", "count"])
    sample = pd.DataFrame([cell[:2] for cell in cells] * 20, columns=["sex", "approved"])
    with pytest.raises(otdist.InputError, match="looks like a total"):
        audit(sample, counts=counts, positive="yes")


def test_a_group_that_the_sample_leaves_out_is_no_total():
    sample = {"sex": ["f", "x"] * 50, "approved": [0, 0, 1, 1] * 25}
    assert audit(sample, counts={"sex": ["f", "m", "x"], "count": [900, 900, 100]}).verdict == "detected"
