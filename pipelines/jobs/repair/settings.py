"""The repair job's settings."""

from typing import Annotated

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

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.tables, self.apply) if self.apply else self.tables
