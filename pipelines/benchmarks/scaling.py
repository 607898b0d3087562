"""What more workers gain: simulated on any machine, and measured where there are cores to spare."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from shutil import rmtree
from typing import Any

import dask
import numpy as np
import pyarrow.parquet as pq
from distributed import Client

import otdist
from otdist.execution import thread_count

from ..clusters.connecting import start_cluster
from .commands import cost_of_command, orders
from .measure import Bench, Figure, Kind, timed
from .replay import Recording, record, replay
from .stores import FEATURES, SHIFT, gaussian_store

Work = Callable[[Client], Any]

_ROWS_A_DAY = 2**20
_MOST_WORKERS = 64
# Left to the driver and the scheduler.
_SPARE_CORES = 2
# Dozens of idle workers that watch themselves would keep a small machine busy.
_QUIET_WORKERS = {
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "60s",
}


def simulation(bench: Bench) -> Iterator[Figure]:
    # Above 2**24 rows, every job takes the passes, and its tasks have the lengths, that they keep in any larger table.
    rows = bench.sized(2**16, 18 * 2**20)
    recordings: dict[str, list[Recording]] = {}
    with start_cluster(1, None) as client:
        for size in rows // 8, rows // 2, rows:
            with _jobs(bench, size) as jobs:
                for name, work in jobs.items():
                    recordings.setdefault(name, []).append(record(work, client))
    for workers in bench.sized((2,), (4, 16, _MOST_WORKERS)):
        # At the standard size, fewer workers get fewer rows, or they would take a quarter of an hour.
        wanted = bench.sized(2 * rows, 10**9 * workers // _MOST_WORKERS, 10**9)
        with dask.config.set(_QUIET_WORKERS), start_cluster(workers, "1GB") as client:
            client.run(_import_tasks)
            # The first recording only loaded the kernels.
            for name, (_, half, whole) in recordings.items():
                scaled = whole.scaled(half, wanted / rows, workers)
                seconds = replay(scaled, client)
                case = f"SIMULATION of {name}, {wanted:,} rows on {workers} workers"
                note = f"of which {scaled.driver_seconds:.1f} on the driver alone"
                yield Figure(case, "seconds", seconds, Kind.MODEL, note=note)
                least = 45 if workers == _MOST_WORKERS else None
                yield Figure(
                    case, "times faster than one worker", scaled.seconds / seconds, Kind.MODEL, at_least=least
                )
    if (workers := thread_count() - _SPARE_CORES) > _SPARE_CORES:
        yield from _on_real_cores(bench, bench.sized(rows, 4 * rows), bench.sized(2, workers))


def _import_tasks() -> None:
    """To run this, a worker imports all that a replay needs."""


def _on_real_cores(bench: Bench, rows: int, workers: int) -> Iterator[Figure]:
    seconds: dict[str, list[float]] = {}
    with _jobs(bench, rows) as jobs:
        for count in 1, workers:
            with start_cluster(count, None) as client:
                for name, work in jobs.items():
                    work(client)
                    seconds.setdefault(name, []).append(timed(partial(work, client))[0])
    for name, (one, many) in seconds.items():
        case = f"{name}, measured: {rows:,} rows on {workers} workers"
        yield Figure(case, "times faster than one worker", one / many, Kind.LEAD)


@contextmanager
def _jobs(bench: Bench, rows: int) -> Iterator[dict[str, Work]]:
    centres = np.random.default_rng(1).standard_normal((256, FEATURES), np.float32)
    lake = _lake(bench.scratch / "lake", max(2, rows // _ROWS_A_DAY), min(rows // 2, _ROWS_A_DAY))
    with (
        gaussian_store(bench, rows, decisions=True) as decisions,
        gaussian_store(bench, rows) as points,
        gaussian_store(bench, rows, 1, SHIFT) as shifted,
    ):
        yield {
            "sample": lambda client: otdist.sample(
                decisions, sensitive="s", outcome="y", size=200, client=client
            ),
            "distance": lambda client: otdist.compare(points, shifted, client=client),
            "monitor": lambda client: otdist.monitor(lake, time="day", client=client),
            "sinkhorn": lambda client: otdist.sinkhorn(
                points, centres, epsilon=0.64, tolerance=1e-3, client=client
            ),
        }


def _lake(folder: Path, days: int, rows: int) -> Path:
    """A folder for each day. The days that an earlier call wrote are kept if they are as long."""
    for day in range(days):
        path = folder / f"day={np.datetime64('2026-01-01') + day}" / "rows.parquet"
        if not path.exists() or pq.read_metadata(path).num_rows != rows:
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(orders(rows, day % 2).drop_columns("time"), path)
    return folder


def driver_share(bench: Bench) -> Iterator[Figure]:
    """The driver's process also holds the scheduler."""
    rows = bench.sized(1000, _ROWS_A_DAY)
    sizes = bench.sized((2, 4), (9, 27))
    lakes = [str(_lake(bench.scratch / str(days), days, rows)) for days in sizes]
    few = str(_lake(bench.scratch / "few", 1, 256))
    without_day = ["--exclude", "day"]
    decisions = ["--sensitive", "word0", "--outcome", "approved"]
    jobs = {
        "ingest": ["ingest", "{}"],
        "distance": ["distance", "{}", "{}", *without_day],
        "monitor": ["monitor", "{}", "--time", "day", "--false-alarms", "1e-6"],
        "sample": ["sample", "{}", *decisions, "--size", "200", *without_day],
        "repair": ["repair", "{}", *decisions],
        "sinkhorn": ["sinkhorn", "{}", few, "--features", "measure0,measure1,measure2"],
    }
    out = bench.scratch / "run"
    for name, words in jobs.items():
        costs = []
        for lake in lakes[0], *lakes:
            rmtree(out, ignore_errors=True)
            costs.append(
                cost_of_command(out, *(word.replace("{}", lake) for word in words), "--workers", "2")
            )
        _, less, more = costs
        added = more.cpu_seconds - less.cpu_seconds
        share = (more.driver_share * more.cpu_seconds - less.driver_share * less.cpu_seconds) / added
        case = f"{name}, from {sizes[0] * rows:,} to {sizes[1] * rows:,} rows"
        yield Figure(case, "CPU seconds added", added, Kind.TIME)
        yield Figure(case, "the driver's share of them", share, Kind.CONTEXT, at_most=0.05)
