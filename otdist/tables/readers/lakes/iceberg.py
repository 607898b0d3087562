"""A snapshot of an Iceberg table, as PyIceberg plans it. Importing this needs the `iceberg` extra."""

import gzip
import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile
from pyiceberg.manifest import FileFormat
from pyiceberg.table import DataScan
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from ....errors import InputError
from ....files.location import Location, reading
from ....files.redaction import one_line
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

# By name, since each catalog brings libraries of its own.
_OUTAGES = {
    "ConnectionError",
    "OperationalError",
    "ServerError",
    "ServiceUnavailableError",
    "Timeout",
    "TimeoutError",
    "TTransportException",
}


class Files(FileIO):
    """Lets PyIceberg read metadata as otdist reads the rows, with the same settings and the same errors."""

    def __init__(self, properties: Any = None, log: Location | None = None) -> None:
        super().__init__(properties or {})
        self._log = log or Location("/")

    def new_input(self, location: str) -> InputFile:
        return _File(location_in_log(location, self._log).url)

    def new_output(self, location: str) -> Any:
        raise PermissionError("otdist only reads Iceberg tables")

    def delete(self, location: Any) -> None:
        raise PermissionError("otdist only reads Iceberg tables")


class _File(InputFile):
    def __len__(self) -> int:
        return len(self.open().getvalue())

    def exists(self) -> bool:
        return bool((file := Location(self.location)).fs.exists(file.path))

    def open(self, seekable: bool = True) -> Any:
        with reading(file := Location(self.location)):
            return io.BytesIO(file.fs.cat_file(file.path))


