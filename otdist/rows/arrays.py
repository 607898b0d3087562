"""Arrays that lie elsewhere than in this process's memory."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from ..files.location import Location, reading
from .source import Source

_PIECE_VALUES = 2**22


class ArraySource(Source):
    """A Dask or Zarr array that only this process can read."""

    on_driver = True

    def __init__(self, array: Any, chunk_rows: int) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunk_rows = chunk_rows

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return self._pieces_of(self.array, start, stop)

    def _pieces_of(self, array: Any, start: int, stop: int) -> Iterator[np.ndarray]:
        step = self.chunk_rows * max(1, _PIECE_VALUES // (self.chunk_rows * self.width))
        for first in range(start - start % step, stop, step):
            yield self._to_numpy(array[max(first, start) : min(first + step, stop)])

    def _to_numpy(self, piece: Any) -> np.ndarray:
        return np.asarray(piece)


class DaskSource(ArraySource):
    """A Dask array. On a cluster its rows go from task to task, not through the driver."""


class SparseSource(ArraySource):
    """A SciPy sparse matrix, made dense a piece at a time."""

    def _to_numpy(self, piece: Any) -> np.ndarray:
        return piece.toarray()


class CupySource(ArraySource):
    """A CuPy array. Kernels on the GPU read it where it lies; other steps fetch a piece at a time."""

    def __init__(self, array: Any, chunk_rows: int) -> None:
        super().__init__(array, chunk_rows)
        # The caller's stream may still be writing it, and other threads' streams would not wait.
        array.device.synchronize()

    def _to_numpy(self, piece: Any) -> np.ndarray:
        return piece.get()


class ZarrSource(ArraySource):
    """A Zarr array that each worker opens for itself."""

    on_driver = False

    def __init__(self, url: str) -> None:
        self.location = Location(url)
        array = self._open(None)
        self.format = array.metadata.zarr_format
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunk_rows = array.chunks[0] if array.chunks else 1

    def _open(self, zarr_format: Any) -> Any:
        """Told the format, Zarr does not ask for the metadata files of both."""
        import zarr

        with reading(self.location, ValueError, TypeError, KeyError):
            array = zarr.open_array(self.location.zarr_store, mode="r", zarr_format=zarr_format)
        if any("pickle" in repr(codec).lower() for codec in (*array.filters, *array.compressors)):
            raise InputError(f"{self.location} holds pickled data, which is never read.")
        return array

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        with reading(self.location, ValueError, RuntimeError, EOFError, zlib.error):
            yield from self._pieces_of(self._open(self.format), start, stop)
