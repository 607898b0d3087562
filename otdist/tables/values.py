"""Arrow columns as NumPy arrays, the same way whichever table they come from."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..kernels.cpu.encode import match
from .names import nfc
from .schema import Kind, kind_of

DAY = 86_400 * 10**6
"""In microseconds, as all times are measured."""
_END_OF_TIME = 2**62 // DAY * DAY
"""In microseconds. Databases write the time "infinity" as their largest integer, which stands for this or more."""
_HOLDS = {
    "number": "numbers",
    "category": "text",
    "text": "text",
    "time": "dates",
    "vector": "vectors",
    "empty": "nothing",
}
_FIRST_BYTE_OF_AN_ACCENT = 0xCC
_ROUNDINGS = 4
_COMPARED_IN_TURN = 128
_FLOAT_DIGITS = 15


def holds(kind: Kind) -> str:
    """What a column of this kind holds, for a message. Kinds that hold the same can be compared."""
    return _HOLDS[kind]


def column_of(table: pa.Table | pa.RecordBatch, name: str, kind: Kind) -> pa.Array:
    """A column as one array, which must hold what a column of `kind` does, or nothing."""
    array = table.column(name)
    found = kind_of(name, array.type)
    if found != "empty" and holds(found) != holds(kind) and (found, kind) != ("number", "category"):
        raise InputError(f"Column {name!r} holds {holds(found)} here, but {holds(kind)} in the reference")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def microseconds(array: pa.Array) -> pa.Array:
    """Dates or timestamps as microseconds since 1970, so that tables with different units agree."""
    is_date = pa.types.is_date32(array.type)
    if tick := DAY if is_date else {"s": 10**6, "ms": 10**3}.get(getattr(array.type, "unit", "")):
        # The microseconds of "infinity" would wrap round.
        last = pa.scalar(_END_OF_TIME // tick, pa.int32() if is_date else pa.int64())
        ticks = pc.min_element_wise(array.cast(last.type), last, skip_nulls=False)
        array = pc.max_element_wise(ticks, pc.negate(last), skip_nulls=False).cast(array.type)
    zone = getattr(array.type, "tz", None)
    return array.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())


def on_own_clock(times: pa.Array) -> pa.Array:
    """Timestamps with a zone, as that zone's clock shows them. Older Arrow knows no zone such as -08:00."""
    if not (offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)", times.type.tz)):
        return pc.local_timestamp(times)
    seconds = int(f"{offset[1]}1") * 60 * (60 * int(offset[2]) + int(offset[3]))
    return pc.add(times.cast(pa.timestamp(times.type.unit)), pa.scalar(seconds, pa.duration("s")))


def numbers(array: pa.Array) -> np.ndarray:
    """A column of numbers or times, with NaN where missing. A time of day counts seconds from midnight."""
    if pa.types.is_time(array.type):
        array = pc.divide(array.cast(pa.time64("us"), safe=False).cast(pa.int64()), 1e6)
    elif pa.types.is_temporal(array.type):
        array = microseconds(array)
    elif pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    elif pa.types.is_null(array.type) or pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    return array.to_numpy(zero_copy_only=False)


def vectors(array: pa.Array, width: int) -> np.ndarray:
    """Lists of `width` floats as the rows of a matrix, with NaN where missing."""
    if array.null_count == len(array):
        return np.full((len(array), width), np.nan, np.float32)
    present = pc.list_value_length(array).fill_null(0).to_numpy() > 0
    values = array.flatten().to_numpy(zero_copy_only=False)
    if len(values) != width * present.sum():
        raise pa.ArrowInvalid(f"not every list holds {width} numbers")
    if present.all():
        return values.reshape(-1, width)
    rows = np.full((len(array), width), np.nan, values.dtype)
    rows[present] = values.reshape(-1, width)
    return rows


def as_vectors(rows: np.ndarray, missing: np.ndarray | None) -> pa.Array:
    mask = pa.array(missing) if missing is not None and missing.any() else None
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1], mask=mask)


def composed(strings: pa.Array) -> pa.Array:
    """In Unicode's form NFC. Checking for it is far quicker than converting."""
    data = np.frombuffer(strings.buffers()[-1] or b"", np.uint8)
    if data.max(initial=0) < _FIRST_BYTE_OF_AN_ACCENT or unicodedata.is_normalized(
        "NFC", str(data.data, "utf-8", "ignore")
    ):
        return strings
    coded = strings.dictionary_encode()
    return pa.array(map(nfc, coded.dictionary.to_pylist()), strings.type).take(coded.indices)


