"""The example rows of several findings, and the one table that holds them all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ...tables.schema import distinct_names
from ...tables.selection.rows import ROW
from .finding import Finding


class ExampleRows(NamedTuple):
    """The rows that contribute most to one finding."""

    labels: dict[str, Any]
    """Values that identify the finding, such as its period and its rank."""
    finding: Finding
    rows: pa.Table
    """The last column is `ROW`, which has the rows' numbers."""


def as_one_table(examples: Sequence[ExampleRows], labels: pa.Schema) -> pa.Table:
    """Its columns are the labels, the kind, the row's number, and then the columns that any finding shows."""
    head = labels.append(pa.field("kind", pa.string())).append(pa.field("row", pa.int64()))
    types: dict[str, set[pa.DataType]] = {}
    for each in examples:
        for column in each.rows.drop_columns(ROW).schema:
            types.setdefault(column.name, set()).update({column.type} - {pa.null()})
    common = {name: own.pop() if len(own) == 1 else _either(own) for name, own in types.items()}
    names = distinct_names([*common, *head.names])
    names = (*names[len(common) :], *names[: len(common)])
    schema = pa.schema(zip(names, [*head.types, *common.values()], strict=True))
    tables = [schema.empty_table()]
    for each in examples:
        count = len(each.rows)
        first = [pa.repeat(value, count) for value in (*each.labels.values(), each.finding.kind)]
        rest = [each.rows[name] if name in each.rows.schema.names else pa.nulls(count) for name in common]
        tables.append(pa.table([*first, each.rows[ROW], *rest], names).cast(schema, safe=False))
    return pa.concat_tables(tables)


def _either(types: set[pa.DataType]) -> pa.DataType:
    """For a column whose type changes between partitions."""
    if types and all(map(pa.types.is_list, types)):
        return pa.list_(pa.float64())
    return pa.int64() if types and all(map(pa.types.is_integer, types)) else pa.large_string()
