"""The store's format: where things lie, and the manifest that vouches for them. See docs/reference/formats.md."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ...errors import StoreError
from ...files.location import Location
from ...files.versions import MANIFEST
from ...files.zarr_metadata import METADATA, group_metadata
from ..earlier_readings import StoredReading
from ..schema import Field, category

FORMAT = 2
ROOT = METADATA
MARKER = group_metadata({"otdist": "store"})
"""The content of the `ROOT` file, which marks a folder as a store."""
CHECKSUMS = "_manifest/checksums"
PROFILE = "_manifest/profile"
MASKS = "_missing"
NO_CHUNK = 0
"""The checksum recorded for a chunk that is not written: a mask with nothing missing, or an empty column."""


def chunk_key(array: str, chunk: int) -> str:
    return f"{array}/c/{chunk}"


def column_keys(array: str, field: Field, chunk: int) -> tuple[str, str]:
    """Where a chunk's values lie, and its mask. A vector's array has two dimensions."""
    key = chunk_key(array, chunk)
    return key + "/0" * bool(field.width), f"{MASKS}/{key}"


def array_names(fields: Sequence[Field]) -> tuple[str, ...]:
    """Each column's own name where every file system can hold it, or else `_column3` for the fourth."""
    names = []
    taken = {ROOT}
    for index, field in enumerate(fields):
        safe = re.fullmatch(r"[A-Za-z0-9]([\w .-]{0,98}\w)?", field.name, re.ASCII)
        names.append(field.name if safe and field.name.lower() not in taken else f"_column{index}")
        taken.add(field.name.lower())
    return tuple(names)


@dataclass(frozen=True, eq=False)
class Manifest:
    fields: tuple[Field, ...]
    arrays: tuple[str, ...]
    statistics: tuple[dict[str, Any], ...]
    rows: int
    chunk_rows: int
    checksums: np.ndarray
    """Shape (chunks, columns, 2): of the values, and of the mask."""
    profile_checksum: int | None = None
    """None for a store that was written without a profile."""
    cautions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    where: tuple[str, ...] = ()
    reading: StoredReading = dataclasses.field(default_factory=StoredReading)
    offsets: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        return _digest([list(map(describe, self.fields)), self.rows, _digest_bytes(self.checksums.tobytes())])

    def document(self) -> bytes:
        columns = [
            {**describe(field), "array": array, "statistics": statistics}
            for field, array, statistics in zip(self.fields, self.arrays, self.statistics, strict=True)
        ]
        body = {
            "format": FORMAT,
            "rows": self.rows,
            "chunk_rows": self.chunk_rows,
            "columns": columns,
            "checksums": _digest_bytes(self.checksums.tobytes()),
            "profile": self.profile_checksum,
            "cautions": dict(self.cautions),
            "where": list(self.where),
            **self.reading.to_json(),
            **({"offsets": dict(self.offsets)} if self.offsets else {}),
        }
        return group_metadata({**body, "digest": _digest(body)})


def describe(field: Field) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": field.name, "kind": field.kind}
    optional = {
        "levels": list(field.levels),
        "width": field.width,
        "index": field.is_index,
        "unread": field.unread,
    }
    entry |= {key: value for key, value in optional.items() if value}
    if field.is_words:
        return entry
    if pa.types.is_timestamp(field.type):
        return entry | {"type": f"timestamp[{field.type.unit}]", "timezone": field.type.tz}
    return entry | {"type": str(field.type.value_type if field.width else field.type)}


def described_field(entry: dict[str, Any]) -> Field:
    levels = tuple(entry.get("levels", ()))
    arrow = pa.type_for_alias(entry["type"]) if "type" in entry else category("", levels).type
    if "timezone" in entry:
        arrow = pa.timestamp(arrow.unit, entry["timezone"])
    elif "width" in entry:
        arrow = pa.list_(arrow, entry["width"])
    return Field(
        entry["name"], arrow, levels, is_index=entry.get("index", False), unread=entry.get("unread", "")
    )


def _digest_bytes(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def _digest(value: Any) -> str:
    return _digest_bytes(json.dumps(value, sort_keys=True).encode())


def root_metadata(location: Location) -> dict[str, Any]:
    """The Zarr 3 metadata at the top of a folder; empty if there is none."""
    try:
        document = json.loads(location.fs.cat_file(f"{location.path}/{ROOT}"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def is_store(location: Location) -> bool:
    """Whether otdist began a store here, finished or not."""
    marked = root_metadata(location).get("attributes") == {"otdist": "store"}
    return marked or is_finished(location)


def is_finished(location: Location) -> bool:
    return bool(location.fs.exists(f"{location.path}/{MANIFEST}"))


def load_manifest(location: Location) -> Manifest:
    body = _verified_body(location)
    try:
        checksums = location.fs.cat_file(f"{location.path}/{chunk_key(CHECKSUMS, 0)}")
    except FileNotFoundError:
        raise damaged(location, "its checksums are missing") from None
    if _digest_bytes(checksums) != body["checksums"]:
        raise damaged(location, "its checksums do not match its manifest")
    columns = body["columns"]
    return Manifest(
        fields=tuple(map(described_field, columns)),
        arrays=tuple(column["array"] for column in columns),
        statistics=tuple(column["statistics"] for column in columns),
        rows=body["rows"],
        chunk_rows=body["chunk_rows"],
        checksums=np.frombuffer(checksums, "<u8").reshape(-1, len(columns), 2),
        profile_checksum=body.get("profile"),
        cautions=body.get("cautions", {}),
        where=tuple(body.get("where", ())),
        reading=StoredReading.of_store(body),
        offsets=body.get("offsets", {}),
    )


def _verified_body(location: Location) -> dict[str, Any]:
    try:
        body = json.loads(location.fs.cat_file(f"{location.path}/{MANIFEST}"))["attributes"]
        newer = body["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError):
        if not is_store(location):
            raise StoreError(f"There is no store at {location}. Make one with `otdist ingest`.") from None
        raise StoreError(
            f"The store {location} is unfinished: it has no manifest. Run the same ingest again."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise damaged(location, "its manifest cannot be read") from None
    if newer:
        raise StoreError(
            f"The store {location} has format {body['format']}, and this release reads up to {FORMAT}. "
            "Upgrade otdist."
        )
    if body.pop("digest", None) != _digest(body):
        raise damaged(location, "its manifest has been altered")
    return body


def damaged(location: Location, cause: str) -> StoreError:
    return StoreError(f"The store {location} is damaged: {cause}. Ingest it again with `overwrite`.")
