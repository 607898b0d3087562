"""Arrow columns as NumPy arrays, the same way whichever table they come from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..kernels.cpu.encode import match
from .schema import Kind

_HOLDS = {"number": "numbers", "category": "text", "text": "text", "time": "dates", "empty": "nothing"}


def kind_of(name: str, dtype: pa.DataType) -> Kind:
    """The kind of a column of this Arrow type."""
    if pa.types.is_null(dtype):
        return "empty"
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype):
        return "number"
    if pa.types.is_date(dtype) or pa.types.is_timestamp(dtype):
        return "time"
    if pa.types.is_dictionary(dtype):
        return "category"
    if pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype):
        return "text"
    raise InputError(f"Column {name!r} holds {dtype}; only numbers, text and dates can be read")


def holds(kind: Kind) -> str:
    """What a column of this kind holds, for a message. Kinds that hold the same can be compared."""
    return _HOLDS[kind]


def column_of(table: pa.Table | pa.RecordBatch, name: str, kind: Kind) -> pa.Array:
    """A column as one array, which must hold what a column of `kind` does, or nothing."""
    array = table.column(name)
    found = kind_of(name, array.type)
    if found != "empty" and holds(found) != holds(kind):
        raise InputError(f"Column {name!r} holds {holds(found)} here, but {holds(kind)} in the reference")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def microseconds(array: pa.Array) -> pa.Array:
    """Dates or timestamps as microseconds since 1970, so that tables with different units agree."""
    zone = getattr(array.type, "tz", None)
    return array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())


def numbers(array: pa.Array) -> np.ndarray:
    """A column of numbers or times, with NaN where missing. Not copied if nothing is missing."""
    if pa.types.is_temporal(array.type):
        array = microseconds(array)
    elif pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    elif pa.types.is_null(array.type) or pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    return array.to_numpy(zero_copy_only=False)


def is_missing(array: pa.Array) -> np.ndarray:
    return array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def level_codes(array: pa.DictionaryArray) -> np.ndarray:
    """Each row's place in the dictionary, or the dictionary's length where missing."""
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(array.dictionary))
    return indices.to_numpy()


def look_up(array: pa.Array, known: Sequence[str] | Sequence[float], places: Sequence[int]) -> np.ndarray:
    """For each row, places[k] if it holds known[k]; otherwise places[-2], or places[-1] if it is missing.

    Levels are matched by their text, because each table has its own dictionaries.
    """
    targets = np.array(places, np.int32)
    kind = kind_of("", array.type)
    if kind == "empty":
        return np.full(len(array), targets[-1])
    if kind in ("number", "time"):
        return match(numbers(array), np.array(known, np.float64), targets)
    if kind == "text":
        array = array.cast(pa.large_string()).dictionary_encode()
    found = pc.index_in(array.dictionary.cast(pa.large_string()), pa.array(known, pa.large_string()))
    by_level = targets[np.append(found.fill_null(len(known)).to_numpy(), -1)]
    return by_level.take(level_codes(array))


def spelt(value: str | float, kind: Kind) -> str:
    """A level, a number, or a time in microseconds, as a person would write it."""
    if isinstance(value, str):
        return value
    if kind != "time":
        return f"{value + 0.0:.15g}"
    moment = str(np.datetime64(round(value), "us"))
    return moment.removesuffix(".000000").removesuffix("T00:00:00").replace("T", " ")


def infinity_error(name: str, row: int) -> InputError:
    return InputError(
        f"Column {name!r} is infinite in data row {row + 1:,}, so no distance to that row exists. "
        "Leave the column out with `exclude`, or such rows with `where`"
    )
