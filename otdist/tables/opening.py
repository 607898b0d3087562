"""Opening whatever can be read in place, and taking rows from it."""

import numpy as np
import pyarrow as pa

from .. import progress
from ..errors import InputError
from ..files.location import Location, PathOrUrl, reading
from .readers.arrays import NpyTable, ZarrTable
from .store.manifest import ROOT, is_store, root_metadata
from .store.reader import open_store
from .table import Table


def open_table(location: PathOrUrl) -> Table | None:
    """A store, `.npy` file or Zarr array as a table; None for anything that must be ingested first."""
    where = Location.of(location)
    fs, path = where.fs, where.path
    with reading(where):
        if fs.isfile(path):
            return NpyTable(where) if path.lower().endswith(".npy") else None
        if is_store(where):
            return open_store(where.url)
        if root_metadata(where).get("node_type") == "array" or fs.exists(f"{path}/.zarray"):
            return ZarrTable(where)
        if fs.exists(f"{path}/{ROOT}") or fs.exists(f"{path}/.zgroup"):
            raise InputError(f"{where} is a Zarr group but not an otdist store. Give the path of one array.")
    return None


def take_chunk(table: Table, chunk: int, rows_in_chunk: np.ndarray) -> pa.RecordBatch:
    """Some rows of one chunk, counted from its start, with categories as plain strings."""
    names = [column.name for column in table.columns]
    taken = table.read(chunk, names).take(pa.array(rows_in_chunk, pa.int64()))
    plain = [
        array.dictionary_decode() if pa.types.is_dictionary(array.type) else array for array in taken.columns
    ]
    return pa.RecordBatch.from_arrays(plain, names)


def take_rows(table: Table, rows: np.ndarray) -> pa.Table:
    """The original values of the rows with these sorted numbers."""
    rows = np.asarray(rows, np.int64)
    if not len(rows):
        return pa.Table.from_batches([take_chunk(table, 0, rows)])
    if rows[0] < 0 or rows[-1] >= table.rows or (np.diff(rows) < 0).any():
        raise InputError(f"Row numbers must be sorted, and from 0 to {table.rows - 1:,}.")
    chunks, starts = np.unique(rows // table.chunk_rows, return_index=True)
    batches = []
    with progress.stage("Collecting rows", len(chunks)) as advance:
        for chunk, part in zip(chunks.tolist(), np.split(rows, starts[1:]), strict=True):
            batches.append(take_chunk(table, chunk, part % table.chunk_rows))
            advance(1)
    return pa.Table.from_batches(batches)
