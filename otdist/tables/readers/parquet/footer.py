"""What a Parquet footer says of its columns, asked in ways that cannot abort the process.

A footer has no checksum. Where its entry for a column is damaged or encrypted, pyarrow's `RowGroupMetaData.column` and
`ColumnChunkMetaData.statistics` throw C++ exceptions that nothing catches. So `column_chunks` is the only caller
of the first, and statistics are never read. A leaf is one of the file's own columns, which are not nested.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ..arrow_columns import flat_arrays

# A column of nothing but nulls takes at most a bit a row, and some headers.
_NULL_BYTES_A_ROW = 1 / 7
_HEADER_BYTES = 128
_ROWS_A_LOOK = 2**12


def check_footer(footer: Any) -> None:
    rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    if sum(rows) != footer.num_rows or min(rows, default=0) < 0:
        raise pa.ArrowInvalid(
            f"its footer is damaged: it counts {footer.num_rows:,} rows, but {sum(rows):,} in its row groups"
        )


def column_chunks(parquet: Any, group: int, leaves: Sequence[int]) -> dict[int, Any]:
    """The footer's entries for these leaves in one row group, once they agree with the rest of the footer."""
    _decode_entries(parquet, group, leaves)
    entries = parquet.metadata.row_group(group)
    schema = parquet.metadata.schema
    chunks = {leaf: entries.column(leaf) for leaf in leaves}
    for leaf, chunk in chunks.items():
        column = schema.column(leaf)
        is_list = column.max_repetition_level > 0
        if (
            chunk.physical_type != column.physical_type
            # Writers differ on what the levels inside a list are called.
            or (not is_list and chunk.path_in_schema != column.path)
            or (not is_list and chunk.num_values != entries.num_rows)
            or chunk.total_uncompressed_size < 0
        ):
            raise pa.ArrowInvalid(f"its footer is damaged: it describes column {column.path!r} in two ways")
    return chunks


def _decode_entries(parquet: Any, group: int, leaves: Sequence[int]) -> None:
    """Asked for no rows, Arrow's reader decodes the entries and reads no page. It raises a Python error."""
    if leaves:
        next(parquet.reader.iter_batches(0, [group], leaves, use_threads=False), None)


def encrypted_leaves(parquet: Any) -> list[int]:
    def has_any(leaves: Sequence[int]) -> bool:
        try:
            _decode_entries(parquet, 0, leaves)
        except OSError as error:
            if "crypt" not in str(error):
                raise
            return True
        return False

    leaves = list(range(parquet.metadata.num_columns * bool(parquet.metadata.num_row_groups)))
    return [leaf for leaf in leaves if has_any([leaf])] if has_any(leaves) else []


def empty_leaves(parquet: Any, leaves: Sequence[int]) -> set[int]:
    """Those of these that hold only nulls. The ones that are small enough for it are read up to their first value."""
    footer = parquet.metadata
    groups = range(footer.num_row_groups)
    for group in groups:
        most = _HEADER_BYTES + footer.row_group(group).num_rows * _NULL_BYTES_A_ROW
        chunks = column_chunks(parquet, group, leaves)
        leaves = [leaf for leaf, chunk in chunks.items() if chunk.total_uncompressed_size <= most]
    return {leaf for leaf in leaves if not _has_values(parquet, leaf)}


def _has_values(parquet: Any, leaf: int) -> bool:
    groups = range(parquet.metadata.num_row_groups)
    batches = parquet.reader.iter_batches(_ROWS_A_LOOK, groups, [leaf], use_threads=False) if groups else ()
    return any(array.null_count < len(array) for batch in batches for array in flat_arrays(batch[0]))
