"""A deliberately biased sample of a table: its stages and its result."""

import weakref
from dataclasses import dataclass
from statistics import median
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ...execution.executor import Executor
from ...execution.outputs import check_output, deliver, label_array
from ...files.location import PathOrUrl
from ...jobs.describing import describe_columns, describe_input
from ...jobs.reading import read_table
from ...jobs.result import Summary
from ...jobs.run import Run
from ...rows.row_array import RowArray
from ...tables.distributions import Distribution, binning
from ...tables.leakage import Leak, finding_leaks
from ...tables.readers.read_options import ReadOptions
from ...tables.selection.rows import InTableRows, Selection
from ..labels import LABEL_FORMAT, labelled, numbered
from .choices import SampleChoices
from .describing import cautions, describe_fairness, describe_quotas, parity_gap
from .fast import case_control, fast_sbs
from .population import Population, check_names, survey_population
from .quota_file import quotas_from, read_quota_file
from .quotas import demographic_parity, equal_opportunity, equalised_odds
from .result import SamplingResult
from .sample_result import Sample
from .table_draw import TableSample, sample_table

_CRITERIA = {
    "demographic-parity": demographic_parity,
    "equal-opportunity": equal_opportunity,
    "equalised-odds": equalised_odds,
}
_SOLVER_FIGURES = (
    "converged",
    "steps",
    "passes",
    "objective",
    "held_out",
    "case_control",
    "lower_bound",
    "capped_mass",
)


@dataclass(frozen=True, eq=False, repr=False)
class BiasedSample(Sample):
    """Rows that were chosen to meet fairness quotas. They are no evidence of how the population was treated."""

    biased: ClassVar[bool] = True
    notice: ClassVar[str] = (
        "This is a deliberately biased sample. Its rows were chosen to meet quotas, not at random, "
        "so it is no evidence of how the population was treated."
    )
    inclusion: RowArray
    """The chance that each row of the table had of being drawn; 0 for a row that was left out."""
    distributions: tuple[tuple[Distribution, Distribution], ...]
    """Each column's histogram in the population and in the sample."""

    @property
    def distances(self) -> dict[str, float]:
        """Sliced W1 from the population: of this "sample", and the medians of "case_control" and "honest" ones."""
        return {name: self._record["distances"][name] for name in ("sample", "case_control", "honest")}

    @property
    def converged(self) -> bool | None:
        """Whether the solver reached its `tolerance`. Without one, it has no target to miss."""
        return self._record["converged"]

    def _summarise(self) -> Summary:
        columns = self._record["columns"]
        distance = "{sample:.3g} (case-control {case_control:.3g}, an honest sample {honest:.3g})"
        facts = self._gap_facts() | {
            "Distance": distance.format(**self.distances),
            "Columns": f"{len(columns['used']):,} used as features, {len(columns['left_out']):,} left out",
        }
        return Summary(self._title("a deliberately biased"), facts)


def biased_sample(
    given: Any,
    choices: SampleChoices,
    options: ReadOptions,
    run: Run,
    device: str,
    find_leaks: bool,
    inclusion_out: PathOrUrl | None,
) -> BiasedSample:
    check_output(inclusion_out)
    quota_file = None if choices.quotas is None else run.stage(read_quota_file, choices.quotas)
    table = run.stage(read_table, given, options, run, lambda names: check_names(names, choices))
    executor = run.executor
    population = run.stage(survey_population, table, choices, executor)
    selection = population.selection
    quotas = run.stage(set_quotas, population, quota_file, choices)
    solution = run.stage(solve, population, quotas, choices, executor, device)

    # The solver has a probability for each kept row. If it kept them all, those are the finished array.
    is_whole = selection.rows == table.rows
    first_out = inclusion_out if is_whole or inclusion_out is None else run.scratch("inclusion.zarr")
    drawn, distributions, leaks = run.stage(draw_sample, solution, population, choices, first_out, find_leaks)
    label = {
        "biased": True,
        "notice": BiasedSample.notice,
        "fingerprint": table.fingerprint,
        **table.reading.to_json(),
    }
    inclusion = run.stage(place_probabilities, drawn.inclusion, selection, inclusion_out, label, executor)
    # It may be computed from the run's temporary copy of the table, which must therefore last as long.
    weakref.finalize(inclusion, lambda kept: None, run)

    record = _describe(choices, population, quotas, drawn, solution) | {
        "input": describe_input(given, selection)
    }
    run.warn(*cautions(record["fairness"], population, leaks))
    rows = labelled(numbered(drawn.rows, drawn.row_numbers), "deliberately biased sample", label)
    tables = tuple(record["input"]["tables"])
    return BiasedSample(
        rows, tables, record, choices.min_group, inclusion, distributions, warnings=run.warnings
    )


