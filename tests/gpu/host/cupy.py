"""The part of CuPy that otdist uses, on the host, with kernels built by the C++ compiler against shim.h.

It is stricter than CuPy. Device and host arrays never mix, fresh memory holds rubbish, a write past an array's
end is caught, and a copy on a stream happens only when the stream is waited for. As in CuPy, each thread has its
own current device, of two, and a kernel cannot read the other one.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

MEMORY = 2**31
_GUARD, _RUBBISH = 256, 0xFB
traffic = {"uploaded": 0, "launches": 0}


class _Thread(threading.local):
    gpu = 0


_thread = _Thread()
unfinished = []
"""Work on streams that no other stream waits for."""


class _Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        self._before, _thread.gpu = _thread.gpu, self.id

    def __exit__(self, *_):
        _thread.gpu = self._before

    def synchronize(self):
        while unfinished:
            unfinished.pop(0)()


class _OutOfMemoryError(MemoryError):
    pass


class _Memory(np.ndarray):
    gpu = None


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values, memory):
        self._values, self._memory = values, memory
        self.shape, self.dtype, self.strides = values.shape, values.dtype, values.strides
        self.ndim, self.nbytes = values.ndim, values.nbytes
        self.device = _Device(memory.gpu)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        assert not isinstance(index, np.ndarray | list), "an index must be on the device"
        if isinstance(index, ndarray):
            return asarray(self._values[index._values])
        return ndarray(self._values[index], self._memory)

    @property
    def T(self):
        return ndarray(self._values.T, self._memory)

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        return ndarray(values, self._memory) if np.may_share_memory(values, self._values) else asarray(values)

    def astype(self, dtype):
        return asarray(self._values.astype(dtype))

    def sort(self):
        assert self._values.flags.c_contiguous, "CuPy sorts only contiguous arrays in place"
        self._values.sort()

    def get(self):
        return self._values.copy()

    def set(self, values, stream):
        assert values.shape == self.shape and values.dtype == self.dtype and values.flags.c_contiguous
        traffic["uploaded"] += values.nbytes
        stream.queue.append(lambda: np.copyto(self._values, values))


def empty(shape, dtype):
    if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) > MEMORY:
        raise _OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    memory = np.full(size + 2 * _GUARD, _RUBBISH, np.uint8).view(_Memory)
    memory.gpu = _thread.gpu
    return ndarray(np.asarray(memory)[_GUARD:-_GUARD].view(dtype).reshape(shape), memory)


def asarray(values):
    array = empty(values.shape, values.dtype)
    array._values[...] = values
    return array


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def ascontiguousarray(array, dtype):
    return array if array._values.flags.c_contiguous and array.dtype == dtype else array.astype(dtype)


def argsort(array):
    return asarray(array._values.argsort(kind="stable"))


class RawModule:
    def __init__(self, code, options):
        launchers = "".join(
            f"LAUNCHER({name})\n" for name in re.findall(r"__global__ .*?(\w+)\(\s*const", code)
        )
        text = Path(__file__).with_name("shim.h").read_text() + code + launchers
        folder = Path(os.environ["HOST_KERNELS"])
        library = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.so"
        if not library.exists():
            flags = [
                "-O1",
                "-march=native",
                "-ffp-contract=fast",
                "-fexpensive-optimizations",
                "-U_FORTIFY_SOURCE",
                "-fno-strict-aliasing",
                "-fno-gnu-unique",
                "-shared",
                "-fPIC",
            ]
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                command = ["c++", *options, *flags, "-x", "c++", "-", "-o", f"{scratch}/built"]
                subprocess.run(command, input=text, text=True, check=True)
                os.replace(f"{scratch}/built", library)
        # Calls through PyDLL keep the GIL, so launches from several threads take turns.
        self._library = ctypes.PyDLL(str(library))

    def get_function(self, name):
        def launch(grid, block, arguments):
            shape = (ctypes.c_uint * 3)(*(*grid, 1)[:2], *block)
            assert min(shape) > 0 and shape[1] < 2**16 and shape[2] <= 1024 and shape[2] % 32 == 0
            assert all(isinstance(each, ndarray | np.number) for each in arguments)
            assert {each.device.id for each in arguments if isinstance(each, ndarray)} == {_thread.gpu}
            values = [
                np.array(each._values.ctypes.data if isinstance(each, ndarray) else each)
                for each in arguments
            ]
            types = "".join(f"{'f' if each.dtype.kind == 'f' else 'i'}{each.itemsize}" for each in values)
            addresses = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
            status = getattr(self._library, f"launch_{name}")(shape, addresses, types.encode())
            assert not status, (
                f"{name}: {('', 'wrong arguments', 'only some threads reach a barrier')[status]}"
            )
            for memory in (each._memory for each in arguments if isinstance(each, ndarray)):
                assert (
                    memory[:_GUARD].tobytes() == memory[-_GUARD:].tobytes() == bytes([_RUBBISH]) * _GUARD
                ), f"{name} writes out of bounds"
            traffic["launches"] += 1

        return launch


class _Stream:
    def __init__(self, non_blocking=False):
        self.queue = []

    def record(self):
        return "event"

    def wait_event(self, event):
        assert event == "event"

    def synchronize(self):
        while self.queue:
            self.queue.pop(0)()


cuda = SimpleNamespace(
    Stream=_Stream,
    get_current_stream=_Stream,
    Device=_Device,
    memory=SimpleNamespace(OutOfMemoryError=_OutOfMemoryError),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDevice=lambda: _thread.gpu,
        getDeviceProperties=lambda device: {"name": b"host build", "totalGlobalMem": MEMORY},
    ),
)
