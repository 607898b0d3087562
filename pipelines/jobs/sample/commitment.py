"""What the fingerprint job, the honest draw and its verification share: the population, and its sample."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.fairness.sampling import RULE, honest_rows, population_fingerprint
from otdist.jobs import read_table
from otdist.tables import ANY_PURPOSE, Purpose, Selection, Table, find_inputs, select_rows, take_rows

from ...runtime.run import HostedRun
from .files import numbered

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

    def describe(self) -> dict[str, Any]:
        return {"rule": RULE, "population_fingerprint": self.fingerprint}


def read_population(
    settings: Any,
    run: HostedRun,
    check_names: Callable[[Sequence[str]], object] = len,
    explains_sample: Callable[[Commitment], bool] | None = None,
) -> Commitment:
    """`settings` has `tables`, `where`, the options for reading, and perhaps the `fingerprint` to expect.

    A commitment holds for ever. So if today's reading does not give the fingerprint or, without one, the sample in
    question, the earlier readings are tried too.
    """
    expected = getattr(settings, "fingerprint", None)

    def all_used(names: Sequence[str]) -> None:
        check_names(names)

    def read(purpose: Purpose) -> Commitment:
        table = run.stage(
            read_table, settings.tables, settings.read_options(), run, all_used, purpose=purpose
        )
        return run.stage(fingerprint_population, table, settings.where, run.executor, expected)

    def fits(population: Commitment) -> bool:
        return bool(expected) or explains_sample is None or explains_sample(population)

    def earlier() -> Commitment | None:
        for purpose, warning in _EARLIER_READINGS.items():
            with suppress(InputError):
                has_files = any(
                    each.table is None for each in find_inputs(settings.tables, earlier_rules=True)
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
