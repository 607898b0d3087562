"""Open whatever can be read in place."""

from ..errors import InputError
from ..execution.executor import Executor
from ..files.location import Location, PathOrUrl
from .readers.inputs import find_inputs
from .readers.read_options import ReadOptions
from .readers.typed_table import TypedTable
from .table import Table


def open_table(location: PathOrUrl, executor: Executor | None = None) -> Table:
    """A store, an array, or Parquet as a file, a folder or a glob."""
    first, *others = inputs = find_inputs([location])
    if first.table and not others:
        return first.table
    if any(each.is_text for each in inputs):
        raise InputError(
            f"{Location.of(location)} is not Parquet, a store, a .npy file or a Zarr array; ingest it first"
        )
    return TypedTable(inputs, ReadOptions(), executor or Executor())
