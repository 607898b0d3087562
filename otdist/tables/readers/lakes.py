"""Table formats that keep a log beside their Parquet. Their folders also hold files that are no longer in the table."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ...errors import InputError
from ...files.location import Location

_PLAIN_FEATURES = {"timestampNtz"}
_IN_A_LOG = re.compile(r"(.*?)/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")

Keys = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Lake:
    """A Delta, Iceberg or Hudi table."""

    root: Location
    format: str

    @cached_property
    def live_files(self) -> dict[str, Keys]:
        """The current version's files, in order of their paths below the root, with their partition values."""
        if self.format != "Delta":
            raise unread_lake(self.root, self.format)
        return _delta_files(self.root)


def unread_lake(location: Location, format: str) -> InputError:
    return InputError(
        f"{location} is {'an' if format == 'Iceberg' else 'a'} {format} table, which otdist does not read: its "
        "files may hold deleted rows. Export its current version as Parquet."
    )


def roots_among(paths: Iterable[str]) -> list[str]:
    """The tables' folders in a listing, which the names of their logs give away."""
    return sorted({found[1] for path in paths if (found := _IN_A_LOG.match(path))})


class Lakes:
    """Finds the table that a path lies in. It asks about each folder, and reads each log, only once."""

    def __init__(self) -> None:
        self._at: dict[Location, Lake | None] = {}

    def around(self, location: Location, is_folder: bool) -> tuple[Lake, str] | None:
        """The nearest table at or above a location, and the path from the table's root to the location."""
        paths = [location.path]
        if location.is_local:
            paths.append(os.path.realpath(location.path))
        for path in dict.fromkeys(paths):
            folder = path if is_folder else posixpath.dirname(path)
            # A URL's folders end at its bucket or its server.
            while folder.strip("/") and not folder.endswith(":"):
                if lake := self._rooted_at(location.at(folder)):
                    return lake, path[len(folder) :].lstrip("/")
                folder = posixpath.dirname(folder)
        return None

    def _rooted_at(self, folder: Location) -> Lake | None:
        if folder not in self._at:
            format = _format_at(folder)
            self._at[folder] = Lake(folder, format) if format else None
        return self._at[folder]


def _format_at(folder: Location) -> str | None:
    files, path = folder.fs, folder.path
    # Credentials may reach a folder and not those above it.
    with suppress(PermissionError):
        found = folder.has_among("_delta_log", ".hoodie", "metadata")
        if "_delta_log" in found:
            return "Delta"
        if ".hoodie" in found:
            return "Hudi"
        if "metadata" in found and files.glob(f"{glob.escape(path)}/metadata/*.metadata.json*"):
            return "Iceberg"
    return None


def _delta_files(folder: Location) -> dict[str, Keys]:
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{folder} is a Delta table. Install otdist with its `delta` extra.") from None
    try:
        table = deltalake.DeltaTable(folder.url)
        added = pa.table(table.get_add_actions(flatten=True))
    except (deltalake.exceptions.DeltaError, OSError) as error:
        reason = str(error).replace(folder.url, str(folder))
        raise InputError(f"Cannot read the Delta table {folder}: {reason}") from None
    protocol = table.protocol()
    needs = {"columnMapping"} if protocol.min_reader_version == 2 else set(protocol.reader_features or ())
    if needs := needs - _PLAIN_FEATURES:
        raise InputError(
            f"The Delta table {folder} uses {', '.join(sorted(needs))}, which otdist does not read. "
            "Export its current version as Parquet."
        )
    if not len(added):
        return {}
    added = added.sort_by("path")
    keys = {key: added[f"partition.{key}"] for key in table.metadata().partition_columns}
    return {
        unquote(path): {key: values[row] for key, values in keys.items()}
        for row, path in enumerate(added["path"].to_pylist())
    }
