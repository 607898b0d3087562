"""The folder in which a watched table's summaries are kept from run to run. Nothing in it is unpickled."""

import io
import json
import posixpath
import zipfile
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import StoreError
from ..files.location import DRAFT, Location
from .parts import ByPeriod
from .sums import Sums

FORMAT_VERSION = 1
_HEAD = "watch.json"
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError


class Archive:
    """A damaged or missing file is no error, since it can be made again from the table."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._files = folder.fs

    def _path(self, name: str) -> str:
        return f"{self._folder.path}/{name}"

    def _read(self, name: str) -> bytes:
        try:
            return self._files.cat_file(self._path(name))
        except FileNotFoundError:
            return b""

    @property
    def exists(self) -> bool:
        return self._files.exists(self._path(_HEAD))

    def head(self) -> dict[str, Any]:
        try:
            head = json.loads(self._read(_HEAD))
            version = head["format_version"]
        except _DAMAGE:
            return {}
        if version != FORMAT_VERSION:
            raise StoreError(
                f"{self._folder} has format version {version}, and this release reads {FORMAT_VERSION}"
            )
        return head

    def write_head(self, head: dict[str, Any]) -> None:
        self._folder.write_whole(_HEAD, json.dumps(head | {"format_version": FORMAT_VERSION}).encode())

    def names(self) -> list[str]:
        self._files.invalidate_cache()
        with suppress(FileNotFoundError):
            return sorted(map(posixpath.basename, self._files.ls(self._folder.path, detail=False)))
        return []

    def keep_only(self, wanted: set[str]) -> None:
        for name in self.names():
            if (name not in wanted and name.endswith((".npz", ".arrow"))) or name.startswith(DRAFT):
                self._files.rm(self._path(name))

    def write_part(self, name: str, about: dict[str, Any], periods: ByPeriod) -> None:
        apart = {period: sums.apart(f"{period}.") for period, sums in periods.items()}
        header = about | {"periods": [[period, plain] for period, (plain, _) in apart.items()]}
        arrays: Any = {key: array for _, own in apart.values() for key, array in own.items()}
        np.savez_compressed(
            file := io.BytesIO(), header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays
        )
        self._folder.write_whole(name, file.getvalue())

    def read_part(self, name: str) -> tuple[dict[str, Any], ByPeriod] | None:
        with suppress(*_DAMAGE), np.load(io.BytesIO(self._read(name)), allow_pickle=False) as arrays:
            about = json.loads(arrays["header"].tobytes())
            return about, {
                period: Sums.joined(plain, arrays, f"{period}.") for period, plain in about.pop("periods")
            }
        return None

    def write_rows(self, name: str, rows: pa.Table) -> None:
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write_table(rows)
        self._folder.write_whole(name, sink.getvalue().to_pybytes())

    def read_rows(self, name: str) -> pa.Table | None:
        with suppress(pa.ArrowException, OSError):
            rows = pa.ipc.open_file(pa.py_buffer(self._read(name))).read_all()
            rows.validate(full=True)
            return rows
        return None
