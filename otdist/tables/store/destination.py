"""The place where a store is written. An earlier store there stays whole until its replacement is."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ...errors import InputError
from ...execution.resuming import Pace, is_full_disk
from ...files.location import Location
from ...files.locking import LOCK, Check, locked
from . import manifest as layout
from .progress import PROGRESS, Progress, load_progress

_STORE_FILE = re.compile(r"(.+/)?(zarr\.json|\.[^/]+)|.+/c/\d+")
_REPLACEMENT = ".otdist-replacement"


@dataclass(frozen=True)
class Destination:
    place: Location
    progress: Progress | None
    """What an interrupted run of the same work left there."""
    pace: Pace
    check_lock: Check


@contextmanager
def destination(
    out: Location, overwrite: bool, inputs: Iterable[Location] = (), identity: str | None = None
) -> Iterator[Destination]:
    """Hold `out` while a store is written. A failure leaves what was there, and perhaps work to resume."""
    with _writing(out):
        _check(out, overwrite, inputs)
        existed, pace = out.fs.exists(out.path), Pace()
    try:
        with _writing(out):
            out.fs.makedirs(out.path, exist_ok=True)
            with locked(out) as check_lock:
                _check(out, overwrite, ())
                place = out.at(f"{out.path}/{_REPLACEMENT}") if layout.is_finished(out) else out
                progress = load_progress(place, identity)
                try:
                    yield Destination(place, progress, pace, check_lock)
                except BaseException as failure:
                    if not pace.is_worth_keeping(failure, bool(progress)) or not _can_resume(place):
                        _discard(place, out, check_lock)
                    raise
                check_lock()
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
            raise InputError(f"The store {out} would overwrite or alter its input, {source}. Change --out.")
    out.fs.invalidate_cache()
    if not out.fs.exists(out.path) or (out.fs.isdir(out.path) and not _entries(out, but=[LOCK])):
        return
    if not layout.is_store(out):
        raise InputError(
            f"{out} exists and is not a store, so even --overwrite leaves it alone. Change --out."
        )
    if not overwrite and layout.is_finished(out):
        raise InputError(f"There is already a store at {out}. Pass --overwrite to replace it.")
    for path in out.fs.find(out.path):
        if not _STORE_FILE.fullmatch(key := posixpath.relpath(path, out.path)):
            raise InputError(f"{out} holds {key}, which is no part of a store. Move it, or change --out.")


@contextmanager
def _writing(out: Location) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise InputError(f"Cannot write the store {out}: {error}") from None
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise OSError(error.errno, f"Cannot write the store {out}: {error.strerror}") from None


def _entries(folder: Location, but: Iterable[str] = ()) -> list[str]:
    folder.fs.invalidate_cache()
    paths = folder.fs.ls(folder.path, detail=False) if folder.fs.isdir(folder.path) else []
    return [path for path in paths if posixpath.basename(path) not in but]


def clear(out: Location, but: Iterable[str] = ()) -> None:
    """Remove all but the marker, the manifest first, so that what an interruption leaves is unfinished."""
    for name in layout.MANIFEST, PROGRESS:
        if out.fs.exists(path := f"{out.path}/{name}"):
            out.fs.rm_file(path)
    for path in _entries(out, but=[layout.ROOT, LOCK, *but]):
        out.fs.rm(path, recursive=True)


def _can_resume(place: Location) -> bool:
    try:
        return bool(place.fs.exists(f"{place.path}/{PROGRESS}"))
    except OSError:
        return True


def _discard(place: Location, out: Location, check_lock: Check) -> None:
    with suppress(OSError):
        check_lock()
        clear(place)
        out.fs.rm(f"{out.path}/{layout.ROOT}" if place == out else place.path, recursive=True)


def _swap(replacement: Location, out: Location) -> None:
    clear(out, but=[_REPLACEMENT])
    manifest = f"{replacement.path}/{layout.MANIFEST}"
    document = out.fs.cat_file(manifest)
    out.fs.rm_file(manifest)
    for path in _entries(replacement):
        out.fs.mv(path, f"{out.path}/{posixpath.basename(path)}", recursive=True)
    with suppress(FileNotFoundError):
        out.fs.rm(replacement.path, recursive=True)
    out.fs.pipe_file(f"{out.path}/{layout.MANIFEST}", document)
