"""The rows that a sample is drawn from, as points and as cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from otdist.execution import Executor
from otdist.jobs import used_columns
from otdist.tables import (
    Cells,
    FeatureChoice,
    Profile,
    Survey,
    Table,
    choose_cells,
    survey_table,
)

from .settings import SampleSettings


@dataclass(frozen=True, eq=False)
class Population(Survey):
    cells: Cells
    counts: np.ndarray
    """The rows in each cell."""


def check_names(columns: Sequence[str], settings: SampleSettings) -> list[str]:
    """Refuse a misspelt column before any pass over the rows, and give those that the draw depends on."""
    named = {
        "sensitive": settings.sensitive,
        "outcome": [] if settings.outcome is None else [settings.outcome],
        "label": [settings.label] if settings.label else [],
        "features": settings.features or (),
        "exclude": settings.exclude,
    }
    return used_columns(named, settings.where, columns)


def cells_of(profile: Profile, settings: SampleSettings) -> Cells:
    assert settings.outcome is not None
    labels = settings.label, settings.label_positive
    return choose_cells(profile, settings.sensitive, settings.outcome, settings.positive, *labels)


def survey_population(table: Table, settings: SampleSettings, executor: Executor) -> Population:
    assert settings.outcome is not None
    choice = FeatureChoice(settings.features, settings.exclude, [settings.outcome], settings.sensitive)
    # The report draws every column.
    survey = survey_table(table, executor, choice, settings.where, settings.cell_columns, also=table.names)
    cells = cells_of(survey.profile, settings)
    return Population(**vars(survey), cells=cells, counts=cells.counts(survey.selection, executor))
