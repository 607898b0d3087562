"""A wrapper around an fsspec file system, so that an outage is never taken for a file that is not there."""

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
    """Has every method of `files`. Those defined here would otherwise hide a failure."""

    wildcard = re.compile(r"[*?[]")

    def __init__(self, files: Any) -> None:
        self.files = files

    @abstractmethod
    def translate(self, error: Exception) -> Exception:
        """`ConnectionError` for what may pass, and never a secret in the message."""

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
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from zarr.storage import FsspecStore

        # The asynchronous wrapper does not see what `__getattr__` provides.
        for name in "cat_file", "find", "info", "ls", "pipe_file", "rm":
            setattr(self, name, getattr(self, name))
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
        file = self._translating(self._open_file)(path, mode)
        # The file's other methods reach the server through these.
        for name in "read", "flush", "close":
            setattr(file, name, self._translating(getattr(file, name)))
        return compr[get_compression(path, compression)](file, mode=mode[0])

    def _open_file(self, path: str, mode: str) -> Any:
        return self.files.open(path, mode)
