"""The sample and distance commands on a store larger than memory, beside just reading it."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil
import pyarrow as pa
from distributed import Client

from otdist.execution import Executor, Fold, Rows, run
from otdist.tables import Selection, Store

from ..clusters.connecting import start_cluster
from .measure import Bench, Figure, Kind, timed
from .processes import Usage, run_on_small_workers
from .stores import SHIFT, gaussian_store, shifted_distance


def beyond_memory(bench: Bench) -> Iterator[Figure]:
    """One big store serves both commands, so `distance` compares it with a shifted one of a tenth the rows."""
    rows = bench.sized(20_000, 50_000_000, 500_000_000)
    with (
        gaussian_store(bench, rows, decisions=True) as big,
        gaussian_store(bench, rows // 10, 1, SHIFT, decisions=True) as small,
    ):
        case = f"{rows:,} rows"
        size = sum(file.stat().st_size for file in _files(big))
        share = size / psutil.virtual_memory().total
        least = 1 if bench.size == "large" else None
        yield Figure(case, "size over memory", share, Kind.CONTEXT, least, note=f"{size / 1e9:.3g} GB")
        with start_cluster(2, "768MB") as client:
            _cold_read_seconds(small, client)  # loads the reader on both workers
            read_big, read_small = (_cold_read_seconds(store, client) for store in (big, small))
        yield Figure(case, "seconds to read, cold", read_big, Kind.TIME)

        _evict(big)
        job = ["sample", big.url, "--sensitive", "s", "--outcome", "y", "--size", "2000"]
        usage, result = run_on_small_workers(bench, *job)
        yield from _costs(case := f"sample, {rows:,} rows", usage, read_big, 6)
        closer = result["solver"]["case_control"] / result["solver"]["held_out"]
        yield Figure(case, "times closer than case-control", closer, Kind.LEAD, at_least=1)

        _evict(big, small)
        usage, result = run_on_small_workers(bench, "distance", big.url, small.url, "--exclude", "s,y")
        yield from _costs(
            case := f"distance, {rows:,} against {small.rows:,} rows", usage, read_big + read_small
        )
        share = result["distance"] / shifted_distance()
        yield Figure(case, "over the closed form", share, Kind.AGREEMENT, at_least=0.9, at_most=1.1)


def _costs(case: str, usage: Usage, reading: float, most: float | None = None) -> Iterator[Figure]:
    yield Figure(case, "seconds, start-up included", usage.seconds, Kind.TIME)
    yield Figure(case, "time over one cold read", usage.seconds / reading, Kind.OVERHEAD, at_most=most)
    yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY, at_most=1000)
    yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)


def _files(store: Store) -> list[Path]:
    return [path for path in Path(store.url).rglob("*") if path.is_file()]


def _evict(*stores: Store) -> None:
    """Drop the stores from the page cache, which lets go only of what has been written out."""
    os.sync()
    for path in (path for store in stores for path in _files(store)):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cold_read_seconds(store: Store, client: Client) -> float:
    _evict(store)
    rows = Rows(Executor(client), Selection.whole(store).columns(store.names))
    return timed(lambda: run(rows, Fold("read", _count)))[0]


def _count(start: int, batch: pa.RecordBatch) -> int:
    return len(batch)
