"""Table formats that keep a log beside their Parquet. Their folders also hold files that are no longer in the table."""

import glob
import posixpath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ...errors import InputError
from ...files.location import Location

_PLAIN_FEATURES = {"timestampNtz"}


def live_files(folder: Location) -> list[tuple[Location, dict[str, Any]]] | None:
    """The files of a Delta table's current version, with their partition values; None for a plain folder."""
    files = folder.fs
    if files.exists(f"{folder.path}/_delta_log"):
        return _delta_files(folder)
    is_iceberg = files.exists(f"{folder.path}/metadata") and files.glob(
        f"{glob.escape(folder.path)}/metadata/*.metadata.json*"
    )
    if is_iceberg or files.exists(f"{folder.path}/.hoodie"):
        raise InputError(
            f"{folder} is {'an Iceberg' if is_iceberg else 'a Hudi'} table, which otdist does not read. "
            "Export its current version as Parquet."
        )
    return None


def _delta_files(folder: Location) -> list[tuple[Location, dict[str, Any]]]:
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{folder} is a Delta table. Install otdist with its `delta` extra.") from None
    try:
        table = deltalake.DeltaTable(folder.url)
        added = pa.table(table.get_add_actions(flatten=True))
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"Cannot read the Delta table {folder}: {error}") from None
    protocol = table.protocol()
    needs = {"columnMapping"} if protocol.min_reader_version == 2 else set(protocol.reader_features or ())
    if needs := needs - _PLAIN_FEATURES:
        raise InputError(
            f"The Delta table {folder} uses {', '.join(sorted(needs))}, which otdist does not read. "
            "Export its current version as Parquet."
        )
    if not len(added):
        raise InputError(f"The Delta table {folder} has no rows.")
    added = added.sort_by("path")
    keys = {key: added[f"partition.{key}"] for key in table.metadata().partition_columns}
    return [
        (
            folder.at(posixpath.join(folder.path, unquote(path))),
            {key: values[row] for key, values in keys.items()},
        )
        for row, path in enumerate(added["path"].to_pylist())
    ]
