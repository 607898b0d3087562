"""The sample job and the monitor on invented tables, which stay for the manual's examples."""

import posixpath
from dataclasses import replace
from typing import Annotated, Any

import pyarrow.parquet as pq
from pydantic import model_validator

import otdist
from otdist.execution import Executor
from otdist.files import Location
from otdist.jobs import STORE, Summary
from otdist.tables import Table, write_store

from ...invented_tables import PapersModel, example_files
from ...runtime.run import HostedRun, Job, execute
from ...settings import JobSettings, Seed, Url, option
from .. import monitor
from ..monitor.settings import MonitorSettings
from ..sample.stages import CSV, INCLUSION, PARQUET, publish

_WORKERS = 2
_INVENTED = "invented"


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


def generate_population(settings: DemoSettings, url: str, executor: Executor) -> Table:
    return write_store(PapersModel(settings.rows, settings.seed), url, executor, overwrite=True)


def write_examples(url: str, seed: int) -> None:
    folder = Location.of(url)
    for name, table in example_files(seed):
        path = f"{folder.path}/{name}"
        folder.fs.makedirs(posixpath.dirname(path), exist_ok=True)
        with folder.fs.open(path, "wb") as file:
            pq.write_table(table, file)


def watch_rides(settings: DemoSettings) -> Summary:
    """As a job of its own, so that the user can run it again on the same folder."""
    rides, results = (posixpath.join(settings.out, name) for name in (f"{_INVENTED}/rides", "monitor"))
    watching = MonitorSettings(
        table=rides, time=("day",), id=("ride_id",), out=results, overwrite=settings.overwrite
    )
    return execute(monitor.JOB, watching)


def _stages(settings: DemoSettings, run: HostedRun) -> Summary:
    output = run.output([STORE, _INVENTED, PARQUET, CSV, INCLUSION])
    run.stage(write_examples, output.url(_INVENTED), settings.seed)
    table = run.stage(generate_population, settings, output.url(STORE), run.executor)
    drawn = otdist.sample(
        table,
        sensitive="s",
        outcome="y",
        size=settings.size,
        seed=settings.seed,
        inclusion_out=output.url(INCLUSION),
        # The model makes y from x, so a warning that x gives y away would leave the user nothing to do.
        warn_of_leaks=False,
    )
    sampled = publish(replace(drawn, tables=(output.show(STORE),)), run)
    watched = run.stage(watch_rides, settings)
    facts = {"Monitor": watched.title} | {f"  {label}": fact for label, fact in watched.facts.items()}
    facts["Tables to try"] = output.show(_INVENTED)
    return replace(sampled, facts=sampled.facts | facts, warnings=sampled.warnings + watched.warnings)


JOB = Job("demo", DemoSettings, _stages, flow_by_default=True)
