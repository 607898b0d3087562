"""Put repaired values back among a table's other columns, and label the rows as repaired."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...rows.source import Source, in_blocks
from ...tables.selection.rows import ROW, Selection, as_written
from ..labels import LABEL_FORMAT, inherited, notice_column, numbered
from .domains import Domain
from .repairer import Repairer, columns_of

NOTICE = (
    "These numbers were altered so that they show less of each row's group. They are not what was observed, and are "
    "no evidence of how anyone was treated."
)


def repaired_batches(
    selection: Selection, repairer: Repairer, values: Source | None = None
) -> Iterator[pa.Table]:
    """All the rows in order, some at a time. The repaired `values` are worked out here unless they are given."""
    table = selection.table
    names = [column.name for column in table.columns if not column.unread]
    label = LABEL_FORMAT | {
        "repaired": True,
        "notice": NOTICE,
        "fingerprint": table.fingerprint,
        "amount": repairer.amount,
        "sensitive": repairer.groups.columns,
        "columns": list(repairer.domains),
    }
    notice = pa.array([f"repaired by {', '.join(repairer.groups.columns)}, amount {repairer.amount:g}"])
    batches = in_blocks(selection.batches(0, selection.rows, [*names, ROW]), table.chunk_rows)
    blocks = None if values is None else iter(values.blocks(0, len(values), table.chunk_rows))
    for batch in batches:
        block = repairer(batch) if blocks is None else next(blocks)
        rows, numbers = as_written(_with_values(batch, repairer.domains.items(), block), names)
        if selection.rows < table.rows:
            rows = numbered(rows, numbers)
        label = inherited(rows) | label
        # A column, because most readers of Parquet drop its metadata.
        notices = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), len(rows)), notice)
        rows = rows.append_column(notice_column(rows.column_names), notices)
        yield rows.replace_schema_metadata({"otdist": json.dumps(label)})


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
