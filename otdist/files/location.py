"""A path or fsspec URL, with its file system."""

import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import IO, Any

from ..errors import InputError, UnavailableError
from .access import PRIVATE, Access
from .database_urls import DATABASE, OTHER_DATABASE
from .redaction import holds_credentials, without_secrets

PathOrUrl = str | os.PathLike[str]
DRAFT = "draft-"
"""Begins the name of a file that is still being written."""

_job_folder: ContextVar["Location | None"] = ContextVar("otdist_job_folder", default=None)


@dataclass(frozen=True)
class Location:
    """Holds no file system, so it pickles without the environment's credentials. Local paths are absolute."""

    url: str
    access: Access = field(default=Access(), compare=False, repr=False)
    """Who may read the local files that are made here."""

    @classmethod
    def of(cls, given: PathOrUrl) -> "Location":
        location = cls(os.fspath(given))
        if not location.url:
            raise InputError("The path is empty.")
        return cls(location.path) if location.is_local else location

    def __reduce__(self) -> tuple[Any, ...]:
        # Tasks carry many locations, and most are only read.
        return Location, (self.url,) if self.access.mode is None else (self.url, self.access)

    def _resolve(self) -> tuple[Any, str]:
        import fsspec

        try:
            if self.is_service:
                raise ValueError("it names a table, and a file or folder is needed here")
            if OTHER_DATABASE.match(self.url):
                raise ValueError(
                    "otdist connects to postgresql:// and sqlite:// only. Export the rows as Parquet, "
                    "or in Python pass an Arrow stream of them"
                )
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
    def is_database(self) -> bool:
        return bool(DATABASE.match(self.url))

    @property
    def is_service(self) -> bool:
        """Whether it names a table in a database or an Iceberg catalog, and so has no file system."""
        return self.is_database or self.url.startswith("iceberg://")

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

        return not self.is_service and isinstance(self.fs, LocalFileSystem)

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        if self.is_local:
            return Location(path, self.access)
        shared = len(posixpath.commonpath([self.path, path]).rstrip("/"))
        return Location(self.url.rstrip("/").removesuffix(self.path[shared:]) + path[shared:])

    def has_among(self, *names: str) -> set[str]:
        """Those of these files or folders that this folder has. A bucket is asked once for them all."""
        if self.is_s3 and (listed := self.fs.names_in(self.path)) is not None:
            return listed.intersection(names)
        return {name for name in names if self.fs.exists(f"{self.path}/{name}")}

    def for_rows_of(self, sources: Iterable["Location"]) -> "Location":
        """This place, such that the files made here are no more readable than any of the `sources`."""
        if not self.is_local:
            return self
        if (job := _job_folder.get()) and job.holds(self):
            return replace(self, access=job.access)
        files = [each for each in sources if not each.url.startswith("memory://")]
        access = self.access & Access.of((each.path for each in files if each.is_local), self.path)
        # Nothing tells who else may read a bucket, or a URL that needs a secret.
        is_unknown = any(each.holds_secret or not each.is_web for each in files if not each.is_local)
        return replace(self, access=access & PRIVATE if is_unknown else access)

    @contextmanager
    def as_job_folder(self) -> Iterator[None]:
        """Meanwhile, whatever the library writes in this folder has its access, which covers all of a job's inputs."""
        token = _job_folder.set(self)
        try:
            yield
        finally:
            _job_folder.reset(token)

    def make_folder(self) -> None:
        """Folders that are missing above it are ordinary ones, since they may come to hold other things."""
        if self.is_local:
            try:
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                self.access.make_folder(self.path)
            except (NotADirectoryError, FileExistsError) as error:
                raise InputError(
                    f"cannot create {self}, since a file is in the way: {error.strerror}"
                ) from None
            except PermissionError as error:
                raise InputError(f"cannot create {self}: {error.strerror or error}") from None
        else:
            self.fs.makedirs(self.path, exist_ok=True)

    def create(self, name: str) -> IO[bytes]:
        """A new file in this folder."""
        path = f"{self.path}/{name}"
        return self.access.create(path) if self.is_local else self.fs.open(path, "wb")

    def write(self, files: Mapping[str, Any]) -> None:
        """Files of bytes, by their paths below this folder.

        The folder itself must exist, so that a task which outlives its run cannot bring it back.
        """
        root = self.path
        folders = sorted({name[:at] for name in files for at, letter in enumerate(name) if letter == "/"})
        if not self.is_local:
            for folder in folders:
                self.fs.makedirs(f"{root}/{folder}", exist_ok=True)
            self.fs.pipe({f"{root}/{name}": bytes(content) for name, content in files.items()})
            return
        for folder in folders:
            self.access.make_folder(f"{root}/{folder}")
        for name, content in files.items():
            with self.access.create(f"{root}/{name}") as file:
                file.write(content)

    def write_whole(self, name: str, content: bytes) -> None:
        """A file in this folder, of which a reader never sees a part, even after a kill."""
        # An object store writes whole objects, and a disk renames whole files.
        draft = f"{DRAFT}{uuid.uuid4().hex}" if self.is_local else name
        with writing(self):
            self.make_folder()
            self.write({draft: content})
            if draft != name:
                self.fs.mv(f"{self.path}/{draft}", f"{self.path}/{name}")

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it."""
        if self.is_service or other.is_service:
            return False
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
