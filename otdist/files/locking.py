"""One writer a folder: a file lock on local disks, and a lease on object stores, which have no locks."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from ..errors import InputError
from .location import Location

LOCK = ".otdist-lock"
_BEAT_SECONDS = 2.0
_SILENT_BEATS = 10


@dataclass(frozen=True)
class LockCheck:
    """Raises an error, in any process, once the folder is no longer this run's."""

    folder: Location
    holder: bytes

    def __call__(self) -> None:
        if not _is_held_by(self.folder, self.holder):
            raise ConnectionError(f"This run fell silent for too long, and another took over {self.folder}")


def _is_held_by(folder: Location, holder: bytes) -> bool:
    if folder.is_local:
        # Closing the file would release this process's lock on it.
        return bool(folder.fs.exists(f"{folder.path}/{LOCK}"))
    return (_read(folder) or b"").startswith(holder)


def _read(folder: Location) -> bytes | None:
    folder.fs.invalidate_cache(path := f"{folder.path}/{LOCK}")
    try:
        return folder.fs.cat_file(path)
    except FileNotFoundError:
        return None


def locked(folder: Location) -> AbstractContextManager[LockCheck]:
    """Hold an existing folder, or refuse if another run does."""
    return _file_lock(folder) if folder.is_local else _Lease(folder).holding()


def _taken(folder: Location) -> InputError:
    return InputError(f"another run is writing to {folder}: wait for it, or choose another `out`")


@contextmanager
def _file_lock(folder: Location) -> Iterator[LockCheck]:
    # Arrays in memory need no locks, and may be used where little is installed.
    import locket

    lock = locket.lock_file(path := f"{folder.path}/{LOCK}", timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise _taken(folder) from None
    try:
        yield LockCheck(folder, b"")
    finally:
        try:
            # While the lock is held, so that no other run can lock a file that is about to go.
            with suppress(FileNotFoundError):
                folder.fs.rm_file(path)
        except PermissionError:
            # Windows deletes no file that is open. If the next run has opened it by now, the file rightly stays.
            lock.release()
            with suppress(FileNotFoundError, PermissionError):
                folder.fs.rm_file(path)
        else:
            lock.release()


class _Lease:
    """A file that its holder keeps rewriting. Others watch whether it changes, so no clocks need agree."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.files = folder.fs
        self.path = f"{folder.path}/{LOCK}"
        self.holder = uuid.uuid4().hex.encode()
        self.released = threading.Event()

    @contextmanager
    def holding(self) -> Iterator[LockCheck]:
        self._acquire()
        heart = threading.Thread(target=self._beat, name="otdist-lease", daemon=True)
        heart.start()
        try:
            yield LockCheck(self.folder, self.holder)
        finally:
            self.released.set()
            heart.join()
            with suppress(OSError):
                if _is_held_by(self.folder, self.holder):
                    self.files.rm_file(self.path)

    def _acquire(self) -> None:
        # Not every store honours an exclusive write, so the file is also read before and after.
        if (seen := _read(self.folder)) is None:
            with suppress(FileExistsError):
                self.files.pipe_file(self.path, self.holder, mode="create")
        else:
            self._outwait(seen)
            self.files.pipe_file(self.path, self.holder)
            time.sleep(_BEAT_SECONDS / 2)
        if not _is_held_by(self.folder, self.holder):
            raise _taken(self.folder)

    def _outwait(self, seen: bytes) -> None:
        for _ in range(4 * _SILENT_BEATS):
            time.sleep(_BEAT_SECONDS / 4)
            if (now := _read(self.folder)) is None:
                return
            if now != seen:
                raise _taken(self.folder)

    def _beat(self) -> None:
        while not self.released.wait(_BEAT_SECONDS):
            # A passing outage must not end the renewals.
            with suppress(Exception):
                if not _is_held_by(self.folder, self.holder):
                    return
                self.files.pipe_file(self.path, self.holder + uuid.uuid4().hex.encode())
