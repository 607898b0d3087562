"""Bring rows to the GPU. They stay there between passes while they fit a budget, and are streamed otherwise."""

import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from importlib import import_module
from threading import RLock
from typing import Any

import numpy as np

from ..errors import InputError
from ..kernels.gpu.block import DeviceBlock
from ..kernels.gpu.runtime import Array, cupy, current_gpu, properties, upload
from ..rows.arrays import CupySource
from ..rows.source import DerivedSource, Source

_BLOCK_ROWS = 2**22
_BLOCK_VALUES = 2**26
_BYTES_A_BLOCK_ROW = 2**13
"""What a row's cells and copies may take while it is worked on."""

Key = tuple[str, int, int]

_resident: dict[Key, DeviceBlock] = {}
"""By their source's token and their rows, the least recently used first."""
_lock = RLock()


def token_of(source: Source) -> str:
    """A name that no other rows ever have. Its blocks leave this process's GPU when the source goes."""
    return _tokens.get(source) or _tokens.setdefault(source, _new_token(source))


_tokens: "weakref.WeakKeyDictionary[Source, str]" = weakref.WeakKeyDictionary()


def _new_token(source: Source) -> str:
    weakref.finalize(source, _forget, token := uuid.uuid4().hex)
    return token


def _forget(token: str) -> None:
    with _lock:
        for key in [key for key in list(_resident) if key[0] == token]:
            _resident.pop(key, None)


def _memory() -> int:
    return properties(current_gpu())["totalGlobalMem"]


def block_length(source: Source) -> int:
    affordable = _memory() // (4 * _BYTES_A_BLOCK_ROW)
    return max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // source.width, affordable))


def device_blocks(
    source: Source, start: int, stop: int, size: int, token: str | None = None
) -> Iterator[DeviceBlock]:
    """Rows `start` to `stop`. With a `token` they may be kept."""
    spans = [(at, min(at + size, stop)) for at in range(start, stop, size)]
    if isinstance(source, CupySource):
        if (gpu := source.array.device.id) != current_gpu():
            raise InputError(
                f"An array lies on GPU {gpu}, but the current one is {current_gpu()}; "
                f"put all arrays on one, and make the call inside `with cupy.cuda.Device({gpu}):`"
            )
        for low, high in spans:
            part = source.array[low:high]
            yield DeviceBlock(part if part.dtype in (np.float32, np.float64) else part.astype(np.float64))
        return
    arrivals = (_fetch(source, (token or "", *span)) for span in spans)
    arriving = next(arrivals, None)
    while arriving:
        # The next block sets out before this one is handed over, so it travels while this one is worked on.
        block = arriving()
        arriving = next(arrivals, None)
        yield block


def _fetch(source: Source, key: Key) -> Callable[[], DeviceBlock]:
    """Start a block on its way. Calling the result waits for it."""
    with _lock:
        if (kept := _resident.pop(key, None)) is not None and kept.array.device.id == current_gpu():
            _resident[key] = kept
            return lambda: kept
    staged, by_column = _pinned(source, key[1], key[2])
    cuda = cupy().cuda
    array = cupy().empty(staged.shape, staged.dtype)
    stream = cuda.Stream(non_blocking=True)
    # The pool may have handed out memory that kernels which are still queued will read.
    stream.wait_event(cuda.get_current_stream().record())
    array.set(staged, stream=stream)
    return _Arrival(DeviceBlock(array.T if by_column else array), key, stream, staged)


class _Arrival:
    def __init__(self, block: DeviceBlock, key: Key, stream: Any, staged: np.ndarray) -> None:
        self.block = block
        self.key = key
        # Both ends of the copy must outlive it, even if the task is abandoned.
        self._wait = weakref.finalize(self, lambda *buffers: stream.synchronize(), block, staged)

    def __call__(self) -> DeviceBlock:
        self._wait()
        if self.key[0]:
            _keep(self.key, self.block)
        return self.block


def _pinned(source: Source, start: int, stop: int) -> tuple[np.ndarray, bool]:
    """The rows in page-locked memory, and whether they are transposed there, as a store's columns are."""
    staged = None
    at = 0
    by_column = False
    for piece in source.pieces(start, stop):
        if staged is None:
            by_column = piece.strides[0] < piece.strides[1]
            shape = (stop - start, source.width)
            dtype = np.float32 if source.dtype == np.float32 else np.float64
            staged = import_module("cupyx").empty_pinned(shape[::-1] if by_column else shape, dtype)
        (staged.T if by_column else staged)[at : at + len(piece)] = piece
        at += len(piece)
    assert staged is not None
    return staged, by_column


def _keep(key: Key, block: DeviceBlock) -> None:
    """Keep a block on the GPU if it fits, dropping blocks of other sources to make room.

    Those of its own source stay. Each pass reads them in order, so dropping the oldest would leave none to be found.
    """
    with _lock:
        excess = sum(each.array.nbytes for each in (block, *list(_resident.values()))) - _budget()
        for other in [other for other in list(_resident) if other[0] != key[0]]:
            if excess > 0 and (dropped := _resident.pop(other, None)) is not None:
                excess -= dropped.array.nbytes
        if excess <= 0:
            _resident[key] = block


def resident(token: str, start: int, values: np.ndarray) -> Array:
    """A block of a column, such as the weights, in float64. It stays on the GPU as rows do."""
    key = token, start, start + len(values)
    with _lock:
        if (block := _resident.get(key)) is None or block.array.device.id != current_gpu():
            block = DeviceBlock(upload(values, np.float64))
            # Another thread may have another stream.
            cupy().cuda.get_current_stream().synchronize()
            _keep(key, block)
    return block.array


def _budget() -> int:
    if not (setting := os.environ.get("OTDIST_GPU_CACHE_MB")):
        return _memory() // 3
    if not setting.isdecimal():
        raise InputError(f"OTDIST_GPU_CACHE_MB must be a whole number from 0, not {setting!r}")
    return int(setting) * 10**6


def gains_from_gpu(source: Source) -> bool:
    return isinstance(source, DerivedSource) and source.gpu


def accelerated(source: Source) -> Source:
    """The same values, computed on the GPU if they derive from a function that takes its blocks."""
    return _OnGpu(source) if isinstance(source, DerivedSource) and source.gpu else source


class _OnGpu(Source):
    def __init__(self, derived: DerivedSource) -> None:
        self.derived = derived
        self.shape = derived.shape
        self.dtype = derived.dtype

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        points, *others = self.derived.inputs
        size = block_length(points)
        streams = (
            device_blocks(points, start, stop, size),
            *(each.blocks(start, stop, size) for each in others),
        )
        return map(self.derived.function, *streams)
