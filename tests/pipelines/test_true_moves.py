"""Moves are in a column's own units, although the encoding draws far values in and puts gaps at the centre."""

import numpy as np
import pandas as pd
import pytest

import otdist

DISTORTED = "far", "gaps", "day"


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)

    def table(rows, shift):
        frame = pd.DataFrame({name: rng.normal(shift, 1, rows) for name in ("plain", *DISTORTED)})
        frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((frame.day * 100).round(), "D")
        frame.loc[: rows // 3, "gaps"] = frame.loc[rows - 9 :, "day"] = None
        return frame.assign(site=rng.choice(["x", "y"], rows))

    a, b = table(40, 0), table(50, 2)
    b.loc[::5, "far"] = 1e4
    return a.assign(lacking=np.nan), b.assign(lacking=rng.normal(size=50))


def steps_between(a, b, name):
    steps = b[name].to_numpy() - a[name].to_numpy()[:, None]
    return steps / np.timedelta64(1, "D") if name == "day" else steps


def test_shifts_are_those_of_the_plan(tables):
    found = otdist.sinkhorn_tables(*tables)
    shifts = {each.name: each for each in found.movement.shifts()}
    assert set(shifts) == {"plain", *DISTORTED}
    for name, shift in shifts.items():
        steps = steps_between(*tables, name)
        plan = np.asarray(found.transport.plan()) * ~np.isnan(steps)
        by_row = np.nansum(plan * steps, axis=1) / plan.sum()
        assert (shift.mean, shift.typical) == pytest.approx((by_row.sum(), np.abs(by_row).sum()), rel=2e-3)


@pytest.mark.parametrize("options", [{}, {"ratio": 2, "by": "site", "id": "plain"}])
def test_moves_are_those_of_the_pairs(tables, options):
    found = otdist.match_tables(*tables, **options)
    pairs = found.pairs.to_pandas()
    columns = {each["name"]: (each["mean_move"], each["typical_move"]) for each in found.to_dict()["columns"]}
    assert columns["lacking"] == (None, None)
    for name in DISTORTED:
        steps = np.ma.masked_invalid(steps_between(*tables, name)[pairs.a_row, pairs.b_row])
        mean, square = (np.ma.average(each, weights=pairs.mass) for each in (steps, steps**2))
        assert columns[name] == pytest.approx((mean, np.sqrt(square)))


def test_a_caliper_on_an_empty_column_says_so(tables):
    with pytest.raises(otdist.InputError, match="'lacking' is missing in every row of A"):
        otdist.match_tables(*tables, caliper={"lacking": 1})
