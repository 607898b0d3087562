"""From paths, folders and globs to a list of files, each with its format."""

import glob
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

import pyarrow as pa

from ...errors import InputError
from ...files.location import Location, PathOrUrl, reading
from ..store.manifest import ROOT, is_store, root_metadata
from ..store.reader import open_store
from ..table import Table
from .arrays import NpyTable, ZarrTable
from .lakes import live_files

Format = Literal["text", "workbook", "parquet", "arrow", "json", "stored", "empty"]

_SUFFIXES: dict[Format, str] = {
    "parquet": r"\.(parquet|pq)$",
    "workbook": r"\.(xlsx|xlsm|xlsb|xls|ods)$",
    "json": r"\.(jsonl|ndjson|json)(\.(gz|bz2|xz|zst|lz4|zip))?$",
}
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b'{"': "json",
}
_UNREAD_SUFFIXES = {
    r"\.npz$": "a NumPy archive",
    r"\.(pkl|pickle)(\.\w+)?$": "a pickle",
    r"\.(tar(\.\w+)?|tgz)$": "a tar archive",
    r"\.(docx|pptx)$": "an Office document",
}
_UNREAD_SIGNATURES = {
    rb"FEA1\0": "a Feather file of version 1",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\0-\x1f]": "an ORC file",
    rb"PARE\x15|PARE.\0": "an encrypted Parquet file",
    rb"\x89HDF": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"SQLite format 3": "an SQLite database",
    rb".{8}DUCK.\0": "a DuckDB database",
    rb"\xd0\xcf\x11\xe0": "an old Excel or Office file",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"\x93NUMPY": "a NumPy array without the suffix .npy",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS file",
    rb"7z\xbc\xaf|Rar!\x1a": "an archive",
}


@dataclass(frozen=True)
class Input:
    location: Location
    format: Format
    table: Table | None = None
    """A store or an array."""
    partition: dict[str, str | pa.Scalar | None] = field(default_factory=dict)
    """What its `key=value` folders say; with their types, where a lake's log gives those."""

    @property
    def is_text(self) -> bool:
        """Whether its cells come without types."""
        return self.format in ("text", "workbook")

    @property
    def is_columnar(self) -> bool:
        return self.format in ("parquet", "arrow")


def find_inputs(tables: Sequence[PathOrUrl]) -> list[Input]:
    """Every file named, in the order given; a glob or a folder in the order of its names. Empty files come last."""
    if not tables:
        raise InputError("No table was given.")
    inputs = []
    for table in tables:
        given = Location.of(table)
        with reading(given):
            inputs += _inputs_of(given)
    inputs.sort(key=lambda each: each.format == "empty")
    if inputs[0].format == "empty":
        raise InputError(f"{inputs[0].location} has no rows: it is an empty file.")
    return inputs


def _inputs_of(given: Location) -> list[Input]:
    if given.fs.exists(given.path):
        return _inputs_at(given, given)
    if not glob.has_magic(given.path):
        raise InputError(f"There is no file or folder {given}.")
    matches = _data_among(given.fs.glob(given.path, detail=True), given)
    if not matches:
        raise InputError(f"Nothing matches {given}.")
    return [found for path in matches for found in _inputs_at(given.at(path), given)]


def _data_among(listing: dict[str, dict[str, Any]], given: Location) -> list[str]:
    """Spark leaves _SUCCESS and .crc files beside the data, and S3's tools write files to stand for folders."""
    folders = {posixpath.dirname(path) for path in listing if not path.endswith("/")}
    return [
        path
        for path, info in sorted(listing.items())
        if not (path.rstrip("/") in folders or path.endswith("_$folder$"))
        and not (path.endswith("/") and info["type"] == "file")
        and not any(part.startswith((".", "_")) and "=" not in part for part in _parts_below(path, given))
    ]


def _parts_below(path: str, given: Location) -> list[str]:
    return posixpath.relpath(path, posixpath.commonpath([path, given.path])).split("/")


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
        return [Input(location, "stored", table)]
    if location.fs.isfile(location.path):
        return [_file(location, given, location.fs.size(location.path))]
    if not location.fs.isdir(location.path):
        raise InputError(f"{location} is a pipe or device, and a table is read twice. Save it to a file.")
    if (live := live_files(location)) is not None:
        return [Input(file, "parquet", partition=partition) for file, partition in live]
    listing = location.fs.find(location.path, detail=True)
    files = [_file(location.at(path), given, listing[path]["size"]) for path in _data_among(listing, given)]
    if not files:
        raise InputError(f"The folder {location} holds no files.")
    # Text may be anything, so only its suffix tells a part from a README.
    kinds = {
        posixpath.splitext(each.location.path)[1] if each.is_text else each.format: each.location
        for each in files
        if each.format != "empty"
    }
    if len(kinds) > 1:
        raise InputError(
            f"The folder {location} holds files of several kinds, such as {' and '.join(map(str, kinds.values()))}. "
            f"Choose some with a glob, such as '{location}/**/*.csv'."
        )
    return files


def _file(location: Location, given: Location, size: int | None) -> Input:
    pairs = (part.split("=", 1) for part in _parts_below(location.path, given)[:-1] if "=" in part)
    return Input(
        location,
        "empty" if size == 0 else _format_of(location),
        partition={unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs},
    )


def _format_of(location: Location) -> Format:
    path = location.path.lower()
    if known := next((name for name, suffix in _SUFFIXES.items() if re.search(suffix, path)), None):
        return known
    head = location.fs.cat_file(location.path, start=0, end=16)
    unread = [name for suffix, name in _UNREAD_SUFFIXES.items() if re.search(suffix, path)]
    if unread := unread or [
        name for start, name in _UNREAD_SIGNATURES.items() if re.match(start, head, re.S)
    ]:
        raise InputError(
            f"{location} is {unread[0]}, a format that otdist does not read. Save it as CSV or Parquet."
        )
    return next((name for start, name in _SIGNATURES.items() if head.startswith(start)), "text")
