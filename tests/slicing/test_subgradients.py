import numpy as np
import pytest
import zarr
from references import path_edges, unit_directions, weighted_clouds
from scipy.stats import wasserstein_distance

import otdist

DIRECTIONS = unit_directions(7, 3)


def exact(x, a, b):
    return np.mean([wasserstein_distance(z, z, a, b) for z in DIRECTIONS @ x.T])


def test_the_value_and_gradient_match_the_matrix_form():
    x, _, a, b = weighted_clouds(0, 50, 50)
    lengths, below = path_edges(x, DIRECTIONS)
    result = otdist.sliced_subgradient(x, 3 * (a + 0.01), b, directions=DIRECTIONS)
    a = (a + 0.01) / np.sum(a + 0.01)
    assert result.value == pytest.approx(exact(x, a, b), rel=1e-10)
    assert np.ptp(result.gradient - below.T @ (lengths * np.sign(below @ (a - b)))) < 1e-10


@pytest.mark.parametrize("method", ["exact", "cells"])
@pytest.mark.parametrize("kind", ["plain", "ties", "outlier"])
def test_the_subgradient_inequality_holds(method, kind):
    x, _, a, b = weighted_clouds(1, 300, 300)
    x = np.round(x) if kind == "ties" else x
    x[7] *= 300 if kind == "outlier" else 1
    result, rng = (
        otdist.sliced_subgradient(x, a, b, directions=DIRECTIONS, method=method),
        np.random.default_rng(0),
    )
    assert abs(result.value - exact(x, a, b)) <= result.error_bound + 1e-12
    assert result.error_bound < (3 if kind == "outlier" else 0.05) * result.value
    for other in [
        b,
        *(a + step * (rng.dirichlet(np.ones(300)) - a) for step in (1, 0.1, 1e-3) for _ in range(5)),
    ]:
        assert exact(x, other, b) >= result.value + (other - a) @ result.gradient - result.error_bound - 1e-12


def test_cells_on_a_cluster_write_nearly_the_exact_gradient(client, tmp_path):
    x = np.random.default_rng(0).normal(size=(50_000, 3))
    a = np.exp(x[:, 0])
    stored = zarr.create_array(tmp_path / "x", data=x, chunks=(4096, 3))
    binned = otdist.sliced_subgradient(
        stored, a, slices=12, method="cells", client=client, out=tmp_path / "g"
    )
    expected = otdist.sliced_subgradient(x, a, slices=12)
    assert binned.value == pytest.approx(expected.value, rel=1e-3)
    assert np.std(zarr.open_array(tmp_path / "g")[:] - expected.gradient) < 0.01 * np.std(expected.gradient)


@pytest.mark.parametrize("solver", [otdist.sliced_subgradient, otdist.tree_sliced_subgradient])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_rows_without_weight_change_nothing(solver, dtype):
    x, _, a, b = weighted_clouds(2, 100, 100)
    padded = np.r_[x, np.full((150, 3), 1e15)].astype(dtype), np.pad(a, (0, 150)), np.pad(b, (0, 150))
    result, expected = solver(*padded), solver(x.astype(dtype), a, b)
    assert result.value == pytest.approx(expected.value, rel=1e-5)
    assert (a - b) @ result.gradient[:100] == pytest.approx(expected.value, rel=1e-5)
