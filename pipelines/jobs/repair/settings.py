"""The repair job's settings."""

from typing import Annotated

from ...settings import COLUMNS, InputSettings, JobSettings, Seed, SelectionSettings, Tables, option


class RepairSettings(JobSettings, InputSettings, SelectionSettings):
    tables: Tables
    sensitive: Annotated[
        tuple[str, ...],
        option("COL,...", "The columns whose values make the groups.", commas=True, min_length=1),
    ]
    amount: Annotated[
        float, option("SHARE", "How far to move, from 0 for not at all to 1 for all the way.", ge=0, le=1)
    ] = 1.0
    outcome: Annotated[
        tuple[str, ...],
        option("COL,...", "Decisions or labels, which stay as they are.", COLUMNS, commas=True),
    ] = ()
    seed: Seed = 0

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.tables

    @property
    def named_columns(self) -> dict[str, tuple[str, ...]]:
        flags = "features", "exclude", "sensitive", "outcome"
        return {flag: getattr(self, flag) or () for flag in flags}
