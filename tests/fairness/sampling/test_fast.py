import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from references import biased_population, sliced_distance, unit_directions

import otdist
from otdist.execution import outputs


def solved(x, groups, quotas, **options):
    """The probabilities, once they are known to be valid."""
    mu = np.asarray(otdist.fast_sbs(x, groups, quotas, **options).inclusion)
    assert 0 <= mu.min() <= mu.max() <= 1
    np.testing.assert_allclose(np.bincount(groups, mu, len(quotas)), quotas, rtol=1e-9, atol=1e-9)
    return mu


def gain(x, groups, quotas, mu):
    """How many times nearer than case-control."""
    plain = (quotas / np.maximum(np.bincount(groups, minlength=len(quotas)), 1))[groups]
    directions = unit_directions(8, x.shape[1], seed=5)
    return sliced_distance(x, plain, directions) / sliced_distance(x, mu, directions)


def with_outlier(x):
    x[17, 0] = 1e6
    return x


AWKWARD = {
    "plain": lambda x: x,
    "heavy ties": np.round,
    "constant column": lambda x: np.c_[x, np.full(len(x), 7.0)],
    "wild outlier": with_outlier,
    "float32 far from the origin": lambda x: (x + 1e4).astype(np.float32),
    "tiny": lambda x: x * 1e-40,
    "integers": lambda x: np.rint(10 * x).astype(np.int16),
}


@pytest.mark.parametrize("rows", [1_500, 10_000, 100_000])
@pytest.mark.parametrize("kind", AWKWARD)
def test_quality_holds_on_awkward_features(kind, rows):
    x, groups, quotas = biased_population(rows, size=300, noise=2.0)
    x = AWKWARD[kind](x)
    mu = solved(x, groups, quotas)
    assert gain(x.astype(float), groups, quotas, mu) > 4
    if kind == "wild outlier":
        assert gain(np.delete(x, 17, 0), np.delete(groups, 17), quotas, np.delete(mu, 17)) > 4


@pytest.mark.parametrize("rows", [1_500, 5_000, 100_000])
@pytest.mark.parametrize("share", [0.005, 0.03])
def test_a_code_for_unknown_spoils_neither_the_fit_nor_the_figures(rows, share):
    x, groups, quotas = biased_population(rows, size=300, noise=2.0)
    known = np.random.default_rng(1).random(rows) > share
    x[~known, 1] = 99999
    result, plain = otdist.fast_sbs(x, groups, quotas), otdist.case_control(x, groups, quotas)
    assert result.held_out == pytest.approx(sliced_distance(x, result.inclusion), rel=0.15)
    assert result.case_control == pytest.approx(sliced_distance(x, plain.inclusion), rel=0.15)
    assert gain(x[known], groups[known], quotas, np.asarray(result.inclusion)[known]) > 3


def test_labelled_quotas_go_by_their_labels():
    for quotas in {1: 1, 0: 2}, pd.Series({1: 1, 0: 2}):
        assert list(otdist.case_control(np.eye(4), [0, 0, 1, 1], quotas).inclusion) == [1, 1, 0.5, 0.5]


def test_quality_holds_on_a_table_sorted_by_group():
    x, groups, quotas = biased_population(200_000, size=500, noise=2.0)
    order = np.lexsort([x[:, 0], groups])
    assert gain(x[order], groups[order], quotas, solved(x[order], groups[order], quotas)) > 8


def test_a_group_of_five_rows_in_a_million_gets_its_quota():
    x, groups, quotas = biased_population(1_000_000, size=2000, noise=2.0)
    groups[[3, 999, 500_000, 777_777, 999_999]] = 4
    quotas = np.r_[quotas, 2]
    result = otdist.fast_sbs(x, groups, quotas)
    assert result.case_control / result.held_out > 8
    assert result.passes <= 3
    np.testing.assert_allclose(np.bincount(groups, result.inclusion), quotas)
    assert list(np.bincount(groups[result.draw()])) == list(quotas)


