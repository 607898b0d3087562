"""The columns that `key=value` folders give to their files, and the files that a condition on those rules out."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ..names import listed, simplified
from ..schema import Field, Words
from ..store.chunks import ChunkCodec
from ..values import composed
from ..where import may_hold
from .arrow_columns import converted, stored_type
from .csv.cell_statistics import examine, with_nulls
from .csv.types import convert, decide
from .inputs import Input
from .read_options import Purpose, ReadOptions

# As DuckDB and pandas spell a missing key.
_NULLS = "NULL", "nan"


class Partitions:
    """Keys get their types and levels from all the files, so that a condition changes neither."""

    def __init__(self, inputs: Sequence[Input], options: ReadOptions, purpose: Purpose) -> None:
        files = [each for each in inputs if each.format != "empty"]
        keyed = files if purpose.conversions.text_has_folder_keys or not files[0].is_text else []
        keys = dict.fromkeys(key for each in keyed for key in each.partition)
        columns = [_typed(key, [each.partition.get(key) for each in files], options, purpose) for key in keys]
        self.fields = [field for field, _ in columns]
        values = pa.record_batch({field.name: array for field, array in columns})
        kept = (
            may_hold(purpose.where, self.fields, values)
            if keys and purpose.where
            else np.ones(len(files), bool)
        )
        if not kept.any():
            raise InputError(
                f"`where`: none of the {len(files):,} files' folders meets {listed(purpose.where)}"
            )
        self.files = [each for each, is_kept in zip(files, kept, strict=True) if is_kept]
        self.values = values.filter(kept) if keys else values
        self.where = () if kept.all() else purpose.where
        """The conditions that skipped some."""
        self.blank = [str(each.location) for each in inputs if each.format == "empty" and _is_binary(each)]
        """Empty files in a format that is never empty, which may therefore have been cut short."""


def _is_binary(item: Input) -> bool:
    return item.location.path.lower().endswith((".parquet", ".pq", ".feather", ".arrow", ".xlsx"))


def _typed(key: str, values: list, options: ReadOptions, purpose: Purpose) -> tuple[Field, pa.Array]:
    """A key's field, and its value for each file."""
    name = purpose.named(key)
    is_forced = simplified(key) in map(simplified, options.text)
    how = purpose.conversions.of(key)
    is_as_written = is_forced or not how.infers_folder_keys
    types = {getattr(value, "type", None) for value in values if value is not None}
    # Several tables, or plain folders beside one, may not agree on a type.
    if declared := types.pop() if len(types) == 1 else None:
        array = converted(pa.array(values, declared), stored_type(declared), how)
    else:
        values = [each.cast(pa.string()).as_py() if isinstance(each, pa.Scalar) else each for each in values]
        array = with_nulls(pa.array(values, pa.string()), [*options.na, *(() if is_as_written else _NULLS)])
    if is_as_written:
        array = array.cast(pa.string())
        if not is_forced and pc.all(pc.match_substring_regex(array, r"^(0|-?[1-9]\d{0,17})$")).as_py():
            array = array.cast(pa.int64())
    elif not declared:
        array = _inferred(name, array, options)
    if array.type not in (pa.string(), pa.large_string()):
        return Field(name, array.type), array
    array = composed(array) if how.composes_accents else array
    field = Words.of(array).field(name, is_declared=True)
    return field, ChunkCodec(field).conform(array)


def _inferred(name: str, words: pa.Array, options: ReadOptions) -> pa.Array:
    """month=09 is a number, since month=10 is one, and a table may have either alone."""
    unpadded = pc.replace_substring_regex(words, r"^0+(\d+)$", r"\1")
    with suppress(InputError):
        reading = decide(name, examine(unpadded, ReadOptions(decimal=".", date_order=options.date_order)))
        if reading.field.kind in ("number", "time"):
            return convert(unpadded, reading)
    return words
