"""A model, not a measurement: one pass over 10 billion rows on 1,000 workers, from costs measured on two."""

import math
from collections.abc import Iterator

from otdist.execution import FAN_IN

from ..clusters.connecting import start_cluster
from .costs import PassCosts, heaviest_pass
from .measure import Bench, Figure, Kind
from .stores import FEATURES
from .workloads import FEWEST_ROWS_ON_WORKERS, workloads

_ROWS = 10**10
_WORKERS = 1000
_ROW_BYTES = 4 * FEATURES
# Assumed, in bytes a second: 100 MB for each worker, and a link of 10 gigabits.
_STORAGE_BANDWIDTH = 100e6
_LINK_BANDWIDTH = 1.25e9
_ASSUMED = {
    "storage bandwidth": f"assuming {_STORAGE_BANDWIDTH / 1e6:g} MB/s a worker",
    "merging's network": f"assuming {_LINK_BANDWIDTH / 1e9:g} GB/s a worker",
}


def model(bench: Bench) -> Iterator[Figure]:
    # From eight million rows up, tasks have the length that they keep in any larger table.
    rows = bench.sized(FEWEST_ROWS_ON_WORKERS, 2**23)
    with start_cluster(2, None) as client, workloads(bench, rows) as solvers:
        for work in solvers:
            name = work(client).case  # loads the kernels
            costs = heaviest_pass(work, rows, client, relays=bench.sized(10, 2000))
            yield from _measured(f"{name}, measured", costs)
            yield from _modelled(
                f"{name}, MODEL of {_ROWS / 1e9:g} billion rows on {_WORKERS:,} workers", costs
            )


def busy_seconds(costs: PassCosts, rows: int, workers: int) -> dict[str, float]:
    """How long one pass keeps each resource busy. They work side by side, so it takes at least the longest."""
    tasks = math.ceil(rows / costs.task_rows)
    return {
        "worker CPU": rows * costs.worker_seconds_a_row / workers,
        "storage bandwidth": rows * _ROW_BYTES / (workers * _STORAGE_BANDWIDTH),
        "scheduler": tasks * costs.scheduler_seconds_a_task,
        "driver": tasks * costs.driver_seconds_a_task,
        # Each worker fetches its share of the partials, and the last merge of every level waits for a full set.
        "merging's network": (tasks / workers + FAN_IN * math.log(tasks, FAN_IN))
        * costs.result_bytes
        / _LINK_BANDWIDTH,
    }


def _measured(case: str, costs: PassCosts) -> Iterator[Figure]:
    yield Figure(case, "rows a task", costs.task_rows, Kind.CONTEXT, note=f"in the pass '{costs.stage}'")
    yield Figure(case, "worker's ns a row", 1e9 * costs.worker_seconds_a_row, Kind.TIME)
    yield Figure(case, "scheduler's ms a task", 1e3 * costs.scheduler_seconds_a_task, Kind.TIME)
    yield Figure(case, "driver's ms a task", 1e3 * costs.driver_seconds_a_task, Kind.TIME)
    yield Figure(case, "kB of result a task", costs.result_bytes / 1e3, Kind.MEMORY)


def _modelled(case: str, costs: PassCosts) -> Iterator[Figure]:
    busy = busy_seconds(costs, _ROWS, _WORKERS)
    for resource, seconds in busy.items():
        yield Figure(case, f"seconds of {resource}", seconds, Kind.MODEL, note=_ASSUMED.get(resource, ""))
    first, second, *_ = sorted(busy, key=busy.__getitem__, reverse=True)
    note = f"first bottleneck: {first}; next: {second}"
    yield Figure(case, "seconds a pass, at least", busy[first], Kind.MODEL, note=note)