@pytest.mark.parametrize("rows", [3_000, 100_000])
@pytest.mark.parametrize("method", ["primal-dual", "paper"])
def test_groups_taken_whole_or_not_at_all_are_fixed(rows, method):
    x, groups, quotas = biased_population(rows, size=600, noise=2.0)
    groups[:7], groups[7:40] = 4, 5
    quotas = np.r_[quotas, 7, 0, 0]
    mu = solved(x, groups, quotas, method=method, tolerance=1.0 if method == "paper" else None)
    assert set(mu[:7]) == {1.0}
    assert set(mu[7:40]) == {0.0}
    assert gain(x, groups, quotas, mu) > 2


@pytest.mark.parametrize(
    ("x", "groups", "quotas", "expected"),
    [
        ([[1.0]], [0], [1], [1]),
        ([[1, 2], [3, 4], [5, 7]], [0, 0, 1], [2, 1], [1, 1, 1]),
        (np.ones((4, 2)), [0, 0, 0, 1], [1, 1], [1 / 3, 1 / 3, 1 / 3, 1]),
        ([[0], [1], [5], [9]], [0, 1, 0, 1], [1, 1], [0.5] * 4),
    ],
    ids=["one row", "every row", "equal rows", "proportional quotas"],
)
def test_trivial_problems(x, groups, quotas, expected):
    np.testing.assert_allclose(solved(x, groups, quotas), expected)


@pytest.mark.parametrize("rows", [1_000, 20_000, 100_000])
def test_reported_distances_are_the_true_ones(rows):
    x, groups, quotas = biased_population(rows, size=200, noise=0.5)
    directions = unit_directions(12, 3)
    result, plain = (
        otdist.fast_sbs(x, groups, quotas, directions=directions),
        otdist.case_control(x, groups, quotas),
    )
    assert result.objective == pytest.approx(sliced_distance(x, result.inclusion, directions), rel=0.01)
    assert result.held_out == pytest.approx(sliced_distance(x, result.inclusion), rel=0.1)
    assert result.case_control == pytest.approx(plain.held_out, rel=1e-9)
    assert plain.held_out == pytest.approx(sliced_distance(x, plain.inclusion), rel=0.1)
    np.testing.assert_array_equal(plain.inclusion, (quotas / np.bincount(groups))[groups])


def test_one_seed_gives_the_same_rows_on_threads_and_on_any_cluster(start_cluster, monkeypatch, tmp_path):
    x, groups, quotas = biased_population(150_000, size=400)
    np.save(tmp_path / "x.npy", x)

    def run(points, client=None):
        result = otdist.fast_sbs(points, groups, quotas, seed=3, client=client)
        return np.asarray(result.inclusion).tobytes(), list(result.draw(seed=4))

    expected, stored = run(x), run(tmp_path / "x.npy")
    for threads in "1", "3":
        monkeypatch.setenv("OTDIST_THREADS", threads)
        assert run(x) == expected
    for workers in 1, 3:
        with start_cluster(workers) as client:
            assert run(x, client) == expected
            assert run(tmp_path / "x.npy", client) == stored
    assert stored[1] == expected[1]


@pytest.mark.parametrize("kind", ["dask", "zarr", "zarr in memory", "frame", "store"])
def test_every_kind_of_points_gives_the_same_answer(kind, tmp_path, client):
    x, groups, quotas = biased_population(70_000, size=300)
    expected = solved(x, groups, quotas)
    if kind == "store":
        pd.DataFrame(x, columns=["a", "b", "c"]).to_parquet(tmp_path / "x.parquet")
        points = otdist.ingest(tmp_path / "x.parquet", tmp_path / "store")
    elif kind.startswith("zarr"):
        points = zarr.create_array(tmp_path / "x" if kind == "zarr" else {}, data=x, chunks=(7_001, 2))
    else:
        points = dask.array.from_array(x, (9_999, 2)) if kind == "dask" else pd.DataFrame(x)
    for where in None, client:
        np.testing.assert_allclose(solved(points, groups, quotas, client=where), expected, rtol=1e-6)


