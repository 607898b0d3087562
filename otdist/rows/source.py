"""Rows that a fold can read a range at a time, wherever they lie."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..files.location import Location

_BLOCK_ROWS = 2**14


class Source:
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
    inputs: Sequence["Source"] = ()
    """The sources, of the same length, that this one is computed from."""
    value_counts: np.ndarray | None = None
    """For whole numbers from 0, how often each occurs, where that is known without a pass."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        """The values in a row."""
        return math.prod(self.shape[1:])

    @property
    def locations(self) -> list[Location]:
        """The files and folders that its rows come from."""
        return locations_of(self.inputs)

    def pieces(self, start: int, stop: int) -> Iterator[Any]:
        """Rows `start` to `stop` in order, as arrays of bounded size in C or Fortran order.

        A source defines either this or, if it has `inputs`, `derive`.
        """
        return self.derive(start, *(source.pieces(start, stop) for source in self.inputs))

    def derive(self, start: int, *inputs: Iterator[Any]) -> Iterator[Any]:
        """Its pieces from row `start` on, from the pieces of its inputs."""
        raise NotImplementedError

    @property
    def stored_rows(self) -> int:
        """The rows that a pass reads, which may be more than it is given."""
        return len(self)

    def cuts(self, length: int) -> np.ndarray:
        """Rows at which reading can start without waste, about `length` stored rows apart."""
        return np.arange(0, len(self), length)

    def widened(self, other: "Source") -> "Source | None":
        """One source that can stand for both, if reading that is cheaper than reading each."""
        return None

    def picker(self) -> tuple["Source", Callable[[Any, int, np.ndarray], np.ndarray]] | None:
        """For a pass that keeps few rows, if they are costly to compute: the source to read instead of this one.

        With it comes the function that makes only some rows, from its block, the block's first row and their places.
        """
        return None

    def blocks(self, start: int, stop: int, size: int) -> Iterator[Any]:
        """The same rows in arrays of exactly `size` rows, but for the last."""
        return in_blocks(self.pieces(start, stop), size)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A range of rows as one array; by default, all of them."""
        pieces = list(self.pieces(start, len(self) if stop is None else min(stop, len(self))))
        return joined(pieces) if pieces else np.empty((0, *self.shape[1:]), self.dtype)


def locations_of(sources: Iterable[Source]) -> list[Location]:
    return list(dict.fromkeys(location for source in sources for location in source.locations))


def in_blocks(pieces: Iterable[Any], size: int) -> Iterator[Any]:
    gathered = []
    missing = size
    for piece in pieces:
        while len(piece):
            gathered.append(piece[:missing])
            piece = piece[missing:]
            missing -= len(gathered[-1])
            if not missing:
                yield joined(gathered)
                gathered = []
                missing = size
    if gathered:
        yield joined(gathered)


def joined(pieces: Sequence[Any]) -> Any:
    """Arrays, or Arrow record batches, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    import pyarrow as pa

    return pa.concat_batches(pieces)


class MemorySource(Source):
    """An array in this process."""

    on_driver = True

    def __init__(
        self, array: np.ndarray, names: tuple[str, ...] | None = None, locations: Sequence[Location] = ()
    ) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.names = names
        self._locations = locations

    @property
    def locations(self) -> list[Location]:
        return list(self._locations)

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
        self.function = function
        self.inputs = inputs
        self.gpu = gpu
        self.shape = (len(inputs[0]),) if width is None else (len(inputs[0]), width)
        self.dtype = np.dtype(dtype)
        self.block = min(block, block_rows(*inputs))
        self.chunk_rows = max(source.chunk_rows for source in inputs)
        self.on_driver = any(source.on_driver for source in inputs)

    def derive(self, start: int, *inputs: Iterator[Any]) -> Iterator[np.ndarray]:
        return map(self.function, *(in_blocks(pieces, block_rows(self)) for pieces in inputs))


def power_of_two_up_to(most: int) -> int:
    """The largest, and at least 1."""
    return 1 << (max(1, most).bit_length() - 1)


def block_rows(*sources: Source) -> int:
    """How many rows a kernel takes at once: a power of two that keeps its buffers in the cache."""
    width = max(source.width for source in sources)
    return min(2 ** max(4, 20 - (width - 1).bit_length()), *(source.block for source in sources))
