import dask.array
import numpy as np
import ot
import pandas as pd
import pytest
from references import unit_directions, weighted_clouds
from scipy.stats import wasserstein_distance

import otdist
from otdist.slicing.directions import choose_directions
from otdist.slicing.ordering import ordering


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_one_dimension_matches_pot_and_scipy(seed, p):
    x, y, a, b = weighted_clouds(seed, dimensions=1)
    x, y = x[:, 0], np.round(y[:, 0], seed)
    for weights in (a, b), (None, None), (a, None):
        expected = ot.wasserstein_1d(x, y, *weights, p=p) ** (1 / p)
        assert otdist.wasserstein_1d(x, y, *weights, p=p) == pytest.approx(expected, rel=1e-10)
    assert otdist.wasserstein_1d(x, y, 7 * a, b) == pytest.approx(wasserstein_distance(x, y, a, b), rel=1e-10)


@pytest.mark.parametrize("p", [1, 2, 4])
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-5)])
@pytest.mark.parametrize("sizes", [(500, 500), (700, 333), (1, 9)])
def test_sliced_matches_pot(p, dtype, error, sizes):
    x, y, a, b = weighted_clouds(0, *sizes, dimensions=5)
    directions, x, y = unit_directions(37, 5), x.astype(dtype), y.astype(dtype)
    for weights in (a, b), (None, None):
        expected = ot.sliced_wasserstein_distance(
            x.astype(float), y.astype(float), *weights, p=p, projections=directions.T
        )
        result = otdist.sliced_wasserstein(x, y, *weights, p=p, directions=directions)
        assert result.value == pytest.approx(expected, rel=error)
        assert result.error_bound == 0


def test_the_hard_cases(hard_cases):
    def value_of(case):
        inputs = dict(case["inputs"])
        dtype, scaled = inputs.pop("dtype", float), inputs.pop("scale", False)
        if "generator" in inputs:
            return otdist.wasserstein_1d(
                *(((np.arange(k) + 0.5) / k).astype(np.float32) for k in (inputs["n"], inputs["m"]))
            )
        x, y = np.array(inputs.pop("x"), dtype), np.array(inputs.pop("y"), dtype)
        if scaled:
            x, y = (x - x.mean(0)) / x.std(0), (y - x.mean(0)) / x.std(0)
        return float((otdist.wasserstein_1d if x.ndim == 1 else otdist.sliced_wasserstein)(x, y, **inputs))

    names = [name for name, case in hard_cases.items() if case["call"] in ("wasserstein_1d", "sliced")]
    for case in map(hard_cases.get, [*names, "column-scales", "float32-long-column"]):
        if case["expected"] == "error":
            with pytest.raises(ValueError, match="NaN"):
                value_of(case)
        else:
            assert abs(value_of(case) - case["expected"]) <= case["tolerance"] * max(1, case["expected"]), (
                case["id"]
            )


@pytest.mark.parametrize("method", ["exact", "cells"])
@pytest.mark.parametrize(
    ("scale", "offset", "p"), [(1, 1e9, 2), (1e-170, 0, 2), (1e170, 0, 2), (1e-3, 0, 500)]
)
def test_extreme_scales_and_powers(method, scale, offset, p):
    x, directions = np.random.default_rng(0).normal(size=(400, 2)), np.eye(2)
    result = otdist.sliced_wasserstein(
        x * scale + offset, (x + 0.5) * scale + offset, p=p, directions=directions, method=method
    )
    assert abs(result.value - 0.5 * scale) <= result.error_bound + 1e-6 * scale
    assert result.error_bound < 0.1 * scale


def test_rounding_in_the_weights_carries_no_mass_across_a_gap():
    x, y = [0, 0, 100], [0, 100]
    assert otdist.wasserstein_1d(x, y, [0.1, 0.2, 0.7], [0.3, 0.7], p=50) == 0
    assert otdist.wasserstein_1d([0, 1e6], [0], [1, 0], p=50) == 0


DISTANCES = {
    "exact": otdist.sliced_wasserstein,
    "cells": lambda *clouds, **options: otdist.sliced_wasserstein(
        *clouds, method="cells", slices=16, **options
    ),
    "trees": otdist.tree_sliced_wasserstein,
    "quadtrees": lambda *clouds, **options: otdist.tree_sliced_wasserstein(
        *clouds, kind="quadtree", **options
    ),
    "projected": otdist.projected_wasserstein,
}


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_table_is_at_distance_0_from_a_shuffled_copy(name, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(301, 4)).astype(dtype)
    assert DISTANCES[name](x, np.asfortranarray(rng.permutation(x))).value == 0


