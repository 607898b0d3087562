"""Compute a Dask frame into Arrow files, one for each partition.

The frame is computed exactly once: a shuffle or an unseeded sample may give other rows each time.
"""

import sys
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...execution.preflight import unseen_by_workers
from ...files.location import Location
from .frames import as_arrow
from .streams import write_part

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
    return as_arrow(partition.reset_index(drop=True))


def _write(table: pa.Table, folder: Location, number: int) -> str | None:
    return write_part(table, folder, str(number)).url if table.num_rows else None
