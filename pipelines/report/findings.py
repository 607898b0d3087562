"""The rows behind findings, as a file and as a report shows them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from otdist.drift import Finding
from otdist.tables import ROW, distinct_names

from ..output.folder import OutputFolder

ROWS = "rows.parquet"
_SHOWN_ROWS = 5
_LONGEST_CELL = 60


class Evidence(NamedTuple):
    labels: dict[str, Any]
    """What says which finding it is for."""
    finding: Finding
    rows: pa.Table
    """With their numbers last."""

    @property
    def cells(self) -> list[list[str]]:
        """The first few rows as text, under their header."""
        rows = self.rows[:_SHOWN_ROWS]
        lines = zip(
            *(
                each.to_pylist()
                if not pa.types.is_temporal(each.type)
                else each.cast(pa.string()).to_pylist()
                for each in rows.columns
            ),
            strict=True,
        )
        return [
            ["row" if name == ROW else name for name in rows.schema.names],
            *(list(map(_cell, line)) for line in lines),
        ]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(f'{each:.3g}' for each in value[:3] if each is not None)}, …]"
    text = "(missing)" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def write_rows(evidence: Sequence[Evidence], labels: pa.Schema, output: OutputFolder) -> None:
    """One table: the labels, the kind, the row's number, and then the columns that any finding shows."""
    head = labels.append(pa.field("kind", pa.string())).append(pa.field("row", pa.int64()))
    types: dict[str, set[pa.DataType]] = {}
    for each in evidence:
        for column in each.rows.drop_columns(ROW).schema:
            types.setdefault(column.name, set()).update({column.type} - {pa.null()})
    common = {name: own.pop() if len(own) == 1 else _either(own) for name, own in types.items()}
    names = distinct_names([*common, *head.names])
    names = (*names[len(common) :], *names[: len(common)])
    schema = pa.schema(zip(names, [*head.types, *common.values()], strict=True))
    tables = [schema.empty_table()]
    for each in evidence:
        count = len(each.rows)
        first = [pa.repeat(value, count) for value in (*each.labels.values(), each.finding.kind)]
        rest = [each.rows[name] if name in each.rows.schema.names else pa.nulls(count) for name in common]
        tables.append(pa.table([*first, each.rows[ROW], *rest], names).cast(schema, safe=False))
    with output.open(ROWS) as file:
        pq.write_table(pa.concat_tables(tables), file)


def _either(types: set[pa.DataType]) -> pa.DataType:
    """For a column whose type changes between partitions."""
    if types and all(map(pa.types.is_list, types)):
        return pa.list_(pa.float64())
    return pa.int64() if types and all(map(pa.types.is_integer, types)) else pa.large_string()
