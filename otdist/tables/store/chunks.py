"""One chunk of one column, between Arrow and the bytes that Zarr's own codecs would write."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..schema import Field, kind_of
from ..values import as_vectors, vectors


class ChunkCodec:
    """Missing values are written as the array's fill value; a separate mask says which they are."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.kind = kind_of(field.name, field.type)

    @cached_property
    def _levels(self) -> pa.Array:
        return pa.array(self.field.levels, pa.string())

    @cached_property
    def dtype(self) -> np.dtype:
        """The NumPy type of the stored values."""
        arrow = self.field.type
        if self.kind == "text":
            return np.dtype(object)
        if self.kind == "empty" or arrow == pa.bool_():
            return np.dtype(bool)
        if self.kind == "time":
            return np.dtype(f"<M8[{getattr(arrow, 'unit', 'D')}]")
        arrow = arrow.value_type if self.kind == "vector" else arrow
        letter = "f" if pa.types.is_floating(arrow) else "u" if pa.types.is_unsigned_integer(arrow) else "i"
        return np.dtype(f"<{letter}{arrow.bit_width // 8}")

    @property
    def fill(self) -> Any:
        if self.kind == "category":
            return -1
        return {"O": "", "b": False, "M": -(2**63), "f": float("nan")}.get(self.dtype.kind, 0)

    def conform(self, array: pa.Array) -> pa.Array:
        """The array in the field's type."""
        if self.kind == "empty":
            return pa.nulls(len(array))
        if self.kind != "category":
            return array if array.type == self.field.type else array.cast(self.field.type)
        is_coded = pa.types.is_dictionary(array.type) and not array.dictionary.null_count
        words = (array.dictionary if is_coded else array).cast(pa.string())
        codes = pc.index_in(words, self._levels).cast(self.field.type.index_type)
        if is_coded:
            codes = (
                codes.take(array.indices) if array.null_count or codes.null_count else _recoded(array, codes)
            )
        if codes.null_count != array.null_count:
            raise pa.ArrowInvalid(f"column {self.field.name!r} has a new value")
        return pa.DictionaryArray.from_arrays(codes, self._levels, safe=False)

    def values(self, array: pa.Array) -> np.ndarray:
        """What is stored for a conformed array."""
        if self.kind == "vector":
            return vectors(array, self.field.width)
        if self.kind == "category":
            array = array.indices
        elif pa.types.is_temporal(array.type):
            array = array.view(pa.int32() if array.type == pa.date32() else pa.int64()).cast(pa.int64())
        return (array.fill_null(self.fill) if array.null_count else array).to_numpy(zero_copy_only=False)

    def encode(self, values: np.ndarray, length: int) -> bytes | memoryview:
        """The values, padded to `length` as Zarr requires of a last chunk."""
        if len(values) < length:
            values = np.concatenate(
                [values, np.full((length - len(values), *values.shape[1:]), self.fill, values.dtype)]
            )
        return (
            bytes(_text_codec().encode(values)) if self.kind == "text" else values.ravel().view(np.uint8).data
        )

    def decode(self, data: bytes, mask: bytes | None, rows: int) -> pa.Array:
        missing = None if mask is None else np.frombuffer(mask, bool, rows)
        if self.kind == "text":
            return pa.array(_text_codec().decode(data)[:rows], self.field.type, mask=missing)
        if width := self.field.width:
            return as_vectors(np.frombuffer(data, self.dtype, rows * width).reshape(rows, width), missing)
        if self.field.type in (pa.bool_(), pa.date32()):
            return pa.array(np.frombuffer(data, self.dtype, rows), self.field.type, mask=missing)
        valid = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
        buffers = [valid, pa.py_buffer(data)]
        if self.kind == "category":
            return pa.DictionaryArray.from_buffers(self.field.type, rows, buffers, self._levels)
        return pa.Array.from_buffers(self.field.type, rows, buffers)


def _recoded(array: pa.DictionaryArray, codes: pa.Array) -> pa.Array:
    """NumPy does this several times as fast as Arrow."""
    return pa.array(codes.to_numpy().take(array.indices.to_numpy(), mode="clip"))


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()
