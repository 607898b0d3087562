"""The rows that a sample is drawn from, as points and as cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...execution.executor import Executor
from ...jobs.reading import used_columns
from ...tables.profile import Profile
from ...tables.selection.groups import Cells, choose_cells
from ...tables.surveys import FeatureChoice, Survey, survey_table
from ...tables.table import Table
from .choices import SampleChoices


@dataclass(frozen=True, eq=False)
class Population(Survey):
    cells: Cells
    counts: np.ndarray
    """The rows in each cell."""


def check_names(columns: Sequence[str], choices: SampleChoices) -> list[str]:
    """Refuse a misspelt column before any pass over the rows, and give those that the draw depends on."""
    named = {
        "sensitive": choices.sensitive,
        "outcome": [] if choices.outcome is None else [choices.outcome],
        "label": [choices.label] if choices.label else [],
        "features": choices.features,
        "exclude": choices.exclude,
    }
    return used_columns(named, choices.where, columns)


def cells_of(profile: Profile, choices: SampleChoices) -> Cells:
    assert choices.outcome is not None
    labels = choices.label, choices.label_positive
    return choose_cells(profile, choices.sensitive, choices.outcome, choices.positive, *labels)


def survey_population(table: Table, choices: SampleChoices, executor: Executor) -> Population:
    assert choices.outcome is not None
    choice = FeatureChoice(choices.features or None, choices.exclude, [choices.outcome], choices.sensitive)
    # The report draws every column.
    survey = survey_table(table, executor, choice, choices.where, choices.cell_columns, also=table.names)
    cells = cells_of(survey.profile, choices)
    return Population(**vars(survey), cells=cells, counts=cells.counts(survey.selection, executor))
