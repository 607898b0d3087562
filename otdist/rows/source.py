"""Rows that a fold can read a range at a time, wherever they lie."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_BLOCK_ROWS = 2**14


class Source(ABC):
    """An array of shape (n,) or (n, d), read by ranges of rows.

    A source is pickled to workers, so it holds URLs and small descriptions, never open files or credentials.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int = 1
    """Reading fewer rows than this saves nothing."""
    names: tuple[str, ...] | None = None
    """The columns' names, where they have any."""
    block: int = _BLOCK_ROWS
    """The most rows worth taking at once."""
    on_driver: bool = False
    """Only this process can read it, so workers are sent its rows instead."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        """The values in a row."""
        return math.prod(self.shape[1:])

    @abstractmethod
    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Rows `start` to `stop` in order, as arrays of bounded size in C or Fortran order."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        """The same rows in arrays of exactly `size` rows, but for the last."""
        gathered: list[np.ndarray] = []
        missing = size
        for piece in self.pieces(start, stop):
            while len(piece):
                gathered.append(piece[:missing])
                piece = piece[missing:]
                missing -= len(gathered[-1])
                if not missing:
                    yield _joined(gathered)
                    gathered, missing = [], size
        if gathered:
            yield _joined(gathered)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A range of rows as one array; by default, all of them."""
        pieces = list(self.pieces(start, len(self) if stop is None else min(stop, len(self))))
        return _joined(pieces) if pieces else np.empty((0, *self.shape[1:]), self.dtype)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class MemorySource(Source):
    """An array in this process."""

    on_driver = True

    def __init__(self, array: np.ndarray, names: tuple[str, ...] | None = None) -> None:
        self.array, self.shape, self.dtype, self.names = array, array.shape, array.dtype, names

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield self.array[start:stop]


class DerivedSource(Source):
    """`function(*blocks)` of other sources' rows, computed whenever it is read.

    `gpu` says that the function also takes its first block on the GPU.
    """

    def __init__(
        self,
        function: Callable[..., np.ndarray],
        inputs: Sequence[Source],
        width: int | None = None,
        *,
        dtype: Any = np.float64,
        block: int = _BLOCK_ROWS,
        gpu: bool = False,
    ) -> None:
        self.function, self.inputs, self.gpu = function, inputs, gpu
        self.shape = (len(inputs[0]),) if width is None else (len(inputs[0]), width)
        self.dtype = np.dtype(dtype)
        self.block = min(block, block_rows(*inputs))
        self.chunk_rows = max(source.chunk_rows for source in inputs)
        self.on_driver = any(source.on_driver for source in inputs)

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        size = block_rows(self)
        for blocks in zip(*(source.blocks(start, stop, size) for source in self.inputs), strict=True):
            yield self.function(*blocks)


def block_rows(*sources: Source) -> int:
    """How many rows a kernel takes at once: a power of two that keeps its buffers in the cache."""
    width = max(source.width for source in sources)
    return min(2 ** max(4, 20 - (width - 1).bit_length()), *(source.block for source in sources))
