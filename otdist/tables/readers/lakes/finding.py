"""Find the table that a path names, or lies in. Its folder also holds files that are no longer in the table."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ....errors import InputError
from ....files.listings import known_listings
from ....files.location import Location
from .delta import delta_snapshot
from .snapshot import LiveFile, Snapshot

_IN_A_LOG = re.compile(r"(.*?)/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)")
_ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$", re.IGNORECASE)
_VERSIONED = re.compile(r"(.+)@([^/@]+)")


@dataclass(frozen=True)
class Lake:
    """A Delta, Iceberg or Hudi table."""

    location: Location
    """Its folder; or for Iceberg, also a metadata file or a name in a catalog."""
    format: str
    version: str | None = None

    @cached_property
    def snapshot(self) -> Snapshot:
        if self.format == "Delta":
            return delta_snapshot(self.location, self.version)
        if self.format == "Hudi":
            raise InputError(
                f"{self.location} is a Hudi table, which otdist does not read: its files may hold deleted rows. "
                "Export its current version as Parquet."
            )
        is_named = self.location.is_service or is_iceberg_metadata(self.location)
        table = self.location if is_named else _hinted_metadata(self.location)
        try:
            from .iceberg import iceberg_snapshot
        except ImportError:
            raise InputError(
                f"{table} is an Iceberg table. Install otdist with its `iceberg` extra."
            ) from None
        return iceberg_snapshot(table, self.version)

    @cached_property
    def files_by_path(self) -> dict[str, LiveFile]:
        """The live files by their paths below the table's folder, for a path that picks some of them."""
        files = self.snapshot.files
        start = f"{self.location.url.rstrip('/')}/"
        if outside := next((each for each in files if not each.location.url.startswith(start)), None):
            raise InputError(
                f"The {self.format} table {self.location} has files outside its folder, such as {outside.location}. "
                "Name the whole table, and choose rows with `where`."
            )
        return {each.location.url.removeprefix(start): each for each in files}


def is_iceberg_metadata(location: Location) -> bool:
    return bool(_ICEBERG_METADATA.search(location.path))


def _hinted_metadata(folder: Location) -> Location:
    """The newest metadata file may be that of a commit which failed, so it is never guessed."""
    with suppress(FileNotFoundError):
        hint = (
            folder.fs.cat_file(f"{folder.path}/metadata/version-hint.text").decode(errors="replace").strip()
        )
        stems = (f"v{hint}", f"v{hint}.gz", hint, hint.removesuffix(".metadata.json"))
        for path in (f"{folder.path}/metadata/{posixpath.basename(stem)}.metadata.json" for stem in stems):
            if folder.fs.exists(path):
                return folder.at(path)
    raise InputError(
        f"{folder} is an Iceberg table, whose folder does not say which version is current. Name the table as "
        f"iceberg://CATALOG/NAMESPACE.TABLE, or give one of the files {folder}/metadata/*.metadata.json"
    )


def roots_among(paths: Iterable[str]) -> list[str]:
    """The tables' folders in a listing, which the names of their logs give away."""
    return sorted({found[1] for path in paths if (found := _IN_A_LOG.match(path))})


class Lakes:
    """It asks about each folder only once. A job reads each log only once, and so sees one version throughout."""

    def __init__(self) -> None:
        self._at: dict[Location, Lake | None] = {}

    def named(self, given: Location) -> Lake | None:
        """The table that is given by a catalog's name, by a metadata file, or as `TABLE@VERSION`."""
        versioned = _VERSIONED.fullmatch(given.url)
        if versioned and (given.is_service or not given.fs.exists(given.path)):
            table = Location.of(versioned[1])
            lake = self.named(table) or self._rooted_at(table)
            return lake and _once(replace(lake, version=versioned[2]))
        if given.is_service or (is_iceberg_metadata(given) and given.fs.isfile(given.path)):
            return _once(Lake(given, "Iceberg"))
        return None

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
            self._at[folder] = _once(Lake(folder, format)) if format else None
        return self._at[folder]


def _once(lake: Lake) -> Lake:
    return known_listings().setdefault(lake, lake)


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


def places_behind(given: Location) -> list[Location]:
    """The files and folders that hold a table's rows. A log may name some that lie far from the `given` path."""
    if given.is_database:
        return [given]
    # The job itself says best what is wrong with the table.
    with suppress(InputError, FileNotFoundError, PermissionError):
        lakes = Lakes()
        lake = lakes.named(given)
        if not lake and given.is_local and (found := lakes.around(given, is_folder=True)) and not found[1]:
            lake = found[0]
        if lake:
            files, root, metadata, _ = lake.snapshot
            outside = (each.location for each in files if not each.location.url.startswith(f"{root.url}/"))
            return list(dict.fromkeys([metadata, root, *outside]))
    return [given]