def test_probabilities_too_many_to_keep_are_computed_when_read(tmp_path, monkeypatch):
    x, groups, quotas = biased_population(100_000, size=300)
    expected = otdist.fast_sbs(x, groups, quotas)
    monkeypatch.setattr(outputs, "values_in_memory", lambda: 4 * 10)
    stored = [
        zarr.create_array(tmp_path / name, data=a, chunks=(4096, *a.shape[1:]))
        for name, a in [("x", x), ("g", groups)]
    ]
    result = otdist.fast_sbs(*stored, quotas)
    np.testing.assert_array_equal(result.inclusion, expected.inclusion)
    np.testing.assert_array_equal(
        result.inclusion[70_001:70_010], np.asarray(expected.inclusion)[70_001:70_010]
    )
    np.testing.assert_array_equal(result.draw(), expected.draw())


def test_out_writes_a_labelled_zarr_array_and_overwrites_nothing(tmp_path, client):
    x, groups, quotas = biased_population(70_000, size=300)
    result = otdist.fast_sbs(x, groups, quotas, out=tmp_path / "mu", client=client)
    written = zarr.open_array(tmp_path / "mu")
    np.testing.assert_array_equal(written[:], solved(x, groups, quotas))
    assert written.attrs["complete"]
    assert "deliberately biased" in written.attrs["description"]
    with pytest.raises(ValueError, match="exists already"):
        otdist.case_control(x, groups, quotas, out=tmp_path / "mu")
    (tmp_path / "mu" / "c" / "1").unlink()
    with pytest.raises(otdist.StoreError, match="lost a chunk"):
        result.draw()


@pytest.mark.parametrize("rows", [2_000, 100_000])
@pytest.mark.parametrize("method", ["primal-dual", "paper"])
def test_stopping_early_warns(method, rows):
    with pytest.warns(otdist.ConvergenceWarning, match="after 3 steps"):
        assert not otdist.fast_sbs(*biased_population(rows), method=method, max_steps=3).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0, 1], [2, np.nan], [4, 5]]}, "NaN .* row 1, column 1"),
        ({"x": pd.DataFrame({"a": [1, 2, 3], "b": [1, 2, np.inf]})}, "infinite value in row 2, column 'b'"),
        ({"x": pd.DataFrame({"a": [1, 2, 3], "town": list("abc")})}, "not numbers: town"),
        ({"x": [0, 1, 2]}, "reshape"),
        ({"x": [[0], [1, 2], [3]]}, "rectangular"),
        ({"x": np.empty((0, 2))}, "empty"),
        ({"groups": [0, 1]}, "each of 3 rows"),
        ({"groups": [0, 1, 2]}, "row 2 has 2"),
        ({"groups": [0, 0.5, 1]}, "row 1 has 0.5"),
        ({"quotas": [2, 2]}, "group 1 has 1 rows but a quota of 2.* is 2"),
        ({"quotas": [0.5, 1]}, "whole numbers"),
        ({"quotas": [10**19, 1]}, "whole numbers"),
        ({"quotas": {"a": 1, "b": 1}}, "labelled 0 to 1"),
        ({"quotas": [0, 0]}, "nothing to sample"),
        ({"directions": np.ones((2, 3))}, r"shape \(slices, 2\)"),
        ({"directions": np.zeros((2, 2))}, "not zero"),
        ({"slices": 0}, "slices"),
        ({"tolerance": -1}, "tolerance"),
        ({"method": "magic"}, "'primal-dual', 'paper'"),
        ({"fresh_slices": True}, "method='paper'"),
        ({"seed": -1}, "seed"),
        ({"device": "tpu"}, "device must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.fast_sbs(**{"x": [[0, 1], [2, 3], [4, 5]], "groups": [0, 0, 1], "quotas": [1, 1], **change})


def test_wide_rows_are_fitted_where_they_vary():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 100)) * np.r_[np.ones(10), np.full(90, 0.02)]
    groups = x[:, 0] + 2 * rng.normal(size=3000) > 0
    quick = otdist.fast_sbs(x, groups, [200, 100])
    assert quick.held_out < 0.35 * quick.case_control
    np.testing.assert_allclose(np.bincount(groups, quick.inclusion), [200, 100])
