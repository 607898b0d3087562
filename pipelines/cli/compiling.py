"""Compile kernels ahead of their use, by rehearsing calls and jobs on a few invented rows."""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import otdist
from otdist import execution, kernels
from otdist.errors import InputError

_DECISIONS = ["--sensitive", "group", "--outcome", "approved"]
_COMMANDS = [
    ["sample", "a.parquet", *_DECISIONS, "--size", "200"],
    ["distance", "a.parquet", "b.parquet"],
    ["monitor", "a.parquet", "--time", "day"],
    ["audit", "b.parquet", "--population", "a.parquet", *_DECISIONS],
    ["sinkhorn", "a.parquet", "b.parquet"],
    ["match", "a.parquet", "a.parquet", "--rounds", "1"],
    ["match", "b.parquet", "a.parquet", "--ratio", "2"],
    ["cluster", "a.parquet", "--clusters", "3"],
    ["repair", "a.parquet", "--sensitive", "group"],
]


def _points(rows: int, dtype: str = "float32", width: int = 4) -> Any:
    import numpy as np

    return np.random.default_rng(0).normal(size=(rows, width)).astype(dtype)


def _sample(dtype: str = "float32") -> None:
    """So few rows skip the kernels that the job needs first, and compiles for itself meanwhile."""
    x = _points(1000, dtype)
    otdist.fast_sbs(x, x[:, 0] > 0, [60, 40]).draw()
    _distance(dtype)


def _distance(dtype: str = "float32") -> None:
    x = _points(300, dtype)
    for order in "FC":
        otdist.sliced_wasserstein(x.copy(order), (x + 1).copy(order), slices=4, method="cells")


def _sinkhorn(dtype: str = "float32") -> None:
    x = _points(300, dtype)
    otdist.sinkhorn(x, x[:20] + 1)


def _demo() -> None:
    """The job itself, for which there is time while Prefect's server starts."""
    from ..jobs.demo import JOB, DemoSettings
    from ..runtime.run import execute

    execute(JOB, DemoSettings(out="memory://demo", rows=300_000, workers=None))


def _long_and_wide(dtype: str) -> None:
    x = _points(2**16, dtype)
    otdist.fast_sbs(x, x[:, 0] > 0, [60, 40])
    for weights in None, abs(x[:, 0]):
        otdist.sliced_wasserstein(x, x + 1, weights, slices=8)
    x = _points(100, dtype, 64)
    otdist.sinkhorn(x, x + 1)


_REHEARSALS: dict[str, Callable[..., None]] = {
    "sample": _sample,
    "distance": _distance,
    "sinkhorn": _sinkhorn,
}
"""Library calls that share most of their kernels with the job of that name, and start sooner."""


def _python(*arguments: str) -> list[str]:
    return [sys.executable, "-m", *arguments]


def _mark(job: str) -> Path | None:
    """The file which says that the job's rehearsal has run on this machine."""
    return (root := kernels.cache_root()) and root / f"{job}-{kernels.build_digest()}.rehearsed"


@contextmanager
def compiling_ahead(job: str) -> Iterator[None]:
    """On a job's first run, another process compiles its kernels while this one loads libraries and reads."""
    mark = _mark(job) if job in (*_REHEARSALS, "demo") and execution.thread_count() > 1 else None
    if mark is None or mark.exists():
        yield
        return
    quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(_python(__name__, job), **quiet) as helper:
        try:
            yield
        finally:
            helper.kill()


def compile_all(say: Callable[[str], None]) -> None:
    if not (root := kernels.cache_root()):
        raise InputError(
            "The kernels' cache folder cannot be written to; set NUMBA_CACHE_DIR to one that can."
        )
    with TemporaryDirectory() as folder:
        _write_tables(Path(folder))
        commands = {
            **{
                f"otdist {words[0]}{' with a proof' * ('--ratio' in words)}": _python(
                    "otdist_pipelines", *words, "--no-flow", "--out", f"run-{at}"
                )
                for at, words in enumerate(_COMMANDS)
            },
            **{
                f"calls on {dtype} arrays": _python(__name__, "library", dtype)
                for dtype in ("float32", "float64")
            },
        }

        def rehearse(name: str) -> None:
            # A scheduler named in the environment has no part in this.
            environment = {key: value for key, value in os.environ.items() if not key.startswith("OTDIST_")}
            run = subprocess.run(commands[name], cwd=folder, env=environment, capture_output=True, text=True)
            if run.returncode:
                raise ChildProcessError(f"Compiling for {name} failed:\n{run.stderr[-2000:]}")
            say(f"Compiled for {name}")

        with ThreadPoolExecutor(min(execution.thread_count(), 4)) as pool:
            list(pool.map(rehearse, commands))
    say(f"The kernels are in {root}")


def _write_tables(folder: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    x = _points(3000, "float64")
    columns = {
        "amount": x[:, 0],
        "gaps": pa.array(x[:, 1], mask=x[:, 1] > 2),
        "count": (100 * x[:, 2]).astype(int),
        "group": pa.array(["a", "b"]).take((x[:, 3] > 0).astype(int)),
        "day": 20260101 + (x[:, 2] > 0),
        "approved": x[:, 0] + x[:, 1] + x[:, 3] > 0,
    }
    pq.write_table(pa.table(columns), folder / "a.parquet")
    pq.write_table(pa.table(columns)[:300], folder / "b.parquet")


def _rehearse(job: str, dtype: str = "float32") -> None:
    warnings.simplefilter("ignore")
    for name in _REHEARSALS if job == "library" else [job]:
        if name == "demo":
            _demo()
        else:
            _REHEARSALS[name](dtype)
        if dtype == "float32" and (mark := _mark(name)):
            mark.touch()
    if job == "library":
        _long_and_wide(dtype)


if __name__ == "__main__":
    _rehearse(*sys.argv[1:])