def iceberg_snapshot(table: Location, version: str | None) -> Snapshot:
    """`table` is a metadata file, or a name in a catalog. `version` is a branch, a tag or a snapshot's id."""
    with _reading_table(table):
        file = _current_metadata(table) if table.is_service else table
        files = Files(log=file)
        content = files.new_input(file.url).open().read()
        text = (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode()
        metadata = TableMetadataUtil.parse_raw(text)
        snapshot_id, is_branch = _snapshot_named(metadata, version, table)
        scan = DataScan(metadata, files, snapshot_id=snapshot_id)
        # A branch follows the table's schema, and a tag or a snapshot keeps the one that it had.
        schema = metadata.schema() if is_branch else scan.projection()
        tasks = sorted(scan.plan_files(), key=lambda each: each.file.file_path)
        root = location_in_log(metadata.location, file)
        return Snapshot(_live_files(tasks, schema, metadata, files, file), root, file)


@contextmanager
def _reading_table(table: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if "equality deletes" in str(error):
            raise InputError(
                f"The Iceberg table {table} has equality deletes, which PyIceberg does not read. "
                "Compact the table first, as Spark's rewrite_data_files does."
            ) from None
        is_outage = any(each.__name__ in _OUTAGES for each in type(error).__mro__)
        kind = ConnectionError if is_outage else InputError
        reason = one_line(str(error))[:400] or type(error).__name__
        raise kind(f"Cannot read the Iceberg table {table}: {reason}") from None


def _current_metadata(table: Location) -> Location:
    from pyiceberg.catalog import load_catalog

    catalog, _, name = table.url.partition("://")[2].partition("/")
    if not (name := name.strip("/").replace("/", ".")):
        raise InputError(f"{table} names no table. Write it as iceberg://CATALOG/NAMESPACE.TABLE")
    own = {PY_IO_IMPL: f"{__name__}.{Files.__name__}", "init_catalog_tables": "false"}
    with load_catalog(catalog or None, **own) as opened:
        return location_in_log(opened.load_table(name).metadata_location, Location("/"))


def _snapshot_named(metadata: Any, version: str | None, table: Location) -> tuple[int | None, bool]:
    """Its id, and whether it is the head of a branch."""
    if version is None:
        return None, True
    if reference := metadata.refs.get(version):
        return reference.snapshot_id, reference.snapshot_ref_type == "branch"
    if re.fullmatch(r"v?\d{1,19}", version) and metadata.snapshot_by_id(number := int(version.lstrip("v"))):
        return number, False
    known = [*metadata.refs, *(str(each.snapshot_id) for each in metadata.snapshots[-3:])]
    raise InputError(
        f"The Iceberg table {table} has no branch, tag or snapshot {version!r}. "
        f"Among those that it has are: {', '.join(known) or 'none'}."
    )


def _live_files(tasks: list[Any], schema: Any, metadata: Any, files: Files, log: Location) -> list[LiveFile]:
    paths = list(field_paths(schema.as_arrow()))
    mapped = dict(_mapped_names(metadata.name_mapping() or ()))
    columns = tuple(
        DeclaredColumn(flat_field(path), id := field_id(path[-1]), mapped.get(id, ())) for path in paths
    )
    fields = {each.id: each.field for each in columns}
    defaults = _defaults(paths, schema)
    specs = metadata.specs()
    identities = {
        spec: {
            fields[each.source_id]: at
            for at, each in enumerate(specs[spec].fields)
            if isinstance(each.transform, IdentityTransform) and each.source_id in fields
        }
        for spec in {task.file.spec_id for task in tasks}
    }
    # A key rules files out, so it must hold for all of them, whatever the partitioning was when each was written.
    keys = [
        each.name
        for each in fields.values()
        if all(each in own for own in identities.values()) and not _is_bytes(each.type)
    ]
    deletes = cache(lambda file: _deleted_positions(file, files))
    found = []
    for task in tasks:
        file = task.file
        if file.file_format != FileFormat.PARQUET:
            raise InputError(
                f"The Iceberg table {log} has {file.file_format.name} files, and otdist reads Parquet."
            )
        values = {
            column.name: _scalar(file.partition[at], column.type)
            for column, at in identities[file.spec_id].items()
        }
        positions = np.concatenate(
            [
                np.empty(0, int),
                *(deletes(each).get(file.file_path, np.empty(0, int)) for each in task.delete_files),
            ]
        )
        if len(positions) and not 0 <= positions.min() <= positions.max() < file.record_count:
            raise InputError(
                f"The Iceberg table {log} deletes rows that {posixpath.basename(file.file_path)} lacks."
            )
        found.append(
            LiveFile(
                location_in_log(file.file_path, log),
                file.file_size_in_bytes,
                file.record_count,
                None,
                columns,
                {key: values[key] for key in keys},
                DeletedRows.at(positions),
                defaults | values,
            )
        )
    return found


def _is_bytes(arrow: pa.DataType) -> bool:
    return arrow in (pa.binary(), pa.large_binary(), pa.uuid()) or pa.types.is_fixed_size_binary(arrow)


def _mapped_names(members: Any, above: tuple[list[str], ...] = ()) -> Iterator[tuple[int | None, tuple]]:
    """By field id, the paths that a column has in files that were written without ids."""
    for each in members:
        yield each.field_id, tuple(product(*above, each.names))
        yield from _mapped_names(each.fields, (*above, each.names))


def _defaults(paths: list[tuple[pa.Field, ...]], schema: Any) -> dict[str, pa.Scalar | None]:
    """What a column holds in the rows that were written before it was added."""
    found: dict[str, pa.Scalar | None] = {}
    for path in paths:
        values = [schema.find_field(field_id(each)).initial_default for each in path]
        if any(each is not None for each in values):
            found[flat_field(path).name] = _scalar(values[0], path[0].type) if len(path) == 1 else None
    return found


def _scalar(value: Any, arrow: pa.DataType) -> pa.Scalar:
    if arrow == pa.uuid():
        text = value if value is None or isinstance(value, UUID | str) else UUID(bytes=value)
        return pa.scalar(text and str(text), pa.string())
    return pa.scalar(value, arrow)


def _deleted_positions(file: Any, files: Files) -> dict[str, np.ndarray]:
    """By the path of the data file."""
    content = files.new_input(file.file_path).open()
    if file.file_format == FileFormat.PUFFIN:
        vectors = deletion_vectors_from_puffin_file(PuffinFile(content.read()))
        return {each.referenced_data_file: each.to_vector().to_numpy().astype(int) for each in vectors}
    if file.file_format != FileFormat.PARQUET:
        raise ValueError(
            f"its deletes are in {file.file_format.name} files, and otdist reads Parquet and Puffin"
        )
    rows = pq.ParquetFile(content, read_dictionary=["file_path"]).read(["file_path", "pos"])
    groups = rows.unify_dictionaries().group_by("file_path", use_threads=False).aggregate([("pos", "list")])
    paths = pc.cast(groups["file_path"], pa.string()).to_pylist()
    return {path: each.values.to_numpy() for path, each in zip(paths, groups["pos_list"], strict=True)}
