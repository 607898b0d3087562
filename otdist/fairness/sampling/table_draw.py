"""Finish a biased sample of a table in one pass: store the probabilities, draw the rows, and measure them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...execution.budget import values_in_memory
from ...execution.fold import Fold, run
from ...execution.outputs import writing_array
from ...files.location import PathOrUrl
from ...rows.row_array import RowArray
from ...tables.selection.rows import ROW, as_written, take_rows
from ...tables.surveys import Survey
from .comparison import Comparison, comparing
from .draw import candidate_count, drawing
from .fast import LABEL
from .result import SamplingResult


@dataclass(frozen=True, eq=False)
class TableSample:
    rows: pa.Table
    row_numbers: np.ndarray
    inclusion: RowArray
    """With an entry for each of the selection's rows."""
    comparison: Comparison


def sample_table(
    solution: SamplingResult,
    survey: Survey,
    seed: int,
    spread: bool,
    out: PathOrUrl | None,
    others: Sequence[Fold] = (),
) -> tuple[TableSample, list[Any]]:
    """`solution` is for the survey's points, and its probabilities go to `out`, if that is given.

    The folds in `others` share the pass, and their results are returned second.
    """
    problem = solution._problem
    table = survey.selection.table
    inclusion = solution.inclusion.source
    candidates = min(candidate_count(problem.size), problem.population)
    fits = candidates * sum(field.row_bytes for field in table.fields) <= 4 * values_in_memory()
    carry = survey.selection.columns([*table.names, ROW]) if fits else None
    measures, compare = comparing(problem, seed)
    writing = [] if out is None else [writing_array("write probabilities", inclusion, out, description=LABEL)]
    drawn, subsample, population, *rest = run(
        problem.rows,
        drawing(problem, inclusion, seed, spread, carry),
        *measures,
        *others,
        *writing,
    )
    written = rest.pop() if writing else solution.inclusion
    rows, numbers = (
        as_written(drawn.carried, table.names)
        if fits
        else take_rows(survey.selection, drawn.positions, problem.executor)
    )
    return TableSample(
        rows, numbers, written, compare(survey.encoding.encode(rows), subsample, population)
    ), rest
