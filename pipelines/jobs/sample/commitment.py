"""What the fingerprint job, the honest draw and its verification share: the population, and its sample."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.sampling import RULE, honest_rows, population_fingerprint
from otdist.tables import Purpose, Selection, Table, find_inputs, select_rows, take_rows

from ...running import Run
from ...tables import read_table
from .files import numbered

LITERAL = "The commitment is to the files read literally, with accents, dates, durations and folders' keys as written."


@dataclass(frozen=True, eq=False)
class Commitment:
    selection: Selection
    fingerprint: str

    def describe(self) -> dict[str, Any]:
        return {"rule": RULE, "population_fingerprint": self.fingerprint}


def read_population(
    settings: Any, run: Run, check_names: Callable[[Sequence[str]], object] = len, is_literal: bool = False
) -> Commitment:
    """`settings` has `tables`, `where`, the options for reading, and perhaps the `fingerprint` to expect."""

    def all_used(names: Sequence[str]) -> None:
        check_names(names)

    expected = getattr(settings, "fingerprint", None)
    options = settings.read_options()
    try:
        table = run.stage(
            read_table, settings.tables, options, run, all_used, purpose=Purpose(literal=is_literal)
        )
        return run.stage(fingerprint_population, table, settings.where, run.executor, expected)
    except InputError:
        if expected and not is_literal and (literal := read_literally(settings, run, check_names)):
            run.warn(LITERAL)
            return literal
        raise


def read_literally(
    settings: Any, run: Run, check_names: Callable[[Sequence[str]], object] = len
) -> Commitment | None:
    """A commitment holds for ever, and may have been made on that reading of the files."""
    with suppress(InputError):
        if any(each.table is None for each in find_inputs(settings.tables)):
            return read_population(settings, run, check_names, is_literal=True)
    return None


def fingerprint_population(
    table: Table, where: tuple[str, ...], executor: Executor, expected: str | None = None
) -> Commitment:
    selection = select_rows(table, where, executor)
    found = population_fingerprint(selection, executor)
    if expected and found != expected.lower():
        raise InputError(
            f"This is not the population that --fingerprint names: its fingerprint is {found}. "
            "A name, a value or the order of the rows differs, or else --where or an option for reading does"
        )
    return Commitment(selection, found)


def draw_rows(population: Commitment, seed: str, size: int, executor: Executor) -> pa.Table:
    """The sample's rows, after a column of their numbers in the table."""
    selection = population.selection
    if size > selection.rows:
        raise InputError(f"--size {size} is more than the population's {selection.rows:,} rows")
    positions = honest_rows(population.fingerprint, seed, selection.rows, size)
    return numbered(*take_rows(selection, positions, executor))
