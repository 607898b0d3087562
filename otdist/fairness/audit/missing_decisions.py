"""A baseline whose decisions are only partly filled in, beside a sample that may have them all."""

import math

import numpy as np

from ...execution.executor import Executor
from ...rows.source import joined
from ...tables.selection.rows import ROW, RowFilter, Selection
from .membership import copies_in, earlier_copies
from .spreadsheet_rounding import rounded_like

# In standard deviations of a count. So few rows on the wrong side move no test much.
_TOLERATED = 0.25


def rows_without_record(
    sample: Selection,
    everyone: Selection,
    recorded: Selection,
    others: list[str] | None,
    decisions: list[str],
    executor: Executor,
) -> np.ndarray | None:
    """The sample's rows whose decision the baseline lacks; the rest are a random draw of the `recorded` rows.

    They are found by the `others` columns, if the baseline is the population. None if too many cannot be told.
    """
    rows = joined(list(sample.batches(0, sample.rows, [ROW, *decisions])))
    is_decided = RowFilter(required=tuple(decisions)).mask(rows)
    found = np.zeros(len(rows), bool)
    chances = np.full(len(rows), 1 - recorded.rows / everyone.rows)
    if others is not None:
        (_, twins), (_, recorded_twins), (digests, copies) = (
            copies_in(rounded_like(table, sample, names), sample, names, executor)
            for table, names in [(everyone, others), (recorded, others), (recorded, [*others, *decisions])]
        )
        found = is_decided & (twins > recorded_twins) & (earlier_copies(digests) >= copies)
        chances = 1 - np.maximum(1, recorded_twins) / np.maximum(1, twins)
    # A sample that has gaps of its own, and none filled in, was drawn from the table as it is.
    is_as_drawn = not found.any() and np.count_nonzero(~is_decided) >= chances.sum() / 2
    if is_as_drawn or chances[is_decided & ~found].sum() <= _TOLERATED * math.sqrt(len(rows)) / 2:
        return rows[ROW].to_numpy()[found]
    return None
