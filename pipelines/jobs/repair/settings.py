"""The repair job's settings."""

from typing import Annotated, Self

from pydantic import model_validator

from ...settings import COLUMNS, InputSettings, JobSettings, Seed, SelectionSettings, Tables, Url, option


class RepairSettings(JobSettings, InputSettings, SelectionSettings):
    tables: Tables
    sensitive: Annotated[
        tuple[str, ...],
        option("COL,...", "The columns whose values make the groups.", commas=True),
    ] = ()
    amount: Annotated[
        float, option("SHARE", "How far to move, from 0 for not at all to 1 for all the way.", ge=0, le=1)
    ] = 1.0
    outcome: Annotated[
        tuple[str, ...],
        option("COL,...", "Decisions or labels, which stay as they are.", COLUMNS, commas=True),
    ] = ()
    apply: Annotated[
        Url | None,
        option("FILE", "Apply an earlier run's repair.otdist to these rows, instead of fitting one."),
    ] = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _applies_as_fitted(self) -> Self:
        # The function cannot tell a default from the same value given on purpose.
        if self.apply and (given := sorted(self.model_fields_set & {"amount", "seed"})):
            raise ValueError(f"--apply repeats a repair as it was fitted: leave out --{given[0]}")
        return self

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, self.apply) if self.apply else self.tables
