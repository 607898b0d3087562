"""Who may read a local file that holds rows: nobody who could not read the files that the rows came from."""

import os
import re
import stat
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_READ, _ENTER = 4, 1
_OWNER_BITS, _GROUP_BITS = 0o700, 0o070
# The tags of entries in a POSIX access control list (ACL).
_ACL_GROUP, _ACL_MASK, _ACL_OTHERS = 0x04, 0x10, 0x20


@dataclass(frozen=True)
class Access:
    """The permissions of new files. The driver decides them, so a worker's umask has no say."""

    mode: int | None = None
    """Of folders; files lack its bits for executing. None leaves it to the process that writes."""
    group: int | None = None
    """If given, the bits for the group apply only to a file that belongs to this group."""

    @classmethod
    def of(cls, sources: Iterable[str], target: str) -> "Access":
        """For files at the path `target` that are made from the files or folders `sources`.

        A closed folder above a source hides it, unless the target lies in that folder too and is as well hidden.
        """
        place = Path(os.path.realpath(target))
        seen = {str(each) for each in (place, *place.parents)}
        access = cls(_usual_mode(next(each for each in (place, *place.parents) if os.path.isdir(each))))
        try:
            for path, needed in (each for source in sources for each in _on_the_way(source, seen)):
                if (access := access & _granted(path, needed)).is_private:
                    break
        except PermissionError:
            return access & PRIVATE
        return access

    @property
    def is_private(self) -> bool:
        return self.mode is not None and not self.mode & ~_OWNER_BITS

    def __and__(self, other: "Access") -> "Access":
        """Only what both allow."""
        if self.mode is None or other.mode is None:
            return other if self.mode is None else self
        mode = self.mode & other.mode
        groups = {self.group, other.group} - {None}
        if len(groups) > 1 or not mode & _GROUP_BITS:
            return Access(mode & ~_GROUP_BITS)
        return Access(mode, next(iter(groups), None))

    def create(self, path: str) -> IO[bytes]:
        """An empty file to write. It is never more open than it will be in the end."""
        file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, self._first_mode & 0o666))  # noqa: SIM115
        self._settle(file.fileno())
        return file

    def make_folder(self, path: str) -> None:
        """One that exists is left as it is, since it may be the user's."""
        try:
            os.mkdir(path, self._first_mode)
        except FileExistsError:
            if not os.path.isdir(path):
                raise
        else:
            self._settle(path)

    def narrow(self, path: str) -> None:
        """Take from a file or folder that an earlier run made whatever permissions go beyond these."""
        self._settle(path, at_most=os.stat(path).st_mode)

    @property
    def _first_mode(self) -> int:
        # Which group a file belongs to is known only once it exists.
        return 0o777 if self.mode is None else self.mode & (0o777 if self.group is None else _OWNER_BITS)

    def _settle(self, file: str | int, at_most: int = 0o777) -> None:
        if self.mode is None:
            return
        found = os.stat(file)
        mode = self.mode & at_most & (0o777 if stat.S_ISDIR(found.st_mode) else 0o666)
        # In a file with an ACL, the group's bits also let in all the users that the list names.
        if self.group is not None and (found.st_gid != self.group or _acl(file, "access")):
            mode &= _OWNER_BITS
        if mode != found.st_mode & 0o777:
            # Some file systems, such as FAT and mounted buckets, have no permissions to set.
            with suppress(OSError):
                os.chmod(file, mode | found.st_mode & stat.S_ISGID)


PRIVATE = Access(_OWNER_BITS)


def _on_the_way(source: str, seen: set[str]) -> Iterator[tuple[str, int]]:
    """Each file of `source`, and each folder above it that has not been `seen`, with what a reader needs of it."""
    path = os.path.realpath(source)
    is_folder = os.path.isdir(path)
    folder = path if is_folder else os.path.dirname(path)
    while folder not in seen:
        seen.add(folder)
        yield folder, _ENTER
        folder = os.path.dirname(folder)
    if not is_folder:
        yield path, _READ
    elif (listing := f"{path}/*") not in seen:
        # Links may lead in a circle.
        seen.add(listing)
        for entry in list(os.scandir(path)):
            if entry.is_file(follow_symlinks=False):
                yield entry.path, _READ
            else:
                yield from _on_the_way(entry.path, seen)


def _granted(path: str, needed: int) -> Access:
    try:
        found = os.stat(path)
    except OSError:
        # Whatever reads this source will say what is wrong with it.
        return Access()
    is_anyone_barred = any(not bits & needed for tag, bits in _acl(path, "access") if tag != _ACL_OTHERS)
    if is_anyone_barred or not found.st_mode >> 3 & needed:
        return PRIVATE
    return Access(0o777) if found.st_mode & needed else Access(_OWNER_BITS | _GROUP_BITS, found.st_gid)


def _usual_mode(folder: Path) -> int:
    """What a new folder in this one would get, found without setting the umask, which threads share."""
    if default := dict(_acl(str(folder), "default")):
        return _OWNER_BITS | default.get(_ACL_MASK, default[_ACL_GROUP]) << 3 | default[_ACL_OTHERS]
    with suppress(OSError):
        if umask := re.search(rb"Umask:\s*(\d+)", Path("/proc/self/status").read_bytes()):
            return 0o777 & ~int(umask[1], 8)
    with tempfile.TemporaryDirectory() as temporary:
        (probe := Path(temporary, "probe")).mkdir()
        return probe.stat().st_mode & 0o777


def _acl(file: str | int, kind: str) -> list[tuple[int, int]]:
    """Each entry's tag and permissions, as Linux stores them. Empty if there is no list."""
    try:
        entries = os.getxattr(file, f"system.posix_acl_{kind}")[4:]
    except (AttributeError, OSError):
        return []
    return [(tag, bits) for tag, bits, _ in struct.iter_unpack("<HHI", entries)]
