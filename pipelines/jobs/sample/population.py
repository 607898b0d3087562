"""The rows that a sample is drawn from, as points and as cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otdist.execution import Executor
from otdist.rows import Source
from otdist.tables import (
    Cells,
    Encoding,
    Profile,
    Selection,
    Table,
    choose_cells,
    choose_encoding,
    resolve,
    scans,
)

from .settings import SampleSettings


@dataclass(frozen=True, eq=False)
class Population:
    selection: Selection
    profile: Profile
    encoding: Encoding
    cells: Cells
    counts: np.ndarray
    """The rows in each cell."""

    @property
    def points(self) -> Source:
        return self.encoding.points(self.selection)

    @property
    def groups(self) -> Source:
        return self.cells.source(self.selection)


def check_names(columns: Sequence[str], settings: SampleSettings) -> None:
    """Refuse a misspelt column before any pass over the rows."""
    named = {
        "--sensitive": settings.sensitive,
        "--outcome": [] if settings.outcome is None else [settings.outcome],
        "--label": [settings.label] if settings.label else [],
        "--features": settings.features or (),
        "--exclude": settings.exclude,
    }
    for flag, names in named.items():
        for name in names:
            resolve(name, columns, flag)


def survey_population(table: Table, settings: SampleSettings, executor: Executor) -> Population:
    assert settings.outcome is not None
    selection = scans.select(table, settings.where, executor, required=settings.cell_columns)
    profile = scans.profile(selection, [column.name for column in table.columns], executor)
    cells = choose_cells(
        profile,
        settings.sensitive,
        settings.outcome,
        settings.positive,
        settings.label,
        settings.label_positive,
    )
    encoding = choose_encoding(
        profile, settings.features, settings.exclude, never=[settings.outcome], always=settings.sensitive
    )
    return Population(selection, profile, encoding, cells, scans.cell_counts(selection, cells, executor))
