"""Whole commands on files, beside pyarrow just reading them."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from shutil import rmtree
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .measure import Bench, Figure, Kind, warm

# At exit, so that the figures cover all that the command's own process did, and none of its workers.
_METERED = """
import atexit, sys, psutil
from otdist_pipelines.cli import main
own = psutil.Process()
atexit.register(lambda: print(sum(own.cpu_times()[:2])))
main()
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    driver_share: float
    """Of the CPU time of all its processes."""


def commands(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(20_000, 10_000_000)
    repeats = bench.sized(1, 3)
    files = [bench.scratch / name for name in ("before.parquet", "after.parquet")]
    text = bench.scratch / "before.csv"
    for seed, path in enumerate(files):
        pq.write_table(orders(rows, seed), path)
    pyarrow.csv.write_csv(orders(rows // 2, 0), text)

    def cost(*arguments: object) -> Cost:
        """The median, after a run that compiles the kernels."""
        runs = [fresh_cost(bench.scratch / "run", *map(str, arguments)) for _ in range(1 + repeats)]
        return Cost(*map(median, zip(*runs[1:], strict=True)))

    case = f"distance, 2 x {rows:,} rows of 18 mixed columns"
    reading, _ = warm(lambda: [len(pq.read_table(path)) for path in files], repeats)
    yield Figure(case, "seconds for pyarrow to read both", reading, Kind.TIME)
    for name, options, most in ("in place", [], 10), ("keeping the stores", ["--keep-store"], 14):
        seconds = cost("distance", *files, *options).seconds
        yield Figure(case, f"{name}: seconds", seconds, Kind.TIME)
        yield Figure(case, f"{name}: time over pyarrow's", seconds / reading, Kind.OVERHEAD, at_most=most)

    seconds = cost(
        "sample", files[0], "--sensitive", "word0", "--outcome", "approved", "--size", 2000
    ).seconds
    case = f"sample, {rows:,} rows of 18 mixed columns"
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "time over pyarrow's read", seconds / (reading / 2), Kind.OVERHEAD, at_most=30)

    case = f"ingest, {text.stat().st_size / 1e6:,.0f} MB of CSV"
    reading, _ = warm(lambda: len(pyarrow.csv.read_csv(text)), repeats)
    seconds = cost("ingest", text).seconds
    yield Figure(case, "seconds", seconds, Kind.TIME)
    yield Figure(case, "time over pyarrow's read", seconds / reading, Kind.OVERHEAD, at_most=4)


def first_run(bench: Bench) -> Iterator[Figure]:
    rows = bench.sized(2_000, 20_000)
    files = [str(bench.scratch / name) for name in ("before.csv", "after.csv")]
    for seed, path in enumerate(files):
        pyarrow.csv.write_csv(orders(rows, seed), path)
    sample = ["sample", files[0], "--sensitive", "word0", "--outcome", "approved", "--size", "500"]
    for arguments, most in (["distance", *files], 2), (sample, 3):
        # This process ends with the suite, and so does the setting.
        os.environ["NUMBA_CACHE_DIR"] = str(bench.scratch / arguments[0])
        first, *later = (
            fresh_cost(bench.scratch / "run", *arguments).seconds for _ in range(bench.sized(2, 4))
        )
        case = f"{arguments[0]}, {rows:,} rows"
        yield Figure(case, "seconds with an empty kernel cache", first, Kind.TIME)
        yield Figure(case, "that over a later run's", first / median(later), Kind.OVERHEAD, at_most=most)


def orders(rows: int, seed: int) -> pa.Table:
    """Measurements, prices, counts, categories, a biased decision and a time. Tables of two seeds differ slightly."""
    rng = np.random.default_rng(seed)
    columns: dict[str, Any] = {f"measure{k}": rng.normal(0.01 * seed, 1, rows) for k in range(4)}
    for k in range(4):
        columns[f"price{k}"] = pa.array(
            rng.lognormal(3, 1, rows).round(2), mask=rng.random(rows) < 0.05 * (k == 3)
        )
    columns |= {f"count{k}": rng.integers(most, size=rows) for k, most in enumerate((5, 80, 1000, 100_000))}
    codes = [rng.integers(levels, size=rows) for levels in (2, 4, 8, 20)]
    words = pa.array([f"level {k}" for k in range(20)])
    columns |= {f"word{k}": words.take(each) for k, each in enumerate(codes)}
    columns["approved"] = columns["measure0"] + codes[0] + rng.logistic(size=rows) > 1
    columns["time"] = np.datetime64("2026-01-01", "us") + rng.integers(10**13, size=rows)
    return pa.table(columns)


def fresh_cost(out: Path, *arguments: str) -> Cost:
    rmtree(out, ignore_errors=True)
    return cost_of_command(out, *arguments)


def cost_of_command(out: Path, *arguments: str) -> Cost:
    # Writing back what an earlier run left would take this one's time.
    os.sync()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    start = time.perf_counter()
    command = [sys.executable, "-c", _METERED, *arguments, "--no-flow", "--out", str(out)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds = time.perf_counter() - start
    driver = float(printed.splitlines()[-1])
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return Cost(seconds, cpu_seconds, driver / cpu_seconds)
