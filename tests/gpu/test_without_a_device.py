"""What can be checked of the GPU path on a machine that has none."""

import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import otdist
from otdist.execution import devices
from otdist.execution import gpu_cache as gpu_cache
from otdist.execution.executor import Executor
from otdist.execution.fold import Fold, Rows, run
from otdist.kernels.gpu import runtime, softmin
from otdist.points.cloud import Cloud
from otdist.points.conversion import as_points
from otdist.rows.source import MemorySource
from otdist.transport.geometry import Geometry
from otdist.transport.sinkhorn import sweeps

ROOT = Path(__file__).parents[2]
FLOATS = np.float32, np.float64
BUILDS = {
    "frames": [{"GIVEN": given, "WORK": work} for given in FLOATS for work in FLOATS],
    "placing": [{}],
    "tables": [{"CELL": cell} for cell in (np.uint16, np.uint32)],
    "line": [{"WORK": work} for work in FLOATS],
    "softmin": [{"WORK": work, "KIND": kind} for work in FLOATS for kind in range(3)]
    + [{"WORK": np.float64, "KIND": 3}],
    "dense": [{}],
    "auction": [{"PAIRS": 512}],
    "cheapest": [{"KIND": kind} for kind in range(3)],
}
X = np.random.default_rng(0).normal(size=(1000, 4))
needs_no_gpu = pytest.mark.skipif(not devices.gpu_fault(), reason="this machine has a GPU")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", sorted(path.stem for path in Path(runtime.__file__).parent.glob("*.cu")))
def test_every_kernel_compiles(file, architecture):
    nvrtc = pytest.importorskip(
        "cuda.bindings.nvrtc", reason="needs NVRTC, which `make install` adds on Linux"
    )
    # CuPy adds -ftz to every compilation.
    options = [
        each.encode() for each in (*runtime.OPTIONS, "-ftz=true", f"--gpu-architecture={architecture}")
    ]
    for defines in BUILDS[file]:
        _, program = nvrtc.nvrtcCreateProgram(
            runtime.source(file, **defines).encode(), b"kernels.cu", 0, [], []
        )
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        # NVRTC writes into this. Python shares its one-byte `bytes`, and an empty log is one byte long.
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
        assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
        nvrtc.nvrtcDestroyProgram(program)


@needs_no_gpu
def test_cuda_without_a_gpu_is_an_error_and_auto_is_the_cpu(client, monkeypatch):
    monkeypatch.setenv("OTDIST_AUTO_GPU", "1")
    for options, message in ({}, "this process cannot use one"), ({"client": client}, "Worker .* cannot use"):
        with pytest.raises(otdist.InputError, match=message):
            otdist.sliced_wasserstein(X, X + 1, device="cuda", **options)
        found = otdist.sliced_wasserstein(X, X + 1, device="auto", **options)
        assert found.value == otdist.sliced_wasserstein(X, X + 1).value


def test_auto_takes_a_gpu_only_where_it_may(host_build, monkeypatch):
    assert Executor(device="auto").device == "cpu"
    monkeypatch.setenv("OTDIST_AUTO_GPU", "1")
    assert Executor(device="auto").device == "cuda"


ROW_SUMS = Fold("sum", lambda start, x: [x[np.arange(len(x))].sum(axis=1)], finish=np.concatenate, gpu=True)


@pytest.mark.parametrize(("megabytes", "share_sent_again"), [(0, 1), (1, 0.5), (2, 0)])
def test_blocks_stay_while_they_fit(host_build, monkeypatch, megabytes, share_sent_again):
    monkeypatch.setenv("OTDIST_GPU_CACHE_MB", str(megabytes))
    monkeypatch.setattr(gpu_cache, "_BLOCK_ROWS", 1000)
    x = np.asfortranarray(np.random.default_rng(0).random((4000, 60)))
    older = Rows(Executor(device="cuda"), MemorySource(x + 1))
    run(older, ROW_SUMS)
    rows = Rows(Executor(device="cuda"), MemorySource(x))
    for share in 1, share_sent_again, share_sent_again:
        host_build.traffic["uploaded"] = 0
        np.testing.assert_allclose(run(rows, ROW_SUMS)[0], x.sum(axis=1))
        assert host_build.traffic["uploaded"] == share * x.nbytes
    del rows, older
    assert not gpu_cache._resident


def test_a_cupy_array_is_read_where_it_lies(host_build):
    x = host_build.asarray(X)
    rows = Rows(Executor(device="cuda"), as_points(x))
    assert run(rows, Fold("look", lambda _, block: [block.array._memory is x._memory], gpu=True)) == [[True]]


def test_an_array_that_a_stream_is_still_writing_is_waited_for(host_build):
    x = host_build.zeros(X.shape, float)
    host_build.unfinished.append(lambda: np.copyto(x._values, X))
    assert otdist.sliced_wasserstein(x, X, slices=2, device="cuda").value == 0


def test_running_out_of_memory_says_what_to_do(host_build, monkeypatch):
    monkeypatch.setattr(host_build, "MEMORY", 2**16)
    with pytest.raises(otdist.InputError, match=r"Out of memory .* method='cells'"):
        otdist.sliced_wasserstein(X[:100], X[:100], device="cuda")


def test_a_sort_that_runs_out_of_memory_says_so_too(host_build):
    def step(start, block):
        raise MemoryError

    with pytest.raises(otdist.InputError, match="ran out of memory"):
        run(Rows(Executor(device="cuda"), MemorySource(X)), Fold("sort", step, gpu=True))


