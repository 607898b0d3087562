"""What `fingerprint`, an honest `sample` and `verify` share: the committed population, and the rows drawn from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...jobs.describing import describe_input
from ...jobs.reading import paths_of, read_table
from ...jobs.run import Run
from ...tables.readers.inputs import find_inputs
from ...tables.readers.read_options import ANY_PURPOSE, Purpose, ReadOptions
from ...tables.selection.rows import Selection, take_rows
from ...tables.surveys import select_rows
from ...tables.table import Table
from ..labels import numbered
from .rule import RULE, honest_rows, population_fingerprint

_EARLIER_READINGS = {
    Purpose(earlier_rules=True): (
        "The commitment is to the files as an earlier otdist read them, which may differ in decimals' last digits, "
        "quoted numbers, merged cells, rows of totals or a Delta table's deleted rows."
    ),
    Purpose(literal=True): (
        "The commitment is to the files read literally, with accents, dates, durations and folders' keys as written."
    ),
}


@dataclass(frozen=True, eq=False)
class Commitment:
    selection: Selection
    fingerprint: str

    def describe(self, given: Any) -> dict[str, Any]:
        """For result.json. `given` is the table as the caller gave it."""
        return {
            "rule": RULE,
            "population_fingerprint": self.fingerprint,
            "input": describe_input(given, self.selection),
        }


def read_population(
    given: Any,
    where: tuple[str, ...],
    options: ReadOptions,
    run: Run,
    expected: str | None = None,
    check_names: Callable[[Sequence[str]], object] = len,
    explains_sample: Callable[[Commitment], bool] | None = None,
) -> Commitment:
    """Read a table and take its fingerprint, which must be the `expected` one if that is given.

    A commitment holds for ever. So if today's reading does not give the fingerprint or, without one, the sample in
    question, the earlier readings are tried too.
    """
    paths = paths_of(given)

    def all_used(names: Sequence[str]) -> None:
        check_names(names)

    def read(purpose: Purpose) -> Commitment:
        table = run.stage(read_table, given, options, run, all_used, purpose=purpose)
        return run.stage(fingerprint_population, table, where, run.executor, expected)

    def fits(population: Commitment) -> bool:
        return bool(expected) or explains_sample is None or explains_sample(population)

    def earlier() -> Commitment | None:
        for purpose, warning in _EARLIER_READINGS.items():
            with suppress(InputError):
                has_files = paths and any(
                    each.table is None for each in find_inputs(paths, earlier_rules=True)
                )
                if has_files and fits(population := read(purpose)):
                    run.warn(warning)
                    return population
        return None

    try:
        population = read(ANY_PURPOSE)
    except InputError:
        if (expected or explains_sample) and (found := earlier()):
            return found
        raise
    return population if fits(population) else earlier() or population


def fingerprint_population(
    table: Table, where: tuple[str, ...], executor: Executor, expected: str | None = None
) -> Commitment:
    selection = select_rows(table, where, executor)
    found = population_fingerprint(selection, executor)
    if expected and found != expected:
        raise InputError(
            f"This is not the population that `fingerprint` names: its fingerprint is {found}. "
            "A name, a value or the order of the rows differs, or else `where` or an option for reading does"
        )
    return Commitment(selection, found)


def draw_rows(population: Commitment, seed: str, size: int, executor: Executor) -> pa.Table:
    """The sample's rows, after a column of their numbers in the table."""
    selection = population.selection
    if size > selection.rows:
        raise InputError(f"`size` {size} is more than the population's {selection.rows:,} rows")
    positions = honest_rows(population.fingerprint, seed, selection.rows, size)
    return numbered(*take_rows(selection, positions, executor))
