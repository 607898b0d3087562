"""Distances between many clouds, and what else the sliced distances give: their directions and the plan on a line."""

import numpy as np
import ot
import pytest
import zarr

import otdist
from otdist.execution import memory_limit


def by_pot(clouds, weights, directions, p):
    shares = [ot.unif(len(x)) if w is None else w / w.sum() for x, w in zip(clouds, weights, strict=True)]
    values = np.zeros((len(clouds),) * 2)
    for i, j in zip(*np.triu_indices(len(clouds), 1), strict=True):
        pair = clouds[i], clouds[j], shares[i], shares[j]
        values[i, j] = ot.sliced_wasserstein_distance(*pair, p=p, projections=directions.T)
    return values + values.T


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize(("count", "rows", "ragged"), [(4, 30, True), (18, 40, False), (18, 300, True)])
def test_every_pair_is_pots_within_its_bound(p, count, rows, ragged):
    rng = np.random.default_rng(0)
    clouds = [rng.normal(k % 3, size=(rows + ragged * k, 3)) for k in range(count)]
    weights = [rng.integers(3, size=len(x)) / 1 if ragged and k % 2 else None for k, x in enumerate(clouds)]
    found = otdist.pairwise(clouds, weights=weights, p=p, slices=3)
    expected = by_pot(clouds, weights, found.directions, p)
    assert np.all(np.abs(found.values - expected) <= found.error_bounds + 1e-9)
    assert np.all(found.error_bounds <= 0.01 * found.values)


def test_near_copies_keep_their_digits_among_far_clouds():
    x = np.random.default_rng(1).integers(1000, size=(50, 1))
    shifts = np.array([0, 0, 1, 2, *(10**9 * np.arange(1, 15))])
    np.testing.assert_allclose(
        otdist.pairwise([x + each for each in shifts]).values, abs(shifts - shifts[:, None]), 1e-9
    )


def test_stores_beyond_the_budget_are_within_their_bounds(client, tmp_path):
    rng = np.random.default_rng(2)
    clouds = [rng.normal(k, size=(rows, 2)) for k, rows in enumerate([3000, 4000, 30_000])]
    for k, x in enumerate(clouds):
        zarr.create_array(tmp_path / str(k), data=x, chunks=(5000, 2))
    with memory_limit(2**19):
        found = otdist.pairwise([tmp_path / name for name in "012"], slices=4, client=client)
    assert found.error_bound > 0
    assert np.all(
        np.abs(found.values - by_pot(clouds, [None] * 3, found.directions, 2)) <= found.error_bounds
    )


def test_a_sliced_distance_gives_the_directions_that_it_used():
    x, y = np.random.default_rng(3).normal(size=(2, 50, 4))
    for settings in {"seed": 5}, {"standard_error": 2e-3, "slices": 8}:
        found = otdist.sliced_wasserstein(x, y, **settings)
        assert found.value == pytest.approx(
            ot.sliced_wasserstein_distance(x, y, projections=found.directions.T)
        )
    assert otdist.pairwise([x, y], seed=5).values[0, 1] == pytest.approx(
        otdist.sliced_wasserstein(x, y, seed=5).value
    )


def test_the_plan_on_a_line_is_pots():
    rng = np.random.default_rng(4)
    x, y, a, b = rng.normal(size=9), rng.normal(size=13), rng.integers(3, size=9), rng.random(13)
    np.testing.assert_allclose(
        otdist.plan_1d(x, y, a, b).toarray(), ot.emd_1d(x, y, a / a.sum(), b / b.sum()), atol=1e-12
    )


@pytest.mark.parametrize(
    ("clouds", "settings", "message"),
    [
        ("a.csv", {}, "must be a list"),
        ([[[0]], [[np.inf]]], {}, r"clouds\[1\] has an infinite"),
        ([[[0]], [[1]]], {"method": "exact"}, "method"),
        ([[[0]], [[1]]], {"weights": [None]}, "each of 2 clouds"),
    ],
)
def test_bad_input_is_named(clouds, settings, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.pairwise(clouds, **settings)
