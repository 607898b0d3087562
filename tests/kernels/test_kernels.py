import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from damage import DAMAGES, damage
from scipy.spatial.distance import cdist
from scipy.special import expit

import otdist
from otdist.kernels.cpu import cells, compiled, inclusion, projection, simd, sorting
from otdist.kernels.cpu.exponential import exp2
from otdist.slicing.fine import FineCells
from otdist.transport.geometry import Geometry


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


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_machine_code_is_compiled_again(tmp_path, monkeypatch, how):
    def compiles():
        again = compiled.kernel(cells.sweep_up.py_func)
        again(totals := np.ones((1, 3)), None)
        assert totals.tolist() == [[1, 2, 3]]
        return not again.stats.cache_hits

    monkeypatch.setattr(compiled, "_cache_folder", lambda module: tmp_path)
    assert compiles()
    files = sorted(tmp_path.glob("*.nb?"), reverse=DAMAGES.index(how) % 2)
    damage(*files, how=how)
    assert compiles() and not compiles()


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    program = "from otdist.kernels.cpu.cells import *; t = np.ones((1, 3)); sweep_up(t, None); print(t)"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        == "[[1. 2. 3.]]\n"
    )


@pytest.mark.parametrize(("slices", "levels", "order"), [(64, 9, "F"), (147, 70, "C"), (301, 20, "F")])
def test_leaving_out_one_hot_zeros_counts_the_very_same_cells(monkeypatch, slices, levels, order):
    monkeypatch.setattr("otdist.slicing.fine._BLOCKS_BEFORE_SPARSE", 0)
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


LINES = {
    "smooth": lambda z: z,
    "ties": lambda z: np.round(3 * z),
    "all equal": lambda z: 0 * z,
    "one outlier": lambda z: np.r_[z[1:], -1e37],
    "clusters": lambda z: np.round(z) + 1e-5 * z[::-1],
    "every size": lambda z: np.sign(z) * np.exp(20 * z[::-1].clip(-5, 4)),
    "descending": lambda z: -np.sort(z),
    "the largest": lambda z: np.sign(z) * np.finfo(np.float32).max,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", LINES)
def test_the_sort_is_exact(kind, dtype):
    for n in 128, 129, 1000, 70_001, 1_100_000:
        z = LINES[kind](np.random.default_rng(n).normal(size=n)).astype(dtype)
        np.testing.assert_array_equal(sorting.sort(z.copy()), np.sort(z))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 500, 999])
def test_the_sort_hands_back_a_line_that_is_not_finite_as_it_was(value, place):
    z = np.random.default_rng(0).normal(size=1000)
    z[place] = value
    before = z.copy()
    assert sorting.sort(z) is None
    np.testing.assert_array_equal(z, before)


WITHOUT_AVX = """
import numpy as np, otdist
from scipy.spatial.distance import cdist
from otdist.kernels.cpu import simd, sorting
x, y = np.random.default_rng(0).normal(size=(2, 333, 19)).astype(np.float32)
assert simd.VECTOR_BYTES == 16 and np.array_equal(sorting.sort(x.flatten()), np.sort(x, axis=None))
found = otdist.sinkhorn(x, y)
plan = np.exp((np.add.outer(found.f, found.g) - cdist(x, y, "sqeuclidean")) / found.epsilon) / 333**2
assert np.abs(plan.sum(axis=0) - 1 / 333).sum() < 1e-4
"""


def test_the_narrowest_vectors_give_right_results():
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.run([sys.executable, "-c", WITHOUT_AVX], env=os.environ | generic).returncode == 0


def test_another_installation_loads_the_kernels_unless_their_source_differs(tmp_path):
    program = (
        "import logging; logging.basicConfig(level=logging.INFO); from otdist.kernels.cpu.cells import *;"
        "sweep_up(np.ones((1, 3)), None)"
    )

    def compiles(name, edit=""):
        copy = shutil.copytree(
            Path(otdist.__file__).parent, tmp_path / name / "otdist", copy_function=shutil.copy
        )
        with (copy / "kernels" / "cpu" / "compiled.py").open("a") as source:
            source.write(edit)
        options = {"cwd": copy.parent, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, **options)
        return b"Compiling kernels" in done.stderr

    assert [compiles("first"), compiles("second"), compiles("edited", "# edited")] == [True, False, True]


def test_processes_that_start_together_compile_a_kernel_once(tmp_path):
    program = (
        "import logging; logging.basicConfig(level=logging.INFO); from otdist.kernels.cpu.cells import *;"
        "gather(np.zeros((4, 2), np.uint8), 0, np.ones((4, 1)), np.zeros(2))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    processes = [
        subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) for _ in range(3)
    ]
    assert sum("Compiling kernels" in each.communicate()[1] for each in processes) == 1
    assert not any(each.returncode for each in processes)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("cost", ["sqeuclidean", "cosine"])
def test_a_sweep_of_one_hot_points_takes_few_terms_and_gives_the_dense_answer(dtype, error, cost):
    rng = np.random.default_rng(0)
    levels = [np.eye(k)[rng.integers(k, size=1330) * (rng.random(1330) < 0.7)] for k in (2, 9, 40)]
    points = np.column_stack([*levels, rng.normal(size=1330), rng.exponential(size=1330).round()]).astype(
        dtype
    )
    points[-1, -2] = -30
    x, y = points[:100], points[100:]
    geometry = Geometry(cost, y.mean(axis=0, dtype=float) * (cost != "cosine"), 0.7, dtype)
    target = geometry.sweep_target(y)
    assert target.sparse.places.shape[1] == 5
    mass = np.zeros(len(y))
    log_sums, _ = geometry.sweep(x, np.full(100, 0.01), target.shifted(np.zeros(len(y)), dtype), mass)
    kernel = np.exp(-cdist(x, y, cost) / 0.7)
    np.testing.assert_allclose(2**log_sums, kernel.sum(axis=1), rtol=error)
    np.testing.assert_allclose(mass, (kernel.T / kernel.sum(axis=1)).mean(axis=1), rtol=error, atol=1e-25)
    assert geometry.sweep_target(rng.normal(size=y.shape)).sparse is None
