"""The columns and metadata that say where a table's rows came from, and how they were chosen."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from ..tables.schema import distinct_names

ROW_COLUMN = "otdist_row"
NOTICE_COLUMN = "otdist_notice"
LABEL_FORMAT = {"format_version": 1}


def notice_column(columns: list[str]) -> str:
    """A name that none of `columns` has, since a sample of a sample already holds the usual one."""
    return distinct_names([*columns, NOTICE_COLUMN])[-1]


def numbered(rows: pa.Table, numbers: np.ndarray) -> pa.Table:
    """`rows`, after a column of their numbers in the table that they came from."""
    name = distinct_names([*rows.column_names, ROW_COLUMN])[-1]
    return rows.add_column(0, name, pa.array(numbers, pa.int64()))


def inherited(rows: pa.Table) -> dict[str, list[str]]:
    """For a label: the notices that `rows` already carry, if their table was itself sampled or repaired."""
    columns = (rows[name] for name in rows.column_names if name.startswith(NOTICE_COLUMN))
    notices = [str(each) for column in columns for each in column.unique().drop_null().to_pylist()]
    return {"input_notices": notices} if notices else {}


def labelled(rows: pa.Table, notice: str, label: dict[str, Any]) -> pa.Table:
    """Numbered `rows`, with the `notice` in every one and the `label` as metadata."""
    label = LABEL_FORMAT | label | inherited(rows)
    # A column, because CSV has no metadata and most readers of Parquet drop it.
    rows = rows.add_column(1, notice_column(rows.column_names), pa.repeat(notice, len(rows)))
    return rows.replace_schema_metadata({"otdist": json.dumps(label)})
