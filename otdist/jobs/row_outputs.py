"""A job's outputs with one entry for each row of a table."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..execution.executor import Executor
from ..execution.fold import Fold, Rows, run
from ..execution.outputs import deliver, kept_if_small
from ..rows.row_array import RowArray
from ..rows.source import Source, joined
from ..tables.selection.rows import InTableRows, Selection


def by_table_row(
    stage: str,
    values: Source,
    selection: Selection,
    executor: Executor,
    out: str | None,
    origins: Sequence[Source],
    **attributes: Any,
) -> RowArray:
    """Spread the `values` of the selected rows over all the table's rows, with NaN or -1 in the others.

    With `out`, they are written to that Zarr array, which is no more readable than the files behind `origins`.
    """
    spread: Source = InTableRows(values, selection)
    if out is None:
        spread = kept_if_small(stage, spread, executor, [spread])
    return deliver(stage, spread, executor, out, origins, **attributes)


def at_rows(values: RowArray, executor: Executor, rows: np.ndarray) -> np.ndarray:
    """The entries at some rising row numbers, from one pass, since indexing would load the whole array."""
    source = values.source
    fold = Fold("look up rows", partial(_within_block, rows), finish=joined)
    return run(Rows(executor.local() if source.on_driver else executor, source), fold)[0]


def _within_block(rows: np.ndarray, start: int, block: np.ndarray) -> list[np.ndarray]:
    first, last = np.searchsorted(rows, [start, start + len(block)])
    return [block[rows[first:last] - start]]
