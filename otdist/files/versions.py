"""Tell, without reading it, whether an input is still what it was."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..build import build_digest
from ..errors import InputError
from .location import Location, reading

MANIFEST = "_manifest/zarr.json"
"""Where a store keeps the digests of all that it holds."""
_WRITE_STAMPS = ("mtime", "ETag", "etag", "LastModified", "last_modified", "generation")
# "created" is a local file's change time, which unlike "mtime" no program can set back.
_STAMPS = ("created", "ino", *_WRITE_STAMPS)


def identity_of(settings: object, inputs: Iterable[Location]) -> str:
    """Equal for two runs only if this otdist, the settings and every input are the same."""
    versions = [(str(location), _version(location, _stamp)) for location in inputs]
    return hashlib.sha256(ascii((build_digest(), settings, versions)).encode()).hexdigest()


def change_check(inputs: Sequence[Location]) -> Callable[[], None]:
    """A function that refuses inputs which have been written since now."""
    before = list(map(write_stamp, inputs))

    def check() -> None:
        for location, version in zip(inputs, before, strict=True):
            if write_stamp(location) != version:
                raise InputError(f"{location} changed while it was being read. Run the job again.")

    return check


def write_stamp(location: Location) -> str:
    """A text that changes when the file or folder is written."""
    return str(_version(location, _write_stamp))


def stamp_and_size(file: Location) -> tuple[str, int]:
    """A file's `write_stamp` and its bytes, from one request."""
    file.fs.invalidate_cache()
    with reading(file):
        info = file.fs.info(file.path)
    return _write_stamp(info), info["size"] or 0


def listed_stamp(info: dict[str, Any]) -> str | None:
    """A file's `write_stamp`, if its entry in a listing tells."""
    return _write_stamp(info) if not info.get("islink") and any(map(info.get, _WRITE_STAMPS)) else None


def _version(location: Location, stamp: Callable[[dict[str, Any]], str]) -> Any:
    if location.is_service:
        # Nothing tells whether its rows are still the same.
        return uuid.uuid4().hex
    files = location.fs
    path = location.path
    files.invalidate_cache()
    with reading(location):
        with suppress(FileNotFoundError, NotADirectoryError):
            if (info := files.info(path))["type"] == "file":
                return stamp(info)
        with suppress(FileNotFoundError, NotADirectoryError):
            return files.cat_file(f"{path}/{MANIFEST}")
        # A listing has a link's own times, which stay the same when its target is rewritten.
        return [
            (name, _version(location.at(name), stamp) if info.get("islink") else stamp(info))
            for name, info in sorted(files.find(path, detail=True).items())
        ]


def _write_stamp(info: dict[str, Any]) -> str:
    """Changes only if the file was surely written, since a running job then fails.

    `_stamp` also changes when that is in doubt, which only makes a resumed job start afresh.
    """
    return repr([info["size"], *map(info.get, _WRITE_STAMPS)])


def _stamp(info: dict[str, Any]) -> str:
    stamps = [info[key] for key in _STAMPS if info.get(key)]
    # A size alone vouches for nothing.
    return repr([info["size"], *stamps]) if stamps else uuid.uuid4().hex
