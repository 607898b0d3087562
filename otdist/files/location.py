"""A path or fsspec URL, with its file system."""

import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, UnavailableError
from .redaction import holds_credentials, without_secrets

PathOrUrl = str | os.PathLike[str]
DRAFT = "draft-"
"""Begins the name of a file that is still being written."""


@dataclass(frozen=True)
class Location:
    """Holds only a string, so it pickles without the environment's credentials. Local paths are absolute."""

    url: str

    @classmethod
    def of(cls, given: PathOrUrl) -> "Location":
        location = cls(os.fspath(given))
        if not location.url:
            raise InputError("The path is empty.")
        return cls(location.path) if location.is_local else location

    def _resolve(self) -> tuple[Any, str]:
        import fsspec

        try:
            if self.is_web:
                from .web import Web

                return Web(self.url), self.url
            return self._resolve_s3() if self.is_s3 else fsspec.core.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {self}: {error}") from None

    def _resolve_s3(self) -> tuple[Any, str]:
        if holds_credentials(self.url):
            raise ValueError("S3 takes its credentials from the environment, not from the URL")
        try:
            from .s3 import S3
        except ImportError:
            raise ImportError("S3 needs s3fs. Install otdist with its `s3` extra") from None
        return S3(), self.url.partition("://")[2]

    @property
    def is_web(self) -> bool:
        return self.url.startswith(("http://", "https://")) and "::" not in self.url

    @property
    def is_s3(self) -> bool:
        return self.url.startswith(("s3://", "s3a://")) and "::" not in self.url

    @property
    def holds_secret(self) -> bool:
        return str(self) != self.url

    @property
    def zarr_store(self) -> Any:
        """What to give Zarr, which from a URL would make a file system of its own."""
        return self.fs.zarr_store(self.path) if self.is_s3 or self.is_web else self.url

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        return self._resolve()[1].rstrip("/") or "/"

    @property
    def is_local(self) -> bool:
        from fsspec.implementations.local import LocalFileSystem

        return isinstance(self.fs, LocalFileSystem)

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        if self.is_local:
            return Location(path)
        shared = len(posixpath.commonpath([self.path, path]).rstrip("/"))
        return Location(self.url.rstrip("/").removesuffix(self.path[shared:]) + path[shared:])

    def write_whole(self, name: str, content: bytes) -> None:
        """A file in this folder, of which a reader never sees a part, even after a kill."""
        files, folder = self.fs, self.path
        # An object store writes whole objects, and a disk renames whole files.
        draft = f"{DRAFT}{uuid.uuid4().hex}" if self.is_local else name
        with writing(self):
            files.makedirs(folder, exist_ok=True)
            files.pipe_file(f"{folder}/{draft}", content)
            if draft != name:
                files.mv(f"{folder}/{draft}", f"{folder}/{name}")

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it."""
        outer, inner = (os.path.realpath(x.path) if x.is_local else x.path for x in (self, other))
        return self.fs.protocol == other.fs.protocol and f"{inner}/".startswith(f"{outer}/")

    def __str__(self) -> str:
        return without_secrets(self.url)


@contextmanager
def reading(location: Location, *failures: type[Exception]) -> Iterator[None]:
    """Report a file that cannot be opened, or that fails in one of these ways, as bad input."""
    expected: tuple[type[Exception], ...] = (FileNotFoundError, PermissionError, *failures)
    try:
        yield
    except (InputError, ConnectionError, TimeoutError):
        raise
    except expected as error:
        reason = str(error).replace(location.url, str(location))
        kind = UnavailableError if isinstance(error, FileNotFoundError | PermissionError) else InputError
        raise kind(f"Cannot read {location}: {reason}") from None


@contextmanager
def writing(location: Location) -> Iterator[None]:
    """Report a place that refuses to be written as bad input."""
    try:
        yield
    except PermissionError as error:
        raise UnavailableError(f"Cannot write to {location}: {error.strerror or error}") from None