@pytest.mark.parametrize("name", DISTANCES)
def test_a_cluster_and_stored_input_change_nothing(name, client, tmp_path):
    x, y, a, b = weighted_clouds(1, 40_000, 9_000)
    np.save(tmp_path / "x.npy", x)
    expected = DISTANCES[name](x, y, a, b).value
    assert DISTANCES[name](x, y, a, b, client=client).value == pytest.approx(expected, rel=1e-13)
    stored = DISTANCES[name](tmp_path / "x.npy", dask.array.from_array(y, 2000), a, b, client=client)
    assert stored.value == pytest.approx(expected, rel=1e-9, abs=2 * stored.error_bound)


@pytest.mark.parametrize("p", [1, 2, 7])
@pytest.mark.parametrize("kind", ["normal", "heavy tails", "ties", "far apart", "outlier", "sorted"])
def test_cells_are_within_their_bound(p, kind):
    x, y, a, b = weighted_clouds(2, 20_000, 7_000)
    if kind == "outlier":
        y[5], b[5] = 1e7, 1e-4
    changes = {
        "heavy tails": (x / x[::-1], y**3),
        "ties": (np.round(x), np.round(y)),
        "far apart": (x, y + 1000),
        "sorted": (np.sort(x, axis=0), y),
    }
    clouds = (*changes.get(kind, (x, y)), a, b)
    exact, binned = (
        otdist.sliced_wasserstein(*clouds, p=p, slices=6, method=method) for method in ("exact", "cells")
    )
    assert abs(binned.value - exact.value) <= binned.error_bound < 0.02 * exact.value


def test_one_dimension_by_cells_carries_its_bound():
    x, y, a, b = weighted_clouds(3, 5000, 3000, dimensions=1)
    binned = otdist.wasserstein_1d(dask.array.from_array(x[:, 0], 999), y, a, b, method="cells")
    assert abs(binned - wasserstein_distance(x[:, 0], y[:, 0], a, b)) <= binned.error_bound < 1e-3


@pytest.mark.parametrize(
    ("kind", "width"), [("independent", 4), ("orthogonal", 4), ("hadamard", 5), ("hadamard", 24)]
)
def test_directions_are_isotropic(kind, width):
    axes = choose_directions(kind, 6000, width, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.norm(axes, axis=1), 1)
    np.testing.assert_allclose(width * axes.T @ axes / len(axes), np.eye(width), atol=0.06)
    assert np.mean(axes**4) == pytest.approx(3 / (width * (width + 2)), rel=0.05)
    assert np.abs(axes.mean(axis=0)).max() < 0.03


@pytest.mark.parametrize("kind", ["orthogonal", "hadamard"])
def test_blocks_of_directions_are_orthonormal(kind):
    block = choose_directions(kind, 64, 32, np.random.default_rng(0))[32:]
    np.testing.assert_allclose(block @ block.T, np.eye(32), atol=1e-12)


@pytest.mark.parametrize("kind", ["independent", "orthogonal"])
def test_the_standard_error_is_the_spread_over_seeds(kind):
    x, y, *_ = weighted_clouds(0, 100, 100, dimensions=4)
    results = [
        otdist.sliced_wasserstein(x, y * [1, 2, 1, 4], slices=64, directions=kind, seed=s) for s in range(150)
    ]
    spread = np.std([result.value for result in results])
    assert np.sqrt(np.mean([result.standard_error**2 for result in results])) == pytest.approx(
        spread, rel=0.2
    )


def test_slices_are_added_until_the_standard_error_is_reached():
    x = np.random.default_rng(0).normal(size=(200, 6))
    shift, options = np.arange(6.0), {"directions": "independent", "standard_error": 0.03}
    result = otdist.sliced_wasserstein(x, x + shift, **options)
    assert result.slices > 1000
    assert result.standard_error <= 0.03
    assert result.value == pytest.approx(np.sqrt(np.mean(shift**2)), abs=0.12)
    with pytest.warns(otdist.ConvergenceWarning, match="after 200 slices"):
        assert not otdist.sliced_wasserstein(x, x + shift, max_slices=200, **options).converged


