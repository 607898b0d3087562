"""Partial results as bytes and back, without pickle: JSON for the structure, and NumPy's format for arrays."""

import dataclasses
import io
import json
import sys
from collections import Counter
from typing import Any

import numpy as np

_OWN_PACKAGES = ("otdist", "otdist_pipelines")
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "Counter": Counter}


class Packed:
    """A value taken apart. Its arrays are not copied until it is turned into bytes."""

    def __init__(self, value: Any) -> None:
        self._arrays: list[np.ndarray] = []
        self._structure = self._describe(value)
        self.size = sum(array.nbytes for array in self._arrays)

    def __bytes__(self) -> bytes:
        file = io.BytesIO()
        structure = np.frombuffer(json.dumps(self._structure).encode(), np.uint8)
        np.savez(file, *self._arrays, structure=structure)
        return file.getvalue()

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, np.ndarray | np.generic):
            self._arrays.append(np.asarray(value))
            return ["array" if isinstance(value, np.ndarray) else "scalar", len(self._arrays) - 1]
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


def _as_stream(batch: Any) -> Any:
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def unpack(data: bytes) -> Any:
    """Damage raises an error, since the archive holds a checksum of each part."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return _build(json.loads(arrays["structure"].tobytes()), arrays)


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
        array = arrays[f"arr_{content}"]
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
