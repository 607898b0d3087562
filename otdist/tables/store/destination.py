"""The place where a store is written. An earlier store there stays whole until its replacement is."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ...errors import InputError, UnavailableError
from ...execution.checkpoints import Checkpoints
from ...execution.resuming import is_full_disk
from ...files.location import Location
from ...files.locking import LOCK, LockCheck, locked
from . import manifest as layout

_CHECKPOINTS = ".otdist-checkpoints"
FETCHED = ".otdist-fetched"
"""The folder in which a database's rows wait while the store is written."""
_STORE_FILE = re.compile(rf"(.+/)?(zarr\.json|\.[^/]+|({_CHECKPOINTS}|{FETCHED})/[^/]+)|.+/c/\d+(/0)?")
_REPLACEMENT = ".otdist-replacement"


@dataclass(frozen=True)
class Destination:
    place: Location
    check_lock: LockCheck
    is_resumed: bool
    """Whether an interrupted run of the same work left chunks there."""


@contextmanager
def destination(
    out: Location, overwrite: bool, inputs: Iterable[Location] = (), identity: str | None = None
) -> Iterator[Destination]:
    """Hold `out` while a store is written. A failure leaves what was there, and perhaps work to resume."""
    with _writing(out):
        _check(out, overwrite, inputs)
        existed = out.fs.exists(out.path)
    try:
        with _writing(out):
            out.make_folder()
            with locked(out) as check_lock:
                _check(out, overwrite, ())
                place = out.at(f"{out.path}/{_REPLACEMENT}") if layout.is_finished(out) else out
                with _unfinished(place, out, identity, check_lock) as is_resumed:
                    yield Destination(place, check_lock, is_resumed)
                if place != out:
                    _swap(place, out)
    except BaseException:
        if out.is_local and not existed:
            with suppress(OSError):
                out.fs.rmdir(out.path)
        raise


def _check(out: Location, overwrite: bool, inputs: Iterable[Location]) -> None:
    for source in inputs:
        if out.holds(source) or source.holds(out):
            raise InputError(f"The store {out} would overwrite or alter its input, {source}. Change `out`.")
    out.fs.invalidate_cache()
    if not out.fs.exists(out.path) or (out.fs.isdir(out.path) and not _entries(out, but=[LOCK])):
        return
    # A crash may have left an unfinished store without its marker.
    if not (layout.is_store(out) or out.fs.exists(f"{out.path}/{_CHECKPOINTS}")):
        raise InputError(
            f"{out} exists and is not a store, so even `overwrite` leaves it alone. Change `out`."
        )
    if not overwrite and layout.is_finished(out):
        raise InputError(f"There is already a store at {out}. Pass `overwrite` to replace it.")
    for path in out.fs.find(out.path):
        if not path.endswith("/") and not _STORE_FILE.fullmatch(key := posixpath.relpath(path, out.path)):
            raise InputError(f"{out} holds {key}, which is no part of a store. Move it, or change `out`.")


@contextmanager
def _writing(out: Location) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise UnavailableError(f"Cannot write the store {out}: {error}") from None
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise OSError(error.errno, f"Cannot write the store {out}: {error.strerror}") from None


def _entries(folder: Location, but: Iterable[str] = ()) -> list[str]:
    folder.fs.invalidate_cache()
    paths = folder.fs.ls(folder.path, detail=False) if folder.fs.isdir(folder.path) else []
    # An object store may list a marker of the folder itself.
    return [path for path in paths if posixpath.basename(path) not in but and path.rstrip("/") != folder.path]


def _clear(out: Location, but: Iterable[str] = ()) -> None:
    """Remove all but the marker, the manifest first, so that what an interruption leaves is unfinished."""
    if out.fs.exists(manifest := f"{out.path}/{layout.MANIFEST}"):
        out.fs.rm_file(manifest)
    for path in _entries(out, but=[layout.ROOT, LOCK, *but]):
        out.fs.rm(path, recursive=True)


@contextmanager
def _unfinished(
    place: Location, out: Location, identity: str | None, check_lock: LockCheck
) -> Iterator[bool]:
    folder = place.at(f"{place.path}/{_CHECKPOINTS}")
    checkpoints = Checkpoints(folder, identity)
    try:
        if not checkpoints.resumed:
            checkpoints.withdraw()
            _clear(place)
        place.make_folder()
        place.write({layout.ROOT: layout.MARKER})
        with checkpoints.activated():
            yield checkpoints.resumed
    except BaseException as failure:
        with suppress(OSError):
            check_lock()
            if not checkpoints.are_kept_after(failure):
                checkpoints.withdraw()
                _clear(place)
                out.fs.rm(f"{out.path}/{layout.ROOT}" if place == out else place.path, recursive=True)
        raise
    check_lock()
    folder.fs.rm(folder.path, recursive=True)


def _swap(replacement: Location, out: Location) -> None:
    _clear(out, but=[_REPLACEMENT])
    manifest = f"{replacement.path}/{layout.MANIFEST}"
    document = out.fs.cat_file(manifest)
    out.fs.rm_file(manifest)
    for path in _entries(replacement):
        out.fs.mv(path, f"{out.path}/{posixpath.basename(path)}", recursive=True)
    with suppress(FileNotFoundError):
        out.fs.rm(replacement.path, recursive=True)
    out.write({layout.MANIFEST: document})
