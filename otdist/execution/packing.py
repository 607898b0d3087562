"""The one serialiser of checkpoints, references and summaries: a zip of NumPy arrays and JSON, with a checksum.

Nothing is pickled. The checksum is the zip's comment, so NumPy opens these files as it does any other.
"""

import dataclasses
import io
import json
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..files.checksums import BLANK_SEAL, has_seal, is_intact, seal_of
from ..files.location import Location

_OWN_PACKAGES = ("otdist", "otdist_pipelines")
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "Counter": Counter}
# A member of the zip costs as much as this many bytes do in JSON, and a pass may have thousands of tiny arrays.
_MOST_BYTES_INLINE = 256
_ZIP_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, RuntimeError, OverflowError


def pack_arrays(name: str, header: Any, arrays: Mapping[str, Any], compress: bool = False) -> bytes:
    """`header` is anything that JSON holds. The bytes unpack only under the same `name`."""
    save = np.savez_compressed if compress else np.savez
    save(file := io.BytesIO(), header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = BLANK_SEAL
    # In place, since a checkpoint may be too large to copy cheaply. `getvalue` shares the bytes as `getbuffer`
    # does, but does not forbid the write while Dask's profiler still holds a frame that refers to them.
    at = file.seek(-len(BLANK_SEAL), io.SEEK_END)
    file.write(seal_of(file.getvalue(), at, name))
    return file.getvalue()


def unpack_arrays(name: str, data: bytes, may_lack_seal: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
    """The header and the arrays. Damage raises a `ValueError`.

    References and summaries from earlier releases lack the seal, and have only a CRC on each member.
    """
    is_sealed = not may_lack_seal or has_seal(data[-len(BLANK_SEAL) :])
    if is_sealed and not is_intact(data, name):
        raise ValueError("it fails its checksum")
    try:
        # NumPy stops short of a member's CRC if damage has shrunk the array's shape.
        if not is_sealed and (member := zipfile.ZipFile(io.BytesIO(data)).testzip()):
            raise ValueError(f"{member} fails its checksum")
        with np.load(io.BytesIO(data), allow_pickle=False) as members:
            arrays = dict(members)
        return json.loads(arrays.pop("header").tobytes()), arrays
    except _ZIP_DAMAGE as error:
        raise ValueError(error) from None


class Packed:
    """A value taken apart. Its arrays are not copied until it is turned into bytes."""

    def __init__(self, value: Any) -> None:
        self._arrays: list[np.ndarray] = []
        self._structure = self._describe(value)
        self.size = sum(array.nbytes for array in self._arrays)

    def to_bytes(self, name: str) -> bytes:
        return pack_arrays(name, self._structure, {str(at): each for at, each in enumerate(self._arrays)})

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, np.ndarray | np.generic):
            return ["array" if isinstance(value, np.ndarray) else "scalar", self._place(np.asarray(value))]
        if kind.__name__ == "RecordBatch":
            return ["batch", self._describe(np.frombuffer(_as_stream(value), np.uint8))]
        if kind.__module__ == "pyarrow.lib" and kind.__name__.endswith("Type"):
            return ["arrow type", str(value)]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, [self._describe(item) for item in value]]
        if kind in _MAPPINGS.values():
            return [kind.__name__, [self._describe(pair) for pair in value.items()]]
        name = f"{kind.__module__}:{kind.__name__}"
        return [name, [self._describe(getattr(value, field)) for field in _fields(_own_class(name))]]

    def _place(self, array: np.ndarray) -> Any:
        """Its number among the zip's members; or, if it is tiny, its type, shape and bytes."""
        if array.nbytes <= _MOST_BYTES_INLINE and array.ndim < 2 and array.dtype.kind in "biuf":
            return [array.dtype.str, array.shape, array.tobytes().hex()]
        self._arrays.append(array)
        return len(self._arrays) - 1


def _as_stream(batch: Any) -> Any:
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def unpack(name: str, data: bytes) -> Any:
    """The value that was packed under this name. Damage raises a `ValueError`."""
    return _build(*unpack_arrays(name, data))


def load_packed(folder: Location, file: str, name: str) -> Any:
    """The value in a file; None if that is missing, damaged, or was packed under another `name`."""
    with suppress(ValueError, FileNotFoundError):
        return unpack(name, folder.fs.cat_file(f"{folder.path}/{file}"))
    return None


def _build(description: Any, arrays: Any) -> Any:
    if not isinstance(description, list):
        return description
    kind, content = description
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind in ("batch", "arrow type"):
        import pyarrow as pa

        if kind == "arrow type":
            return pa.type_for_alias(content)
        return pa.ipc.open_stream(pa.py_buffer(_build(content, arrays))).read_next_batch()
    if kind in ("array", "scalar"):
        if isinstance(content, int):
            array = arrays[str(content)]
        else:
            dtype, shape, digits = content
            array = np.frombuffer(bytearray.fromhex(digits), dtype).reshape(shape)
        return array if kind == "array" else array[()]
    items = [_build(item, arrays) for item in content]
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](items)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(items))
    record = _own_class(kind)
    if issubclass(record, tuple):
        return tuple.__new__(record, items)
    # No constructor is called, so a file can make nothing run.
    value: Any = object.__new__(record)
    vars(value).update(zip(_fields(record), items, strict=True))
    return value


def _own_class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = vars(sys.modules[module]).get(attribute) if module.split(".")[0] in _OWN_PACKAGES else None
    is_own = isinstance(found, type) and found.__module__ == module
    if not is_own or not (dataclasses.is_dataclass(found) or hasattr(found, "_fields")):
        raise TypeError(f"a checkpoint cannot hold {name}")
    return found


def _fields(record: Any) -> list[str]:
    return list(getattr(record, "_fields", None) or (field.name for field in dataclasses.fields(record)))
