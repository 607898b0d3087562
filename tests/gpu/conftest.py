"""Every test that takes `cp` runs twice: on the host build of the kernels, and, marked `gpu`, on a device."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from otdist.execution import devices
from otdist.execution import gpu_cache as gpu_cache
from otdist.kernels.gpu import runtime


@pytest.fixture
def host_build(monkeypatch, tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler, to build the GPU's kernels for this processor")
    folder = tmp_path_factory.getbasetemp() / "host-kernels"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("HOST_KERNELS", str(folder))
    monkeypatch.syspath_prepend(Path(__file__).with_name("host"))
    real = {name: sys.modules.pop(name) for name in ("cupy", "cupyx") if name in sys.modules}
    _forget_cupy()
    yield runtime.cupy()
    for name in "cupy", "cupyx":
        sys.modules.pop(name, None)
    sys.modules.update(real)
    _forget_cupy()


def _forget_cupy():
    runtime.kernels.cache_clear()
    runtime.properties.cache_clear()
    gpu_cache._resident.clear()


@pytest.fixture
def rng():
    """Fresh for each test, so that a device meets the very numbers that the host build has passed on."""
    return np.random.default_rng(0)


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu)])
def cp(request):
    if request.param == "host":
        return request.getfixturevalue("host_build")
    if fault := devices.gpu_fault():
        # Someone who asks for these tests alone must not take their skipping for a pass.
        (pytest.fail if request.config.option.markexpr == "gpu" else pytest.skip)(f"no GPU: {fault}")
    return runtime.cupy()