@np.errstate(over="ignore", invalid="ignore")
def same_but_for_rounding(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where fractions differ only in the last bits of a float64, or of a float32 if one of them is that."""
    is_single = (a.astype(np.float32) == a) | (b.astype(np.float32) == b)
    step = np.where(is_single, np.finfo(np.float32).eps / 2, np.finfo(np.float64).eps)
    return (a == b) | ((np.abs(a - b) <= _ROUNDINGS * step * np.abs(b)) & ((a % 1 > 0) | (b % 1 > 0)))


def is_missing(array: pa.Array) -> np.ndarray:
    if pa.types.is_floating(array.type):
        # Several times quicker than Arrow's own test for NaN.
        return np.isnan(numbers(array))
    return array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def level_codes(array: pa.DictionaryArray) -> np.ndarray:
    """Each row's place in the dictionary, or the dictionary's length where missing."""
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(array.dictionary))
    return indices.to_numpy()


def as_words(array: pa.Array) -> pa.Array:
    """Words or numbers as plain strings. Whole numbers keep every digit."""
    if not (pa.types.is_floating(array.type) or pa.types.is_boolean(array.type)):
        return array.cast(pa.large_string())
    values = numbers(array) + 0
    words = pa.array(values, from_pandas=True).cast(pa.large_string())
    # Arrow gives a float of 11 digits an exponent, and it would then differ from the same id as an integer.
    is_whole = (values == np.floor(values)) & (np.abs(values) < np.float64(2**53))
    integers = pa.array(np.where(is_whole, values, 0).astype(np.int64))
    return pc.if_else(is_whole, integers.cast(pa.large_string()), words)


def look_up(array: pa.Array, known: Sequence[str] | Sequence[float], places: Sequence[int]) -> np.ndarray:
    """For each row, places[k] if it holds known[k]; otherwise places[-2], or places[-1] if it is missing.

    Levels are matched by their text, because each table has its own dictionaries.
    """
    targets = np.array(places, np.int32)
    kind = kind_of("", array.type)
    if kind == "empty":
        return np.full(len(array), targets[-1])
    if pa.types.is_integer(array.type) and _has_long_code(tuple(known)):
        kind = "text"
    if kind in ("number", "time"):
        return _look_up_numbers(numbers(array), _as_numbers(tuple(known)), targets)
    if kind == "text":
        array = array.cast(pa.large_string()).dictionary_encode()
    found = pc.index_in(array.dictionary.cast(pa.large_string()), _as_strings(tuple(known)))
    by_level = targets[np.append(found.fill_null(len(known)).to_numpy(), -1)]
    return by_level.take(level_codes(array))


# These three are cached, since every block of rows looks up the same levels, and there may be thousands.
@lru_cache(32)
def _has_long_code(known: tuple) -> bool:
    return any(
        isinstance(each, str) and len(each) > _FLOAT_DIGITS and each.lstrip("-").isdigit() for each in known
    )


@lru_cache(32)
def _as_numbers(known: tuple) -> np.ndarray:
    return np.array([*map(as_number, known)], np.float64)


@lru_cache(32)
def _as_strings(known: tuple) -> pa.Array:
    return pa.array(known, pa.large_string())


def codes_of(array: pa.Array, known: Sequence[str] | Sequence[float]) -> np.ndarray:
    """Each row's place among the known values, which are followed by "other" and "missing"."""
    return look_up(array, known, range(len(known) + 2))


def _look_up_numbers(values: np.ndarray, known: np.ndarray, targets: np.ndarray) -> np.ndarray:
    is_few = len(known) <= _COMPARED_IN_TURN
    if is_few and (values.dtype.kind != "f" or not len(known)):
        return match(values, known, targets)
    found = match(values, known if is_few else known[:0], np.arange(len(targets), dtype=np.int32))
    if len(strays := np.flatnonzero(found == len(known))):
        order = np.argsort(known)
        nearest = order[np.searchsorted(known[order][:-1] + np.diff(known[order]) / 2, values[strays])]
        found[strays] = np.where(same_but_for_rounding(values[strays], known[nearest]), nearest, len(known))
    return targets[found]


def as_number(value: str | float) -> float:
    """NaN for a word."""
    try:
        return float(value)
    except ValueError:
        return np.nan


def spelt(value: str | float, kind: Kind) -> str:
    """A level, a number, or a time in microseconds, as a person would write it."""
    if isinstance(value, str):
        return value
    if kind != "time":
        return f"{value + 0.0:.15g}"
    if abs(value) >= _END_OF_TIME:
        return "infinity" if value > 0 else "-infinity"
    moment = str(np.datetime64(round(value), "us"))
    return moment.removesuffix(".000000").removesuffix("T00:00:00").replace("T", " ")


def infinity_error(name: str, row: int) -> InputError:
    return InputError(
        f"Column {name!r} is infinite in data row {row + 1:,}, so no distance to that row exists. "
        "Leave the column out with `exclude`, or such rows with `where`"
    )
