"""Put repaired values back among a table's other columns, and label the rows as repaired."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...execution.executor import Executor
from ...execution.fold import Fold, Rows, run
from ...execution.parquet_parts import ParquetParts, Part
from ...rows.source import Source, power_of_two_up_to
from ...tables.selection.rows import ROW, Selection, as_written
from ..labels import LABEL_FORMAT, inherited, notice_column, numbered
from .domains import Domain
from .repairer import Repairer, columns_of

NOTICE = (
    "These numbers were altered so that they show less of each row's group. They are not what was observed, and are "
    "no evidence of how anyone was treated."
)


class _Labelling:
    """Makes finished rows from a batch of the table, and its repaired values."""

    def __init__(self, selection: Selection, repairer: Repairer) -> None:
        table = selection.table
        self.names = [column.name for column in table.columns if not column.unread]
        self.domains = repairer.domains
        self.is_numbered = selection.rows < table.rows
        self.label = LABEL_FORMAT | {
            "repaired": True,
            "notice": NOTICE,
            "fingerprint": table.fingerprint,
            "amount": repairer.amount,
            "sensitive": repairer.groups.columns,
            "columns": list(repairer.domains),
        }
        self.notice = f"repaired by {', '.join(repairer.groups.columns)}, amount {repairer.amount:g}"

    def __call__(self, batch: pa.RecordBatch, values: np.ndarray) -> pa.Table:
        rows, numbers = as_written(_with_values(batch, self.domains.items(), values), self.names)
        if self.is_numbered:
            rows = numbered(rows, numbers)
        label = inherited(rows) | self.label
        # A column, because most readers of Parquet drop its metadata.
        notices = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), len(rows)), [self.notice])
        rows = rows.append_column(notice_column(rows.column_names), notices)
        return rows.replace_schema_metadata({"otdist": json.dumps(label)})


def repaired_batches(
    selection: Selection, repairer: Repairer, values: Source | None = None
) -> Iterator[pa.Table]:
    """All the rows in order, some at a time. The repaired `values` are worked out here unless they are given."""
    labelling = _Labelling(selection, repairer)
    size = selection.table.chunk_rows
    blocks = None if values is None else iter(values.blocks(0, len(values), size))
    for batch in selection.columns([*labelling.names, ROW]).blocks(0, selection.rows, size):
        yield labelling(batch, repairer(batch) if blocks is None else next(blocks))


def write_repaired(
    selection: Selection, repairer: Repairer, values: Source, parts: ParquetParts, executor: Executor
) -> list[Part]:
    labelling = _Labelling(selection, repairer)
    rows = Rows(executor, selection.columns([*labelling.names, ROW]), values)
    block = power_of_two_up_to(selection.table.chunk_rows)
    return run(rows, Fold("writing rows", partial(_write, labelling, parts), block=block, resumable=False))[0]


def _write(
    labelling: _Labelling, parts: ParquetParts, start: int, batch: pa.RecordBatch, values: np.ndarray
) -> list[Part]:
    rows = labelling(batch, values)
    # Repaired fractions hardly repeat, and looking for repeats would take most of the time.
    repeating = [field.name for field in rows.schema if not pa.types.is_floating(field.type)]
    return parts.write(str(start), rows, use_dictionary=repeating)


def _with_values(
    batch: pa.RecordBatch, domains: Iterable[tuple[str, Domain]], values: np.ndarray
) -> pa.RecordBatch:
    for (name, domain), column in zip(domains, np.ascontiguousarray(values.T), strict=True):
        new = batch[name]
        before = columns_of(batch, [name])[name]
        if not _can_hold(new.type, domain):
            new = new.cast(pa.float64(), safe=False)
        if (is_moved := (column != before) & ~np.isnan(before)).any():
            if pa.types.is_time(new.type):
                moved = pa.array(np.rint(column * 1e6).astype(np.int64), pa.time64("us"))
            else:
                moved = pa.array(column if pa.types.is_floating(new.type) else column.astype(np.int64))
            # The other rows keep their very bits, which a float does not hold for every type.
            new = pc.if_else(is_moved, moved.cast(new.type, safe=False), new)
        batch = batch.set_column(batch.schema.get_field_index(name), name, new)
    return batch


def _can_hold(kind: pa.DataType, domain: Domain) -> bool:
    """False only for new rows, as when their prices happen to be whole and so were read as integers."""
    if pa.types.is_floating(kind):
        return bool(kind.bit_width >= np.finfo(domain.dtype).bits)
    if not (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return True
    limits = np.iinfo(kind.to_pandas_dtype()) if pa.types.is_integer(kind) else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    return domain.is_whole and low <= domain.low and domain.high <= high
