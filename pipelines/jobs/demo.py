"""The sample job on the synthetic model of Yamamoto and Hara (ACML 2024), with no data to fetch."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from otdist.execution import Executor
from otdist.randomness import stream
from otdist.tables import Field, Table, write_store

from ..running import Job, Run
from ..settings import JobSettings, Seed, Url, option
from ..summary import Summary
from ..tables import STORE
from .sample.files import FILES
from .sample.settings import SampleSettings
from .sample.stages import biased_sample

_WORKERS = 2


class DemoSettings(JobSettings):
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "demo-run"
    rows: Annotated[int, option("N", "Rows in the population.", ge=100)] = 3_000_000
    size: Annotated[int, option("K", "Rows in the sample.", ge=1)] = 2_000
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _on_a_cluster(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("scheduler"):
            return {"workers": _WORKERS} | given
        return given


class _Synthetic(Table):
    """x is uniform and s a fair coin; y favours s = 1, which makes a parity gap of 0.2."""

    fields = Field("x", pa.float64()), Field("s", pa.int8()), Field("y", pa.int8())
    chunk_rows = 2**18

    def __init__(self, rows: int, seed: int) -> None:
        self.rows = rows
        self.seed = seed

    @property
    def fingerprint(self) -> str:
        return f"demo {self.rows} {self.seed}"

    def read(self, chunk: int, names: Sequence[str]) -> pa.RecordBatch:
        generator = stream(self.seed, f"demo population {chunk}")
        count = min(self.chunk_rows, self.rows - chunk * self.chunk_rows)
        x = generator.random(count)
        s = generator.integers(2, size=count, dtype=np.int8)
        return pa.record_batch({"x": x, "s": s, "y": (x + 0.2 * s > 0.5).astype(np.int8)}).select(names)


def generate_population(settings: DemoSettings, url: str, executor: Executor) -> Table:
    return write_store(_Synthetic(settings.rows, settings.seed), url, executor, overwrite=True)


def _stages(settings: DemoSettings, run: Run) -> Summary:
    output = run.output([STORE, *FILES])
    table = run.stage(generate_population, settings, output.url(STORE), run.executor)
    sampling = SampleSettings(
        tables=(output.show(STORE),),
        sensitive=("s",),
        outcome="y",
        size=settings.size,
        seed=settings.seed,
        out=settings.out,
    )
    # The model makes y from x, so a warning that x gives y away would leave the user nothing to do.
    return biased_sample(table, None, sampling, run, output, warn_of_leakage=False)


JOB = Job("demo", DemoSettings, _stages, flow_by_default=True)
