"""The rows behind findings, as a file and as a report shows them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otdist.tables import ROW

from ..output.folder import OutputFolder

ROWS = "rows.parquet"
_SHOWN_ROWS = 5
_LONGEST_CELL = 60


def write_rows(examples: pa.Table, output: OutputFolder) -> None:
    with output.open(ROWS) as file:
        pq.write_table(examples, file)


def cells(rows: pa.Table) -> list[list[str]]:
    """The first few rows as text, under their header."""
    columns = (
        (_times(each) if pa.types.is_temporal(each.type) else each).to_pylist()
        for each in rows[:_SHOWN_ROWS].columns
    )
    return [
        ["row" if name == ROW else name for name in rows.schema.names],
        *(list(map(_cell, line)) for line in zip(*columns, strict=True)),
    ]


def _times(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(f'{each:.3g}' for each in value[:3] if each is not None)}, …]"
    if value is None or value != value:
        return "(missing)"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
