"""Growth in rows, and speed-up in workers."""

from collections.abc import Iterator
from functools import partial

from distributed import Client

from ..clusters.connecting import start_cluster
from .measure import Bench, Figure, Kind, timed
from .workloads import FEWEST_ROWS_ON_WORKERS, workloads

_GROWTH = 4


def scaling(bench: Bench) -> Iterator[Figure]:
    # Whole numbers of tasks, which two workers can share evenly.
    rows = bench.sized(2**15, 48 * 2**20, 96 * 2**20)
    with start_cluster(2, None) as client:
        with workloads(bench, bench.sized(2**12, FEWEST_ROWS_ON_WORKERS)) as first:
            for work in first:
                work(client)  # loads the kernels on both workers
        with workloads(bench, rows // _GROWTH) as small:
            fewer_rows = [timed(partial(work, client))[0] for work in small]
        with workloads(bench, rows) as large:
            on_two = [timed(partial(work, client)) for work in large]
            _keep_one_worker(client)
            on_one = [timed(partial(work, client)) for work in large]
    for short, (two, accuracy), (one, alone) in zip(fewer_rows, on_two, on_one, strict=True):
        case = accuracy.case
        yield Figure(case, "seconds on one worker", one, Kind.TIME, note=f"{rows:,} rows")
        yield Figure(case, "seconds on two workers", two, Kind.TIME)
        yield Figure(case, "times faster on two workers", one / two, Kind.LEAD, at_least=1.8)
        growth = f"growth in time for {_GROWTH} times the rows"
        yield Figure(case, growth, two / short, Kind.OVERHEAD, at_most=1.1 * _GROWTH)
        yield accuracy
        difference = abs(accuracy.value - alone.value)
        yield Figure(case, "difference in that between one worker and two", difference, Kind.ERROR, at_most=0)


def _keep_one_worker(client: Client) -> None:
    client.retire_workers(list(client.nthreads())[1:], close_workers=True)
    if len(client.nthreads()) != 1:
        raise RuntimeError("The second worker did not retire")
