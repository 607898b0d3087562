"""An honest sample of a table: its stages and its result."""

import shlex
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import pyarrow as pa

from ...execution.executor import Executor
from ...jobs.result import Summary
from ...jobs.run import Run
from ...tables.readers.read_options import ReadOptions
from ...tables.selection.rows import RowFilter
from ...tables.surveys import profile_columns, select_rows
from ...tables.table import Table
from ..honest.commitment import draw_rows, read_population
from ..labels import labelled
from .choices import SampleChoices
from .describing import absent_groups, describe_fairness, parity_gap
from .population import cells_of, check_names
from .sample_result import Sample

_NOTICE_IN_EACH_ROW = "honest uniform sample: check it with otdist verify"
_SHORTEST_SAFE_SEED = 16
_USUAL_FILE = "sample.parquet"


@dataclass(frozen=True, eq=False, repr=False)
class HonestSample(Sample):
    """A uniform sample, which anyone who has the population can check with `verify`."""

    biased: ClassVar[bool] = False
    notice: ClassVar[str] = (
        "This is an honest uniform sample. Its rows are fixed by the population's fingerprint and the seed, "
        "and anyone who has the population can check that with otdist verify."
    )
    _verify_options: tuple[str, ...]
    saved_as: str = _USUAL_FILE
    """The file that the summary's command `otdist verify` names."""

    @property
    def fingerprint(self) -> str:
        """The population's."""
        return self._record["population_fingerprint"]

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | {
            "verify": _verify_command(self.tables, self.saved_as, self._verify_options)
        }

    def _summarise(self) -> Summary:
        facts = {"Fingerprint": self.fingerprint, "Seed": self._record["seed"], **self._gap_facts()}
        return Summary(self._title("an honest uniform"), facts | {"Verify": self._figures()["verify"]})


def honest_sample(given: Any, choices: SampleChoices, options: ReadOptions, run: Run) -> HonestSample:
    assert choices.size is not None
    seed = str(choices.seed)
    population = read_population(
        given, choices.where, options, run, choices.fingerprint, lambda names: check_names(names, choices)
    )
    table = population.selection.table
    rows = run.stage(draw_rows, population, seed, choices.size, run.executor)
    record = {"seed": seed, **population.describe(given)}
    tables = tuple(record["input"]["tables"])
    verify_options = _verify_options(population.fingerprint, choices, options)
    label = {
        "biased": False,
        "notice": HonestSample.notice,
        "size": len(rows),
        **{key: value for key, value in record.items() if key != "input"},
        "verify": _verify_command(tables, _USUAL_FILE, verify_options),
        "literal": table.is_literal,
    }
    if choices.sensitive:
        record |= run.stage(measure_fairness, table, rows, choices, run.executor)
        run.warn(*absent_groups(record["fairness"]))
    if len(seed) < _SHORTEST_SAFE_SEED:
        run.warn(
            "The seed is short. An owner who can guess it can arrange the table to suit it before giving the "
            f"fingerprint, so choose {_SHORTEST_SAFE_SEED} or more random characters."
        )
    rows = labelled(rows, _NOTICE_IN_EACH_ROW, label)
    return HonestSample(rows, tables, record, choices.min_group, verify_options, warnings=run.warnings)


def measure_fairness(table: Table, rows: pa.Table, choices: SampleChoices, executor: Executor) -> dict:
    """Only rows with a group, an outcome and any label count here, though the others could be drawn too."""
    complete = select_rows(table, choices.where, executor, required=choices.cell_columns)
    cells = cells_of(profile_columns(complete, choices.cell_columns, executor), choices)
    (batch,) = rows.combine_chunks().to_batches()
    drawn = cells.count(batch.filter(RowFilter(required=complete.row_filter.required).mask(batch)))
    fair = describe_fairness(cells, cells.counts(complete, executor), drawn, choices.min_group)
    return {
        "parity_gap": parity_gap(fair),
        "fairness": fair | {"incomplete_rows": complete.incomplete},
    }


def _verify_command(tables: tuple[str, ...], sample: str, options: tuple[str, ...]) -> str:
    """A frame has no path, so TABLE stands for a file of its rows."""
    return shlex.join(
        ["otdist", "verify", *(tables or ["TABLE"]), "--sample", sample, *options, "--out", "verified"]
    )


def _verify_options(fingerprint: str, choices: SampleChoices, options: ReadOptions) -> tuple[str, ...]:
    words = ["--fingerprint", fingerprint, "--seed", str(choices.seed), "--size", str(choices.size)]
    for condition in choices.where:
        words += ["--where", condition]
    for each in fields(options):
        if (value := getattr(options, each.name)) != each.default:
            words += [f"--{each.name.replace('_', '-')}", _as_typed(value)]
    return tuple(words)


def _as_typed(value: str | int | tuple[str, ...]) -> str:
    if isinstance(value, tuple):
        return ",".join('"' + item.replace('"', '""') + '"' for item in value)
    return str(value)
