"""Bring a sample into memory, spelt as the table that it is checked against."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ...tables.correspondence import can_compare
from ...tables.names import simplified
from ...tables.profile import Profile
from ...tables.readers.frames import ArrowTable
from ...tables.readers.read_options import Purpose
from ...tables.row_digests import plain_words
from ...tables.schema import Column, kind_of
from ...tables.selection.rows import Selection, load_rows
from ...tables.table import Table
from ...tables.values import holds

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
    own = {each.name: each for each in sample.columns if not each.unread}
    arrays = {name: rows.column(name).combine_chunks() for name in own}
    for column in baseline.columns:
        if column.name in ignored or (name := counterpart(column.name, list(own))) is None:
            continue
        found = own.pop(name)
        if column.kind == "vector" and holds(found.kind) == "text":
            # CSV holds it as text, so it counts as a column that the sample lacks.
            del arrays[name]
            continue
        if found.width != column.width and found.kind == column.kind:
            raise InputError(
                f"Column {name!r} has {found.width} numbers in the sample, but {column.width} in the {role}"
            )
        if not can_compare(column, found):
            kinds = found.kind, column.kind
            dates = ", `date_order`" * ("time" in kinds)
            raise InputError(
                f"Column {name!r} holds {holds(kinds[0])} in the sample, but {holds(kinds[1])} in the {role}. "
                f"Read both alike (see `text`{dates} and `na`), or use `exclude`"
            )
        values = arrays.pop(name)
        if (column.kind, found.kind) != ("text", "time"):
            arrays[column.name] = _respelt(values, column, baseline.types[column.name])
    return table_like(baseline, arrays)


def table_like(baseline: Table, rows: Any) -> Table:
    coded = [column.name for column in baseline.columns if column.is_coded]
    # Its words are spelt as the baseline's, whose accents may not be composed.
    words = tuple(column.name for column in baseline.columns if holds(column.kind) == "text")
    return ArrowTable(rows, categories=coded, purpose=Purpose(literal=baseline.is_literal or words))


def _respelt(array: pa.Array, column: Column, dtype: pa.DataType) -> pa.Array:
    if pa.types.is_float32(dtype) and pa.types.is_floating(array.type):
        return array.cast(dtype)
    if column.kind != "category" or (column.is_coded and kind_of("", array.type) == "number"):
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
        if column.kind != "category" or column.column.is_coded or not rows[name].null_count:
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
    return table_like(baseline.table, rows), ambiguous


def blanked(sample: Table, numbers: np.ndarray, names: Sequence[str], baseline: Table) -> Table:
    """With no value in the named columns of these rows."""
    if not len(numbers):
        return sample
    rows = load_rows(sample)
    chosen = np.isin(np.arange(len(rows)), numbers)
    columns = {
        name: pc.if_else(chosen, None, rows[name]) if name in names else rows[name]
        for name in rows.column_names
    }
    return table_like(baseline, columns)
