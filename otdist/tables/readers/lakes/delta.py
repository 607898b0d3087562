"""A version of a Delta table, as deltalake reads it from the log."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ....errors import InputError
from ....files.location import Location
from ....files.redaction import one_line
from ..arrow_columns import UNREAD, marked
from .snapshot import (
    DeclaredColumn,
    DeletedRows,
    LiveFile,
    Snapshot,
    field_id,
    field_paths,
    flat_field,
    location_in_log,
)

_READ_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]*:(?=/)")
_OUTAGE = re.compile(
    r"error sending request|timed out|connection (closed|reset)|status code: (5\d\d|429)", re.I
)
_CLUTTER = re.compile(r"\x1b\[[\d;]*m|↳|\n +0: .*", re.DOTALL)
"""Colours, arrows, and the frames that RUST_BACKTRACE adds."""


def delta_snapshot(root: Location, version: str | None) -> Snapshot:
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{root} is a Delta table. Install otdist with its `delta` extra.") from None
    if version is not None and not re.fullmatch(r"v?\d{1,18}", version):
        raise InputError(f"A Delta table's version is a number, as in {root}@v3, not {version!r}.")
    settings = root.fs.object_store_settings(root.path) if root.is_s3 else None
    with _reading_log(root, version):
        table = deltalake.DeltaTable(root.url, int(version.lstrip("v")) if version else None, settings)
        features = {each.removesuffix("-preview") for each in table.protocol().reader_features or ()}
        if unread := features - _READ_FEATURES:
            raise InputError(
                f"The Delta table {root} uses {', '.join(sorted(unread))}, which otdist does not read. "
                "Export it as Parquet."
            )
        metadata = table.metadata()
        mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        if table.protocol().min_reader_version != 2 and "columnMapping" not in features:
            mapping = "none"
        columns = tuple(_columns(table.schema(), mapping, metadata.partition_columns))
        added = pa.table(table.get_add_actions(flatten=False))
        paths = added["path"].to_pylist() if len(added) else []
        deleted = _deleted_rows(table, added, root)
    keys = {
        key: added["partition"].combine_chunks().field(key) for key in metadata.partition_columns if paths
    }
    files = [
        LiveFile(
            _location(path, root),
            added["size_bytes"][row].as_py(),
            added["num_records"][row].as_py(),
            added["modification_time"][row].as_py(),
            columns,
            {key: values[row] for key, values in keys.items()},
            deleted.get(row, DeletedRows()),
        )
        for row, path in sorted(enumerate(paths), key=lambda each: each[1])
    ]
    return Snapshot(files, root, root, is_plain=mapping == "none" and not deleted)


@contextmanager
def _reading_log(root: Location, version: str | None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # A panic in Rust is no `Exception`.
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        kind = ConnectionError if not root.is_local and _OUTAGE.search(str(error)) else InputError
        which = f"version {version.lstrip('v')} of " if version else ""
        reason = one_line(_CLUTTER.sub("", str(error)))
        raise kind(f"Cannot read {which}the Delta table {root}: {reason}") from None


def _columns(schema: Any, mapping: str, keys: list[str]) -> Iterator[DeclaredColumn]:
    """Without the partition keys, whose values are in the log."""
    variants = set(_variants(json.loads(schema.to_json())))
    seen = set()
    for whole in field_paths(each for each in pa.schema(schema.to_arrow()) if each.name not in keys):
        names = tuple(each.name for each in whole)
        if variant := next((names[:at] for at in range(len(names) + 1) if names[:at] in variants), None):
            if variant not in seen:
                yield DeclaredColumn(
                    marked(pa.field(".".join(variant), pa.null()), UNREAD, "variants"), None, ()
                )
            seen.add(variant)
        elif mapping == "id":
            yield DeclaredColumn(flat_field(whole), field_id(whole[-1], b"delta.columnMapping.id"), ())
        else:
            if mapping == "name":
                names = tuple(each.metadata[b"delta.columnMapping.physicalName"].decode() for each in whole)
            yield DeclaredColumn(flat_field(whole), None, (names,))


def _variants(declared: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Arrow would show each as a struct of bytes."""
    if declared == "variant":
        yield path
    elif isinstance(declared, dict):
        for member in declared.get("fields", ()):
            yield from _variants(member["type"], (*path, member["name"]))


def _location(path: str, root: Location) -> Location:
    if _SCHEME.match(path):
        return location_in_log(unquote(path), root)
    return root.at(
        unquote(path) if path.startswith("/") and root.is_local else f"{root.path}/{unquote(path)}"
    )


def _deleted_rows(table: Any, added: pa.Table, root: Location) -> dict[int, DeletedRows]:
    """By the file's row in `added`. Every vector must be found, with as many rows as the log counts."""
    vectors = added["deletion_vector"].to_pylist() if "deletion_vector" in added.column_names else []
    expected = {row: each["cardinality"] for row, each in enumerate(vectors) if each and each["cardinality"]}
    rows = {_parts(added["path"][row].as_py()): row for row in expected}
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()) if expected else ():
        for url, is_live in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            # The log's path may be relative, and this URL is whole.
            parts = _parts(url)
            row = next((rows[parts[at:]] for at in range(len(parts)) if parts[at:] in rows), -1)
            positions = np.flatnonzero(~is_live.values.to_numpy(zero_copy_only=False))
            if len(positions) == expected.get(row):
                deleted[row] = DeletedRows.at(positions)
    if lacking := expected.keys() - deleted.keys():
        path = added["path"][min(lacking)].as_py()
        raise InputError(
            f"In the Delta table {root}, the deletion vector of {path} does not agree with the log."
        )
    return deleted


def _parts(url: str) -> tuple[str, ...]:
    return tuple(filter(None, unquote(_SCHEME.sub("", url, 1) if _SCHEME.match(url) else url).split("/")))
