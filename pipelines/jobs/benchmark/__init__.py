"""Measure speed, accuracy and memory beside otdist's peers, and fail if a ratio has got worse."""

import platform
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from tempfile import gettempdir
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import psutil
from pydantic import DirectoryPath, field_validator, model_validator

import otdist
from otdist.errors import InputError
from otdist.execution import thread_count
from otdist.jobs import Summary

from ...benchmarks.measure import Bench, Figure
from ...benchmarks.regressions import (
    ACCEPTED,
    FEWEST_RUNS,
    REGRESSED,
    Row,
    by_series,
    series_of,
    with_verdict,
)
from ...benchmarks.suites import SUITES, Outcome, run_suite
from ...output.folder import REPORT
from ...report.page import figure
from ...runtime.run import HostedRun, Job
from ...settings import JobSettings, Url, option
from .report import benchmark_report

if TYPE_CHECKING:
    from ...benchmarks.history import History

HISTORY = "History"
# At the standard size, beyond-memory's store fits in memory and it would only repeat the other suites.
_STANDARD_SUITES = tuple(name for name in SUITES if name != "beyond-memory")


class BenchmarkSettings(JobSettings):
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "benchmark-run"
    suites: Annotated[
        tuple[str, ...],
        option("NAME,...", "The suites to run. Other sizes add beyond-memory.", commas=True, min_length=1),
    ] = _STANDARD_SUITES
    size: Annotated[
        Literal["smoke", "standard", "large"],
        option("SIZE", "smoke, to see that it runs; standard, for the targets; or large, for big stores."),
    ] = "standard"
    data: Annotated[
        DirectoryPath | None,
        option("DIR", "A folder with the COMPAS and Adult files; without one, invented data stands in."),
    ] = None
    scratch: Annotated[
        DirectoryPath | None,
        option("DIR", "Where large stores lie meanwhile; by default the temporary folder."),
    ] = None
    history: Annotated[
        Url | None,
        option("FILE", "A Parquet file to append to; exit with code 3 if a ratio regressed.", HISTORY),
    ] = None
    tolerance: Annotated[
        float | None,
        option(
            "X",
            "A ratio regresses if it is over 1 + X times worse; by default, by its own noise.",
            HISTORY,
            ge=0,
        ),
    ] = None
    accept: Annotated[bool, option(None, "Take this run's regressions as the new normal.", HISTORY)] = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.history,) if self.history else ()

    @property
    def identity(self) -> None:
        return None

    @model_validator(mode="before")
    @classmethod
    def _suites_follow_the_size(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("size", "standard") != "standard":
            return {"suites": tuple(SUITES), **given}
        return given

    @field_validator("suites")
    @classmethod
    def _are_known(cls, suites: tuple[str, ...]) -> tuple[str, ...]:
        if not set(suites) <= set(SUITES):
            raise ValueError(f"the suites are {', '.join(SUITES)}")
        return tuple(dict.fromkeys(suites))

    @model_validator(mode="after")
    def _judges_against_a_history(self) -> Self:
        if (self.accept or self.tolerance is not None) and not self.history:
            raise ValueError(f"{'--accept' if self.accept else '--tolerance'} needs --history")
        return self


def _stages(settings: BenchmarkSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for Arrow.
    from ...benchmarks.history import History

    bench = Bench(settings.size, settings.data, settings.scratch or Path(gettempdir()))
    _refuse_what_cannot_run(settings, bench)
    output = run.output([])
    history = History(settings.history) if settings.history else None
    if history:
        history.check()
    earlier = by_series(history.rows() if history else [])
    context = _context(settings)

    outcomes = {name: run.stage(_as_stage(name), bench) for name in settings.suites}
    rows = [context | _describe(name, each) for name in outcomes for each in outcomes[name].figures]
    rows = [with_verdict(row, earlier[series_of(row)], settings.tolerance, settings.accept) for row in rows]
    failures = [failure for outcome in outcomes.values() for failure in outcome.failures]
    regressions = [_change(row) for row in rows if row["verdict"] == REGRESSED]
    run.warn(*[f"{_name(row)} missed its target" for row in rows if not row["met"]])
    if history:
        run.warn(*_cautions(rows))
        failures += _append(history, rows, run)

    result = run.record(
        {
            "machine": {
                "platform": platform.platform(),
                "threads": thread_count(),
                "key": context["machine"],
            },
            "figures": [{key: row[key] for key in row if key not in context} for row in rows],
            "regressions": regressions,
            "failures": failures,
        }
    )
    with output.open(REPORT) as file:
        file.write(benchmark_report(result, rows, earlier))
    output.publish(result)
    facts = {"Machine": context["machine"]} | {_name(row): _shown(row) for row in rows}
    finding = "\n".join([*(f"Regression in {each}" for each in regressions), *failures])
    return Summary(f"Wrote {output.show(REPORT)}", facts, run.warnings, finding or None)


def _refuse_what_cannot_run(settings: BenchmarkSettings, bench: Bench) -> None:
    if settings.scheduler or settings.workers:
        raise InputError("benchmarks start their own workers, so leave out --scheduler and --workers")
    free = shutil.disk_usage(bench.scratch).free / 1e9
    for name in settings.suites:
        if missing := [package for package in SUITES[name].needs if not find_spec(package)]:
            raise InputError(f"{name} needs {missing[0]}: install otdist with its `benchmark` extra")
        if (needed := bench.sized(*SUITES[name].gigabytes)) > free:
            raise InputError(
                f"{name} needs {needed:g} GB at {bench.size} size, but {bench.scratch} has {free:.1f} GB free: "
                "choose another --scratch or --size"
            )


def _as_stage(name: str) -> Callable[[Bench], Outcome]:
    def stage(bench: Bench) -> Outcome:
        return run_suite(name, bench)

    stage.__name__ = name.replace("-", "_")
    return stage


def _context(settings: BenchmarkSettings) -> Row:
    from llvmlite.binding import get_host_cpu_name

    # The hardware and not the host's name, which a container changes every night.
    processor = f"{platform.system()} {platform.machine()} {get_host_cpu_name()}"
    return {
        "time": datetime.now(UTC),
        "version": otdist.__version__,
        "size": settings.size,
        "public_data": settings.data is not None,
        "machine": f"{processor}, {thread_count()} threads, {psutil.virtual_memory().total / 2**30:.0f} GiB",
    }


def _describe(suite: str, measured: Figure) -> Row:
    kind = {"kind": measured.kind.family, "better": measured.kind.better}
    return {"suite": suite, **vars(measured), **kind, "target": measured.target, "met": measured.met}


def _append(history: "History", rows: list[Row], run: HostedRun) -> list[str]:
    """A history that has become unwritable is a failure, but must not cost the run its own results."""
    try:
        run.warn(*run.stage(history.append, rows))
    except (OSError, InputError) as error:
        return [f"The history could not be written: {error}"]
    return []


def _cautions(rows: list[Row]) -> list[str]:
    cautions = [f"Accepted a regression in {_change(row)}" for row in rows if row["verdict"] == ACCEPTED]
    if unjudged := sum(row["kind"] == "ratio" and not row["verdict"] for row in rows):
        cautions.append(f"Ratios not judged, for want of {FEWEST_RUNS} comparable earlier runs: {unjudged}")
    return cautions


def _name(row: Row) -> str:
    return f"{row['suite']}, {row['case']}: {row['measure']}"


def _change(row: Row) -> str:
    return f"{_name(row)} is {figure(row['value'])}, against a baseline of {figure(row['baseline'])}"


def _shown(row: Row) -> str:
    remarks = "; ".join(filter(None, [row["target"] and f"target: {row['target']}", row["note"]]))
    return figure(row["value"]) + (f" ({remarks})" if remarks else "")


JOB = Job("benchmark", BenchmarkSettings, _stages)
