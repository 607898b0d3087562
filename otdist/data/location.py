"""A path or fsspec URL, with its file system."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..errors import InputError

PathOrUrl = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """Holds only a string, so it pickles without credentials. Local paths are absolute."""

    url: str

    @classmethod
    def of(cls, given: PathOrUrl) -> "Location":
        location = cls(os.fspath(given))
        if not location.url:
            raise InputError("The path is empty.")
        return cls(location.path) if location.is_local else location

    def _resolve(self) -> tuple[Any, str]:
        try:
            return fsspec.core.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {self}: {error}") from None

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        return self._resolve()[1].rstrip("/") or "/"

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        if self.is_local:
            return Location(path)
        shared = len(posixpath.commonpath([self.path, path]).rstrip("/"))
        return Location(self.url.rstrip("/").removesuffix(self.path[shared:]) + path[shared:])

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it."""
        outer, inner = (os.path.realpath(x.path) if x.is_local else x.path for x in (self, other))
        return self.fs.protocol == other.fs.protocol and f"{inner}/".startswith(f"{outer}/")

    def __str__(self) -> str:
        """The URL without a password or a signed query, for messages."""
        return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", self.url) if "://" in self.url else self.url


@contextmanager
def reading(location: Location, *failures: type[Exception]) -> Iterator[None]:
    """Report a file that cannot be opened, or that fails in one of these ways, as bad input."""
    expected: tuple[type[Exception], ...] = (FileNotFoundError, PermissionError, *failures)
    try:
        yield
    except InputError:
        raise
    except expected as error:
        reason = str(error).replace(location.url, str(location))
        raise InputError(f"Cannot read {location}: {reason}") from None
