"""`.npy` files and Zarr arrays, read in place as tables."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ... import progress
from ...errors import InputError
from ...files.location import Location, reading
from ...rows.arrays import ZarrSource
from ..schema import Field, Kind, check_column_count, rows_per_chunk
from ..table import Table

_KINDS: dict[str, Kind] = dict.fromkeys("biuf", "number")
_KINDS |= {"U": "text", "S": "text", "T": "text", "M": "time"}


class ArrayTable(Table):
    """An array of shape (n,) or (n, d) with columns x0, x1, ..., or of n records with named fields."""

    def __init__(self, location: Location, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len(shape) not in ((1,) if dtype.names else (1, 2)):
            raise InputError(f"{location} has shape {shape}; a table needs (rows,) or (rows, columns).")
        if shape[0] < 1:
            raise InputError(f"{location} has no rows.")
        width = math.prod(shape[1:])
        check_column_count(len(dtype.names) if dtype.names else width, location)
        types = {name: dtype[name] for name in dtype.names or ()} or {f"x{i}": dtype for i in range(width)}
        for name, item in types.items():
            if item.kind not in _KINDS or (item.kind == "f" and item.itemsize > 8):
                raise InputError(
                    f"Column {name!r} of {location} has type {item}. "
                    "Only real numbers, strings and times are read; Python objects never are."
                )
        self.location = location
        self.locations = [location]
        self.shape = shape
        self.dtype = dtype
        with reading(location, pa.ArrowInvalid, pa.ArrowNotImplementedError):
            self.fields = tuple(Field(name, _arrow(np.empty(0, item)).type) for name, item in types.items())
        self.rows = shape[0]
        self.chunk_rows = rows_per_chunk(max(1, width * dtype.itemsize))

    @abstractmethod
    def _rows(self, start: int, stop: int) -> np.ndarray: ...

    def _chunk(self, chunk: int) -> np.ndarray:
        if not 0 <= chunk < self.chunks:
            raise IndexError(f"chunk {chunk} of {self.chunks}")
        return self._rows(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    @cached_property
    def fingerprint(self) -> str:
        """An array keeps no checksums, so this reads all of it, once."""
        digest = xxhash.xxh3_128(repr((self.shape, self.dtype)).encode())
        with progress.stage("Fingerprinting the array", self.chunks) as advance:
            for chunk in range(self.chunks):
                block = np.ascontiguousarray(self._chunk(chunk))
                digest.update(
                    repr(block.tolist()).encode() if block.dtype.kind == "T" else block.view("u1").data
                )
                advance(1)
        return digest.hexdigest()

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        positions = {column.name: index for index, column in enumerate(self.columns)}
        if unknown := [name for name in names if name not in positions]:
            raise InputError(f"{self.location} has no column {unknown[0]!r}.")
        block = self._chunk(chunk)
        if not names:
            return pa.record_batch([pa.nulls(len(block))], ["rows"]).select([])
        if self.dtype.names:
            columns = [block[name] for name in names]
        else:
            columns = list(_columns(block.reshape(len(block), -1), [positions[name] for name in names]))
        with reading(self.location, pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pa.RecordBatch.from_arrays(list(map(_arrow, columns)), list(names))


def _columns(block: np.ndarray, wanted: list[int]) -> np.ndarray:
    """Transpose in pieces that stay in the cache."""
    columns = np.empty((len(wanted), len(block)), block.dtype)
    for start in range(0, len(block), 2048):
        columns[:, start : start + 2048] = block[start : start + 2048].T[wanted]
    return columns


def _arrow(values: np.ndarray) -> pa.Array:
    if _KINDS[values.dtype.kind] == "text":
        return pa.array(values.tolist(), pa.large_string())
    if values.dtype.kind == "M" and (unit := np.datetime_data(values.dtype)[0]) in ("Y", "M", "W", "h", "m"):
        values = values.astype("M8[s]" if unit in "hm" else "M8[D]")
    native = values.dtype.newbyteorder("=")
    return pa.array(np.ascontiguousarray(values, np.float32 if native == np.float16 else native))


class NpyTable(ArrayTable):
    def __init__(self, location: Location) -> None:
        formats = np.lib.format
        with reading(location, ValueError, TokenError), location.fs.open(location.path) as file:
            first = formats.read_magic(file) == (1, 0)
            header = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
            shape, self._fortran, dtype = header(file)
            self._offset = file.tell()
        super().__init__(location, shape, dtype)
        self._version = self._current_version()
        if location.fs.size(location.path) < self._offset + math.prod(shape) * dtype.itemsize:
            raise InputError(f"{location} is truncated: it is too short for its shape, {shape}.")

    def _current_version(self) -> list[Any]:
        info = self.location.fs.info(self.location.path)
        return [info.get(key) for key in ("size", "mtime", "ETag")]

    def _rows(self, start: int, stop: int) -> np.ndarray:
        width = math.prod(self.shape[1:])
        lines = [(i * self.rows + start, i * self.rows + stop) for i in range(width)]
        with reading(self.location):
            data = [
                self._bytes(*span) for span in (lines if self._fortran else [(start * width, stop * width)])
            ]
            if self._current_version() != self._version:
                raise InputError(f"{self.location} changed while it was being read. Run the job again.")
        items = np.frombuffer(b"".join(data), self.dtype)
        return items.reshape(-1, *self.shape[1:], order="F" if self._fortran else "C")

    def _bytes(self, start: int, stop: int) -> bytes:
        first, last = (self._offset + item * self.dtype.itemsize for item in (start, stop))
        return self.location.fs.cat_file(self.location.path, start=first, end=last)


class ZarrTable(ArrayTable):
    def __init__(self, location: Location) -> None:
        self._array = ZarrSource(location.url)
        super().__init__(location, self._array.shape, self._array.dtype)

    def _rows(self, start: int, stop: int) -> np.ndarray:
        return self._array.read(start, stop)
