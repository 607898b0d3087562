"""Rows that can be read only once, from a database or an Arrow stream, are first written to Arrow files.

A store needs every column's levels before its first chunk, so it cannot be written as the rows arrive.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from ...errors import InputError
from ...execution.executor import stop_if_abandoned
from ...files.location import Location
from .arrow_columns import BATCH_ROWS, UNREAD, converted, mark_of, stored_type

_BYTES_A_FILE = 2**25
_IN_MEMORY = {"pandas", "polars", "pyarrow"}


def is_stream(given: Any) -> bool:
    """Frames offer their rows as a stream too, but are read where they lie."""
    libraries = {each.__module__.partition(".")[0] for each in type(given).__mro__}
    is_foreign = hasattr(type(given), "__arrow_c_stream__") and libraries.isdisjoint(_IN_MEMORY)
    return is_foreign or isinstance(given, pa.RecordBatchReader)


def stream_batches(stream: Any) -> Iterator[pa.RecordBatch]:
    try:
        yield from pa.RecordBatchReader.from_stream(stream)
    except (ConnectionError, TimeoutError):
        raise
    except Exception as error:
        raise InputError(f"The Arrow stream failed: {error}") from None


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Tables that are each worth a file."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        stop_if_abandoned()
        waiting.append(batch)
        if (size := size + batch.nbytes) >= _BYTES_A_FILE:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def write_parts(tables: Iterable[pa.Table], folder: Location, prefix: str = "") -> list[Location]:
    """Each table is written while the next one is fetched."""
    folder.make_folder()
    written: list[Future[Location]] = []
    with ThreadPoolExecutor(1) as writer:
        for number, table in enumerate(tables):
            if written:
                written[-1].result()
            written.append(writer.submit(write_part, table, folder, f"{prefix}{number}"))
    return [each.result() for each in written]


def write_part(table: pa.Table, folder: Location, stem: str) -> Location:
    columns = list(map(_typed_by_its_values, table.schema, table.columns))
    table = pa.table([values for _, values in columns], schema=pa.schema(column for column, _ in columns))
    with folder.create(name := f"{stem}.arrow") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=BATCH_ROWS)
    return folder.at(f"{folder.path}/{name}")


def _typed_by_its_values(column: pa.Field, values: pa.ChunkedArray) -> tuple[pa.Field, Any]:
    """A part in which a column has only gaps leaves that column's type to the other parts."""
    if values.null_count < len(values):
        array = values.combine_chunks()
        # Arrow cannot read back a dictionary of pandas' own types, such as periods and intervals.
        levels = getattr(array, "dictionary", None)
        if isinstance(levels, pa.ExtensionArray) and (kept_as := stored_type(array.type)):
            array = pa.DictionaryArray.from_arrays(array.indices, converted(levels, kept_as))
        return column.with_type(array.type), array
    # No table reads this type, so a column that one part could not convert is left out of them all.
    arrow = pa.binary(1) if mark_of(column, UNREAD) else pa.null()
    return column.with_type(arrow), pa.nulls(len(values), arrow)