def test_a_broken_cupy_is_reported_by_its_cause(tmp_path, monkeypatch):
    message = "\n======\nFailed to import CuPy.\n\nOriginal error:\n  ImportError: no libcuda\n======\n"
    (tmp_path / "cupy.py").write_text(f"raise ImportError({message!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert "(ImportError: no libcuda)" in devices.gpu_fault()


def test_a_sweeps_columns_stay_on_the_device_while_they_live(host_build):
    y = X.copy()
    lines = weakref.ref(softmin._kept(y, 999))
    assert softmin._kept(y, 999) is lines()
    np.testing.assert_array_equal(lines().get(), X[:999].T)
    del y
    assert lines() is None


def test_after_its_first_a_sweep_uploads_only_the_potential(host_build, monkeypatch):
    rows, columns = Cloud.of(X, np.arange(len(X), dtype=float)), Cloud.of(X[:200] + 1)
    monkeypatch.setattr(sweeps, "COLUMN_BLOCK", 64)
    sweep = sweeps.Sweeper(Executor(device="cuda"), rows, columns, keep_f=True)
    geometry = Geometry("sqeuclidean", np.zeros(X.shape[1]), 1.0)
    sweep(geometry, np.zeros(200))
    uploaded, downloaded = [], []
    upload, download = host_build.asarray, host_build.ndarray.get
    monkeypatch.setattr(host_build, "asarray", lambda values: uploaded.append(values.size) or upload(values))
    monkeypatch.setattr(
        host_build.ndarray, "get", lambda own: downloaded.append(own.nbytes // 8) or download(own)
    )
    before = host_build.traffic["uploaded"]
    sweep(geometry, np.ones(200))
    assert (uploaded, host_build.traffic["uploaded"]) == ([200], before)
    assert sum(downloaded) < 200 + len(X) / 10


def test_each_worker_chooses_for_itself(host_build, start_cluster, monkeypatch):
    from distributed import get_worker

    monkeypatch.setenv("PYTHONPATH", str(Path(host_build.__file__).parent), prepend=os.pathsep)
    x, options = np.tile(X, (140, 1)), {"slices": 2, "method": "cells", "device": "auto"}
    with start_cluster(2) as client, devices.recording_gpus() as used:
        expected = otdist.sliced_wasserstein(x, X + 1, **options, client=client)
        assert not used
        client.run(lambda: os.environ.update(OTDIST_AUTO_GPU="1"), workers=[min(client.nthreads())])
        assert otdist.sliced_wasserstein(x, X + 1, **options, client=client).value == expected.value
        assert used == {"host build"}

        # `cuda` leaves a worker without one out of the passes that need it.
        plain, with_gpu = sorted(client.nthreads())
        client.run(lambda: sys.modules.update(cupy=None), workers=[plain])
        fold = Fold("where", lambda start, block: [get_worker().address], gpu=True)
        rows = Rows(Executor(client, "cuda"), MemorySource(x), largest_run=2**14)
        assert set(run(rows, fold)[0]) == {with_gpu}


@pytest.mark.parametrize("job", ["sample", "distance", "sinkhorn"])
def test_result_json_names_the_device(host_build, tmp_path, job):
    from otdist_pipelines.jobs import load
    from otdist_pipelines.runtime.run import execute

    np.save(large := tmp_path / "large.npy", np.c_[X, X[:, :2] + X[:, 2:] > 0])
    np.save(small := tmp_path / "small.npy", np.load(large)[:50])
    settings = {"reference": str(large), "current": str(small)}
    if job == "sample":
        settings = {"tables": [str(large)], "sensitive": ["x4"], "outcome": "x5", "size": 50}
    if job == "sinkhorn":
        settings["tolerance"] = 1e-6
    results = []
    for device in "cpu", "cuda":
        execute(load(job), load(job).settings(**settings, device=device, out=str(tmp_path / device)))
        results.append(json.loads((tmp_path / device / "result.json").read_bytes()))
    assert [(each["device"], each["gpus"]) for each in results] == [("cpu", []), ("cuda", ["host build"])]
    figure = {"sample": "distances", "distance": "distance", "sinkhorn": "cost"}[job]
    found, expected = (each[figure]["sample"] if job == "sample" else each[figure] for each in results)
    assert found == pytest.approx(expected, rel=1e-4)


BARE = """
import importlib.machinery, sys
find = importlib.machinery.PathFinder.find_spec
absent = "dask distributed fsspec jinja2 locket matplotlib ot pandas platformdirs psutil pyarrow pydantic"
absent += " threadpoolctl xxhash zarr"
hiding = lambda name, *rest: None if name in absent.split() else find(name, *rest)
importlib.machinery.PathFinder.find_spec = classmethod(lambda _, *given: hiding(*given))
import otdist, pipelines.benchmarks.gpu, pytest
otdist.fast_sbs, otdist.sinkhorn_minibatch, otdist.sliced_subgradient, otdist.tree_sliced_wasserstein
sys.exit(pytest.main(["-m", "gpu", "--collect-only", "-p", "no:cacheprovider"]))
"""


def test_the_device_tests_need_few_libraries():
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run(
        [sys.executable, "-c", BARE], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_benchmark_agrees_with_pytorch(host_build):
    from otdist_pipelines.benchmarks import gpu

    torch = pytest.importorskip("torch")
    for suite, shrink in zip(gpu.SUITES, (100_000, 100_000, 500, 20_000, 2000), strict=True):
        expected = "for a whole solve" if suite is gpu.sinkhorn_solves else "target"
        assert expected in " ".join(suite(gpu.Stage(torch, "cpu", shrink)))
