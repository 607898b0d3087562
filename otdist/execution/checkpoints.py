"""The totals of passes, kept so that a run which is started again need not repeat them.

A job is deterministic, so the driver simply replays its own steps and finds each pass done, or part done.
A total is filed under a digest of everything that its tasks were given, so it can answer no other question.
"""

import pickle
import posixpath
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

from ..files.location import Location
from .packing import Packed, unpack
from .resuming import Pace

_BYTES_FOR_A_SECOND_OF_WORK = 50e6
_LEAST_SECONDS = 0.01
_MOST_PENDING = 2**24
_BUDGET = 2**30
"""Once a run has saved this much, it saves only totals that are small."""
_SMALL = 2**22

_active: ContextVar["Checkpoints | None"] = ContextVar("otdist_checkpoints", default=None)


def active_checkpoints() -> "Checkpoints | None":
    return _active.get()


class Checkpoints:
    """A folder with a file for each key."""

    def __init__(self, folder: Location, pace: Pace) -> None:
        self.pace, self._files, self._root = pace, folder.fs, folder.path
        found = self._files.find(self._root, detail=True)
        self._earlier = {posixpath.basename(path) for path in found}
        self._sizes = {posixpath.basename(path): info["size"] for path, info in found.items()}
        self._pending: dict[str, bytes] = {}

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def recall(self, key: str) -> Any:
        """What an earlier run noted; None if it did not, or was killed in the middle of writing."""
        if key in self._earlier:
            with suppress(zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
                return unpack(self._files.cat_file(f"{self._root}/{key}"))
        return None

    def note(self, key: str, value: Any, seconds: float = float("inf")) -> None:
        """Keep a value that took `seconds` to find, unless finding it again is about as quick as saving it."""
        started, packed = time.monotonic(), Packed(value)
        is_cheap = self.pace.seconds and seconds < _LEAST_SECONDS + packed.size / _BYTES_FOR_A_SECOND_OF_WORK
        if not is_cheap and (packed.size < _SMALL or sum(self._sizes.values()) < _BUDGET):
            self._pending[key] = bytes(packed)
            self._sizes[key] = packed.size
        if self.pace.is_due or sum(map(len, self._pending.values())) > _MOST_PENDING:
            self.save()
            self.pace.saved(started)

    def save(self) -> None:
        if self._pending:
            self._files.makedirs(self._root, exist_ok=True)
            self._files.pipe({f"{self._root}/{key}": data for key, data in self._pending.items()})
            self._pending = {}


def digest(value: Any) -> str:
    """Of anything that could be sent to a worker. Equal values have equal digests in any process."""
    import xxhash

    hashed = xxhash.xxh3_128()
    pickler = _Describer(
        SimpleNamespace(write=lambda data: hashed.update(pickle.PickleBuffer(data).raw())), 5
    )
    # Without the memo, it does not matter which of two equal objects are the same one.
    pickler.fast = True
    pickler.dump(value)
    return hashed.hexdigest()


class _Describer(pickle.Pickler):
    """Its output is only ever hashed."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and value.__closure__:
            return tuple, ((value.__qualname__, [cell.cell_contents for cell in value.__closure__]),)
        if kind is FunctionType and "<" in value.__qualname__:
            return str, (value.__qualname__,)
        is_plain = kind.__module__.startswith("otdist") and kind.__reduce__ is object.__reduce__
        if not is_plain or not hasattr(value, "__dict__"):
            return NotImplemented
        # Whether a cached property has been asked for yet is an accident.
        state = [
            each for each in vars(value).items() if not isinstance(getattr(kind, each[0], 0), cached_property)
        ]
        return tuple, ((kind, state),)
