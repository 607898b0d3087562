"""A SHA-256 of a table's names, values and row order, whatever its format. See docs/reference/formats.md.

A store's own fingerprint will not do for a commitment: it is XXH3, whose collisions can be made at will.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .selection.rows import Selection
from .values import is_missing, kind_of, numbers, vectors

BLOCK_ROWS = 4096

_PREFIX = b"otdist population 1\n"
_MISSING, _NUMBER, _LARGE_POSITIVE, _LARGE_NEGATIVE, _TIME, _ZONED_TIME, _TEXT, _VECTOR = range(8)
_END_OF_TEXT = 0xFF  # Never part of UTF-8.
_EXACT_IN_A_FLOAT = 2**53
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def block_digests(names: Sequence[str], start: int, rows: pa.RecordBatch) -> list[bytes]:
    """The digests of the blocks from position `start`, which is a multiple of BLOCK_ROWS."""
    digests = [hashlib.sha256() for _ in range(0, len(rows), BLOCK_ROWS)]
    for name in names:
        cells = cell_bytes(rows[name])
        for block, digest in enumerate(digests):
            digest.update(_end_to_end(cells.slice(block * BLOCK_ROWS, BLOCK_ROWS)))
    return [b"".join(digest.digest() for digest in digests)]


def combine_digests(selection: Selection, digests: Iterable[bytes]) -> str:
    """The fingerprint, from the digests of all the blocks in order."""
    names = [column.name.encode() + bytes([_END_OF_TEXT]) for column in selection.table.columns]
    whole = hashlib.sha256(_PREFIX + f"{selection.rows} {len(names)}\n".encode() + b"".join(names))
    for each in digests:
        whole.update(each)
    return whole.hexdigest()


def cell_bytes(array: pa.Array) -> pa.Array:
    """Each cell as bytes that depend on its value but not on its Arrow type, and that show where they end."""
    kind = kind_of("", array.type)
    if kind == "category":
        cells = cell_bytes(array.dictionary).take(array.indices)
    elif kind in ("text", "empty"):
        cells = _text_bytes(array)
    elif kind == "vector":
        cells = _vector_bytes(array)
    else:
        cells = _time_bytes(array) if kind == "time" else _number_bytes(array)
    return cells.fill_null(_byte(_MISSING))


def _byte(value: int) -> pa.Scalar:
    return pa.scalar(bytes([value]), pa.large_binary())


def _text_bytes(array: pa.Array) -> pa.Array:
    text = array.cast(pa.large_binary())
    nothing = pa.scalar(b"", pa.large_binary())
    # CSV cannot tell empty text from a missing value.
    text = pc.if_else(pc.equal(text, nothing), None, text)
    return pc.binary_join_element_wise(_byte(_TEXT), text, _byte(_END_OF_TEXT), nothing)


def _number_bytes(array: pa.Array) -> pa.Array:
    cells = np.empty(len(array), [("tag", "u1"), ("value", "<f8")])
    # Adding zero turns -0.0 into 0.0.
    cells["tag"] = _NUMBER
    cells["value"] = numbers(array) + np.float64(0)
    if array.type in (pa.int64(), pa.uint64()):
        whole = array.fill_null(0).to_numpy()
        large = (whole > _EXACT_IN_A_FLOAT) | (whole < -_EXACT_IN_A_FLOAT)
        cells["tag"][large] = np.where(whole[large] > 0, _LARGE_POSITIVE, _LARGE_NEGATIVE)
        cells["value"].view("<u8")[large] = whole[large].astype(np.uint64)
    return _as_binary(cells, is_missing(array))


def _vector_bytes(array: pa.Array) -> pa.Array:
    width = pc.max(pc.list_value_length(array)).as_py() or 0
    cells = np.empty(len(array), [("tag", "u1"), ("width", "<u4"), ("values", "<f8", (width,))])
    cells["tag"] = _VECTOR
    cells["width"] = width
    values = vectors(array, width)
    cells["values"] = np.where(np.isnan(values), np.nan, values + np.float64(0))
    return _as_binary(cells, is_missing(array))


def _time_bytes(array: pa.Array) -> pa.Array:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"))
    ticks = _TICKS_A_SECOND[array.type.unit]
    seconds, rest = np.divmod(array.cast(pa.int64()).fill_null(0).to_numpy(), ticks)
    cells = np.empty(len(array), [("tag", "u1"), ("seconds", "<i8"), ("nanoseconds", "<u4")])
    cells["tag"] = _ZONED_TIME if array.type.tz else _TIME
    cells["seconds"] = seconds
    cells["nanoseconds"] = rest * (10**9 // ticks)
    return _as_binary(cells, is_missing(array))


def _as_binary(cells: np.ndarray, missing: np.ndarray) -> pa.Array:
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    offsets = pa.py_buffer(np.arange(len(cells) + 1, dtype=np.int64) * cells.itemsize)
    return pa.Array.from_buffers(
        pa.large_binary(), len(cells), [valid, offsets, pa.py_buffer(cells.tobytes())]
    )


def _end_to_end(cells: pa.Array) -> pa.Buffer:
    _, offsets, data = cells.buffers()
    first, last = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]].tolist()
    return data[first:last]
