"""From paths, folders and globs to a list of files, each with its format."""

import glob
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

import pyarrow as pa

from ...errors import EmptyTableError, InputError
from ...files.listings import known_listings
from ...files.location import Location, PathOrUrl, reading
from ...files.versions import MANIFEST, listed_stamp, write_stamp
from ..conversions import Conversions
from ..earlier_readings import EarlierRules
from ..store.manifest import ROOT, is_store, root_metadata
from ..store.reader import open_store
from ..table import Table
from .arrays import NpyTable, ZarrTable
from .databases.source import Database
from .lakes.finding import Lake, Lakes, is_iceberg_metadata, roots_among
from .lakes.snapshot import Keys, LiveFile

Format = Literal["text", "workbook", "parquet", "arrow", "json", "stored", "database", "empty"]

_SUFFIXES: dict[Format, str] = {
    "parquet": r"\.(parquet|pq)$",
    "workbook": r"\.(xlsx|xlsm|xlsb|xls|ods)$",
    "json": r"\.(jsonl|ndjson|json)(\.(gz|bz2|xz|zst|lz4|zip))?$",
}
_LAKE_SUFFIXES = r"\.(parquet|orc|avro)$"
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b'{"': "json",
    b'[{"': "json",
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
    is_picked: bool = False
    """Whether a Delta table's log picked it from a path other than the table's own folder."""
    listed_stamp: str | None = field(default=None, compare=False)
    live: LiveFile | None = None
    """What a lake's log says of it."""
    database: Database | None = None

    @property
    def stamp(self) -> str:
        """A text that changes when the file is written."""
        return self.live.stamp if self.live else self.listed_stamp or write_stamp(self.location)

    @property
    def size(self) -> int:
        return self.live.size if self.live else self.location.fs.size(self.location.path) or 0

    @property
    def is_text(self) -> bool:
        """Whether its cells come without types."""
        return self.format in ("text", "workbook")

    @property
    def is_columnar(self) -> bool:
        return self.format in ("parquet", "arrow")


def find_inputs(tables: Sequence[PathOrUrl], earlier_rules: bool = False) -> list[Input]:
    """Every file named, in the order given; a glob or a folder in the order of its names. Empty files come last.

    Of a Delta or Iceberg table, only the files of one version count.
    """
    if not tables:
        raise InputError("No table was given.")
    inputs: list[Input] = []
    search = _Search(EarlierRules(earlier_rules=earlier_rules).conversions)
    for table in tables:
        given = Location.of(table)
        with reading(given):
            own = search if given.is_local else known_listings().setdefault((_Search, earlier_rules), search)
            inputs += own.inputs_of(given)
    if not inputs:
        raise EmptyTableError(
            f"{Location.of(tables[0])} has no rows in the current version of its table. "
            "To read a file that the table does not list, copy it out of the table's folder."
        )
    inputs.sort(key=lambda each: each.format == "empty")
    if inputs[0].format == "empty":
        raise EmptyTableError(f"{inputs[0].location} has no rows: it is an empty file.")
    return inputs


