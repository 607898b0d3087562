"""Compute a Dask frame into Arrow files, one for each partition.

The frame is computed exactly once: a shuffle or an unseeded sample may give other rows each time.
"""

import sys
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...execution.preflight import unseen_by_workers
from ...files.location import Location
from .arrow_columns import UNREAD, converted, mark_of, stored_type
from .frames import as_arrow
from .segmented import BATCH_ROWS

if TYPE_CHECKING:
    from distributed import Client


def is_dask_frame(given: Any) -> bool:
    """Answers without importing Dask."""
    return isinstance(given, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def write_partitions(frame: Any, folder: Location, client: "Client | None") -> list[str]:
    """Returns the URLs of the partitions that have rows, in the frame's order.

    Without a `client`, the frame is computed wherever its own `compute` would be.
    """
    import dask

    client = client or getattr(dask.base.get_scheduler(collections=[frame]), "__self__", None)
    parts = [dask.delayed(_as_table)(each) for each in frame.to_delayed()]
    folder.make_folder()
    folder.write({"marker": b"otdist"})
    if client and unseen_by_workers(client, [folder.at(f"{folder.path}/marker")]):
        urls = _write_on_driver(parts, folder, client)
    else:
        write = dask.delayed(_write)
        urls = dask.compute(*(write(part, folder, at) for at, part in enumerate(parts)), scheduler=client)
    return list(filter(None, urls))


def _write_on_driver(parts: list[Any], folder: Location, client: "Client") -> list[str | None]:
    """The driver fetches one partition at a time, and the cluster then forgets that partition."""
    waiting = client.compute(parts)[::-1]
    return [_write(waiting.pop().result(), folder, at) for at in range(len(parts))]


def _as_table(partition: Any) -> pa.Table:
    table = as_arrow(partition.reset_index(drop=True))
    columns = list(map(_typed_by_its_values, table.schema, table.columns))
    return pa.table([values for _, values in columns], schema=pa.schema(column for column, _ in columns))


def _typed_by_its_values(column: pa.Field, values: pa.ChunkedArray) -> tuple[pa.Field, Any]:
    """A partition in which a column has only gaps leaves that column's type to the other partitions."""
    if values.null_count < len(values):
        array = values.combine_chunks()
        # Arrow cannot read back a dictionary of pandas' own types, such as periods and intervals.
        levels = getattr(array, "dictionary", None)
        if isinstance(levels, pa.ExtensionArray) and (kept_as := stored_type(array.type)):
            array = pa.DictionaryArray.from_arrays(array.indices, converted(levels, kept_as))
        return column.with_type(array.type), array
    # No table reads this type, so a column that one partition could not convert is left out of them all.
    arrow = pa.binary(1) if mark_of(column, UNREAD) else pa.null()
    return column.with_type(arrow), pa.nulls(len(values), arrow)


def _write(table: pa.Table, folder: Location, number: int) -> str | None:
    if not table.num_rows:
        return None
    name = f"{number}.arrow"
    with folder.create(name) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=BATCH_ROWS)
    return folder.at(f"{folder.path}/{name}").url
