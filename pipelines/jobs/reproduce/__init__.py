"""Run the experiments of the FastSBS paper, with otdist's solver beside the published ones."""

from collections import Counter
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import DirectoryPath, field_validator

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.jobs import Summary

from ...output.folder import REPORT, OutputFolder
from ...runtime.run import HostedRun, Job
from ...settings import JobSettings, Seed, Url, option
from .report import TITLES, plot, reproduce_report

if TYPE_CHECKING:
    from ...benchmarks.paper.trials import Row, Shared

RUNS = "runs.parquet"
_EXTRA = {"pandas": "pandas", "sklearn": "scikit-learn"}


class ReproduceSettings(JobSettings):
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "reproduce-run"
    experiments: Annotated[
        tuple[str, ...], option("NAME,...", "The experiments to run.", commas=True, min_length=1)
    ] = tuple(TITLES)
    data: Annotated[
        DirectoryPath | None,
        option("DIR", "A folder with compas-scores-two-years.csv, adult.data and adult.test."),
    ] = None
    runs: Annotated[
        int | None,
        option(
            "N", "Runs of each experiment; by default 100 for synthetic and 10 for the rest.", ge=1, le=10_000
        ),
    ] = None
    bootstrap: Annotated[
        int, option("N", "Subsamples that SBS averages on Adult; the paper has 30.", ge=5, le=1000)
    ] = 10
    seed: Seed = 0

    @property
    def identity(self) -> None:
        """Its solves are timed, so none may come from a checkpoint."""
        return None

    @field_validator("experiments")
    @classmethod
    def _are_known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= set(TITLES):
            raise ValueError(f"the experiments are {', '.join(TITLES)}")
        return tuple(dict.fromkeys(names))


def read_data(settings: ReproduceSettings) -> tuple["Shared", dict[str, str]]:
    """What the runs share, and the SHA-256 of each file that it came from."""
    from ...benchmarks.paper.experiments import EXPERIMENTS
    from ...benchmarks.paper.tables import TABLES, read_table
    from ...benchmarks.paper.trials import Shared

    tables = {}
    fingerprints: dict[str, str] = {}
    for name in sorted({table for each in settings.experiments for table in EXPERIMENTS[each].tables}):
        tables[name], files = read_table(TABLES[name], settings.data)
        fingerprints |= files
    return Shared(tables, settings.seed, settings.bootstrap), fingerprints


def _experiment(
    name: str, settings: ReproduceSettings, shared: "Shared", run: HostedRun
) -> tuple[list["Row"], dict[str, Any]]:
    from ...benchmarks.paper.experiments import EXPERIMENTS, perform, summarise

    experiment = EXPERIMENTS[name]
    runs = settings.runs or experiment.runs
    executor = Executor(None if experiment.timed else run.client)

    def stage() -> list["Row"]:
        return perform(experiment, shared, runs, executor)

    stage.__name__ = name.replace("-", "_")
    rows = run.stage(stage)
    for method, count in Counter(row["method"] for row in rows if not row.get("converged", True)).items():
        run.warn(f"{name}: {count:,} of the solves by {method} did not converge, and are counted")
    figures = {"varies": experiment.varies, "runs": runs, "figures": summarise(rows)}
    return [{"experiment": name, **row} for row in rows], figures


def write_runs(rows: list["Row"], output: OutputFolder) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ...benchmarks.paper.experiments import MEASURES

    names = dict.fromkeys(["experiment", "data", "method"], pa.string())
    numbers = dict.fromkeys(["setting", *MEASURES], pa.float64()) | {"steps": pa.int64()}
    schema = pa.schema({**names, "run": pa.int64(), **numbers, "converged": pa.bool_()})
    with output.open(RUNS) as file:
        pq.write_table(pa.Table.from_pylist(rows, schema), file)


def write_report(result: dict[str, Any], output: OutputFolder) -> None:
    plots = {name: plot(name, experiment) for name, experiment in result["experiments"].items()}
    files = {f"{name}.svg": image for name, image in plots.items()} | {
        REPORT: reproduce_report(result, plots)
    }
    for name, contents in files.items():
        with output.open(name) as file:
            file.write(contents)


def _stages(settings: ReproduceSettings, run: HostedRun) -> Summary:
    if missing := [package for module, package in _EXTRA.items() if find_spec(module) is None]:
        raise InputError(f"this needs {' and '.join(missing)}: install otdist with its `reproduce` extra")
    output = run.output([RUNS, *(f"{name}.svg" for name in settings.experiments)])
    shared, fingerprints = run.stage(read_data, settings)
    rows = []
    experiments = {}
    for name in settings.experiments:
        samples, experiments[name] = _experiment(name, settings, shared, run)
        rows += samples
    run.stage(write_runs, rows, output)
    result = run.record({"data": fingerprints, "experiments": experiments})
    result["versions"] |= {package: version(package) for package in ("pot", "scikit-learn")}
    run.stage(write_report, result, output)
    run.stage(output.publish, result)
    facts = {TITLES[name]: output.show(f"{name}.svg") for name in experiments}
    return Summary(f"Wrote {output.show(REPORT)}", facts, run.warnings)


JOB = Job("reproduce", ReproduceSettings, _stages)
