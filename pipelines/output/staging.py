"""The hidden folder that a run works in, from which the same command resumes."""

import json
import logging
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from otdist.execution import Checkpoints, is_full_disk
from otdist.files import Location, LockCheck

UNFINISHED = ".otdist-unfinished"
_CHECKPOINTS = ".checkpoints"

log = logging.getLogger(__name__)


@contextmanager
def staging(folder: Location, identity: str | None, shown: str, check_lock: LockCheck) -> Iterator[None]:
    """Keep checkpoints in `folder`, starting from those of an earlier run if it had the same `identity`."""
    checkpoints = Checkpoints(folder.at(f"{folder.path}/{_CHECKPOINTS}"), identity)
    if checkpoints.resumed:
        log.info("Resuming the run that was interrupted")
    elif folder.at(posixpath.dirname(folder.path)).has_among(UNFINISHED):
        log.info("Starting afresh: the interrupted run had other input, settings, permissions or otdist")
        _remove(folder, checkpoints)
    try:
        folder.make_folder()
        with folder.as_job_folder(), checkpoints.activated():
            yield
    except BaseException as failure:
        # Whatever stopped the run may well stop this too, and is the error to report.
        with suppress(OSError):
            # The folder may be another run's by now.
            check_lock()
            if checkpoints.are_kept_after(failure):
                log.info("The same command will resume from here")
            else:
                _remove(folder, checkpoints)
        if isinstance(failure, OSError) and failure.errno and is_full_disk(failure):
            raise OSError(failure.errno, f"Cannot write to {shown}: {os.strerror(failure.errno)}") from None
        raise
    _remove(folder, checkpoints)


def take_back(folder: Location, result: str) -> list[str]:
    """After a run was stopped while it moved its files out: drop the rest, and name those that it was moving."""
    files = folder.fs
    staged = f"{folder.path}/{result}"
    try:
        names = json.loads(files.cat_file(staged))["files"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
    for path in files.ls(folder.path, detail=False):
        if not path.endswith((_CHECKPOINTS, staged)):
            files.rm(path, recursive=True)
    return names


def _remove(folder: Location, checkpoints: Checkpoints) -> None:
    checkpoints.withdraw()
    folder.fs.invalidate_cache()
    with suppress(FileNotFoundError):
        folder.fs.rm(folder.path, recursive=True)
