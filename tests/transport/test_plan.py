from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import zarr
from references import cost_matrix, weighted_clouds

import otdist


@pytest.mark.parametrize("sizes", [(50, 30), (30, 50), (4200, 4300), (20_000, 3)])
def test_products_maps_and_matches_are_those_of_the_plan(sizes, tmp_path):
    x, y, a, b = weighted_clouds(0, *sizes)
    result = otdist.sinkhorn(x + 1e6, y + 1e6, a, b, epsilon=3.0, tolerance=1e-8)
    rows = b * np.exp((np.add.outer(result.f, result.g) - cost_matrix(x, y)) / 3.0)
    v, k = np.random.default_rng(0).normal(size=(len(y), 2)), min(4, np.count_nonzero(b))
    np.testing.assert_allclose(result.apply(v), a[:, None] * rows @ v, atol=1e-9)
    np.testing.assert_allclose(result.apply(v[:, 0]), a * (rows @ v[:, 0]), atol=1e-9)
    np.testing.assert_allclose(result.transposed().apply(np.ones(len(x))), b, atol=1e-8)
    np.testing.assert_allclose(result.barycentric_map() - 1e6, rows @ y, atol=1e-5)
    matches = result.best_matches(k, out=tmp_path / "matches")
    np.testing.assert_array_equal(
        zarr.open_array(tmp_path / "matches" / "rows")[:], np.argsort(-rows, axis=1)[:, :k]
    )
    np.testing.assert_allclose(matches.shares, -np.sort(-rows, axis=1)[:, :k], rtol=1e-6)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
@pytest.mark.parametrize("sizes", [(12, 9), (9, 12)])
def test_the_gradient_matches_finite_differences(cost, sizes):
    x, y, a, b = weighted_clouds(1, *sizes)
    move = np.random.default_rng(2).normal(size=x.shape)
    here, ahead, behind = (
        otdist.sinkhorn(x + step * move, y, a, b, epsilon=0.5, cost=cost, tolerance=1e-11)
        for step in (0, 1e-6, -1e-6)
    )
    assert np.sum(here.gradient() * move) == pytest.approx(
        (ahead.objective - behind.objective) / 2e-6, rel=1e-5
    )


def test_a_plan_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    result = otdist.sinkhorn(np.zeros((25_000, 1)), np.zeros((2_000, 1)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3e8))
    with pytest.raises(otdist.InputError, match=r"25,000 x 2,000 plan takes 0\.4 GB"):
        result.plan()


def test_a_share_too_small_for_a_float_names_no_row():
    x = np.array([[0.0], [10], [20], [1000]])
    rows, shares = (each[:] for each in otdist.sinkhorn(x, x[::-1], epsilon=0.1).best_matches(2))
    assert rows.tolist() == [[3, -1], [2, -1], [1, -1], [0, -1]] and not shares[:, 1].any()
    found = otdist.sinkhorn_tables(
        {"x": x[:3, 0]}, {"x": x[::-1, 0]}, where="x < 100", epsilon=0.1, own_units=True, matches=2
    )
    assert found.matches.rows[:].tolist() == [[3, -1], [2, -1], [1, -1]]
