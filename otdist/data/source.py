"""Rows that a fold can read a range at a time, wherever they lie."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np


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

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Rows `start` to `stop` in order, as arrays of bounded size in C or Fortran order."""

    def blocks(self, start: int, stop: int, size: int) -> Iterator[np.ndarray]:
        """The same rows in arrays of exactly `size` rows, but for the last."""
        held: list[np.ndarray] = []
        missing = size
        for piece in self.pieces(start, stop):
            while len(piece):
                held.append(piece[:missing])
                piece = piece[missing:]
                missing -= len(held[-1])
                if not missing:
                    yield _joined(held)
                    held, missing = [], size
        if held:
            yield _joined(held)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A range of rows as one array; by default, all of them."""
        pieces = list(self.pieces(start, len(self) if stop is None else min(stop, len(self))))
        return _joined(pieces) if pieces else np.empty((0, *self.shape[1:]), self.dtype)


def _joined(pieces: list[np.ndarray]) -> np.ndarray:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class MemorySource(Source):
    """An array in this process."""

    def __init__(self, array: np.ndarray, names: tuple[str, ...] | None = None) -> None:
        self.array, self.shape, self.dtype, self.names = array, array.shape, array.dtype, names

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield self.array[start:stop]
