"""The scratch files through which rows move between workers."""

import os
import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError, StoreError
from ...execution.checkpoints import active_checkpoints
from ...execution.preflight import unseen_by_workers
from ...files.access import PRIVATE
from ...files.checksums import checksum
from ...files.location import Location, PathOrUrl, writing
from ...points.cloud import Cloud
from ...rows.source import locations_of

if TYPE_CHECKING:
    from distributed import Client

_BIN = np.dtype([("count", np.int64), ("checksum", np.uint64)])


class ScratchFolder:
    """Stands for a scratch folder. A temporary one is removed when nothing refers to this any more."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder


@dataclass(frozen=True, eq=False)
class BinnedFiles:
    """Records in numbered bins, spread over files that each have one writer.

    Each file is sorted by bin, so a reader finds successive bins in one range of bytes of each file.
    """

    folder: Location
    name: str
    dtype: np.dtype
    index: np.ndarray | None = None
    """(files, bins): the count and the checksum of each bin in each file. None until all the files are written."""

    @property
    def counts(self) -> np.ndarray:
        assert self.index is not None
        return self.index["count"]

    def _path(self, file: int) -> str:
        return f"{self.folder.path}/{self.name}-{file}"

    def write(self, file: int, records: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Write `records`, which are sorted by bin and have `counts` in each. Returns the file's line of the index."""
        content = records.view(np.uint8).data
        self.folder.write({f"{self.name}-{file}": content})
        line = np.empty(len(counts), _BIN)
        line["count"] = counts
        line["checksum"] = list(map(checksum, self._cut(content, counts)))
        return line

    def read(self, first: int, stop: int) -> np.ndarray:
        """The records of these bins, in the order of their bins and then of their files."""
        counts = self.counts[:, first:stop]
        records = np.empty(counts.sum(), self.dtype)
        content = records.view(np.uint8).data
        starts = (counts.T.cumsum() - counts.T.ravel()).reshape(counts.T.shape).T * self.dtype.itemsize
        for file in np.flatnonzero(counts.any(axis=1)).tolist():
            for start, piece in zip(starts[file].tolist(), self._bins(file, first, stop), strict=True):
                content[start : start + len(piece)] = piece
        return records

    def _cut(self, content: memoryview, counts: np.ndarray) -> list[memoryview]:
        ends = (counts.cumsum() * self.dtype.itemsize).tolist()
        return [content[begin:end] for begin, end in pairwise([0, *ends])]

    def _bins(self, file: int, first: int, stop: int) -> list[memoryview]:
        """The bytes of each of these bins in one file, verified."""
        assert self.index is not None
        begin, end = (int(self.counts[file, :at].sum()) * self.dtype.itemsize for at in (first, stop))
        expected = self.index[file, first:stop]
        content = b""
        with suppress(FileNotFoundError):
            content = self.folder.fs.cat_file(self._path(file), start=begin, end=end) if begin < end else b""
        pieces = self._cut(memoryview(content), expected["count"])
        if list(map(checksum, pieces)) != expected["checksum"].tolist():
            raise StoreError(
                f"The scratch file {self.folder.at(self._path(file))} is lost or damaged. Run the matching again."
            )
        return pieces

    def is_whole(self, file: int) -> bool:
        with suppress(StoreError):
            return bool(self._bins(file, 0, self.counts.shape[1]))
        return False

    def remove(self) -> None:
        for file in range(len(self.counts)):
            with suppress(FileNotFoundError):
                self.folder.fs.rm(self._path(file))


def belongs_to_a_job(scratch: PathOrUrl | None) -> bool:
    """Whether a resumable job gave this folder. It is then used as it is and kept, so that a later run can go on."""
    return scratch is not None and active_checkpoints() is not None


def scratch_folder(
    given: PathOrUrl | None, tasks: int, client: "Client | None", clouds: list[Cloud]
) -> ScratchFolder:
    default = "memory://otdist" if tasks == 1 else tempfile.gettempdir()
    root = Location.of(default if given is None else os.fspath(given))
    folder = root if belongs_to_a_job(given) else root.at(f"{root.path}/otdist-match-{uuid.uuid4().hex}")
    folder = folder.for_rows_of(locations_of(source for cloud in clouds for source in cloud.sources))
    # Rows in memory may have come from any file, and the temporary folder is open to every user.
    kept = ScratchFolder(folder := replace(folder, access=PRIVATE) if given is None else folder)
    if not belongs_to_a_job(given):
        weakref.finalize(kept, remove_folder, folder)
    probe = folder.at(f"{folder.path}/probe")
    with writing(root):
        folder.make_folder()
        folder.write({"probe": b"otdist"})
    if client and unseen_by_workers(client, [probe]):
        raise InputError(f"The workers cannot see {root}: give a folder that they share as `scratch`")
    return kept


def remove_folder(folder: Location) -> None:
    if folder.is_local:
        shutil.rmtree(folder.path, ignore_errors=True)
        return
    with suppress(OSError):
        folder.fs.rm(folder.path, recursive=True)
