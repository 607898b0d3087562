"""Tell, without reading it, whether an input is still what it was."""

import hashlib
import uuid
from collections.abc import Iterable
from typing import Any

from ..build import build_digest
from .location import Location, reading
from .manifest import MANIFEST

# "created" is a local file's change time, which unlike "mtime" no program can set back.
_STAMPS = ("mtime", "created", "ino", "ETag", "etag", "LastModified", "last_modified", "generation")


def identity_of(settings: object, inputs: Iterable[Location]) -> str:
    """Equal for two runs only if this otdist, the settings and every input are the same."""
    described = build_digest(), settings, [(str(location), _version(location)) for location in inputs]
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def _version(location: Location) -> Any:
    files, path = location.fs, location.path
    files.invalidate_cache()
    with reading(location):
        if files.isfile(path):
            return _stamp(files.info(path))
        if files.exists(manifest := f"{path}/{MANIFEST}"):
            return files.cat_file(manifest)
        return sorted((name, _stamp(info)) for name, info in files.find(path, detail=True).items())


def _stamp(info: dict[str, Any]) -> str:
    stamps = [info[key] for key in _STAMPS if info.get(key)]
    # A size alone vouches for nothing.
    return repr([info["size"], *stamps]) if stamps else uuid.uuid4().hex