def set_quotas(population: Population, file: pa.Table | None, choices: SampleChoices) -> np.ndarray:
    if file is not None:
        return quotas_from(file, population.cells, population.counts, choices.size)
    assert choices.size is not None
    criterion = _CRITERIA[choices.quota_rule]
    return criterion(population.counts, choices.size, population.cells.group_names, choices.rate)


def solve(
    population: Population, quotas: np.ndarray, choices: SampleChoices, executor: Executor, device: str
) -> SamplingResult:
    groups = population.cells.source(population.selection, population.counts)
    options: dict[str, Any] = {"seed": choices.seed, "client": executor.client, "device": device}
    if choices.method == "case-control":
        return case_control(population.points, groups, quotas.ravel(), **options)
    options |= choices.solver_options
    return fast_sbs(population.points, groups, quotas.ravel(), method=choices.method, **options)


def draw_sample(
    solution: SamplingResult,
    population: Population,
    choices: SampleChoices,
    out: PathOrUrl | None,
    find_leaks: bool,
) -> tuple[TableSample, tuple[tuple[Distribution, Distribution], ...], list[Leak]]:
    """The same pass finds each column's distribution, and the features that give the outcome away."""
    selection = population.selection
    names = [name for name, column in population.profile.items() if column.can_be_binned]
    others = [binning(selection, population.profile, names)]
    if find_leaks:
        outcomes = population.counts.reshape(-1, 2).sum(axis=0)
        others.append(
            finding_leaks(selection, population.cells.outcome, outcomes, population.encoding.columns)
        )
    drawn, (whole, *leaks) = sample_table(
        solution, population, int(choices.seed), choices.is_spread, out, others
    )
    return drawn, tuple((each, each.of(drawn.rows)) for each in whole.values()), leaks[0] if leaks else []


def place_probabilities(
    kept: RowArray, selection: Selection, out: PathOrUrl | None, label: dict[str, Any], executor: Executor
) -> RowArray:
    """Give the probabilities of the `kept` rows one entry for each row of the table, and label any file of them."""
    if selection.rows < selection.table.rows:
        kept = deliver("place probabilities", InTableRows(kept.source, selection, absent=0.0), executor, out)
    if out is not None:
        label_array(str(out), otdist=LABEL_FORMAT | label)
    return kept


def _describe(
    choices: SampleChoices,
    population: Population,
    quotas: np.ndarray,
    drawn: TableSample,
    solution: SamplingResult,
) -> dict[str, Any]:
    # Counted afresh from the drawn rows, so that no figure rests on the quotas having been met.
    counts = population.cells.count(drawn.rows)
    fair = describe_fairness(population.cells, population.counts, counts, choices.min_group)
    distances = drawn.comparison
    return {
        "seed": choices.seed,
        "parity_gap": parity_gap(fair),
        "distances": {
            "sample": distances.sample,
            "case_control": median(distances.case_control),
            "honest": median(distances.honest),
            "case_control_draws": list(distances.case_control),
            "honest_draws": list(distances.honest),
        },
        "columns": describe_columns(population.encoding),
        "quotas": describe_quotas(population, quotas, counts),
        "fairness": {"criterion": choices.quota_rule} | fair,
        "solver": {
            "method": choices.method,
            "draw": "spread" if choices.is_spread else "unspread",
            "slicing": None if choices.method == "case-control" else choices.slicing,
            **{name: getattr(solution, name) for name in _SOLVER_FIGURES},
            "history": [check._asdict() for check in solution.history],
        },
        "converged": None if choices.tolerance is None else bool(solution.converged),
    }
