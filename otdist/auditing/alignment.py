"""Bring a sample into memory, spelt as the table that it is checked against."""

from collections.abc import Sequence

import pyarrow as pa

from ..errors import InputError
from ..tables.names import simplified
from ..tables.profile import Profile
from ..tables.readers.frames import ArrowTable
from ..tables.row_digests import plain_words
from ..tables.schema import Column
from ..tables.selection import Selection, load_rows
from ..tables.table import Table
from ..tables.values import holds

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
    rows = load_rows(sample)
    own = {each.name: each for each in sample.columns}
    arrays = {name: rows.column(name).combine_chunks() for name in own}
    for column in baseline.columns:
        if column.name in ignored or (name := counterpart(column.name, list(own))) is None:
            continue
        kinds = own.pop(name).kind, column.kind
        if "empty" not in kinds and holds(kinds[0]) != holds(kinds[1]):
            raise InputError(
                f"Column {name!r} holds {holds(kinds[0])} in the sample, but {holds(kinds[1])} in the {role}. "
                "Read both alike (see `text` and `na`), or use `exclude`"
            )
        arrays[column.name] = _respelt(arrays.pop(name), column, baseline.types[column.name])
    return ArrowTable(arrays)


def _respelt(array: pa.Array, column: Column, dtype: pa.DataType) -> pa.Array:
    if pa.types.is_float32(dtype) and pa.types.is_floating(array.type):
        return array.cast(dtype)
    if column.kind != "category":
        return array
    levels = plain_words(pa.array(column.levels, pa.string())).to_pylist()
    known = {plain.casefold(): level for plain, level in zip(levels, column.levels, strict=True) if plain}
    coded = array.cast(pa.string()).dictionary_encode()
    exact = set(column.levels)
    words = zip(coded.dictionary.to_pylist(), plain_words(coded.dictionary).to_pylist(), strict=True)
    spelt = [
        word if word in exact else known.get(plain.casefold(), word if plain else None)
        for word, plain in words
    ]
    return pa.array(spelt, pa.string()).take(coded.indices)


def with_lost_levels(sample: Table, baseline: Selection, profile: Profile) -> tuple[Table, list[str]]:
    """Put back a level such as None or NA that saving left blank. Also the columns in which blanks are ambiguous."""
    rows = load_rows(sample)
    ambiguous = []
    for name, column in profile.items():
        if column.kind != "category" or not rows[name].null_count:
            continue
        words = rows[name].cast(pa.string())
        levels = list(column.counts or ())
        plain = plain_words(pa.array(levels, pa.string())).to_pylist()
        present = words.unique().to_pylist()
        lost = [level for level, word in zip(levels, plain, strict=True) if not word and level not in present]
        if len(lost) == 1 and not column.missing and name not in baseline.missing:
            rows = rows.set_column(rows.column_names.index(name), name, words.fill_null(lost[0]))
        elif lost:
            ambiguous.append(name)
    return ArrowTable(rows), ambiguous
