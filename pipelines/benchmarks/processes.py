"""Run a command, watching its time and the resident memory of its processes."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import psutil

from .measure import Bench

_SECONDS_BETWEEN_LOOKS = 0.1
# Finding children reads every process on the machine, which would slow the work being timed.
_LOOKS_BETWEEN_SEARCHES = 10
_LOG_TAIL = 2000


class Usage(NamedTuple):
    seconds: float
    driver_megabytes: float
    worker_megabytes: float
    total_megabytes: float


def watch(name: str, module: str, *arguments: str) -> Usage:
    """Run a Python module. A failure raises `ChildProcessError` with the end of what it printed."""
    driver = worker = total = 0
    with TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = psutil.Popen(
            [sys.executable, "-m", module, *arguments], stdout=log, stderr=subprocess.STDOUT
        )
        children: set[psutil.Process] = set()
        try:
            for look in takewhile(lambda _: process.poll() is None, count()):
                if not look % _LOOKS_BETWEEN_SEARCHES:
                    with suppress(psutil.NoSuchProcess):
                        children.update(process.children(recursive=True))
                own, *others = map(_resident_bytes, (process, *children))
                driver = max(driver, own)
                worker = max([worker, *others])
                total = max(total, own + sum(others))
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            seconds = time.perf_counter() - start
        finally:
            # Workers that outlived a crash or an interruption would slow whatever is measured next.
            for each in (process, *children):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        if process.returncode:
            log.seek(0)
            raise ChildProcessError(
                f"{name} failed with code {process.returncode}:\n{log.read()[-_LOG_TAIL:]}"
            )
    return Usage(seconds, driver / 1e6, worker / 1e6, total / 1e6)


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def peak_worker_megabytes(client: Any) -> float:
    return max(client.run(lambda dask_worker: max(dask_worker.monitor.quantities["memory"])).values()) / 1e6


def run_on_small_workers(bench: Bench, *arguments: str) -> tuple[Usage, dict[str, Any]]:
    """What an otdist command uses on two workers of 768 MB, and its result.json."""
    with TemporaryDirectory(dir=bench.scratch) as folder:
        cluster = ["--workers", "2", "--memory-limit", "768MB", "--no-flow", "--out", folder]
        usage = watch(f"otdist {arguments[0]}", "otdist_pipelines", *arguments, *cluster)
        return usage, json.loads(Path(folder, "result.json").read_bytes())
