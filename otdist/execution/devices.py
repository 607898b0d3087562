"""Which device a task runs on. Each process decides for itself, so a cluster may be mixed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import BoundedSemaphore

from ..errors import InputError, UnavailableError
from ..kernels.gpu.runtime import cupy, current_gpu, properties

DEVICES = ("cpu", "cuda", "auto")
GPU_RESOURCE = "otdist_gpu"
"""The Dask resource of a worker that can use one."""

# One task computes while another reads. More would only multiply the device memory in use.
_turns = BoundedSemaphore(2)
_in_use: ContextVar[bool] = ContextVar("otdist_on_gpu", default=False)
_used: ContextVar[set[str] | None] = ContextVar("otdist_devices", default=None)


def gpu_fault() -> str | None:
    """Why this process cannot use a GPU, if it cannot."""
    try:
        return None if cupy().cuda.runtime.getDeviceCount() else "it sees no GPU"
    except ImportError as error:
        # CuPy frames its own message in rules, and ends it with the cause.
        cause = str(error).strip("= \n").rpartition("\n")[2].strip()
        return f"it cannot import CuPy ({cause}); install otdist with its `gpu` extra"
    except RuntimeError as error:
        return f"CUDA does not start there ({error})"


def takes_gpu(device: str) -> bool:
    """Whether this process uses its GPU for `device`."""
    if device == "cuda" and (fault := gpu_fault()):
        raise UnavailableError(f"The device 'cuda' was asked for, but this process cannot use one: {fault}")
    # The kernels have yet to be measured on a device, so "auto" takes one only where it is told that it may.
    return device == "cuda" or (
        device == "auto" and os.environ.get("OTDIST_AUTO_GPU") == "1" and not gpu_fault()
    )


def without_gpu(device: str, what: str) -> str:
    """The device for work that has no GPU kernels."""
    if device == "cuda":
        raise InputError(f"{what} has no GPU kernels, so its device must be 'cpu' or 'auto'")
    return "cpu" if device == "auto" else device


def on_gpu() -> bool:
    """Whether the task that calls this was given the GPU."""
    return _in_use.get()


@contextmanager
def taking_device(device: str, gpu: int | None) -> Iterator[list[str]]:
    """Run a task on `device`, and yield the name of its GPU, if it has one.

    `gpu` is the caller's current one, which a pool's threads do not inherit; None on a worker.
    """
    if not takes_gpu(device):
        yield []
        return
    cuda = cupy().cuda
    with _turns, cuda.Device(current_gpu() if gpu is None else gpu):
        token = _in_use.set(True)
        try:
            yield [properties(current_gpu())["name"].decode()]
        except MemoryError as error:
            # CuPy's sort raises a plain one, where its other calls raise a subclass.
            raise UnavailableError(
                f"A task on the GPU ran out of memory ({error}). Free some, lower OTDIST_GPU_CACHE_MB, or, "
                "for a sliced distance, use method='cells'"
            ) from None
        finally:
            _in_use.reset(token)


def record_gpus(names: Iterable[str]) -> None:
    if (used := _used.get()) is not None:
        used.update(names)


@contextmanager
def recording_gpus() -> Iterator[set[str]]:
    """The names of the GPUs whose results this context receives."""
    token = _used.set(used := set[str]())
    try:
        yield used
    finally:
        _used.reset(token)
