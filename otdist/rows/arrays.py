"""Arrays that lie elsewhere than in this process's memory."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import InputError, StoreError
from ..files.checksums import checksum
from ..files.location import Location, reading
from .source import Source

_PIECE_VALUES = 2**22
CHECKSUMS = "otdist_checksums"
"""The attribute in which an array that otdist wrote lists its chunks' checksums. It is null until all are written."""
_UNDECODABLE = ValueError, RuntimeError, EOFError, zlib.error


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
    """A Zarr array that each worker opens for itself. One that otdist wrote is verified as it is read."""

    on_driver = False

    def __init__(self, url: str) -> None:
        self.location = Location(url)
        array = self._open(None)
        self.format = array.metadata.zarr_format
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunk_rows = array.chunks[0] if array.chunks else 1
        self.checksums: list[str] | None = array.attrs.get(CHECKSUMS)
        if CHECKSUMS in array.attrs and not isinstance(self.checksums, list):
            raise StoreError(f"{self.location} is unfinished: the run that was writing it stopped.")

    @property
    def locations(self) -> list[Location]:
        return [self.location]

    def _open(self, zarr_format: Any) -> Any:
        """Told the format, Zarr does not ask for the metadata files of both."""
        import zarr

        with reading(self.location, ValueError, TypeError, KeyError):
            array = zarr.open_array(self.location.zarr_store, mode="r", zarr_format=zarr_format)
        if any("pickle" in repr(codec).lower() for codec in (*array.filters, *array.compressors)):
            raise InputError(f"{self.location} holds pickled data, which is never read.")
        return array

    def pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        array = self._open(self.format)
        if self.checksums is None:
            with reading(self.location, *_UNDECODABLE):
                yield from self._pieces_of(array, start, stop)
            return
        first = start - start % self.chunk_rows
        end = stop + -stop % self.chunk_rows if start < stop else first
        try:
            with reading(self.location):
                for piece in self._pieces_of(array, first, end):
                    self._verify(piece, first)
                    yield piece[max(0, start - first) : stop - first]
                    first += len(piece)
        except InputError:
            raise
        except _UNDECODABLE:
            raise self._damaged(f"a chunk from row {first:,} on cannot be read") from None

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Some rows, in any order. Only their chunks are read."""
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        chunks, within = np.divmod(rows, self.chunk_rows)
        for chunk in np.unique(chunks).tolist():
            own = chunks == chunk
            taken[own] = self.read(chunk * self.chunk_rows, (chunk + 1) * self.chunk_rows)[within[own]]
        return taken

    def _verify(self, piece: np.ndarray, start: int) -> None:
        """Zarr alone reads a missing chunk as the fill value, and a damaged one as whatever it holds."""
        assert self.checksums is not None
        for at in range(0, len(piece), self.chunk_rows):
            chunk = (start + at) // self.chunk_rows
            if [checksum_of_rows(piece[at : at + self.chunk_rows])] != self.checksums[chunk : chunk + 1]:
                raise self._damaged(f"chunk {chunk} is missing or fails its checksum")

    def _damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"{self.location} has changed or lost a chunk since it was written: {cause}. Compute it again or, "
            f"if you edited it, delete its attribute {CHECKSUMS!r}."
        )


def checksum_of_rows(rows: np.ndarray) -> str:
    return f"{checksum(np.ascontiguousarray(rows, rows.dtype.newbyteorder('<')).view(np.uint8)):016x}"
