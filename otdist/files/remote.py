"""Wrappers around an fsspec file system and its files, so that an outage is never taken for a missing file."""

import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from fsspec.compression import compr
from fsspec.core import get_compression
from fsspec.utils import glob_translate


class Remote(ABC):
    """Offers every method of the fsspec file system `files`, and translates the errors that they raise.

    Methods such as `exists` and `glob` are written anew, because fsspec's own swallow errors.
    """

    wildcard = re.compile(r"[*?[]")

    def __init__(self, files: Any) -> None:
        self.files = files

    @abstractmethod
    def translate(self, error: Exception) -> Exception:
        """The error to raise instead: a `ConnectionError` if a retry may succeed. Its message holds no secret."""

    def __getattr__(self, name: str) -> Any:
        # Unpickling asks for attributes before there is a `files`.
        found = getattr(object.__getattribute__(self, "files"), name)
        return self._translating(found) if callable(found) else found

    def _translating(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return method(*arguments, **options)
            except Exception as error:
                if (plain := self.translate(error)) is error:
                    raise
                raise plain from None

        return call

    # Zarr reads through fsspec's asynchronous wrapper, which does not see the methods that `__getattr__` provides.

    def cat_file(self, *arguments: Any, **options: Any) -> bytes:
        return self._translating(self.files.cat_file)(*arguments, **options)

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return self._translating(self.files.info)(path, **options)

    def _type(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            return self.info(path)["type"]
        return None

    def exists(self, path: str) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def zarr_store(self, path: str) -> Any:
        """For reading an array. otdist writes Zarr's files itself."""
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from zarr.storage import FsspecStore

        return FsspecStore(AsyncFileSystemWrapper(self, asynchronous=True), path=path)

    def cat_ranges(self, *arguments: Any, **options: Any) -> list[bytes | Exception]:
        results = self._translating(self.files.cat_ranges)(*arguments, **options)
        return [self.translate(each) if isinstance(each, Exception) else each for each in results]

    def glob(self, pattern: str, detail: bool = False) -> Any:
        """fsspec would leave out a folder that it failed to list, and so rows out of a table."""
        stem = self.wildcard.split(pattern)[0]
        if stem == pattern:
            found = {pattern: self.info(pattern)} if self.exists(pattern) else {}
        else:
            depth = math.inf if "**" in pattern else pattern.count("/", len(stem))
            matches = re.compile(glob_translate(pattern)).match
            found = {path: entry for path, entry in self._starting_with(stem, depth) if matches(path)}
        return found if detail else sorted(found)

    def _starting_with(self, stem: str, depth: float) -> Iterator[tuple[str, dict[str, Any]]]:
        with suppress(FileNotFoundError):
            for entry in self.ls(stem[: stem.rfind("/") + 1], detail=True):
                is_folder = entry["type"] == "directory"
                # An object whose name ends in a slash stands for a folder, and is known by that slash.
                if (path := entry["name"].rstrip("/") if is_folder else entry["name"]).startswith(stem):
                    yield path, entry
                    if depth and is_folder:
                        yield from self._starting_with(f"{path}/", depth - 1)

    def open(self, path: str, mode: str = "rb", compression: str | None = None) -> Any:
        file = _RemoteFile(self._translating(self._open_file)(path, mode), self._translating)
        return compr[get_compression(path, compression)](file, mode=mode[0])

    def _open_file(self, path: str, mode: str) -> Any:
        return self.files.open(path, mode)


class _RemoteFile(io.IOBase):
    """An open fsspec file. Every call that may reach the server has its errors translated."""

    def __init__(self, file: Any, translating: Callable[[Any], Callable[..., Any]]) -> None:
        self._file = file
        self._translating = translating

    def read(self, size: int | None = -1) -> bytes:
        return self._translating(self._file.read)(size)

    def readinto(self, buffer: Any) -> int:
        return self._translating(self._file.readinto)(buffer)

    def readline(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return self._translating(self._file.readline)()
        # fsspec's files take no limit. The base class reads a byte at a time, which will do for a header.
        return super().readline(size)

    def write(self, data: Any) -> int:
        return self._translating(self._file.write)(data)

    def flush(self) -> None:
        self._translating(self._file.flush)()

    def close(self) -> None:
        self._translating(self._file.close)()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def seekable(self) -> bool:
        return self._file.seekable()

    @property
    def closed(self) -> bool:
        return self._file.closed
