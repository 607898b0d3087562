"""The totals of passes, kept so that a run which is started again need not repeat them.

A job is deterministic, so the driver simply replays its own steps and finds each pass done, or part done.
A total is filed under a digest of everything that its tasks were given, so it can answer no other question.
"""

import pickle
import posixpath
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, SimpleNamespace
from typing import Any

from ..files.location import Location
from ..files.locking import LockCheck
from .packing import Packed, load_packed
from .resuming import Pace

_IDENTITY = ".identity"
"""Says whose checkpoints a folder holds."""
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

    def __init__(self, folder: Location, identity: str | None) -> None:
        """`identity` is what a later run must share to resume this one. Without one, nothing is saved."""
        self.pace = Pace()
        self._folder = folder
        self._files = folder.fs
        self._root = folder.path
        self._identity = identity
        self._mark = f"{self._root}/{_IDENTITY}"
        earlier = ""
        with suppress(FileNotFoundError, NotADirectoryError):
            earlier = self._files.cat_file(self._mark).decode(errors="replace")
        self.resumed = earlier == identity
        found = self._files.find(self._root, detail=True) if self.resumed else {}
        self._sizes = {posixpath.basename(path): info["size"] for path, info in found.items()}
        self._earlier = set(self._sizes)
        self._pending: dict[str, bytes] = {}

    @contextmanager
    def activated(self) -> Iterator[None]:
        self._folder.make_folder()
        self._folder.write({_IDENTITY: (self._identity or "").encode()})
        token = _active.set(self if self._identity else None)
        try:
            yield
        finally:
            _active.reset(token)

    def are_kept_after(self, failure: BaseException) -> bool:
        """Save what is pending, if a later run could use it."""
        if is_useful := bool(self._identity) and self.pace.is_worth_keeping(failure, self.resumed):
            self.save()
        return is_useful

    def withdraw(self) -> None:
        """Void the checkpoints before their folder is removed, so no run resumes from half and no task adds any."""
        _remove(self._folder, [_IDENTITY])

    def recall(self, key: str) -> Any:
        """What an earlier run noted; None if it did not, or the file is damaged."""
        return load_packed(self._folder, key, key) if key in self._earlier else None

    def branches(self, key: str, tasks: int) -> "Branches":
        return Branches(self._folder, key, tasks, self.pace.seconds, self.resumed)

    def note(self, key: str, value: Any, seconds: float = float("inf"), replaced: Sequence[str] = ()) -> None:
        """Keep a value that took `seconds` to find, in place of the branches that it was merged from."""
        started = time.monotonic()
        packed = Packed(value)
        is_affordable = packed.size < _SMALL or sum(self._sizes.values()) < _BUDGET
        if is_affordable and not (self.pace.seconds and _is_quick(packed, seconds)):
            self._pending[key] = packed.to_bytes(key)
            self._sizes[key] = packed.size
        if replaced or self.pace.is_due or sum(map(len, self._pending.values())) > _MOST_PENDING:
            self.save()
            self.pace.saved(started)
        _remove(self._folder, replaced)

    def save(self) -> None:
        if self._pending:
            self._folder.write(self._pending)
            self._pending = {}


@dataclass(frozen=True)
class Branches:
    """Lets any process save the total of some of a pass's tasks. Only the driver saves the total of all."""

    folder: Location
    key: str
    tasks: int
    least_seconds: float
    resumed: bool

    def name(self, tasks: range) -> str:
        return f"{self.key}-{tasks.start}-{tasks.stop}"

    def save(self, tasks: range, value: Any, seconds: float, replaced: Sequence[str]) -> str | None:
        """Save the total of `tasks` in place of the checkpoints `replaced`, if that pays. Returns its name or None."""
        name = self.name(tasks)
        if len(tasks) == self.tasks or not self.write(name, value, seconds):
            return None
        _remove(self.folder, replaced)
        return name

    def write(self, name: str, value: Any, seconds: float) -> bool:
        if seconds < self.least_seconds:
            return False
        packed = Packed(value)
        if self.least_seconds and _is_quick(packed, seconds):
            return False
        # A task can outlive its run, and must not bring the run's folder back.
        if not self.folder.fs.exists(f"{self.folder.path}/{_IDENTITY}"):
            return False
        self.folder.write({name: packed.to_bytes(name)})
        return True


class Midway:
    """How far one long task has come."""

    def __init__(self, branches: Branches, tasks: range) -> None:
        self._branches = branches
        self._since = time.monotonic()
        self.name = f"{branches.name(tasks)}-midway"
        self.exists = False

    def recall(self) -> Any:
        found = load_packed(self._branches.folder, self.name, self.name) if self._branches.resumed else None
        self.exists = found is not None
        return found

    def note(self, value: Any) -> None:
        if self._branches.write(self.name, value, time.monotonic() - self._since):
            self.exists = True
            self._since = time.monotonic()


def _is_quick(packed: Packed, seconds: float) -> bool:
    """Whether computing a value again, which took `seconds`, is about as quick as saving it."""
    return seconds < _LEAST_SECONDS + packed.size / _BYTES_FOR_A_SECOND_OF_WORK


def _remove(folder: Location, names: Sequence[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            folder.fs.rm_file(f"{folder.path}/{name}")


def digest(value: Any) -> str:
    """A hash of anything that could be sent to a worker. Equal values have equal digests in any process."""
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
    """Pickles a value only to hash it, and leaves out whatever differs between runs of the same work."""

    def persistent_id(self, value: Any) -> str | None:
        # The order of a set's strings differs from one process to the next.
        is_unordered = type(value) in (set, frozenset) and len(value) > 1
        return " ".join(sorted(map(digest, value))) if is_unordered else None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, LockCheck):
            return str, ("whoever holds the lock",)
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
