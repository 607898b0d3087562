"""Measure speed, accuracy and memory beside otdist's peers."""

import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from pydantic import DirectoryPath, field_validator

from otdist import progress
from otdist.errors import InputError
from otdist.execution.tasks import thread_count

from ..benchmarks.measure import Bench, Figure
from ..output import REPORT
from ..report.page import figure, render
from ..running import Job, Run
from ..settings import JobSettings, Url, option
from ..summary import Summary

# Each suite's module under `benchmarks`, where a function of its name yields the figures.
SUITES = {
    "fast-sbs": "sampling",
    "sample-at-scale": "sampling",
    "sliced": "slicing",
    "subgradient": "slicing",
    "fast-sbs-trees": "slicing",
    "distance-at-scale": "slicing",
    "audit": "auditing",
    "sinkhorn": "transport",
    "sinkhorn-batch": "transport",
    "sinkhorn-at-scale": "transport",
}


class BenchmarkSettings(JobSettings):
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "benchmark-run"
    suites: Annotated[
        tuple[str, ...], option("NAME,...", "The suites to run.", commas=True, min_length=1)
    ] = tuple(SUITES)
    size: Annotated[
        Literal["smoke", "standard"],
        option("SIZE", "smoke, to see that it runs, or standard, for the targets."),
    ] = "standard"
    data: Annotated[
        DirectoryPath | None,
        option("DIR", "A folder with the COMPAS and Adult files; without one, invented data stands in."),
    ] = None
    scratch: Annotated[
        DirectoryPath | None,
        option("DIR", "Where large stores lie meanwhile; by default the temporary folder."),
    ] = None

    @field_validator("suites")
    @classmethod
    def _are_known(cls, suites: tuple[str, ...]) -> tuple[str, ...]:
        if not set(suites) <= set(SUITES):
            raise ValueError(f"the suites are {', '.join(SUITES)}")
        return suites


def _suite(name: str) -> Callable[[Bench], list[Figure]]:
    def run_suite(bench: Bench) -> list[Figure]:
        try:
            module = import_module(f"..benchmarks.{SUITES[name]}", __package__)
            # Showing the progress of each call would be timed with it.
            with progress.listening(progress.silent):
                figures = list(getattr(module, run_suite.__name__)(bench))
        except ModuleNotFoundError as error:
            raise InputError(
                f"{name} needs {error.name}: install otdist with its `benchmark` extra"
            ) from None
        # The targets are stated for the standard sizes.
        return (
            figures
            if bench.size == "standard"
            else [replace(f, at_least=None, at_most=None) for f in figures]
        )

    run_suite.__name__ = name.replace("-", "_")
    return run_suite


def _stages(settings: BenchmarkSettings, run: Run) -> Summary:
    if settings.scheduler or settings.workers:
        raise InputError("benchmarks start their own workers, so leave out --scheduler and --workers")
    output = run.output([REPORT])
    with TemporaryDirectory(dir=settings.scratch) as scratch:
        bench = Bench(settings.size, settings.data, Path(scratch))
        measured = [(name, each) for name in settings.suites for each in run.stage(_suite(name), bench)]
    run.warnings += [f"{name}, {f.case}: {f.measure} missed its target" for name, f in measured if not f.met]
    rows = [
        {
            "suite": name,
            **asdict(f),
            "kind": f.kind.family,
            "value": float(f.value),
            "target": f.target,
            "met": bool(f.met),
        }
        for name, f in measured
    ]
    result = run.record(
        {"machine": {"platform": platform.platform(), "threads": thread_count()}, "figures": rows}
    )
    with output.open(REPORT) as file:
        file.write(render("benchmark.html", result=result))
    output.publish(result)
    facts = {
        f"{name}, {f.case}: {f.measure}": figure(f.value) + (f" (target: {f.target})" if f.target else "")
        for name, f in measured
    }
    return Summary(f"Wrote {output.show(REPORT)}", facts, tuple(run.warnings))


JOB = Job("benchmark", BenchmarkSettings, _stages)
