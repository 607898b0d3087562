"""The hidden folder that a run works in, from which the same command resumes."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from otdist.execution import Checkpoints, Pace, is_full_disk
from otdist.files import Check, Location

UNFINISHED = ".otdist-unfinished"
_IDENTITY = ".identity"
_CHECKPOINTS = ".checkpoints"

log = logging.getLogger(__package__)


@contextmanager
def staging(folder: Location, identity: str | None, shown: str, check_lock: Check) -> Iterator[None]:
    """Keep checkpoints in `folder`, starting from those of an earlier run if it had the same `identity`."""
    files, mark, pace = folder.fs, f"{folder.path}/{_IDENTITY}", Pace()
    resumed = identity is not None and files.exists(mark) and files.cat_file(mark) == identity.encode()
    if resumed:
        log.info("Resuming the run that was interrupted")
    elif files.exists(folder.path):
        log.info("Starting afresh: the interrupted run had other input, settings or otdist")
        _remove(folder)
    checkpoints = Checkpoints(folder.at(f"{folder.path}/{_CHECKPOINTS}"), pace)
    try:
        files.makedirs(folder.path, exist_ok=True)
        files.pipe_file(mark, (identity or "").encode())
        with checkpoints.activated() if identity else nullcontext():
            yield
    except BaseException as failure:
        # Whatever stopped the run may well stop this too, and is the error to report.
        with suppress(OSError):
            # The folder may be another run's by now.
            check_lock()
            if identity and pace.is_worth_keeping(failure, resumed):
                checkpoints.save()
                log.info("The same command will resume from here")
            else:
                _remove(folder)
        if isinstance(failure, OSError) and failure.errno and is_full_disk(failure):
            raise OSError(failure.errno, f"Cannot write to {shown}: {os.strerror(failure.errno)}") from None
        raise
    _remove(folder)


def take_back(folder: Location, result: str) -> list[str]:
    """After a run was stopped while it moved its files out: drop the rest, and name those that it was moving."""
    files, staged = folder.fs, f"{folder.path}/{result}"
    try:
        names = json.loads(files.cat_file(staged))["files"]
    except (FileNotFoundError, ValueError):
        return []
    for path in files.ls(folder.path, detail=False):
        if not path.endswith((_IDENTITY, _CHECKPOINTS, staged)):
            files.rm(path, recursive=True)
    return names


def _remove(folder: Location) -> None:
    # The mark goes first, so that no run resumes from half of the folder.
    for path in f"{folder.path}/{_IDENTITY}", folder.path:
        folder.fs.invalidate_cache()
        with suppress(FileNotFoundError):
            folder.fs.rm(path, recursive=True)
