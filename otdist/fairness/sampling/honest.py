"""An honest sample of a table: its stages and its result."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from ...execution.executor import Executor
from ...jobs.result import Summary
from ...jobs.run import Run
from ...tables.names import listed
from ...tables.readers.read_options import ReadOptions
from ...tables.selection.rows import RowFilter
from ...tables.surveys import profile_columns, select_rows
from ...tables.table import Table
from ..honest.commitment import draw_rows, read_population
from ..labels import inherited, labelled
from .choices import SampleChoices
from .describing import absent_groups, describe_fairness, parity_gap
from .population import cells_of, check_names
from .sample_result import Sample

_NOTICE_IN_EACH_ROW = "honest uniform sample: check it with otdist verify"
_SHORTEST_SAFE_SEED = 16


@dataclass(frozen=True, eq=False, repr=False)
class HonestSample(Sample):
    """A uniform sample, which anyone who has the population can check with `verify`."""

    biased: ClassVar[bool] = False
    notice: ClassVar[str] = (
        "This is an honest uniform sample. Its rows are fixed by the population's fingerprint and the seed, "
        "and anyone who has the population can check that with otdist verify."
    )
    verify_command: str | None = None
    """The command line that checks the saved sample. Only the command, which saves it, can give one."""

    @property
    def fingerprint(self) -> str:
        """The population's."""
        return self._record["population_fingerprint"]

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | ({"verify": self.verify_command} if self.verify_command else {})

    def _summarise(self) -> Summary:
        facts = {"Fingerprint": self.fingerprint, "Seed": self._record["seed"], **self._gap_facts()}
        if self.verify_command:
            facts["Verify"] = self.verify_command
        return Summary(self._title("an honest uniform"), facts)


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
    label = {
        "biased": False,
        "notice": HonestSample.notice,
        "size": len(rows),
        **{key: value for key, value in record.items() if key != "input"},
        **table.reading.to_json(),
    }
    if choices.sensitive:
        record |= run.stage(measure_fairness, table, rows, choices, run.executor)
        run.warn(*absent_groups(record["fairness"]))
    if len(seed) < _SHORTEST_SAFE_SEED:
        run.warn(
            "The seed is short. An owner who can guess it can arrange the table to suit it before giving the "
            f"fingerprint, so choose {_SHORTEST_SAFE_SEED} or more random characters."
        )
    if notices := inherited(rows).get("input_notices"):
        run.warn(
            f"The table is itself labelled {listed(notices)}. This is an honest sample of that table only."
        )
    rows = labelled(rows, _NOTICE_IN_EACH_ROW, label)
    return HonestSample(rows, tables, record, choices.min_group, warnings=run.warnings)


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
