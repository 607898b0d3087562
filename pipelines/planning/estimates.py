"""What the jobs' estimates share. A job that names one in its `JOB` gains --dry-run and the check that it fits.

A process holds its libraries, a few copies of one chunk, and the job's own state. The constants are fitted to
the peaks in docs/guides/cluster.md.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from otdist.errors import InputError
from otdist.tables import ReadOptions

from .plan import MB, Plan

if TYPE_CHECKING:
    from .sizes import TableSize

_PROCESS = 200 * MB
_KERNELS = 160 * MB
INGESTING = 250 * MB
CHUNK_COPIES = 6
_REPORT = MB


def plan_for(
    tables: Sequence["TableSize"],
    passes: tuple[int, int],
    worker: int = 0,
    driver: int = 0,
    written: int = 0,
    kernels: int = _KERNELS,
    many_passes: bool = False,
) -> Plan:
    """From what a job holds and writes beyond what every job does."""
    each = _PROCESS + kernels + CHUNK_COPIES * max(table.chunk_bytes for table in tables)
    return Plan(tuple(tables), passes, each + worker, each + driver, _REPORT + written, many_passes)


def drawn_bytes(table: "TableSize", rows: int) -> int:
    """Memory for that many rows, as Arrow and as text. Their files take about half as much."""
    return 4 * min(rows, table.rows) * table.row_bytes


def measure(
    tables: Sequence[str], options: ReadOptions, copied: bool = False, where: Sequence[str] = ()
) -> "TableSize":
    # Loaded late, so that help and a mistyped option do not wait for Arrow.
    from . import sizes

    return sizes.measure(tables, options, copied, where)


def measure_either_way(url: str, options: ReadOptions) -> "TableSize":
    """For a table that the options for reading may not be meant for."""
    try:
        return measure([url], options)
    except InputError:
        return measure([url], ReadOptions())
