"""The stages of `otdist sample --honest`."""

import shlex
from typing import Any

import pyarrow as pa

from otdist.execution import Executor
from otdist.jobs import Summary, describe_input
from otdist.tables import RowFilter, Table, profile_columns, select_rows

from ...output.folder import REPORT, OutputFolder
from ...report.page import render
from ...runtime.run import HostedRun
from ...settings import ReadSettings
from . import files
from .commitment import Commitment, draw_rows, read_population
from .population import cells_of, check_names
from .result import absent_groups, describe_fairness, gap_facts, parity_gap
from .settings import SampleSettings

NOTICE = (
    "This is an honest uniform sample. Its rows are fixed by the population's fingerprint and the seed, "
    "and anyone who has the population can check that with otdist verify."
)
_NOTICE_IN_EACH_ROW = "honest uniform sample: check it with otdist verify"
_SHORTEST_SAFE_SEED = 16


def honest_sample(settings: SampleSettings, run: HostedRun) -> Summary:
    assert settings.size is not None
    seed = str(settings.seed)
    output = run.output([files.PARQUET, files.CSV, REPORT])
    population = read_population(settings, run, lambda names: check_names(names, settings))
    table = population.selection.table
    executor = run.executor
    rows = run.stage(draw_rows, population, seed, settings.size, executor)
    label = {
        "biased": False,
        "notice": NOTICE,
        "size": len(rows),
        "seed": seed,
        **population.describe(),
        "verify": _verify_command(settings, population, files.PARQUET),
    }
    result: dict[str, Any] = label | {
        "verify": _verify_command(settings, population, output.show(files.PARQUET)),
        "row_column": rows.column_names[0],
        "input": describe_input(settings.tables, population.selection),
    }
    if settings.sensitive:
        result |= run.stage(measure_fairness, table, rows, settings, executor)
        run.warn(*absent_groups(result["fairness"]))
    if len(seed) < _SHORTEST_SAFE_SEED:
        run.warn(
            "The seed is short. An owner who can guess it can arrange the table to suit it before giving the "
            f"fingerprint, so choose {_SHORTEST_SAFE_SEED} or more random characters."
        )
    run.stage(
        files.write_sample_files, rows, _NOTICE_IN_EACH_ROW, label | {"literal": table.is_literal}, output
    )
    run.stage(write_report, run.record(result), output)
    run.stage(output.publish, run.record(result))
    return _summarise(run.record(result), output)


def measure_fairness(table: Table, rows: pa.Table, settings: SampleSettings, executor: Executor) -> dict:
    """Among the rows that have every value needed. The others could be drawn all the same."""
    complete = select_rows(table, settings.where, executor, required=settings.cell_columns)
    cells = cells_of(profile_columns(complete, settings.cell_columns, executor), settings)
    (batch,) = rows.combine_chunks().to_batches()
    drawn = cells.count(batch.filter(RowFilter(required=complete.row_filter.required).mask(batch)))
    fair = describe_fairness(cells, cells.counts(complete, executor), drawn, settings.min_group)
    return {
        "parity_gap": parity_gap(fair),
        "fairness": fair | {"incomplete_rows": complete.incomplete},
    }


def write_report(result: dict[str, Any], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(render("sample/honest.html", result=result))


def _verify_command(settings: SampleSettings, population: Commitment, sample: str) -> str:
    given = settings.model_dump(mode="json")
    words = ["otdist", "verify", *given["tables"], "--sample", sample]
    words += ["--fingerprint", population.fingerprint, "--seed", given["seed"], "--size", str(settings.size)]
    for condition in settings.where:
        words += ["--where", condition]
    for name in ReadSettings.model_fields:
        if (value := given[name]) is not None:
            words += [f"--{name.replace('_', '-')}", _as_typed(value)]
    return shlex.join([*words, "--out", "verified"])


def _as_typed(value: str | int | list[str]) -> str:
    if isinstance(value, list):
        return ",".join('"' + item.replace('"', '""') + '"' for item in value)
    return str(value)


def _summarise(result: dict[str, Any], output: OutputFolder) -> Summary:
    facts = {
        "Fingerprint": result["population_fingerprint"],
        "Seed": result["seed"],
        **(gap_facts(result) if "fairness" in result else {}),
        "Verify": result["verify"],
        "Report": output.show(REPORT),
    }
    title = f"Drew an honest uniform sample: {result['size']:,} of {result['input']['selected_rows']:,} rows"
    return Summary(title, facts, tuple(result["warnings"]))
