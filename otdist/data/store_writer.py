"""Writing a store: a marker first, then the chunks, and the manifest last. Nothing is renamed."""

import contextlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from . import manifest as layout
from .chunks import ChunkCodec
from .location import Location
from .schema import Field, rows_per_chunk
from .store import Store, open_store

_STORE_FILE = re.compile(r"(.+/)?(zarr\.json|\.[^/]+)|.+/c/\d+")


def check_destination(out: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> bool:
    """Refuse a destination where writing would lose something; say whether a store is to be replaced."""
    for source in inputs:
        if out.holds(source) or source.holds(out):
            raise InputError(f"The store {out} would overwrite or alter its input, {source}. Change --out.")
    if not out.fs.exists(out.path) or (out.fs.isdir(out.path) and not out.fs.ls(out.path)):
        return False
    if not layout.is_store(out):
        raise InputError(
            f"{out} exists and is not a store, so even --overwrite leaves it alone. Change --out."
        )
    if not overwrite:
        raise InputError(f"There is already a store at {out}. Pass --overwrite to replace it.")
    for path in out.fs.find(out.path):
        if not _STORE_FILE.fullmatch(key := posixpath.relpath(path, out.path)):
            raise InputError(f"{out} holds {key}, which is no part of a store. Move it, or change --out.")
    return True


def write_batches(fields: Sequence[Field], batches: Iterable[Sequence[pa.Array]], out: Location) -> Store:
    """Write to a destination that has passed `check_destination`. A failure leaves no store there."""
    existed = out.fs.exists(out.path)
    writer = _Writer(fields, out)
    try:
        _clear(out)
        writer.put({layout.ROOT: layout.group_metadata({"otdist": "store"})})
        for chunk in _chunks((writer.conform(batch) for batch in batches), writer.chunk_rows):
            writer.append(chunk)
        writer.finish()
    except BaseException:
        with contextlib.suppress(OSError):
            _clear(out)
            out.fs.rm_file(f"{out.path}/{layout.ROOT}")
            if out.is_local and not existed:
                out.fs.rmdir(out.path)
        raise
    return open_store(out.url)


def _clear(out: Location) -> None:
    """Remove all but the marker, the manifest first, so that what an interruption leaves is unfinished."""
    fs = out.fs
    fs.invalidate_cache()
    if fs.exists(manifest := f"{out.path}/{layout.MANIFEST}"):
        fs.rm_file(manifest)
    for path in fs.ls(out.path, detail=False) if fs.isdir(out.path) else ():
        if posixpath.basename(path) != layout.ROOT:
            fs.rm(path, recursive=True)


def _chunks(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    missing = size
    for batch in batches:
        while len(batch):
            held.append(batch[:missing])
            batch = batch[len(held[-1]) :]
            missing -= len(held[-1])
            if not missing:
                yield pa.Table.from_batches(held)
                held, missing = [], size
    if held:
        yield pa.Table.from_batches(held)


class _Writer:
    def __init__(self, fields: Sequence[Field], out: Location) -> None:
        self.fields, self.out, self.fs, self.root = tuple(fields), out, out.fs, out.path
        self.codecs = [ChunkCodec(field) for field in fields]
        self.arrays = layout.array_names(fields)
        self.chunk_rows = rows_per_chunk(sum(field.row_bytes for field in fields))
        self.statistics: tuple[dict[str, Any], ...] = tuple({"missing": 0} for _ in fields)
        self.checksums: list[np.ndarray] = []
        self.folders: set[str] = set()
        self.rows = 0

    def put(self, files: dict[str, bytes]) -> None:
        paths = {f"{self.root}/{key}": data for key, data in files.items()}
        try:
            for folder in {posixpath.dirname(path) for path in paths} - self.folders:
                self.fs.makedirs(folder, exist_ok=True)
                self.folders.add(folder)
            self.fs.pipe(paths)
        except OSError as error:
            raise InputError(f"Cannot write the store {self.out}: {error}") from None

    def conform(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        conformed = [codec.conform(array) for codec, array in zip(self.codecs, arrays, strict=True)]
        return pa.RecordBatch.from_arrays(conformed, list(self.arrays))

    def append(self, chunk: pa.Table) -> None:
        length = self.chunk_rows if self.rows else len(chunk)
        checksums = np.full((len(self.fields), 2), layout.NO_CHUNK, "<u8")
        files = {}
        for index, (codec, column) in enumerate(zip(self.codecs, chunk.columns, strict=True)):
            self.statistics[index]["missing"] += column.null_count
            if codec.kind == "empty":
                continue
            array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            values = codec.values(array)
            missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
            if codec.kind == "number":
                _widen_range(self.statistics[index], values if missing is None else values[~missing])
            key = layout.chunk_key(self.arrays[index], len(self.checksums))
            files[key] = data = codec.encode(values, length)
            checksums[index, 0] = layout.checksum(data)
            if missing is not None:
                files[f"{layout.MASKS}/{key}"] = data = missing.tobytes().ljust(length, b"\0")
                checksums[index, 1] = layout.checksum(data)
        self.put(files)
        self.checksums.append(checksums)
        self.rows += len(chunk)

    def finish(self) -> None:
        if not self.rows:
            raise InputError("The table has no rows.")
        checksums = np.stack(self.checksums)
        size = checksums.size
        self.put(
            dict(self._array_metadata())
            | {
                f"{layout.MASKS}/zarr.json": layout.group_metadata({}),
                f"{layout.CHECKSUMS}/zarr.json": layout.array_metadata(checksums.dtype, 0, size, size, {}),
                layout.chunk_key(layout.CHECKSUMS, 0): checksums.tobytes(),
            }
        )
        manifest = layout.Manifest(
            self.fields, self.arrays, self.statistics, self.rows, self.chunk_rows, checksums
        )
        self.put({layout.MANIFEST: manifest.document()})

    def _array_metadata(self) -> Iterator[tuple[str, bytes]]:
        shape = self.rows, self.chunk_rows
        for codec, array, statistics in zip(self.codecs, self.arrays, self.statistics, strict=True):
            about = layout.describe(codec.field)
            yield f"{array}/zarr.json", layout.array_metadata(codec.dtype, codec.fill, *shape, about)
            if statistics["missing"]:
                mask = layout.array_metadata(np.dtype(bool), codec.kind == "empty", *shape, {})
                yield f"{layout.MASKS}/{array}/zarr.json", mask


def _widen_range(statistics: dict[str, Any], values: np.ndarray) -> None:
    """Keep the least and greatest finite values, which JSON can hold."""
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        values = values[finite]
    if len(values):
        low, high = values.min().item(), values.max().item()
        statistics["min"] = min(low, statistics.get("min", low))
        statistics["max"] = max(high, statistics.get("max", high))
