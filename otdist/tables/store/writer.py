"""Writing a store: the chunks from any process, and the manifest last. Nothing is renamed."""

import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run, run_each
from ...files.checksums import checksum
from ...files.location import Location
from ...files.locking import LockCheck
from ...files.zarr_metadata import array_metadata, group_metadata
from ..profile import Profile, profile_to_bytes, profiling
from ..selection.rows import Selection
from ..table import Table
from . import manifest as layout
from .chunks import ChunkCodec
from .destination import Destination

# A profile holds thousands of values a column, and is loaded whole.
_MOST_PROFILED_COLUMNS = 512


class _Written(NamedTuple):
    """The checksums and the columns' statistics of some successive chunks."""

    checksums: list[np.ndarray]
    statistics: list[dict[str, Any]]


def write_table(
    table: Table, to: Destination, executor: Executor, check_input: Callable[[], None] = lambda: None
) -> None:
    """Write the store, or the rest of it, and profile the columns in the same read."""
    if not table.rows:
        raise InputError("The table has no rows.")
    whole = Selection.whole(table)
    writer = _Writer(table, to.place, to.check_lock)
    rows = Rows(executor, whole.columns(table.names))
    profiles = [profiling(whole, table.names)] if len(table.fields) <= _MOST_PROFILED_COLUMNS else []
    written, *profile = run(rows, Fold("writing the store", writer.write, _merge), *profiles)
    checksums = np.stack(written.checksums)
    if to.is_resumed:
        mend = partial(writer.mend, checksums)
        run_each(executor, "checking kept chunks", mend, range(table.chunks), 16, resumable=False)
    check_input()
    writer.finish(checksums, written.statistics, *profile)


class _Writer:
    def __init__(self, table: Table, place: Location, check_lock: LockCheck) -> None:
        self.table = table
        self.place = place
        self.check_lock = check_lock
        self.arrays = layout.array_names(table.fields)

    @cached_property
    def codecs(self) -> list[ChunkCodec]:
        return [ChunkCodec(field) for field in self.table.fields]

    def put(self, files: Mapping[str, Any]) -> None:
        self.check_lock()
        self.place.write(files)

    def _keys(self, chunk: int) -> list[tuple[str, str]]:
        """For each column, where its values lie, and its mask."""
        return [layout.column_keys(*pair, chunk) for pair in zip(self.arrays, self.table.fields, strict=True)]

    def write(self, start: int, batch: pa.RecordBatch) -> _Written:
        length = min(self.table.chunk_rows, self.table.rows)
        keys = self._keys(start // self.table.chunk_rows)
        files: dict[str, Any] = {}
        statistics = []
        for codec, (key, mask_key) in zip(self.codecs, keys, strict=True):
            array = batch[codec.field.name]
            statistics.append({"missing": array.null_count})
            if codec.kind == "empty":
                continue
            values = codec.values(array)
            files[key] = codec.encode(values, length)
            if array.null_count:
                missing = array.is_null().to_numpy(zero_copy_only=False)
                files[mask_key] = missing.tobytes().ljust(length, b"\0")
                values = values[~missing]
            if codec.kind == "number":
                statistics[-1] |= _finite_range(values)
        self.put(files)
        checksums = [
            [checksum(files[key]) if key in files else layout.NO_CHUNK for key in pair] for pair in keys
        ]
        return _Written([np.array(checksums, "<u8")], statistics)

    def mend(self, checksums: np.ndarray, chunk: int) -> None:
        """Write a chunk again, unless every file of it is as an earlier run left it."""
        expected = zip(np.ravel(self._keys(chunk)), checksums[chunk].ravel().tolist(), strict=True)
        with suppress(FileNotFoundError):
            read = partial(posixpath.join, self.place.path)
            if all(checksum(self.place.fs.cat_file(read(key))) == value for key, value in expected if value):
                return
        again = self.write(chunk * self.table.chunk_rows, self.table.read(chunk, self.table.names))
        if not np.array_equal(again.checksums[0], checksums[chunk]):
            raise InputError("The table changed while it was being read. Run the job again.")

    def finish(
        self, checksums: np.ndarray, statistics: list[dict[str, Any]], profile: Profile | None = None
    ) -> None:
        described = profile_to_bytes(profile) if profile else b""
        table = self.table
        manifest = layout.Manifest(
            table.fields,
            self.arrays,
            tuple(statistics),
            table.rows,
            table.chunk_rows,
            checksums,
            checksum(described) if profile else None,
            table.cautions,
            table.where,
            table.reading,
            table.offsets,
        )
        self.put(files_beside_chunks(manifest, described))
        self.put({layout.MANIFEST: manifest.document()})


def files_beside_chunks(manifest: layout.Manifest, profile: bytes) -> dict[str, bytes]:
    """By their paths: the metadata for other Zarr readers, the checksums and the profile."""
    files = {f"{layout.MASKS}/zarr.json": group_metadata({})}
    shape = manifest.rows, manifest.chunk_rows
    for field, name, statistics in zip(manifest.fields, manifest.arrays, manifest.statistics, strict=True):
        codec = ChunkCodec(field)
        about = layout.describe(field)
        files[f"{name}/zarr.json"] = array_metadata(codec.dtype, codec.fill, *shape, about, field.width)
        if statistics["missing"]:
            mask = array_metadata(np.dtype(bool), codec.kind == "empty", *shape, {})
            files[f"{layout.MASKS}/{name}/zarr.json"] = mask
    for name, array in (
        (layout.CHECKSUMS, manifest.checksums),
        (layout.PROFILE, np.frombuffer(profile, np.uint8)),
    ):
        if array.size:
            files[f"{name}/zarr.json"] = array_metadata(array.dtype, 0, array.size, array.size, {})
            files[layout.chunk_key(name, 0)] = array.tobytes()
    return files


def _finite_range(values: np.ndarray) -> dict[str, Any]:
    """The least and greatest finite values, which JSON can hold."""
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        values = values[finite]
    return {"min": values.min().item(), "max": values.max().item()} if len(values) else {}


def _merge(first: _Written, second: _Written) -> _Written:
    def both(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
        rules: dict[str, Callable] = {"missing": sum, "min": min, "max": max}
        return {key: rules[key](each[key] for each in (one, other) if key in each) for key in one | other}

    return _Written(first.checksums + second.checksums, list(map(both, first.statistics, second.statistics)))
