"""Writing a store: a marker first, then the chunks, and the manifest last. Nothing is renamed."""

import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ..schema import Field, rows_per_chunk
from . import manifest as layout
from .chunks import ChunkCodec
from .destination import Destination, clear
from .progress import PROGRESS, Progress

Batches = Callable[[Sequence[Field], int], Iterable[Sequence[pa.Array]]]
"""Gives the input's batches as these fields, less that many at the start."""


def write_batches(
    survey: Callable[[], Sequence[Field]], batches: Batches, to: Destination, identity: str | None = None
) -> None:
    """Write a store, or the rest of one. `survey` decides the columns."""
    progress = to.progress or _fresh(tuple(survey()), identity)
    writer = _Writer(progress, to)
    if not to.progress:
        to.check_lock()
        clear(to.place)
        writer.put({layout.ROOT: layout.group_metadata({"otdist": "store"})})
    rest = map(writer.conform, batches(progress.fields, progress.batches))
    for chunk in _chunks(rest, progress):
        if identity and to.pace.is_due:
            started = time.monotonic()
            writer.put({PROGRESS: progress.document()})
            to.pace.saved(started)
        writer.append(chunk)
    writer.finish()


def _fresh(fields: tuple[Field, ...], identity: str | None) -> Progress:
    chunk_rows = rows_per_chunk(sum(field.row_bytes for field in fields))
    return Progress(identity, fields, chunk_rows, tuple({"missing": 0} for _ in fields))


def _chunks(batches: Iterable[pa.RecordBatch], progress: Progress) -> Iterator[pa.Table]:
    """Whenever a chunk is given, `progress` has the place in the input at which it starts."""
    gathered: list[pa.RecordBatch] = []
    missing, offset = progress.chunk_rows, progress.offset
    for number, batch in enumerate(batches, progress.batches):
        while offset < len(batch):
            gathered.append(batch[offset : offset + missing])
            offset, missing = offset + len(gathered[-1]), missing - len(gathered[-1])
            if not missing:
                yield pa.Table.from_batches(gathered)
                progress.batches, progress.offset = number, offset
                gathered, missing = [], progress.chunk_rows
        offset = 0
    if gathered:
        yield pa.Table.from_batches(gathered)


class _Writer:
    def __init__(self, progress: Progress, to: Destination) -> None:
        self.progress, self.fields = progress, progress.fields
        self.fs, self.root, self.check_lock = to.place.fs, to.place.path, to.check_lock
        self.codecs = [ChunkCodec(field) for field in self.fields]
        self.arrays = layout.array_names(self.fields)
        self.chunk_rows, self.statistics = progress.chunk_rows, progress.statistics
        self.checksums = progress.checksums
        self.folders: set[str] = set()

    def put(self, files: dict[str, bytes]) -> None:
        self.check_lock()
        paths = {f"{self.root}/{key}": data for key, data in files.items()}
        for folder in {posixpath.dirname(path) for path in paths} - self.folders:
            self.fs.makedirs(folder, exist_ok=True)
            self.folders.add(folder)
        self.fs.pipe(paths)

    def conform(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        conformed = [codec.conform(array) for codec, array in zip(self.codecs, arrays, strict=True)]
        return pa.RecordBatch.from_arrays(conformed, list(self.arrays))

    def append(self, chunk: pa.Table) -> None:
        length = self.chunk_rows if self.progress.rows else len(chunk)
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
        self.progress.rows += len(chunk)

    def finish(self) -> None:
        if not self.progress.rows:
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
            self.fields, self.arrays, self.statistics, self.progress.rows, self.chunk_rows, checksums
        )
        self.put({layout.MANIFEST: manifest.document()})
        with suppress(FileNotFoundError):
            self.fs.rm_file(f"{self.root}/{PROGRESS}")

    def _array_metadata(self) -> Iterator[tuple[str, bytes]]:
        shape = self.progress.rows, self.chunk_rows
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
