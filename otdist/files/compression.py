"""Files that are compressed as a whole, as their suffix says."""

import lzma
import posixpath
import re
import zipfile
import zlib
from typing import Any

import fsspec
import pyarrow as pa

from ..errors import InputError
from .location import Location

DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile


def is_compressed(location: Location) -> bool:
    path = location.path
    return path.lower().endswith((".zst", ".lz4", ".zip")) or bool(fsspec.utils.infer_compression(path))


def decompressed(location: Location, raw: Any) -> Any:
    suffix = posixpath.splitext(location.path)[1].lower()
    if suffix in (".zst", ".lz4"):
        return pa.CompressedInputStream(raw, "zstd" if suffix == ".zst" else "lz4")
    if suffix == ".zip":
        archive = zipfile.ZipFile(raw)
        members = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(members) != 1:
            raise InputError(f"{location} holds {len(members)} files, not one. Unpack it first.")
        return archive.open(members[0])
    return fsspec.compression.compr[fsspec.utils.infer_compression(location.path)](raw, mode="rb")
