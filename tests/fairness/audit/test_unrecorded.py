"""A population whose decisions are only partly filled in."""

import numpy as np
import pandas as pd
import pytest

import otdist

ROWS = 4000


def population(seed, is_fine):
    rng = np.random.default_rng(seed)
    sex = rng.integers(2, size=ROWS)
    income = rng.normal(size=ROWS) if is_fine else rng.integers(3, size=ROWS)
    return pd.DataFrame({"income": income, "sex": sex, "ok": 1.0 * (rng.random(ROWS) < 0.3 + 0.4 * sex)}), rng


def verdict(sample, seed, **baseline):
    return otdist.audit(sample, **baseline, sensitive="sex", outcome="ok", seed=seed).verdict


@pytest.mark.parametrize("is_fine", [True, False])
@pytest.mark.parametrize("share", [0.002, 0.5])
@pytest.mark.parametrize("has_gaps", [True, False])
def test_an_honest_sample_is_not_accused_even_if_the_gaps_follow_the_decisions(is_fine, share, has_gaps):
    whole, rng = population(0, is_fine)
    held = whole.assign(ok=whole.ok.mask((rng.random(ROWS) < share) & (whole.ok == 1) & (whole.sex == 1)))
    sample = (held if has_gaps else whole).sample(600, random_state=0)
    assert verdict(sample, 0, population=held) == "not detected"
    assert verdict(sample, 0, reference=held.drop(sample.index)) == "not detected"


@pytest.mark.parametrize("fraud", ["chosen", "altered"])
def test_the_recorded_decisions_still_catch_a_rigged_sample(fraud):
    whole, rng = population(1, True)
    held = whole.assign(ok=whole.ok.mask(rng.random(ROWS) < 0.3))
    sample = whole.groupby(["sex", "ok"]).sample(150, random_state=0)
    if fraud == "altered":
        sample = whole.sample(600, random_state=0)
        sample.iloc[:10, 2] = 1 - sample.iloc[:10, 2]
    assert verdict(sample, 0, population=held) == "detected"
