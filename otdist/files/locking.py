"""One writer a folder: a file lock on local disks, and a lease on object stores, which have no locks."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import locket

from ..errors import InputError
from .location import Location

LOCK = ".otdist-lock"
_BEAT_SECONDS = 2.0
_SILENT_BEATS = 10

Check = Callable[[], None]
"""Raises an error if the folder has been taken over since."""


def locked(folder: Location) -> AbstractContextManager[Check]:
    """Hold an existing folder, or refuse if another run does."""
    return _file_lock(folder) if folder.is_local else _Lease(folder).held()


def _taken(folder: Location) -> InputError:
    return InputError(f"another run is writing to {folder}: wait for it, or choose another --out")


@contextmanager
def _file_lock(folder: Location) -> Iterator[Check]:
    lock = locket.lock_file(path := f"{folder.path}/{LOCK}", timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise _taken(folder) from None
    try:
        yield lambda: None
    finally:
        with suppress(FileNotFoundError):
            folder.fs.rm_file(path)
        lock.release()


class _Lease:
    """A file that its holder keeps rewriting. Others watch whether it changes, so no clocks need agree."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.files, self.path = folder, folder.fs, f"{folder.path}/{LOCK}"
        self.holder, self.released = uuid.uuid4().hex.encode(), threading.Event()

    @contextmanager
    def held(self) -> Iterator[Check]:
        self._acquire()
        heart = threading.Thread(target=self._beat, name="otdist-lease", daemon=True)
        heart.start()
        try:
            yield self._check
        finally:
            self.released.set()
            heart.join()
            with suppress(OSError):
                if self._is_mine():
                    self.files.rm_file(self.path)

    def _acquire(self) -> None:
        # Not every store honours an exclusive write, so the file is also read before and after.
        if (seen := self._read()) is None:
            with suppress(FileExistsError):
                self.files.pipe_file(self.path, self.holder, mode="create")
        else:
            self._outwait(seen)
            self.files.pipe_file(self.path, self.holder)
            time.sleep(_BEAT_SECONDS / 2)
        if not self._is_mine():
            raise _taken(self.folder)

    def _outwait(self, seen: bytes) -> None:
        for _ in range(4 * _SILENT_BEATS):
            time.sleep(_BEAT_SECONDS / 4)
            if (now := self._read()) is None:
                return
            if now != seen:
                raise _taken(self.folder)

    def _beat(self) -> None:
        while not self.released.wait(_BEAT_SECONDS):
            # A passing outage must not stop the heart.
            with suppress(Exception):
                if not self._is_mine():
                    return
                self.files.pipe_file(self.path, self.holder + uuid.uuid4().hex.encode())

    def _check(self) -> None:
        if not self._is_mine():
            raise ConnectionError(f"This run fell silent for too long, and another took over {self.folder}")

    def _is_mine(self) -> bool:
        return (self._read() or b"").startswith(self.holder)

    def _read(self) -> bytes | None:
        self.files.invalidate_cache(self.path)
        try:
            return self.files.cat_file(self.path)
        except FileNotFoundError:
            return None
