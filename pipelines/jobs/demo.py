"""The sample job on the synthetic model of Yamamoto and Hara (ACML 2024), with no data to fetch."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from otdist import progress
from otdist.randomness import stream
from otdist.tables import Table, write_store

from ..running import Job, Run
from ..settings import JobSettings, Seed, Url, option
from ..summary import Summary
from ..tables import STORE
from .sample.files import FILES
from .sample.settings import SampleSettings
from .sample.stages import sample_table

_WORKERS = 2
_BATCH_ROWS = 2**18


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


def _synthetic_rows(rows: int, seed: int) -> Iterator[pa.RecordBatch]:
    """x is uniform and s a fair coin; y favours s = 1, which makes a parity gap of 0.2."""
    generator = stream(seed, "demo population")
    with progress.stage("Generating rows", rows) as advance:
        for start in range(0, rows, _BATCH_ROWS):
            count = min(_BATCH_ROWS, rows - start)
            x, s = generator.random(count), generator.integers(2, size=count, dtype=np.int8)
            yield pa.record_batch({"x": x, "s": s, "y": (x + 0.2 * s > 0.5).astype(np.int8)})
            advance(count)


def generate_population(settings: DemoSettings, url: str) -> Table:
    return write_store(_synthetic_rows(settings.rows, settings.seed), url, overwrite=True)


def _stages(settings: DemoSettings, run: Run) -> Summary:
    output = run.output([STORE, *FILES])
    table = run.stage(generate_population, settings, output.url(STORE))
    sampling = SampleSettings(
        tables=(output.show(STORE),),
        sensitive=("s",),
        outcome="y",
        size=settings.size,
        seed=settings.seed,
        out=settings.out,
    )
    # The model makes y from x, so a warning that x gives y away would leave the user nothing to do.
    return sample_table(table, None, sampling, run, output, warn_of_leakage=False)


JOB = Job("demo", DemoSettings, _stages, flow_by_default=True)