class _Search:
    def __init__(self, conversions: Conversions) -> None:
        self._finds_delta = conversions.finds_delta_tables
        self._lakes = Lakes()
        self._found: dict[Location, list[Input]] = {}

    def inputs_of(self, given: Location) -> list[Input]:
        if given not in self._found:
            self._found[given] = self._inputs_of(given)
        return self._found[given]

    def _inputs_of(self, given: Location) -> list[Input]:
        if given.is_database:
            database = Database(given)
            return [Input(database.location, "database", database=database)]
        if lake := self._lakes.named(given):
            if not (files := lake.snapshot.files):
                raise EmptyTableError(f"{given} has no rows.")
            return [Input(each.location, "parquet", partition=each.keys, live=each) for each in files]
        if entry := _entry_of(given):
            return self._inputs_at(given, given, entry)
        if not glob.has_magic(given.path):
            raise InputError(f"There is no file or folder {given}.")
        listing = given.fs.glob(given.path, detail=True)
        if not (matches := _data_among(listing, given)):
            raise EmptyTableError(f"Nothing matches {given}.")
        return [found for path in matches for found in self._inputs_at(given.at(path), given, listing[path])]

    def _inputs_at(self, location: Location, given: Location, entry: dict[str, Any]) -> list[Input]:
        """`entry` is what a listing says of the location."""
        # A listing describes a link itself, and a web page's listing guesses.
        entry = _entry_of(location) or entry if entry.get("islink") or location.is_web else entry
        if (table := _stored_at(location, entry["type"] == "file")) is not None:
            return [Input(location, "stored", table)]
        if entry["type"] == "file":
            return self._if_live(location, given, entry["size"], listed_stamp(entry))
        if entry["type"] != "directory":
            raise InputError(f"{location} is a pipe or device, and a table is read twice. Save it to a file.")
        if (live := self._live_below(location, given)) is not None:
            return live
        listing = location.fs.find(location.path, detail=True)
        files = self._files_among(listing, location, given)
        # Text may be anything, so only its suffix tells a part from a README.
        kinds = {
            posixpath.splitext(each.location.path)[1] if each.is_text else each.format: each.location
            for each in files
            if each.format != "empty"
        }
        if len(kinds) > 1:
            raise InputError(
                f"The folder {location} holds files of several kinds, such as "
                f"{' and '.join(map(str, kinds.values()))}. Choose some with a glob, such as '{location}/**/*.csv'."
            )
        return files

    def _files_among(
        self, listing: dict[str, dict[str, Any]], folder: Location, given: Location
    ) -> list[Input]:
        """Of a folder that is in no lake's table, but may hold some."""
        roots = roots_among(listing) if self._finds_delta else []
        inside = tuple(f"{root}/" for root in roots)
        plain = [path for path in _data_among(listing, given) if not path.startswith(inside)]
        roots = [root for root in roots if not _is_hidden(root, given)]
        if not (plain or roots):
            raise EmptyTableError(f"The folder {folder} holds no files.")
        files = [
            _file(folder.at(path), given, listing[path]["size"], listed_stamp(listing[path]))
            for path in plain
        ]
        files += [file for root in roots for file in self._live_below(folder.at(root), given) or ()]
        return sorted(files, key=lambda each: each.location.path) if roots else files

    def _live_below(self, folder: Location, given: Location) -> list[Input] | None:
        """None if the folder is in no lake's table. The log names the files, so that a lost one is noticed."""
        found = self._lakes.around(folder, is_folder=True)
        if not found or (found[1] and not self._finds_delta):
            return None
        lake, below = found
        if not below:
            return [
                self._live_file(lake, each.location, each, given, folder != given)
                for each in lake.snapshot.files
            ]
        return [
            self._live_file(lake, folder.at(folder.path + path.removeprefix(below)), each, given, True, below)
            for path, each in lake.files_by_path.items()
            if path.startswith(f"{below}/")
        ]

    def _live_file(
        self,
        lake: Lake,
        location: Location,
        live: LiveFile,
        given: Location,
        is_picked: bool,
        below: str = "",
    ) -> Input:
        """As with plain folders, a key that the given path fixes is no column. `below` is a path from the root."""
        if not self._finds_delta:
            return Input(
                location, "parquet", partition=live.keys, live=None if lake.snapshot.is_plain else live
            )
        varying = _folder_keys(location if below else lake.location.at(f"{lake.location.path}/_"), given)
        fixed = {unquote(part.partition("=")[0]) for part in below.split("/") if "=" in part} - set(varying)
        own = {key: value for key, value in live.keys.items() if key not in fixed}
        # The table's own folders are named after columns as they are stored, or after transforms of them.
        above = len(_parts_below(location.path, given)) - len(_parts_below(live.location.path, lake.location))
        outer = _folder_keys(location, given, max(0, above)) if below else varying
        outer = {key: value for key, value in outer.items() if key not in own}
        return Input(location, "parquet", partition=outer | own, is_picked=is_picked, live=live)

    def _if_live(
        self, location: Location, given: Location, size: int | None, stamp: str | None
    ) -> list[Input]:
        path = location.path.lower()
        if is_iceberg_metadata(location):
            raise InputError(f"{given} matches an Iceberg table's metadata. Give one such file by its name.")
        # A server of single files is not asked about the folders above one.
        may_be_listed = self._finds_delta and not (location.is_web and location == given)
        if not (may_be_listed and re.search(_LAKE_SUFFIXES, path)) or not (
            found := self._lakes.around(location, is_folder=False)
        ):
            return [_file(location, given, size, stamp)]
        lake, below = found
        live = lake.files_by_path.get(below)
        return [self._live_file(lake, location, live, given, True, below)] if live else []


