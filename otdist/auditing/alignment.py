"""Bring a sample into memory, spelt as the table that it is checked against."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..data.frames import ArrowTable
from ..data.identity import plain_words
from ..data.names import simplified
from ..data.opening import take_rows
from ..data.table import Column, Table
from ..data.values import holds
from ..errors import InputError

MAX_SAMPLE_VALUES = 2**28


def counterpart(name: str, available: Sequence[str]) -> str | None:
    """The one of `available` that is the column `name`, whatever its case, spacing or escaping."""
    if name in available:
        return name
    alike = [each for each in available if simplified(each.lstrip("'")) == simplified(name.lstrip("'"))]
    return alike[0] if len(alike) == 1 else None


def aligned(sample: Table, baseline: Table, ignored: Sequence[str], role: str) -> Table:
    """`sample`, with the baseline's names and levels for the columns that both have."""
    if sample.rows * len(sample.columns) > MAX_SAMPLE_VALUES:
        raise InputError(
            f"The sample has {sample.rows:,} rows of {len(sample.columns)} columns, and the limit is "
            f"{MAX_SAMPLE_VALUES:,} values. To compare two large tables, use otdist distance"
        )
    if not sample.rows:
        raise InputError("The sample has no rows")
    rows, own = take_rows(sample, np.arange(sample.rows)), {each.name: each for each in sample.columns}
    arrays = {name: rows.column(name).combine_chunks() for name in own}
    for column in baseline.columns:
        if column.name in ignored or (name := counterpart(column.name, list(own))) is None:
            continue
        kinds = own.pop(name).kind, column.kind
        if "empty" not in kinds and holds(kinds[0]) != holds(kinds[1]):
            raise InputError(
                f"Column {name!r} holds {holds(kinds[0])} in the sample, but {holds(kinds[1])} in the {role}. "
                "Read both alike (see --text and --na), or use --exclude"
            )
        arrays[column.name] = _respelt(arrays.pop(name), column, baseline.read(0, [column.name])[0].type)
    return ArrowTable(arrays)


def _respelt(array: pa.Array, column: Column, dtype: pa.DataType) -> pa.Array:
    if pa.types.is_float32(dtype) and pa.types.is_floating(array.type):
        return array.cast(dtype)
    if column.kind != "category":
        return array
    levels = pa.array(column.levels, pa.string())
    known = dict(zip(plain_words(levels).to_pylist(), column.levels, strict=True))
    coded, exact = array.cast(pa.string()).dictionary_encode(), set(column.levels)
    words = zip(coded.dictionary.to_pylist(), plain_words(coded.dictionary).to_pylist(), strict=True)
    spelt = [word if word in exact else known.get(plain, plain and word) or None for word, plain in words]
    return pa.array(spelt, pa.string()).take(coded.indices)
