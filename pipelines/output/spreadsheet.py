"""CSV that a spreadsheet opens without running anything in it."""

import codecs
import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from .folder import OutputFolder

# Spreadsheets skip leading blanks, and some take the full-width signs for the plain ones.
_FORMULA = r"^([\t\r]|[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NEGATIVE_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def spreadsheet_csv(table: pa.Table) -> bytes:
    """The table as UTF-8 CSV, with an apostrophe before any text or name that would start a formula."""
    names = _escaped(pa.array(table.column_names, pa.string())).to_pylist()
    columns = [_escaped(column) if _is_text(column.type) else _flat(column) for column in table.columns]
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names), buffer)
    data = buffer.getvalue()
    # Excel reads UTF-8 as such only after a byte-order mark.
    return data if data.isascii() else codecs.BOM_UTF8 + data


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A vector as [1,2,3]."""
    if not pa.types.is_list(column.type):
        return column
    return pc.binary_join_element_wise("[", pc.binary_join(column.cast(pa.list_(pa.string())), ","), "]", "")


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _escaped(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    risky = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    return pc.if_else(risky, pc.binary_replace_slice(text, 0, 0, "'"), text)


def write_parquet_and_csv(table: pa.Table, folder: OutputFolder, parquet: str, csv: str) -> None:
    """The same rows twice: exactly for programs, and safely for a spreadsheet."""
    with folder.open(parquet) as file:
        pq.write_table(table, file)
    with folder.open(csv) as file:
        file.write(spreadsheet_csv(table))
