"""The folder in which a watched table's summaries are kept from run to run. Nothing in it is unpickled."""

import json
import posixpath
import re
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..errors import StoreError
from ..execution.packing import pack_arrays, unpack_arrays
from ..files.checksums import BLANK_SEAL, checksum, is_intact, sealed
from ..files.location import DRAFT, Location
from .parts import ByPeriod
from .sums import Sums

FORMAT_VERSION = 1
SUMMARIES = "summaries"
"""The name of the folder, within the output folder."""
HEAD = "watch.json"
_OWN_NAME = re.compile(r"watch\.json|[0-9a-f-]{32,}\.(npz|arrow)")
_DAMAGE = LookupError, TypeError, ValueError


class Archive:
    """A damaged file reads as a missing one, since most can be made again from the table."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._files = folder.fs

    def location(self, name: str) -> Location:
        return self._folder.at(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._folder.path}/{name}"

    def _read(self, name: str) -> bytes:
        try:
            return self._files.cat_file(self._path(name))
        except FileNotFoundError:
            return b""

    def _write(self, name: str, content: bytes) -> None:
        self._folder.write_whole(name, content)

    @property
    def exists(self) -> bool:
        return any(map(_OWN_NAME.fullmatch, self.names()))

    def narrow_access(self) -> None:
        """The table may have become less readable since earlier runs wrote their files."""
        if self._folder.is_local:
            for name in filter(_OWN_NAME.fullmatch, self.names()):
                self._folder.access.narrow(self._path(name))

    def head(self) -> dict[str, Any]:
        try:
            head = json.loads(self._read(HEAD))
            version = head["format_version"]
        except _DAMAGE:
            return {}
        if version != FORMAT_VERSION:
            raise StoreError(
                f"{self._folder} has format version {version}, and this release reads {FORMAT_VERSION}"
            )
        # Earlier releases wrote no checksum.
        recorded = head.pop("checksum", None)
        return head if recorded in (None, _checksum_of(head)) else {}

    def write_head(self, head: dict[str, Any]) -> None:
        head = head | {"format_version": FORMAT_VERSION}
        self._write(HEAD, json.dumps(head | {"checksum": _checksum_of(head)}).encode())

    def mark_reported(self, alarms: list[str]) -> None:
        """The periods with these starts are no news to later runs."""
        self.write_head(self.head() | {"reported": alarms})

    def names(self) -> list[str]:
        self._files.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(map(posixpath.basename, self._files.ls(self._folder.path, detail=False)))
        return []

    def keep_only(self, wanted: set[str]) -> None:
        for name in self.names():
            if (name not in wanted and name.endswith((".npz", ".arrow"))) or name.startswith(DRAFT):
                self._files.rm(self._path(name))

    def write_part(self, name: str, about: dict[str, Any], periods: ByPeriod) -> None:
        apart = {period: sums.apart(f"{period}.") for period, sums in periods.items()}
        header = about | {"periods": [[period, plain] for period, (plain, _) in apart.items()]}
        arrays = {key: array for _, own in apart.values() for key, array in own.items()}
        self._write(name, pack_arrays(name, header, arrays, compress=True))

    def read_part(self, name: str) -> tuple[dict[str, Any], ByPeriod] | None:
        with suppress(*_DAMAGE):
            about, arrays = unpack_arrays(name, self._read(name), may_lack_seal=True)
            return about, {
                period: Sums.joined(plain, arrays, f"{period}.") for period, plain in about.pop("periods")
            }
        return None

    def write_rows(self, name: str, rows: pa.Table) -> None:
        schema = rows.schema.with_metadata({**(rows.schema.metadata or {}), b"checksum": BLANK_SEAL})
        with pa.ipc.new_file(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write_table(rows)
        self._write(name, sealed(sink.getvalue().to_pybytes(), name))

    def read_rows(self, name: str) -> pa.Table | None:
        """Rows that an earlier release kept have no checksum, and are looked up in the table again."""
        content = self._read(name)
        return pa.ipc.open_file(pa.py_buffer(content)).read_all() if is_intact(content, name) else None


class NoArchive(Archive):
    """For a call without an output folder: it is empty, and stays so."""

    def __init__(self) -> None:
        pass

    def names(self) -> list[str]:
        return []

    def _read(self, name: str) -> bytes:
        return b""

    def _write(self, name: str, content: bytes) -> None:
        pass


def _checksum_of(head: dict[str, Any]) -> str:
    """It leaves out the table's path, which every run compares with its own, so that a moved table can be named."""
    settings = head.get("settings")
    covered = head | {"settings": settings | {"table": None}} if isinstance(settings, dict) else head
    return f"{checksum(json.dumps(covered, sort_keys=True).encode()):016x}"
