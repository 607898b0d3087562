import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from scipy.special import expit

from otdist.kernels.cpu import cells, inclusion, projection, simd
from otdist.kernels.cpu.exponential import exp2
from otdist.slicing.fine import FineCells


@pytest.mark.parametrize(("dtype", "limit", "error"), [(np.float32, 100, 3e-7), (np.float64, 900, 1e-14)])
def test_exp2_has_the_precision_of_its_type(dtype, limit, error):
    @numba.njit
    def apply(x):
        for i in range(0, len(x), simd.lanes(x)):
            simd.store(x, i, exp2(simd.load(x, i)))
        return x

    x = np.r_[np.linspace(-limit, limit, 79_998), -np.inf, np.inf].astype(dtype)
    np.testing.assert_allclose(apply(x.copy()), np.exp2(x.clip(-limit, limit).astype(float)), rtol=error)


@pytest.mark.parametrize(("rows", "width", "slices"), [(1, 1, 1), (17, 3, 5), (528, 16, 4), (1100, 7, 10)])
@pytest.mark.parametrize("order", "CF")
def test_projection_and_binning_match_numpy(rows, width, slices, order):
    rng = np.random.default_rng(rows)
    x, centre, axes = rng.normal(size=(rows, width)), rng.normal(size=width), rng.normal(size=(slices, width))
    x, expected, z = np.asarray(x, order=order), axes @ (x - centre).T / 2, np.empty((slices, rows))
    projection.project(x, centre, 0.5, axes, z)
    np.testing.assert_allclose(z, expected, atol=1e-12)

    high = np.ones(slices, np.float32)
    found, outside = projection.locate(x, centre, 0.5, axes.astype(np.float32), -high, high, 101)
    assert np.abs(found[:, :rows] / 50 - 1 - expected.clip(-1, 1)).max() <= 0.01 + 1e-5
    np.testing.assert_allclose(outside, np.abs(expected - expected.clip(-1, 1)).mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("slices", [1, 4, 7])
def test_scatter_counts_and_gather_is_its_transpose(slices):
    rng = np.random.default_rng(slices)
    found, mass = rng.integers(9, size=(slices, 50), dtype=np.uint16), rng.normal(size=50)
    table, values = np.zeros((slices, 9)), np.zeros(40)
    cells.scatter(found, mass, table)
    np.testing.assert_allclose(table, [np.bincount(line, mass, 9) for line in found])
    cells.gather(found, 10, table, values)
    np.testing.assert_allclose(values, np.take_along_axis(table, found[:, 10:], axis=1).sum(axis=0))


@pytest.mark.parametrize("scale", [0.1, 10, 1e4])
@pytest.mark.parametrize("target", [0.001, 3, 99.5])
def test_offsets_meet_the_total_however_saturated(scale, target):
    potential, mu = scale * np.random.default_rng(0).normal(size=100), np.empty(100)
    offset = inclusion.meet_total(potential, np.zeros(100), 0.0, 0.0, 0.0, target, mu)
    assert mu.sum() == pytest.approx(target, rel=1e-10)
    np.testing.assert_allclose(mu, expit(offset - potential), atol=1e-4)


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    program = "from otdist.kernels.cpu.cells import *; t = np.ones((1, 3)); sweep_up(t, None); print(t)"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        == "[[1. 2. 3.]]\n"
    )


@pytest.mark.parametrize(("slices", "levels", "order"), [(64, 9, "F"), (147, 70, "C"), (301, 20, "F")])
def test_leaving_out_one_hot_zeros_counts_the_very_same_cells(slices, levels, order):
    rng = np.random.default_rng(slices)
    rows = 2**13 + 5
    parts = [
        rng.standard_cauchy((rows, 2)),
        np.eye(2)[np.arange(rows) % 2],
        np.eye(levels)[rng.integers(levels, size=rows)],
    ]
    x = np.array(np.hstack(parts), np.float32, order=order)
    cells = FineCells.around(x, rng.normal(size=(slices, x.shape[1])), 64)
    labels = rng.integers(3, size=rows)
    counted = np.zeros(cells.zeros(3).shape, np.uint32)
    assert cells._is_sparse(x)
    cells.count(x, counted, labels=labels)
    expected = [np.bincount(line[:rows], minlength=3 * cells.size) for line in cells.cells(x, labels)]
    np.testing.assert_array_equal(counted.reshape(len(counted), -1), expected)
