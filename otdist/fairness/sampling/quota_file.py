"""Quotas from a table with a row for each cell: the columns that make the cells, and `count`."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...tables.names import resolve
from ...tables.opening import open_table
from ...tables.selection.groups import Cells
from ...tables.selection.rows import load_rows

_ARGUMENT = "`quotas`"
_MAX_ROWS = 4096


def read_quota_file(given: Any) -> pa.Table:
    table = open_table(given)
    if table.rows > _MAX_ROWS:
        raise InputError(f"{_ARGUMENT}: the table has {table.rows:,} rows, but should have one for each cell")
    return load_rows(table)


def quotas_from(file: pa.Table, cells: Cells, counts: np.ndarray, size: int | None) -> np.ndarray:
    """Quotas shaped like `counts`. A cell that the file leaves out gets none."""
    columns = [resolve(name, file.column_names, _ARGUMENT) for name in (*cells.columns, "count")]
    quotas = np.zeros(counts.size, np.int64)
    seen = set()
    for row in file.to_pylist():
        *values, count = (row[name] for name in columns)
        cell = _cell(cells, values)
        name = cells.names[cell]
        available = counts.flat[cell]
        if cell in seen:
            raise InputError(f"{_ARGUMENT}: {name} is listed twice")
        if type(count) not in (int, float) or count < 0 or count % 1:
            raise InputError(
                f"{_ARGUMENT}: the count for {name} must be a whole number from 0, not {count!r}"
            )
        if count > available:
            raise InputError(f"{_ARGUMENT}: {name} has {available:,} rows, so it cannot give {count:,}")
        seen.add(cell)
        quotas[cell] = count
    total = int(quotas.sum())
    if not total:
        raise InputError(f"{_ARGUMENT}: every count is 0")
    if size not in (None, total):
        raise InputError(f"{_ARGUMENT}: the counts add up to {total:,}, but `size` is {size:,}")
    return quotas.reshape(counts.shape)


def _cell(cells: Cells, values: list) -> int:
    if None in values:
        raise InputError(f"{_ARGUMENT}: a row has no value for {cells.columns[values.index(None)]!r}")
    classes = [part.find(str(value), _ARGUMENT) for part, value in zip(cells.parts, values, strict=True)]
    return int(np.ravel_multi_index(classes, [part.size for part in cells.parts]))
