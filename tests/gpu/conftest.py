"""Every test that takes `cp` runs twice: on the host build of the kernels, and, marked `gpu`, on a device."""

import sys
from pathlib import Path

import pytest

from otdist.execution import devices, residence
from otdist.kernels.gpu import runtime


@pytest.fixture
def host_build(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "host-kernels"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("HOST_KERNELS", str(folder))
    monkeypatch.syspath_prepend(Path(__file__).with_name("host"))
    real = {name: sys.modules.pop(name) for name in ("cupy", "cupyx") if name in sys.modules}
    runtime.kernels.cache_clear()
    yield runtime.cupy()
    for name in "cupy", "cupyx":
        sys.modules.pop(name, None)
    sys.modules.update(real)
    runtime.kernels.cache_clear()
    residence._resident.clear()


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu)])
def cp(request):
    if request.param == "host":
        return request.getfixturevalue("host_build")
    if fault := devices.gpu_fault():
        pytest.skip(f"no GPU: {fault}")
    return runtime.cupy()
