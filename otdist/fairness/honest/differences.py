"""Read a sample that was handed over, and compare it with the rows that it should hold."""

import re
from collections import Counter
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ...errors import InputError
from ...files.location import Location, reading
from ...jobs.reading import paths_of
from ...tables.fingerprint import cell_bytes
from ...tables.names import listed
from ...tables.readers.inputs import find_inputs
from ...tables.spreadsheet import spreadsheet_csv
from ...tables.values import kind_of
from ..labels import notice_column

_CSV_BLOCK_BYTES = 2**26
_EXAMPLES = 5
# The same values may have had another type in the owner's copy of the population, or in a program that saved them.
_OTHER_TYPES = (pa.float64(), pa.bool_(), pa.timestamp("us"))


class HandedOver(NamedTuple):
    rows: pa.Table
    name: str
    is_text: bool
    """Whether it came as CSV, so that every cell is still a string."""


def read_sample(given: Any) -> HandedOver:
    """Exactly as it was saved. The usual readers tidy names and values, which could hide a change to them."""
    if not (paths := paths_of(given)):
        return HandedOver(_frame_rows(given), "The frame", False)
    first, *others = find_inputs(paths)
    if others or first.format not in ("parquet", "text"):
        raise InputError(f"`sample` must be one Parquet or CSV file, which {Location(paths[0])} is not")
    location, is_text = first.location, first.format == "text"
    with reading(location, pa.ArrowException, UnicodeError, OSError), location.fs.open(location.path) as file:
        rows = _read_text(file) if is_text else pq.ParquetFile(file, page_checksum_verification=True).read()
    return HandedOver(rows, str(location), is_text)


def _frame_rows(frame: Any) -> pa.Table:
    """A lazy frame is computed, since a sample fits in memory."""
    for method in "compute", "collect":
        if callable(getattr(type(frame), method, None)):
            frame = getattr(frame, method)()
    try:
        rows = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"`sample` must be one Parquet or CSV file, or a frame: {error}") from None
    # This is how Arrow names the index that pandas gives to rows that were shuffled or filtered.
    return rows.drop_columns(
        [name for name in rows.column_names if re.fullmatch(r"__index_level_\d+__", name)]
    )


def compare_rows(sample: HandedOver, expected: pa.Table) -> list[str]:
    """How the sample differs from `expected`, whose first column numbers its rows. Order does not count."""
    names = expected.column_names
    written = _read_text(pa.BufferReader(spreadsheet_csv(expected)))
    found = sample.rows
    unescaped = dict(zip(written.column_names, names, strict=True))
    found = found.rename_columns(
        [each if each in names else unescaped.get(each, each) for each in found.column_names]
    )
    if not set(names) & set(found.column_names):
        raise InputError(
            f"{sample.name} has none of the sample's columns. It must be Parquet, or CSV with commas and a header"
        )
    if differences := _column_differences(found.column_names, names):
        return differences

    def values(name: str) -> pa.Array:
        column = _without_views(found[name].combine_chunks())
        kind_of(name, column.type)  # Refuses lists and the like, by name.
        return _parsed(column, expected[name].type) if sample.is_text else column

    places = pc.index_in(cell_bytes(values(names[0])), cell_bytes(expected[0].combine_chunks()))
    differences = _row_differences(places, expected[0].to_numpy())
    known = places.is_valid()
    places = places.drop_null()
    for name, spelling in zip(names, written.columns, strict=True):
        same = _equal(values(name).filter(known), expected[name].take(places))
        if sample.is_text:
            same |= _equal(found[name].filter(known), spelling.take(places))
        if len(changed := expected[0].take(places).to_numpy()[~same]):
            differences.append(f"Rows with another value of {name!r}: {_some(changed)}")
    return differences


def _read_text(file: IO[bytes]) -> pa.Table:
    """Every cell as it is spelt: the usual reader trims text, and takes NA for a missing value."""
    data = pa.py_buffer(file.read())
    layout: dict[str, Any] = {
        "read_options": pyarrow.csv.ReadOptions(block_size=_CSV_BLOCK_BYTES, use_threads=False),
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
    }
    with pyarrow.csv.open_csv(data, **layout) as reader:
        types = dict.fromkeys(reader.schema.names, pa.string())
    as_text = pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    return pyarrow.csv.read_csv(data, convert_options=as_text, **layout)


def _without_views(column: pa.Array) -> pa.Array:
    """Polars holds words as string views, which Arrow cannot filter."""
    if pa.types.is_dictionary(column.type):
        return _without_views(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _parsed(text: pa.Array, own_type: pa.DataType) -> pa.Array:
    if kind_of("", own_type) in ("number", "time"):
        for candidate in (own_type, *_OTHER_TYPES):
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return text.cast(candidate)
    return text


def _equal(first: pa.Array | pa.ChunkedArray, second: pa.ChunkedArray) -> np.ndarray:
    cells = [cell_bytes(pa.chunked_array(each).combine_chunks()) for each in (first, second)]
    return pc.equal(*cells).to_numpy(zero_copy_only=False)


def _column_differences(found: list[str], expected: list[str]) -> list[str]:
    allowed = Counter([*expected, notice_column(expected)])
    kinds = {"Missing": Counter(expected) - Counter(found), "Extra": Counter(found) - allowed}
    return [f"{kind} columns: {listed(list(names))}" for kind, names in kinds.items() if names]


def _row_differences(places: pa.Array, numbers: np.ndarray) -> list[str]:
    times = np.bincount(places.drop_null().to_numpy(), minlength=len(numbers))
    kinds = {"Drawn rows that are missing": numbers[times == 0], "Rows that are repeated": numbers[times > 1]}
    differences = [f"{kind}: {_some(rows)}" for kind, rows in kinds.items() if len(rows)]
    if places.null_count:
        differences.append(f"Rows that were not drawn: {places.null_count:,}")
    return differences


def _some(numbers: np.ndarray) -> str:
    more = ", ..." if len(numbers) > _EXAMPLES else ""
    return f"{len(numbers):,} (row {', '.join(map(str, numbers[:_EXAMPLES]))}{more})"