def _data_among(listing: dict[str, dict[str, Any]], given: Location) -> list[str]:
    """Spark leaves _SUCCESS and .crc files beside the data, and S3's tools write files to stand for folders."""
    folders = {posixpath.dirname(path) for path in listing if not path.endswith("/")}
    return [
        path
        for path, info in sorted(listing.items())
        if not (path.rstrip("/") in folders or path.endswith("_$folder$"))
        and not (path.endswith("/") and info["type"] == "file")
        and not _is_hidden(path, given)
    ]


def _is_hidden(path: str, given: Location) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in _parts_below(path, given))


def _parts_below(path: str, given: Location) -> list[str]:
    return posixpath.relpath(path, posixpath.commonpath([path, given.path])).split("/")


def open_stored(location: PathOrUrl) -> Table | None:
    """A store, `.npy` file or Zarr array as a table; None for anything else."""
    where = Location.of(location)
    with reading(where):
        return _stored_at(where, where.fs.isfile(where.path))


def _stored_at(where: Location, is_file: bool) -> Table | None:
    if is_file:
        return NpyTable(where) if where.path.lower().endswith(".npy") else None
    # A web server need not say that a folder exists.
    if (
        not (found := where.has_among(ROOT, MANIFEST.partition("/")[0], ".zarray", ".zgroup"))
        and not where.is_web
    ):
        return None
    if is_store(where):
        return open_store(where.url)
    if root_metadata(where).get("node_type") == "array" or ".zarray" in found:
        return ZarrTable(where)
    if ROOT in found or ".zgroup" in found:
        raise InputError(f"{where} is a Zarr group but not an otdist store. Give the path of one array.")
    return None


def _entry_of(location: Location) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return location.fs.info(location.path)
    return None


def _file(location: Location, given: Location, size: int | None, stamp: str | None = None) -> Input:
    format = "empty" if size == 0 else _format_of(location)
    return Input(location, format, partition=_folder_keys(location, given), listed_stamp=stamp)


def _folder_keys(location: Location, given: Location, folders: int = -1) -> Keys:
    """Of the first so many folders below the `given` path; by default, of all."""
    pairs = (part.split("=", 1) for part in _parts_below(location.path, given)[:folders] if "=" in part)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def _format_of(location: Location) -> Format:
    path = location.path.lower()
    if known := next((name for name, suffix in _SUFFIXES.items() if re.search(suffix, path)), None):
        return known
    head = location.fs.cat_file(location.path, start=0, end=16)
    if head.startswith(b"SQLite format 3"):
        raise InputError(
            f"{location} is an SQLite database. Name its table, as in 'sqlite:///{location}?table=NAME'."
        )
    unread = [name for suffix, name in _UNREAD_SUFFIXES.items() if re.search(suffix, path)]
    if unread := unread or [
        name for start, name in _UNREAD_SIGNATURES.items() if re.match(start, head, re.S)
    ]:
        raise InputError(
            f"{location} is {unread[0]}, a format that otdist does not read. Save it as CSV or Parquet."
        )
    return next((name for start, name in _SIGNATURES.items() if head.startswith(start)), "text")