@pytest.mark.parametrize("seed", range(3))
def test_the_true_distance_lies_between_sliced_and_projected(seed):
    x, y, a, b = weighted_clouds(seed)
    costs, directions = ot.dist(x, y), unit_directions(5, 3)
    projected = otdist.projected_wasserstein(x, y, a, b, directions=directions).value
    plans = [ot.emd_1d(x @ u, y @ u, a, b) for u in directions]
    assert projected == pytest.approx(np.sqrt(np.mean([np.sum(plan * costs) for plan in plans])))
    assert otdist.sliced_wasserstein(x, y, a, b).value < np.sqrt(ot.emd2(a, b, costs)) < projected


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("even", [False, True])
def test_potentials_are_feasible_and_close_the_gap(p, even):
    x, y, a, b = weighted_clouds(4, 30, 20, dimensions=1)
    x, (a, b) = np.round(x, 1), (np.full(30, 1 / 30), np.full(20, 1 / 20)) if even else (a, b)
    duals, costs = otdist.potentials_1d(x, y, a, b, p=p), np.abs(x - y.T) ** p
    assert np.all(np.add.outer(duals.f, duals.g) <= costs + 1e-10)
    assert [a @ duals.f + b @ duals.g, duals.cost] == pytest.approx([ot.emd2(a, b, costs)] * 2)


def test_ordering_separates_values_that_differ_in_their_last_bits():
    z = np.r_[1 + np.random.default_rng(0).permutation(5000) * 2.0**-52, -1.0, 0.0, -0.0, -3.5]
    ordered, order = ordering(z)
    np.testing.assert_array_equal(ordered, np.sort(z))
    np.testing.assert_array_equal(z[order], ordered)


def test_named_columns_are_matched_by_name():
    x, y, *_ = weighted_clouds(0)
    frames = pd.DataFrame(x, columns=list("abc")), pd.DataFrame(y, columns=list("abc"))[list("cab")]
    assert otdist.sliced_wasserstein(*frames).value == otdist.sliced_wasserstein(x, y).value


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize(
    ("clouds", "message"),
    [
        ((np.ones((3, 2)), np.ones((3, 3))), "x has 2 columns, but y has 3"),
        (
            (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"a": [1], "c": [2]})),
            "only x has b and only y has c",
        ),
        ((np.ones((2, 1)), pd.DataFrame({"age": [1, None]})), "y has NaN .* row 1, column 'age'"),
        ((np.eye(2), np.eye(2), [1, -1]), "negative value in row 1"),
        ((np.eye(2), np.eye(2), None, [0, 0]), "weights b must have a positive"),
        ((np.eye(2), np.eye(2), [1, 2, 3]), "each of 2 rows"),
        ((np.eye(2), np.eye(2), [1, np.nan]), "a has NaN"),
    ],
)
def test_bad_input_is_named(name, clouds, message):
    with pytest.raises(otdist.InputError, match=message):
        DISTANCES[name](*clouds)


def test_a_faint_weight_counts_in_either_tail():
    for far in 1e10, -1e10:
        assert otdist.wasserstein_1d([0, far], [0], [1, 1e-17], p=2) == pytest.approx(np.sqrt(1e3))


def test_potentials_keep_their_digits_beside_far_rows_without_weight():
    duals = otdist.potentials_1d([-1e9, 0, 1], [0.25, 0.5], [0, 1, 1], p=2)
    assert np.mean(duals.f[1:]) + np.mean(duals.g) == pytest.approx((0.25**2 + 0.5**2) / 2)


def test_projected_distances_pair_tied_rows_by_their_content():
    x = np.random.default_rng(0).normal(size=(5000, 3)).astype(np.float32)
    assert otdist.projected_wasserstein(x, x[::-1], slices=12).value == 0
    assert otdist.projected_wasserstein(np.round(x), np.round(x)[::-1], directions=np.eye(3)).value == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_lines_get_one_order_from_either_sort(dtype):
    z = np.round(np.random.default_rng(0).normal(size=2**16), 2).astype(dtype)
    z[:3] = 0.0, -0.0, np.finfo(dtype).smallest_subnormal
    for _ in range(3):
        np.testing.assert_array_equal(ordering(z)[1], np.argsort(z, kind="stable"))


def test_wide_rows_match_numpy_and_a_missing_value_among_them_is_named():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 9001, 131))
    axes = np.linalg.qr(rng.normal(size=(131, 11)))[0].T
    expected = np.sqrt(np.mean((np.sort(axes @ x.T) - np.sort(axes @ y.T)) ** 2))
    assert otdist.sliced_wasserstein(x, y, directions=axes).value == pytest.approx(expected, rel=1e-12)
    y[9000, 130] = np.inf
    with pytest.raises(otdist.InputError, match="y has an infinite value in row 9000, column 130"):
        otdist.sliced_wasserstein(x, y, directions=np.eye(131)[:3])
