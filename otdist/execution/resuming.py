"""When unfinished work is saved, and when it is kept."""

import errno
import os
import time

from ..errors import InputError, StoreError, UnavailableError

_DEFAULT_SECONDS = "5"
_WORK_FOR_EACH_SAVE = 20


class Pace:
    """Saves fall due every few seconds, but never so often that they take over a twentieth of the time."""

    def __init__(self) -> None:
        setting = os.environ.get("OTDIST_CHECKPOINT_SECONDS") or _DEFAULT_SECONDS
        if not setting.isdecimal():
            raise InputError(f"OTDIST_CHECKPOINT_SECONDS must be a whole number from 0, not {setting!r}")
        self.seconds = int(setting)
        self._first = self._next = time.monotonic() + self.seconds

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def saved(self, started: float) -> None:
        """Note a save that began at that reading of `time.monotonic`."""
        now = time.monotonic()
        self._next = now + (self.seconds and max(self.seconds, _WORK_FOR_EACH_SAVE * (now - started)))

    def is_worth_keeping(self, failure: BaseException, resumed: bool) -> bool:
        """Whether to keep the checkpoints after this `failure`.

        They are dropped after damage, which may have reached them. A fresh run also drops them after bad input, which
        would fail again, or if it has only just begun. A full disk or expired credentials therefore cost little work.
        """
        if isinstance(failure, StoreError):
            return False
        will_recur = isinstance(failure, InputError) and not isinstance(failure, UnavailableError)
        return resumed or (not will_recur and time.monotonic() >= self._first)


def is_full_disk(failure: BaseException) -> bool:
    return isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
