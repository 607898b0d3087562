"""A store that a job finished before it was interrupted. Its files may have been damaged since."""

from contextlib import suppress
from functools import partial

from ...errors import StoreError
from ...execution.checkpoints import active_checkpoints, digest
from ...execution.executor import Executor
from ...execution.fold import run_each
from ...files.location import Location
from . import manifest as layout
from .reader import Store, open_store
from .writer import files_beside_chunks


def keep_store(store: Store) -> Store:
    """Note which store lies at this place in a job's own folder, so that no other can pass for it."""
    if checkpoints := active_checkpoints():
        checkpoints.note(digest(store.url), store.fingerprint)
        checkpoints.save()
    return store


def kept_store(url: str, executor: Executor) -> Store | None:
    """The store at `url` in a job's own folder, if every file of it is whole. A damaged one is removed.

    The job will publish all of it, but its own passes may read only some columns, or be answered by checkpoints.
    """
    place = Location.of(url)
    if not place.fs.exists(place.path) or (layout.is_store(place) and not layout.is_finished(place)):
        return None
    with suppress(StoreError, FileNotFoundError):
        store = open_store(url)
        store.stored_profile()
        checkpoints = active_checkpoints()
        is_ours = not checkpoints or checkpoints.recall(digest(store.url)) == store.fingerprint
        if is_ours and _has_its_metadata(place):
            read = partial(_read_chunk, store)
            run_each(executor, "checking kept chunks", read, range(store.chunks), 16, resumable=False)
            return store
    place.fs.rm(place.path, recursive=True)
    return None


def _has_its_metadata(place: Location) -> bool:
    def read(key: str) -> bytes:
        return place.fs.cat_file(f"{place.path}/{key}")

    manifest = layout.load_manifest(place)
    profile = read(layout.chunk_key(layout.PROFILE, 0)) if manifest.profile_checksum else b""
    expected = files_beside_chunks(manifest, profile) | {layout.ROOT: layout.MARKER}
    return all(read(key) == content for key, content in expected.items())


def _read_chunk(store: Store, chunk: int) -> None:
    store.read(chunk, store.names)
