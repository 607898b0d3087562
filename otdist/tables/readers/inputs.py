"""From paths, folders and globs to a list of files, and from their headers to one set of columns."""

import glob
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from ...errors import InputError
from ...files.location import Location, PathOrUrl, reading
from ..names import simplified
from ..store.manifest import ROOT, is_store, root_metadata
from ..store.reader import open_store
from ..table import Table
from .arrays import NpyTable, ZarrTable
from .lakes import live_files

_OTHER_FORMATS = (
    ".xlsx",
    ".xls",
    ".ods",
    ".json",
    ".jsonl",
    ".ndjson",
    ".npz",
    ".orc",
    ".pkl",
    ".tar",
    ".tar.gz",
    ".tgz",
)


_PARQUET = ".parquet", ".pq"
_SIGNATURES = {
    b"ARROW1\0": "an Arrow IPC or Feather file",
    b"FEA1\0": "a Feather file",
    b"\xff\xff\xff\xff": "an Arrow IPC stream",
    b"Obj\x01": "an Avro file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format 3": "an SQLite database",
    b"\xd0\xcf\x11\xe0": "an old Excel or Office file",
    b"%PDF-": "a PDF",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
}


@dataclass(frozen=True)
class Input:
    location: Location
    table: Table | None = None
    """Set if it can be read in place."""
    is_parquet: bool = False
    partition: dict[str, str | None] = field(default_factory=dict)
    """The columns that `key=value` folders give to a Parquet file."""

    @property
    def is_text(self) -> bool:
        return self.table is None and not self.is_parquet


def find_inputs(tables: Sequence[PathOrUrl]) -> list[Input]:
    """Every file named, in the order given; a glob or a folder in the order of its names."""
    if not tables:
        raise InputError("No table was given.")
    inputs = []
    for table in tables:
        given = Location.of(table)
        with reading(given):
            inputs += [found for match in _matches(given) for found in _inputs_at(match, given)]
    return inputs


def _matches(given: Location) -> list[Location]:
    if given.fs.exists(given.path):
        return [given]
    if not glob.has_magic(given.path):
        raise InputError(f"There is no file or folder {given}.")
    paths = sorted(path for path in given.fs.glob(given.path) if not _is_hidden(path, given))
    if not paths:
        raise InputError(f"Nothing matches {given}.")
    return [given.at(path) for path in _with_content(paths, given)]


def _with_content(paths: list[str], given: Location) -> list[str]:
    """Spark writes a file of no bytes for an empty partition, and S3's tools write one to stand for a folder."""
    folders = {posixpath.dirname(path) for path in paths}
    named = [
        path for path in paths if path.rstrip("/") not in folders and not path.endswith(("/", "_$folder$"))
    ]
    # A Parquet file is never empty, so one of no bytes has been cut short.
    return [path for path in named if path.endswith(_PARQUET) or _has_content(given.fs.info(path))] or paths


def _has_content(info: dict[str, Any]) -> bool:
    return info["type"] != "file" or info["size"] != 0


def _parts_below(path: str, given: Location) -> list[str]:
    return posixpath.relpath(path, posixpath.commonpath([path, given.path])).split("/")


def _is_hidden(path: str, given: Location) -> bool:
    """Spark and others leave _SUCCESS, _temporary and .crc files beside the data."""
    return any(part.startswith((".", "_")) and "=" not in part for part in _parts_below(path, given))


def open_stored(location: PathOrUrl) -> Table | None:
    """A store, `.npy` file or Zarr array as a table; None for anything else."""
    where = Location.of(location)
    fs = where.fs
    path = where.path
    with reading(where):
        if fs.isfile(path):
            return NpyTable(where) if path.lower().endswith(".npy") else None
        if is_store(where):
            return open_store(where.url)
        if root_metadata(where).get("node_type") == "array" or fs.exists(f"{path}/.zarray"):
            return ZarrTable(where)
        if fs.exists(f"{path}/{ROOT}") or fs.exists(f"{path}/.zgroup"):
            raise InputError(f"{where} is a Zarr group but not an otdist store. Give the path of one array.")
    return None


def _inputs_at(location: Location, given: Location) -> list[Input]:
    if (table := open_stored(location.url)) is not None:
        return [Input(location, table)]
    if location.fs.isfile(location.path):
        return [_file(location, given)]
    if not location.fs.isdir(location.path):
        raise InputError(f"{location} is a pipe or device, and a table is read twice. Save it to a file.")
    if (live := live_files(location)) is not None:
        return [Input(file, is_parquet=True, partition=partition) for file, partition in live]
    paths = sorted(path for path in location.fs.find(location.path) if not _is_hidden(path, given))
    files = [_file(location.at(path), given) for path in _with_content(paths, location)]
    if not files:
        raise InputError(f"The folder {location} holds no files.")
    if other := next((file for file in files if not file.is_parquet), None):
        raise InputError(
            f"A folder is read as Parquet, but {other.location} is not. "
            f"Choose its files with a glob, such as '{location}/*.csv'."
        )
    return files


def _file(location: Location, given: Location) -> Input:
    if location.path.lower().endswith(_OTHER_FORMATS):
        raise InputError(f"{location} is in a format that otdist does not read. Save it as CSV or Parquet.")
    if not location.path.lower().endswith(_PARQUET):
        head = location.fs.cat_file(location.path, start=0, end=16)
        if kind := next((name for start, name in _SIGNATURES.items() if head.startswith(start)), None):
            raise InputError(
                f"{location} is {kind}, a format that otdist does not read. Save it as CSV or Parquet."
            )
        if not head.startswith(b"PAR1\x15"):
            return Input(location)
    pairs = (part.split("=", 1) for part in _parts_below(location.path, given)[:-1] if "=" in part)
    partition = {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
    return Input(location, is_parquet=True, partition=partition)


def _find(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    alike = [other for other in names if simplified(other) == simplified(name)]
    return alike[0] if len(alike) == 1 else None


def match_columns(names: Sequence[str], first: object, own: Sequence[str], file: object) -> list[str]:
    """A later file's own name for each of the first file's columns."""
    if tuple(names) == tuple(own):
        return list(own)
    matched = [found for name in names if (found := _find(name, own)) is not None]
    if len(set(matched)) == len(names) == len(own):
        return matched
    lacks = [f"lacks {name!r}" for name in names if _find(name, own) is None]
    adds = [f"adds {name!r}" for name in own if name not in matched]
    raise InputError(
        f"Files need the same columns, but beside {first}, {file} {', '.join(lacks[:5] + adds[:5])}."
    )
