"""What the fingerprint job, the honest draw and its verification share: the population, and its sample."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from otdist.errors import InputError
from otdist.execution import Executor
from otdist.sampling import RULE, honest_rows, population_fingerprint
from otdist.tables import Selection, Table, select_rows, take_rows

from .files import numbered


@dataclass(frozen=True, eq=False)
class Commitment:
    selection: Selection
    fingerprint: str

    def describe(self) -> dict[str, Any]:
        return {"rule": RULE, "population_fingerprint": self.fingerprint}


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
