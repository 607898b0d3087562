"""Reading a store. Chunks are fetched and verified here, since Zarr takes a missing one for zeros."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from ...errors import InputError, StoreError
from ...files.checksums import checksum
from ...files.location import Location, PathOrUrl, reading
from ..profile import Profile, profile_from_bytes
from ..schema import Field
from ..table import Table
from .chunks import ChunkCodec
from .manifest import (
    NO_CHUNK,
    PROFILE,
    Manifest,
    chunk_key,
    column_keys,
    damaged,
    load_manifest,
)


class Store(Table):
    """A finished store. It pickles as its URL and fingerprint, and each process loads the manifest once."""

    def __init__(self, location: Location, fingerprint: str) -> None:
        self.url = location.url
        self.locations = [location]
        self._fingerprint = fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (Location(self.url), self._fingerprint)

    def __repr__(self) -> str:
        return f"Store({str(Location(self.url))!r})"

    @cached_property
    def _reader(self) -> "_Reader":
        return _shared_reader(self.url, self._fingerprint)

    @cached_property
    def fields(self) -> tuple[Field, ...]:  # type: ignore[override]
        return self._reader.manifest.fields

    @cached_property
    def rows(self) -> int:  # type: ignore[override]
        return self._reader.manifest.rows

    @cached_property
    def chunk_rows(self) -> int:  # type: ignore[override]
        return self._reader.manifest.chunk_rows

    @cached_property
    def offsets(self) -> Mapping[str, str]:  # type: ignore[override]
        return self._reader.manifest.offsets

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        if not 0 <= chunk < self.chunks:
            raise IndexError(f"chunk {chunk} of {self.chunks}")
        return self._reader.read(chunk, names)

    def stored_profile(self) -> Profile | None:
        """The statistics of every column that were taken as the store was written. A very wide store has none."""
        return self._profile

    @cached_property
    def _profile(self) -> Profile | None:
        if (expected := self._reader.manifest.profile_checksum) is None:
            return None
        (data,) = self._reader.fetch({chunk_key(PROFILE, 0): expected}).values()
        return profile_from_bytes(bytes(data), self.columns)


def open_store(url: PathOrUrl) -> Store:
    """Open a store that `ingest` or a command wrote.

    Args:
        url: Its path or fsspec URL.

    Returns:
        The store. If it is unfinished or damaged, this or a later read raises `StoreError`.

    Examples:
        >>> np.save("points.npy", np.zeros((1000, 2)))
        >>> _ = ingest("points.npy", "points.zarr", overwrite=True)
        >>> open_store("points.zarr").names
        ['x0', 'x1']
    """
    reader = _Reader(Location.of(url))
    store = Store(reader.location, reader.manifest.fingerprint)
    store._reader = reader
    store.cautions = reader.manifest.cautions
    store.where = reader.manifest.where
    store.reading = reader.manifest.reading
    return store


class _Reader:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.fs = location.fs
        self.root = location.path
        self.is_local = location.is_local
        with reading(location):
            self.manifest: Manifest = load_manifest(location)
        self.codecs = [ChunkCodec(field) for field in self.manifest.fields]
        self.positions = {field.name: index for index, field in enumerate(self.manifest.fields)}

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        manifest = self.manifest
        rows = min(manifest.chunk_rows, manifest.rows - chunk * manifest.chunk_rows)
        if unknown := [name for name in names if name not in self.positions]:
            raise InputError(f"The store {self.location} has no column {unknown[0]!r}.")
        if not names:
            return pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
        columns = [self.positions[name] for name in names]
        keys = [column_keys(manifest.arrays[column], manifest.fields[column], chunk) for column in columns]
        expected: dict[str, int] = {}
        for pair, checksums in zip(keys, manifest.checksums[chunk, columns].tolist(), strict=True):
            expected |= zip(pair, checksums, strict=True)
        data = self.fetch({key: value for key, value in expected.items() if value != NO_CHUNK})
        arrays = [
            self.codecs[column].decode(data[key], data.get(mask), rows) if key in data else pa.nulls(rows)
            for column, (key, mask) in zip(columns, keys, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, list(names))

    def fetch(self, expected: dict[str, int]) -> dict[str, bytes]:
        paths = [f"{self.root}/{key}" for key in expected]
        whole = [None] * len(paths)
        files = map(_read_local, paths) if self.is_local else self.fs.cat_ranges(paths, whole, whole)
        fetched: dict[str, Any] = dict(zip(expected, files, strict=True))
        for key, data in fetched.items():
            if isinstance(data, FileNotFoundError):
                raise self._failure(f"chunk {key} is missing")
            if isinstance(data, Exception):
                with reading(self.location):  # Other failures may be passing, so a task may retry.
                    raise data
            if checksum(data) != expected[key]:
                raise self._failure(f"chunk {key} does not match its checksum")
        return fetched

    def _failure(self, cause: str) -> StoreError:
        if load_manifest(self.location).fingerprint != self.manifest.fingerprint:
            return _replaced(self.location)
        return damaged(self.location, cause)


def _read_local(path: str) -> pa.Buffer | OSError:
    """Into Arrow's memory pool: a fresh `bytes` costs more in page faults than the copy and checksum do."""
    try:
        with pa.OSFile(path) as file:
            return file.read_buffer()
    except OSError as error:
        return error


@lru_cache(maxsize=8)
def _shared_reader(url: str, fingerprint: str) -> _Reader:
    reader = _Reader(Location(url))
    if reader.manifest.fingerprint != fingerprint:
        raise _replaced(reader.location)
    return reader


def _replaced(location: Location) -> StoreError:
    return StoreError(f"The store {location} was replaced while it was being read. Run the job again.")
